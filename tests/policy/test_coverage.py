"""A rule passes only if it holds whatever the model would have done on the inputs that were lost."""

import pytest
from support.synthetic_audits import REGIONS_XYXY, run_quick_audit, write_region_images, write_text
from support.toy_models import save_region_classifier

import auditor

CLASS_NAMES = ["cat", "dog", "bird"]


@pytest.fixture
def audit_classifier(tmp_path):
    """Audit a classifier on 100 images, of which 4 are birds. It is wrong on exactly `wrong_ids`."""

    def run_audit(policy_text, *, wrong_ids=(), missing_ids=()):
        true_classes = [2 if image_id < 4 else image_id % 2 for image_id in range(100)]
        shown_classes = [(label + (image_id in wrong_ids)) % 3 for image_id, label in enumerate(true_classes)]
        write_region_images(tmp_path, shown_classes)
        for image_id in missing_ids:
            (tmp_path / f"{image_id}.png").unlink()
        rows = "".join(f"{image_id}.png,{CLASS_NAMES[label]}\n" for image_id, label in enumerate(true_classes))
        return run_quick_audit(
            tmp_path,
            save_region_classifier(tmp_path / "model.onnx", REGIONS_XYXY, gain=8),
            write_text(tmp_path / "labels.csv", f"image,label\n{rows}"),
            recipe=auditor.load_recipe("imagenet"),
            names=CLASS_NAMES,
            checks="accuracy",
            policy=write_text(tmp_path / "policy.toml", policy_text),
        )

    return run_audit


def get_statuses(record):
    return {rule.key: rule.status for rule in record.policy.rules}


def test_policy_is_not_assessed_if_nearly_all_images_are_absent(audit_classifier):
    record = audit_classifier(
        '[min]\ntop1 = 0.05\n[findings]\ncritical = 5\nchecks = ["setup"]', missing_ids=range(12, 100)
    )

    assert record.metrics["top1"] == 1
    assert get_statuses(record) == {"top1": "not assessed", "critical": "not assessed"}
    image_account = next(account for account in record.accounts if account.input_type == "image")
    assert (image_account.total, image_account.used, image_account.lost) == (100, 12, 88)


@pytest.mark.parametrize(("bound", "expected_status"), [(0.96, "passed"), (0.98, "not assessed")])
def test_policy_counts_missing_images_as_errors(audit_classifier, bound, expected_status):
    record = audit_classifier(f"[min]\ntop1 = {bound}", wrong_ids=[10, 11, 12], missing_ids=[10, 11, 12])

    assert record.metrics["top1"] == 1
    assert get_statuses(record) == {"top1": expected_status}


def test_policy_counts_losses_against_their_own_class(audit_classifier):
    policy_text = '[min]\n"recall/*" = 0.9\nbalanced_accuracy = 0.9'

    record = audit_classifier(policy_text, wrong_ids=[0, 1], missing_ids=[0, 1])

    assert get_statuses(record) == {
        "recall/bird": "not assessed",
        "balanced_accuracy": "not assessed",
        "recall/cat": "passed",
        "recall/dog": "passed",
    }


def test_policy_passes_a_perfect_model_on_complete_data(audit_classifier):
    assert audit_classifier('[min]\ntop1 = 1\n"recall/*" = 1').policy.passed


def test_policy_counts_missing_images_as_false_positives_of_any_class(audit_classifier):
    """The two missing cats could be predicted as birds, of which there are four."""
    rules = '"precision/bird" = 0.7\n"f1/bird" = 0.85\n"specificity/bird" = 0.99\n"precision/dog" = 0.95\nf1 = 0.8'
    maximums = '"false_positives/bird" = 1\n"false_negatives/bird" = 0\nfalse_negatives = 2'

    record = audit_classifier(f"[min]\n{rules}\n[max]\n{maximums}", missing_ids=[10, 12])

    unpassed_keys = {key for key, status in get_statuses(record).items() if status != "passed"}
    assert unpassed_keys == {"precision/bird", "f1/bird", "specificity/bird", "false_positives/bird"}
