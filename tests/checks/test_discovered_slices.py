import numpy as np
from support.slice_datasets import audit_colored_squares
from support.synthetic_audits import (
    CLASS_NAMES,
    build_color_recipe,
    run_quick_audit,
    save_color_classifier,
    select_findings,
)
from support.toy_models import save_image

from auditor.reports.records.blocks import ExampleGallery, Table

RED_IMAGE_IDS = range(36)
RED_BUS_IDS = range(1, 36, 2)


def select_blocks(record, block_type):
    (section,) = (section for section in record.sections if section.check == "slices")
    return [block for block in section.blocks if isinstance(block, block_type)]


def test_audit_discovers_color_that_one_class_fails_on(tmp_path):
    record = audit_colored_squares(tmp_path, RED_IMAGE_IDS, RED_BUS_IDS)

    (finding,) = select_findings(record, "slices")
    assert (finding.code, finding.severity, finding.evidence.classes) == ("discovered_slice", "major", ("bus",))
    assert len(finding.evidence.images) == 12
    assert set(finding.evidence.images) <= {f"{image_id}.png" for image_id in RED_BUS_IDS}
    (gallery,) = select_blocks(record, ExampleGallery)
    assert [bool(panel.photo.path) for panel in gallery.examples[0].panels] == [True] * 12


def test_audit_writes_no_contact_sheet_without_photos(tmp_path):
    record = audit_colored_squares(tmp_path, RED_IMAGE_IDS, RED_BUS_IDS, photos=False)

    assert select_findings(record, "slices")[0].evidence.images
    assert not list((tmp_path / "output").rglob("*.jpg"))


def test_audit_reports_detectable_size_if_failures_are_random(tmp_path):
    missed_image_ids = np.random.default_rng(1).choice(80, 16, replace=False).tolist()

    record = audit_colored_squares(tmp_path, RED_IMAGE_IDS, missed_image_ids)

    assert not select_findings(record, "slices")
    (table,) = select_blocks(record, Table)
    _, image_count, detectable_image_count = table.rows[0]
    assert (table.id, image_count) == ("slice-discovery", 80)
    assert 6 <= detectable_image_count <= 30


def test_audit_discovers_background_that_misleads_classifier(tmp_path):
    """The classifier predicts the most abundant color, so a blue background outweighs a red or green square."""
    rng = np.random.default_rng(0)
    for image_id in range(80):
        pixels = rng.normal((40, 40, 230) if image_id < 20 else (120, 120, 120), 8, (64, 64, 3))
        pixels[20:44, 20:44] = ((230, 40, 40), (40, 230, 40))[image_id % 2]
        save_image(tmp_path / "data" / CLASS_NAMES[image_id % 2] / f"{image_id}.png", pixels.clip(0, 255))
    model_path = save_color_classifier(tmp_path / "model.onnx", 3, gain=20)
    recipe = build_color_recipe(CLASS_NAMES, "softmax")

    record = run_quick_audit(tmp_path, model_path, tmp_path / "data", recipe=recipe, checks="slices")

    (finding,) = (finding for finding in record.findings if finding.code == "discovered_slice")
    assert set(finding.evidence.images) <= {f"{CLASS_NAMES[index % 2]}/{index}.png" for index in range(20)}
