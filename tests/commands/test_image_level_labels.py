import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from support.graph_builder import GraphBuilder
from support.toy_models import save_image

import auditor
from auditor.core.errors import DataError, ModelError

OPTIONS = {"checks": "errors", "effort": "quick", "progress": False}
# The scores of the classes `scratch` and `dent` in each image.
NEGATIVE_SCORES = [(0, 0), (0.1, 0), (0.2, 0.1), (0.4, 0), (0, 0.7), (0.05, 0)]
POSITIVE_SCORES = [(0.9, 0), (0.8, 0.1), (0.45, 0), (0.1, 0.6), (0.15, 0)]


def detect_defects(images):
    """Reads each class's score from a corner pixel."""
    return [
        [[0, 0, 9, 9, value / 200, label] for label, value in enumerate(image[0, 0, :2].clip(0, 200)) if value]
        for image in images
    ]


def write_directories(root, scores_by_class):
    generator = np.random.default_rng(0)
    for class_name, rows in scores_by_class.items():
        for index, scores in enumerate(rows):
            image = generator.integers(0, 256, (32, 32, 3), np.uint8)
            image[0, 0, :2] = np.round(np.multiply(scores, 200))
            save_image(root / "data" / class_name / f"{index}.png", image)
    return root / "data"


def audit_directories(tmp_path, scores_by_class, names=("scratch", "dent"), **options):
    data_path = write_directories(tmp_path, scores_by_class)
    return auditor.audit(detect_defects, data_path, tmp_path / "out", names=names, **OPTIONS | options)


@pytest.mark.parametrize(
    ("negative", "positive"),
    [
        ("pass", "fail"),
        ("OK", "NG"),
        ("ok", "not_ok"),
        ("Good", "scratch"),
        ("non-defective", "defective"),
        ("defect_free", "cracked"),
        ("negative", "positive"),
    ],
)
def test_audit_counts_any_detection_as_positive(negative, positive, tmp_path):
    record = audit_directories(tmp_path, {negative: NEGATIVE_SCORES, positive: POSITIVE_SCORES}, threshold=0.3)

    assert record.metrics[f"recall/{positive}"] == pytest.approx(4 / 5)
    assert record.metrics[f"specificity/{positive}"] == pytest.approx(4 / 6)
    assert record.metrics["top1"] == pytest.approx(8 / 11)
    top_scores = np.max(NEGATIVE_SCORES + POSITIVE_SCORES, axis=1)
    assert record.metrics["auroc"] == pytest.approx(roc_auc_score([0] * 6 + [1] * 5, top_scores))


@pytest.mark.parametrize(
    ("negative", "positive", "options"),
    [
        ("no_scratch", "scratch", {}),
        ("background", "scratch", {}),
        ("pass", "fail", {"class_map": {"scratch": "fail"}}),
        ("pass", "fail", {"class_map": {"dent": ""}}),
        ("pass", "fail", {"names": ["scratch", "good"]}),
    ],
)
def test_audit_counts_only_the_classes_that_the_labels_describe(negative, positive, options, tmp_path):
    directories = {negative: NEGATIVE_SCORES, positive: POSITIVE_SCORES}

    record = audit_directories(tmp_path, directories, threshold=0.3, **options)

    assert record.metrics[f"recall/{positive}"] == pytest.approx(3 / 5)
    assert record.metrics[f"specificity/{positive}"] == pytest.approx(5 / 6)


def test_audit_merges_defect_types(tmp_path):
    directories = {"good": NEGATIVE_SCORES, "crack": POSITIVE_SCORES[:2], "hole": POSITIVE_SCORES[2:]}

    assert audit_directories(tmp_path, directories, threshold=0.3).metrics["recall/crack + hole"] == pytest.approx(0.8)


def evaluate_policy(tmp_path, policy_text, scores_by_class, **options):
    (tmp_path / "policy.toml").write_text(policy_text)
    record = audit_directories(
        tmp_path, scores_by_class, **{"threshold": 0.3} | options, policy=tmp_path / "policy.toml"
    )
    return {rule.key: (rule.status, rule.measured and rule.measured.value) for rule in record.policy.rules}


def test_policy_bounds_the_recall_of_each_merged_class(tmp_path):
    directories = {"good": [(0, 0)] * 4, "crack": [(0.9, 0)] * 8, "hole": [(0, 0.9), (0, 0)]}
    policy_text = '[min]\n"recall/*" = 0.8\n"precision/*" = 0.8\n"recall/crack + hole" = 0.8'

    assert evaluate_policy(tmp_path, policy_text, directories) == {
        "recall/good": ("passed", 1),
        "recall/crack": ("passed", 1),
        "recall/hole": ("failed", 0.5),
        "recall/crack + hole": ("passed", 0.9),
        "precision/good": ("passed", 0.8),
        "precision/crack + hole": ("passed", 1),
    }


def test_compare_bounds_the_loss_in_each_merged_class(tmp_path):
    def detect_scratches(images):
        return [[row for row in rows if row[5] == 0] for rows in detect_defects(images)]

    data_path = write_directories(tmp_path, {"good": [(0, 0)] * 2, "crack": [(0.9, 0)] * 9, "hole": [(0, 0.9)]})
    (tmp_path / "policy.toml").write_text('[max_drop]\n"recall/*" = 0.2\n"f1/*" = 0.1')
    options = {"threshold": 0.3, "policy": tmp_path / "policy.toml", "effort": "quick", "progress": False}

    record = auditor.compare([detect_defects, detect_scratches], data_path, tmp_path / "out", **options)

    losses = {rule.key: (rule.status, rule.measured.value) for rule in record.policy.rules}
    assert losses == {
        "recall/good": ("passed", 0),
        "recall/crack": ("passed", 0),
        "recall/hole": ("failed", 1),
        "f1/good": ("failed", 0.2),
        "f1/crack + hole": ("passed", pytest.approx(1 / 19, abs=1e-6)),
    }


@pytest.mark.parametrize("key", ["recall/crack", "recall/crack + hole"])
def test_policy_counts_lost_images_against_a_merged_class(key, tmp_path):
    directories = {"good": [(0, 0)] * 20, "crack": [(0.9, 0)], "hole": [(0.9, 0)]}
    (write_directories(tmp_path, directories) / "crack/corrupt.png").write_bytes(b"corrupt")

    assert evaluate_policy(tmp_path, f'[min]\n"{key}" = 0.8', directories) == {key: ("not assessed", 1)}


@pytest.mark.parametrize(("is_swapped", "expected"), [(False, ("passed", 1)), (True, ("failed", 0))])
def test_policy_judges_each_class_beside_a_background_class(is_swapped, expected, tmp_path):
    rows = [[(0.9, 0)] * 3, [(0, 0.9)] * 3]
    directories = {"background": [(0, 0)] * 3, "scratch": rows[is_swapped], "dent": rows[not is_swapped]}

    results = evaluate_policy(tmp_path, '[min]\n"f1/*" = 0.9', directories)

    assert results == {"f1/scratch": expected, "f1/dent": expected}


@pytest.mark.parametrize("class_names", [("pass", "fail"), ("dent", "scratch")])
def test_audit_predicts_no_class_without_a_detection_at_threshold_zero(class_names, tmp_path):
    record = audit_directories(tmp_path, {name: [(0, 0)] * 3 for name in class_names}, threshold=0)

    assert record.metrics[f"recall/{class_names[1]}"] == 0
    assert record.metrics["top1"] == (0.5 if "pass" in class_names else 0)


@pytest.mark.parametrize(
    ("class_map", "expected_recall"), [({}, 4 / 5), ({"0": "fail"}, 3 / 5), ({"1": "fail"}, 1 / 5), ({"0": ""}, 1 / 5)]
)
def test_audit_counts_only_the_mapped_indexes_of_unnamed_classes(class_map, expected_recall, tmp_path):
    directories = {"pass": NEGATIVE_SCORES, "fail": POSITIVE_SCORES}

    record = audit_directories(tmp_path, directories, names=None, threshold=0.3, class_map=class_map)

    assert record.metrics["recall/fail"] == pytest.approx(expected_recall)


def test_audit_rejects_class_indexes_that_start_at_one_until_they_are_named(tmp_path):
    def detect(images):
        return [[[*row[:5], row[5] + 1] for row in rows] for rows in detect_defects(images)]

    data_path = write_directories(tmp_path, {"no_dent": NEGATIVE_SCORES, "dent": POSITIVE_SCORES})
    arguments = (detect, data_path, tmp_path / "out")
    with pytest.raises(ModelError, match="got 2"):
        auditor.audit(*arguments, names=["scratch", "dent"], **OPTIONS)

    record = auditor.audit(*arguments, names=["background", "scratch", "dent"], threshold=0.3, **OPTIONS)

    assert record.metrics["recall/dent"] == pytest.approx(1 / 5)


def test_audit_judges_each_class_if_none_is_negative(tmp_path):
    record = audit_directories(tmp_path, {"dent": NEGATIVE_SCORES, "scratch": POSITIVE_SCORES}, threshold=0.3)

    assert record.metrics["recall/scratch"] == pytest.approx(3 / 5)
    assert record.metrics["recall/dent"] == pytest.approx(1 / 6, abs=1e-6)


def test_audit_never_selects_the_positive_class_by_score(tmp_path):
    directories = {"A": NEGATIVE_SCORES, "B": POSITIVE_SCORES}
    with pytest.raises(DataError):
        audit_directories(tmp_path, directories)

    record = audit_directories(tmp_path, directories, threshold=0.3, class_map={"*": "A"})

    assert record.metrics["top1"] == pytest.approx(3 / 11)


@pytest.mark.parametrize(("threshold", "expected"), [(0.3, "passed"), (0.5, "failed"), (None, "not assessed")])
def test_policy_holds_over_the_range_of_an_unstated_threshold(threshold, expected, tmp_path):
    (tmp_path / "policy.toml").write_text('[min]\n"recall/fail" = 0.75\n')
    directories = {"pass": NEGATIVE_SCORES, "fail": POSITIVE_SCORES}

    record = audit_directories(tmp_path, directories, threshold=threshold, policy=tmp_path / "policy.toml")

    assert [rule.status for rule in record.policy.rules] == [expected]


def test_predict_writes_detections_for_image_level_labels(tmp_path):
    data_path = write_directories(tmp_path, {"pass": NEGATIVE_SCORES, "fail": POSITIVE_SCORES})

    rows = auditor.predict(detect_defects, data_path, tmp_path / "out.json", names=["scratch", "dent"], progress=False)

    assert len(rows) == np.count_nonzero(NEGATIVE_SCORES + POSITIVE_SCORES)
    assert {row["category_name"] for row in rows} == {"scratch", "dent"}


@pytest.mark.parametrize(("crash_condition", "expected_specificity"), [("no detection", 1), ("dark image", 0)])
def test_audit_counts_a_crash_as_negative_only_if_nms_selected_nothing(crash_condition, expected_specificity, tmp_path):
    """The graph detects one box, whose score is the mean intensity, and indexes out of bounds on a dark image."""
    graph = GraphBuilder()
    score = graph.add_input("images", [1, 3, 32, 32]).Flatten().ReduceMean(axes=[1])
    boxes = graph.add_constant([[[0.0, 0, 20, 20]]])
    score_floor = 0.5 if crash_condition == "no detection" else 0.0
    selected = boxes.NonMaxSuppression(score.Reshape([1, 1, 1]), [9], [0.5], [score_floor])
    row = boxes.Reshape([1, 4]).concat_columns(score, [[0.0]])
    index = selected.Gather([0], axis=0).Gather(2, axis=1) + (score < 0.5).Reshape([1]).cast("int64")
    model_path = graph.save(tmp_path / "model.onnx", {"output0": row.Gather(index, axis=0).Unsqueeze([0])})
    for name, level in (("pass", 30), ("fail", 220)):
        for image_index in range(4):
            save_image(tmp_path / "data" / name / f"{image_index}.png", np.full((32, 32, 3), level + image_index))

    record = auditor.audit(model_path, tmp_path / "data", tmp_path / "out", recipe="yolo-end2end", **OPTIONS)

    assert (record.metrics["recall/fail"], record.metrics["specificity/fail"]) == (1, expected_specificity)
    assert ("inference_failures", "critical") in [(finding.code, finding.severity) for finding in record.findings]
