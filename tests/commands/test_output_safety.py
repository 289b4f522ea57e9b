"""No command destroys a user's file, leaks a path, or leaves an earlier pass after it fails."""

import errno
import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from support.toy_models import make_solid_image, save_image

import auditor
from auditor.adapters.recipe_io import format_recipe_toml
from auditor.core.errors import DataError, ParameterError
from auditor.outputs.output_set import MANIFEST_SUFFIX
from auditor.outputs.saliency_archive import MAX_MAP_PIXEL_COUNT

VERDICT_NAMES = ("junit.xml", "audit.json", "report.html", "model-card.md", "audit-tables/metrics.csv")


@pytest.fixture
def run_audit(quadrant_classifier_path, quadrant_dataset_path, tmp_path, run_cli, monkeypatch):
    """Audit into `out` with a policy that passes."""
    monkeypatch.chdir(tmp_path)
    Path("policy.toml").write_text("# See /acme/secret dir/limits.xlsx\n[min]\ntop1 = 0.1\n")
    Path("names.txt").write_text("a\nb\nc\n")
    recipe = format_recipe_toml(auditor.load_recipe("imagenet")).splitlines()
    lines = [line for line in recipe if not line.startswith(("description", "names"))]
    Path("recipe.toml").write_text("\n".join([r"description = '/acme/secret/a.pt, C:\secret dir\b.pt'", *lines]))

    def run_command(*options, model="classifier.onnx"):
        common_options = "--recipe recipe.toml --names names.txt --policy policy.toml --checks accuracy --out out"
        return run_cli("audit", model, "data", *common_options.split(), *options).returncode

    assert run_command() == 0
    return run_command


def list_verdict_files():
    return [name for name in VERDICT_NAMES if Path("out", name).exists()]


def test_audit_output_has_no_path_from_recipe_or_policy(run_audit):
    contents = [path.read_bytes() for path in Path("out").rglob("*") if path.is_file()]

    assert any(b"limits.xlsx" in content and b"a.pt" in content for content in contents)
    assert not any(b"secret" in content or b"acme" in content for content in contents)


@pytest.mark.parametrize("options", ["--unknown", "--seed", "--groups missing.csv"])
def test_failed_audit_leaves_no_pass_and_can_be_repeated(run_audit, options):
    assert run_audit(*options.split()) == 2
    assert list_verdict_files() == []
    assert run_audit() == 0
    assert list_verdict_files() == list(VERDICT_NAMES)


@pytest.mark.parametrize(
    ("error", "expected_status"), [(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), 2), (KeyboardInterrupt(), 130)]
)
def test_audit_leaves_no_pass_if_last_file_fails(run_audit, monkeypatch, error, expected_status):
    replace_path = Path.replace

    def fail_last_rename(path, target):
        if target.name == "junit.xml":
            raise error
        return replace_path(path, target)

    monkeypatch.setattr(Path, "replace", fail_last_rename)

    assert run_audit() == expected_status
    assert list_verdict_files() == []


@pytest.mark.parametrize("name", ["junit.xml", "report.html", "audit-tables/metrics.csv"])
def test_audit_keeps_edited_file(run_audit, name):
    content = Path("out", name).read_bytes() + b"\n"
    Path("out", name).write_bytes(content)

    assert run_audit() == 2
    assert list_verdict_files() == [name]
    assert Path("out", name).read_bytes() == content


@pytest.mark.parametrize(("model", "expected"), [("copy.onnx", VERDICT_NAMES[1:]), ("typo.onnx", ())])
def test_audit_of_other_model_destroys_nothing_and_leaves_no_junit(run_audit, model, expected):
    shutil.copy("classifier.onnx", "copy.onnx")
    contents = {Path("out", name).read_bytes() for name in VERDICT_NAMES}

    assert run_audit(model=model) == 2
    assert list_verdict_files() == list(expected)
    assert contents <= {path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}


def test_audit_refuses_result_without_manifest(run_audit):
    Path("out", MANIFEST_SUFFIX).unlink()

    assert run_audit() == 2
    assert list_verdict_files() == list(VERDICT_NAMES[1:])


def test_report_and_audit_replace_each_others_page(run_audit):
    auditor.report("out/audit.json", "out/report.html", photos=False)
    auditor.report("out/audit.json", "out/shareable.html")

    assert run_audit() == 0
    auditor.report("out/audit.json", "out/shareable.html")
    with pytest.raises(ParameterError):
        auditor.report("out/audit.json", "out/audit.json")


def test_predict_replaces_only_its_unmodified_output(quadrant_classifier_path, quadrant_dataset_path, tmp_path):
    output_path = quadrant_dataset_path / "corrected.csv"

    def run_predict(model_path=quadrant_classifier_path):
        auditor.predict(model_path, quadrant_dataset_path, output_path, recipe="imagenet", names=["a", "b", "c"])

    run_predict()
    run_predict()
    with pytest.raises(DataError):
        run_predict(shutil.copy(quadrant_classifier_path, tmp_path / "copy.onnx"))
    output_path.write_bytes(corrected_content := output_path.read_bytes().replace(b",c,", b",b,"))
    with pytest.raises(DataError):
        run_predict()
    assert output_path.read_bytes() == corrected_content


def test_explain_without_photos_removes_earlier_image(cat_dog_detector_path, solid_image_path, tmp_path):
    for photos in (True, False):
        auditor.explain(cat_dog_detector_path, solid_image_path, tmp_path / "out", queries=20, photos=photos)

        assert any((tmp_path / "out").rglob("*.jpg")) == photos
        assert ("image/jpeg" in (tmp_path / "out/report.html").read_text("utf-8")) == photos


def test_explain_without_photos_rejects_image_that_would_remain(cat_dog_detector_path, solid_image_path, tmp_path):
    (tmp_path / "out/explain-pictures").mkdir(parents=True)
    photo_path = shutil.copy(solid_image_path, tmp_path / f"out/explain-pictures/{'a' * 20}.jpg")

    with pytest.raises(DataError) as error_info:
        auditor.explain(cat_dog_detector_path, solid_image_path, tmp_path / "out", photos=False)

    assert error_info.value.subject == str(photo_path)


def test_explain_stores_small_maps_for_24_megapixels(cat_dog_detector_path, tmp_path):
    image_path = save_image(tmp_path / "large.jpg", make_solid_image(4000, 6000))

    record = auditor.explain(cat_dog_detector_path, image_path, tmp_path / "out", queries=20)

    with np.load(tmp_path / "out/saliency.npz") as arrays:
        target_count, height, width = arrays["maps"].shape
    assert target_count == len(record.targets) > 0
    assert height * width <= MAX_MAP_PIXEL_COUNT
    assert width / height == pytest.approx(1.5, abs=0.01)


def save_heic(path, pixels):
    import pillow_heif

    pillow_heif.from_pillow(Image.fromarray(pixels)).save(path.with_suffix(".heic"))


def save_with_data_channel(path, pixels):
    Image.fromarray(np.dstack([pixels, 255 - pixels[..., 0]])).save(path)


def save_12_bit(path, pixels):
    cv2.imwrite(path, pixels[..., ::-1].astype(np.uint16) * 16)


@pytest.mark.parametrize("save_converted", [save_heic, save_with_data_channel, save_12_bit])
def test_predictions_do_not_depend_on_image_encoding(
    quadrant_classifier_path, quadrant_dataset_path, tmp_path, save_converted
):
    def run_predict():
        options = {"recipe": "imagenet", "names": ["a", "b", "c"], "progress": False}
        rows = auditor.predict(quadrant_classifier_path, quadrant_dataset_path, tmp_path / "out.csv", **options)
        return [row["class_index"] + row["probability"] for row in rows]

    expected = run_predict()
    for path in list(quadrant_dataset_path.rglob("*.png")):
        pixels = np.array(Image.open(path))
        path.unlink()
        save_converted(path, pixels)

    assert run_predict() == pytest.approx(expected, abs=0.01)
