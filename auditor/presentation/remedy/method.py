"""The section that describes how a remedy was trained."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence

import cv2
import numpy as np
from msgspec import structs

from auditor.core.text import format_count, format_list
from auditor.missing_labels.ignore_regions import PSEUDO_LABEL_PRECISION
from auditor.presentation.checks.context import build_bias_table
from auditor.presentation.figures import FigureBuilder
from auditor.remedies.base import ModelVariant, RemedyResult
from auditor.remedies.counterfactuals.base import EditType
from auditor.remedies.methods.context_pairs import MAX_PAIR_COUNT
from auditor.remedies.methods.context_training import ContextRemedyResult
from auditor.remedies.methods.counterfactual import CounterfactualResult
from auditor.remedies.methods.feature_split import FeatureSplitResult
from auditor.remedies.methods.group_cam_augment import AugmentationResult
from auditor.remedies.methods.ignore_regions import IgnoreRegionResult
from auditor.remedies.methods.part_aware import PartAwareResult
from auditor.remedies.pipeline import RemedyRun
from auditor.remedies.updates import HeadUpdate
from auditor.reports.records.blocks import AnyBlock, Example, ExampleGallery, KeyValueList, Panel
from auditor.reports.records.record import Section

_INTRODUCTIONS = {
    "feature-split": "The few images that show a subject without its usual context count for more, and teach only the "
    "part of the features that does not follow the context.",
    "cam-overlap": "Where a subject and its context appear together, the model is penalised for finding both in the "
    "same place.",
    "group-cam-augment": "The model also learns from copies of the images that are blurred outside their Group-CAM "
    "saliency.",
    "part-aware": "Inside a labelled subject, a part that has no label in the image is not taught as background.",
    "pseudo-label": "Where the original is sure of a class that has no label in the image, that place is not taught as "
    "background.",
    "counterfactual": "The model also learns from the edits that made the audit’s finding: the cue or context removed "
    "from the class’s images, and inserted into others.",
}
_EDIT_LABELS = {
    EditType.CUE_REMOVED: "Cue or context removed",
    EditType.CUE_INSERTED: "Cue or context inserted",
    EditType.SUBJECT_REMOVED: "Subject removed",
    EditType.CONTROL: "Control edit",
}
_FINE_TUNING_SCOPE = "All layers are fine-tuned, and distillation holds the classes that are not trained."
_BALANCING_DESCRIPTION = (
    "Training starts from logits corrected for the context’s, and draws the images with one class of a pair as often "
    "as those with both."
)
_REFIT_SCOPE = "Only the last layer changes, so it can use only what the frozen features already tell apart."
_FILES = (
    ("model.onnx", "The remedy, with the original’s inputs and outputs"),
    ("plain-refit.onnx", "The plain refit"),
    ("remedy.json", "All of this page, and the names of the held-out images"),
)
_EXAMPLE_SIDE = 480
_EXAMPLE_COUNT = 3
_MAX_LISTED_COUNT = 12

_Fact = tuple[str, str]


def build_method_section(run: RemedyRun, figures: FigureBuilder) -> Section:
    dataset = run.inputs.evaluation.dataset
    facts = (
        ("Fitted on", format_count(len(dataset.samples), "image")),
        *_describe_layers(run),
        ("Mixing coefficient", _describe_mixings(run)),
        *_describe_training(run.result, dataset.class_names),
    )
    if run.inputs.fine_tuner and isinstance(run.result, ContextRemedyResult):
        facts += (("Balancing", _BALANCING_DESCRIPTION),)
    blocks: list[AnyBlock] = [
        KeyValueList(title="The fit", facts=facts),
        KeyValueList(title="Files beside this report", facts=_FILES),
    ]
    if isinstance(run.result, ContextRemedyResult):
        blocks += _build_context_blocks(run, run.result, figures)
    elif isinstance(run.result, AugmentationResult):
        blocks.append(_build_augmentation_examples(run, run.result, figures))
    elif isinstance(run.result, CounterfactualResult):
        blocks.append(_build_edit_examples(run.result, figures))
    scope = _FINE_TUNING_SCOPE if run.inputs.fine_tuner else _REFIT_SCOPE
    return Section("method", "What was done", f"{_INTRODUCTIONS[run.remedy.name]} {scope}", tuple(blocks))


def _describe_layers(run: RemedyRun) -> list[_Fact]:
    if fine_tuner := run.inputs.fine_tuner:
        weight_count = sum(math.prod(fine_tuner.network.initializers[name].dims) for name in fine_tuner.weight_names)
        config = fine_tuner.config
        schedule = f"{format_count(config.epoch_count, 'epoch')} of Adam at {config.learning_rate:g}"
        return [
            ("Layers", f"All: {weight_count:,} weights in {format_count(len(fine_tuner.weight_names), 'tensor')}"),
            ("Training", f"{schedule}, on {fine_tuner.device_name}"),
            ("Conversion to PyTorch", f"Within {fine_tuner.conversion_error:.1g} of onnxruntime’s outputs"),
        ]
    update = run.result.remedy_update
    assert isinstance(update, HeadUpdate)
    branches = (update.head.branches[delta.branch_index] for delta in update.deltas)
    layers = {layer.output_name: layer for branch in branches for layer in branch.layers}
    descriptions = (f"{layer.node.op_type} of {layer.matrix.shape[1]:,} features" for layer in layers.values())
    return [("Layers", format_list(descriptions))]


def _describe_mixings(run: RemedyRun) -> str:
    if not run.validation_metrics:
        return f"{run.mixings[ModelVariant.REMEDY]:g}, as given, with no validation"
    return f"{run.mixings[ModelVariant.REMEDY]:g}, and {run.mixings[ModelVariant.BASELINE]:g} for the plain refit"


def _describe_training(result: RemedyResult, class_names: Sequence[str]) -> list[_Fact]:
    if isinstance(result, ContextRemedyResult):
        pairs = (f"{class_names[subject]} with {class_names[context]}" for subject, context in result.pairs)
        return [("Pairs", format_list(pairs, MAX_PAIR_COUNT)), _describe_strength(result)]
    if isinstance(result, IgnoreRegionResult):
        counts = (
            f"{format_count(result.target_counts.proposal_count, 'training proposal')} hold "
            f"{format_count(result.target_counts.positive_count, 'positive')}. "
            f"The rule ignored {format_count(result.target_counts.ignored_count, 'negative')}."
        )
        return [
            _describe_rule(result, class_names),
            (
                "Classes trained",
                format_list((class_names[index] for index in result.class_indexes), _MAX_LISTED_COUNT),
            ),
            ("Ignore regions", f"{result.region_count:,}"),
            ("Labels", counts),
        ]
    if isinstance(result, CounterfactualResult):
        edit_counts = Counter(result.edited_images.edit_types)
        return [
            (_EDIT_LABELS[edit_type], format_count(edit_counts[edit_type], "image"))
            for edit_type in EditType
            if edit_counts[edit_type]
        ]
    assert isinstance(result, AugmentationResult)
    return [
        ("Blurred copies", f"Of {len(result.blurred_images):,} images, beside the originals. --augment sets how many.")
    ]


def _describe_strength(result: ContextRemedyResult) -> _Fact:
    source = ", by cross-validation" if result.cross_validation else ""
    if not isinstance(result, FeatureSplitResult):
        return "Weight of the overlap", f"{result.strength:g}{source}"
    weights = np.unique(result.exclusive_weights.round(1))
    weight_range = f"{weights[0]:g} to {weights[-1]:g}" if len(weights) > 1 else f"{weights[0]:g}"
    return (
        "Weight of an exclusive image",
        f"{weight_range}, which is {result.strength:g} × the paper’s{source}",
    )


def _describe_rule(result: IgnoreRegionResult, class_names: Sequence[str]) -> _Fact:
    if isinstance(result, PartAwareResult):
        pairs = (f"{class_names[part]} in {class_names[subject]}" for subject, part in sorted(result.pairs.to_set()))
        return "Parts", format_list(pairs, _MAX_LISTED_COUNT)
    return (
        "Pseudo-labels",
        f"The original’s detections, down to the score at which {PSEUDO_LABEL_PRECISION:.0%} are right",
    )


def _build_context_blocks(run: RemedyRun, result: ContextRemedyResult, figures: FigureBuilder) -> list[AnyBlock]:
    dataset = run.holdout.evaluation.dataset
    is_feature_split = isinstance(result, FeatureSplitResult)
    examples = []
    for example in result.compute_examples(run.inputs, run.models[ModelVariant.REMEDY], run.holdout):
        subject, context = (dataset.class_names[index] for index in example.pair)
        captions = [f"The {context}", f"The {subject}, before", f"The {subject}, after"]
        if is_feature_split:
            captions = ["The object half", "The context half"]
        image = figures.encode_image(example.resized_image, _EXAMPLE_SIDE)
        panels = [Panel("As the model sees it", image)]
        for caption, grid in zip(captions, example.maps, strict=True):
            overlay = figures.encode_overlay(cv2.resize(grid, example.resized_image.shape[1::-1]).clip(0, 1))
            panels.append(Panel(caption, image, overlay=overlay))
        examples.append(
            Example(f"{subject} with {context}", "", dataset.samples[example.image_index].name, tuple(panels))
        )
    note = "Class activation maps, each stretched to the whole scale."
    if is_feature_split:
        note = "What each half adds to the subject’s logit, on one scale."
    table = structs.replace(
        build_bias_table(result.biases, dataset.class_names),
        id="the-original-on-the-images-fitted-on",
        title="The original, on the images fitted on",
    )
    return (
        [ExampleGallery(title="Where the evidence lies", note=note, examples=tuple(examples)), table]
        if examples
        else [table]
    )


def _build_augmentation_examples(run: RemedyRun, result: AugmentationResult, figures: FigureBuilder) -> ExampleGallery:
    dataset = run.inputs.evaluation.dataset
    examples = []
    for image_index, item in itertools.islice(result.blurred_images.items(), _EXAMPLE_COUNT):
        sample = dataset.samples[image_index]
        image = figures.encode_image(item.image.read(), _EXAMPLE_SIDE)
        panels = (
            Panel("As it is", image),
            Panel("Its map", image, overlay=figures.encode_overlay(item.saliency / item.saliency.max(initial=1e-30))),
            Panel("The copy", figures.encode_image(item.render_image(), _EXAMPLE_SIDE)),
        )
        title = ", ".join(dataset.class_names[index] for index in sorted(sample.present_classes))
        examples.append(Example(title, "", sample.name, panels))
    return ExampleGallery(title="Images that it learnt from", examples=tuple(examples))


def _build_edit_examples(result: CounterfactualResult, figures: FigureBuilder) -> ExampleGallery:
    samples = result.training.evaluation.dataset.samples
    edit_types = result.edited_images.edit_types
    first_copy_index = len(samples) - len(edit_types)
    examples = []
    for edit_type in filter(edit_types.__contains__, EditType):
        edit_index = edit_types.index(edit_type)
        source_index = int(result.source_indexes[edit_index])
        panels = tuple(
            Panel(caption, figures.encode_image(result.training.require_image(index).read(), _EXAMPLE_SIDE))
            for caption, index in (("As it is", source_index), ("The copy", first_copy_index + edit_index))
        )
        examples.append(Example(_EDIT_LABELS[edit_type], "", samples[source_index].name, panels))
    return ExampleGallery(title="Images that it learnt from", examples=tuple(examples))
