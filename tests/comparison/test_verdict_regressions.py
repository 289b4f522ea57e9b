from support.synthetic_audits import (
    CLASS_NAMES,
    build_box_entries,
    build_coco_document,
    build_color_recipe,
    save_color_classifier,
    write_json,
    write_square_dataset,
)

import auditor


def test_compare_does_not_penalize_model_for_additional_class(tmp_path):
    def list_squares(image_id):
        squares = [(image_id % 2, 2, image_id % 40, 14)]
        if image_id % 4 > 1:
            squares.append((2, 30, image_id % 40, 20))
        return squares

    data_path = write_square_dataset(tmp_path, CLASS_NAMES, list_squares)
    class_counts = (2, 3)
    model_paths = [save_color_classifier(tmp_path / f"{count}.onnx", count, 60.0) for count in class_counts]
    per_model_options = [{"recipe": build_color_recipe(CLASS_NAMES[:count], "softmax")} for count in class_counts]

    record = auditor.compare(model_paths, data_path, tmp_path / "output", each=per_model_options, effort="quick")

    assert [model.metrics["top1_shared"] for model in record.models] == [1, 1]


def test_class_that_candidate_loses_entirely_is_major_regression(tmp_path):
    class_names = [f"class {index}" for index in range(12)]
    annotations = [
        entry for index in range(12) for entry in build_box_entries([50 * index, 0, 40, 40], index + 1, 0.9, range(20))
    ]
    data_path = write_json(tmp_path / "labels.json", build_coco_document(annotations, class_names, image_count=20))
    paths = [write_json(tmp_path / "old.json", annotations), write_json(tmp_path / "new.json", annotations[20:])]

    record = auditor.compare(paths, data_path, tmp_path / "output", progress=False)

    assert ("lower_class_accuracy", "major") in [(finding.code, finding.severity) for finding in record.findings]
