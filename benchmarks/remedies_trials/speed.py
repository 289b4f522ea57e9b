"""How long each remedy takes on 500 images, with its baseline, validation and report."""

import json

from remedies import CONTEXT_REMEDIES, build_label_dropout, build_multi_label_model, write_scenes, write_subset

from auditor.demo_data import DETECTOR_PATH, scenes
from remedies_trials.runs import format_rows, run_remedy


def benchmark_speed(arguments, directory):
    backbone, detector, data = arguments.paths
    classifier, _, classifier_options = build_multi_label_model(backbone, data, directory, hold_out=0.4)
    del classifier_options["test"]
    for kind in arguments.kinds or (*CONTEXT_REMEDIES, "group-cam-augment", "pseudo-label", "part-aware"):
        model, labels, options = classifier, data, classifier_options
        if kind == "pseudo-label":
            model, options = detector, {"recipe": arguments.recipe}
        elif kind == "part-aware":
            model, labels, options = DETECTOR_PATH, write_scenes(directory / "scenes", 500, 21), {"recipe": "yolov8"}
            is_included = build_label_dropout(0.5, scenes.CLASS_NAMES.index("wheel") + 1)
            write_subset(json.loads(labels.read_text()), labels, include_annotation=is_included)
        result = run_remedy(arguments, kind, model, labels, directory / kind, **options)
        yield from format_rows(f"{model.stem}, {kind}, {arguments.layers}", *result)
