"""The `data` check's findings on a test set's integrity, through `audit` and `labels`."""

import csv
import json
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps
from support.photos import draw_photo
from support.synthetic_audits import build_color_recipe, run_quick_audit, save_color_classifier, select_findings
from support.toy_models import save_image

import auditor
from auditor.core.errors import ParameterError
from auditor.demo_data import DETECTOR_PATH
from auditor.demo_data.scenes import CLASS_NAMES, draw_scene
from auditor.reports.records.blocks import BarChart, ExampleGallery

COLOR_NAMES = ("red", "green", "blue")


def write_color_image(path, class_index, seed):
    pixels = np.array(draw_photo(seed, 64, 64).convert("L").convert("RGB")) // 2
    pixels[16:48, 16:48, class_index] = 255
    return save_image(path, pixels)


def index_findings(record):
    return {finding.code: finding for finding in select_findings(record, "data")}


def list_blocks(record, block_type):
    return [block for section in record.sections for block in section.blocks if isinstance(block, block_type)]


@pytest.fixture
def classifier_options(tmp_path):
    model_path = save_color_classifier(tmp_path / "model.onnx", 3, gain=20)
    return {"model": model_path, "recipe": build_color_recipe(COLOR_NAMES, "softmax"), "progress": False}


@pytest.fixture
def audit_colors(classifier_options, tmp_path):
    """Write 50 distinct, correctly labeled images to `data/test`, and return a function that audits `data`."""
    for index in range(50):
        write_color_image(tmp_path / f"data/test/{COLOR_NAMES[index % 3]}/{index}.png", index % 3, index)
    return lambda **options: auditor.audit(
        data=tmp_path / "data", out=tmp_path / "output", checks="data", effort="quick", **classifier_options, **options
    )


def test_audit_reports_no_fault_in_clean_data(audit_colors):
    record = audit_colors()

    assert not index_findings(record)
    assert record.metrics["duplicate_images"] == 0
    assert "leaked_images" not in record.metrics


@pytest.mark.parametrize("photos", [True, False])
def test_audit_reports_leakage_from_sibling_split_as_critical(photos, audit_colors, tmp_path):
    training_directory = tmp_path / "data/train/red"
    write_color_image(training_directory / "new.png", 0, 99)
    for index in range(0, 21, 3):
        shutil.copy(tmp_path / f"data/test/red/{index}.png", training_directory)
    with Image.open(tmp_path / "data/test/red/21.png") as image:
        ImageOps.mirror(image).resize((80, 80)).save(training_directory / "mirrored.jpg", quality=90)

    record = audit_colors(photos=photos)

    finding = index_findings(record)["leaked_images"]
    assert (record.metrics["leaked_images"], finding.severity) == (8, "critical")
    assert {name.rpartition("/")[2] for name in finding.evidence.images} == {f"{i}.png" for i in range(0, 24, 3)}
    assert any(len(chart.bars) == 2 and "leaked" in chart.title for chart in list_blocks(record, BarChart))
    assert bool(list((tmp_path / "output").rglob("*.jpg"))) == photos


def test_audit_reports_zero_leakage_only_if_every_training_image_is_readable(audit_colors, tmp_path):
    for seed in (98, 99):
        path = write_color_image(tmp_path / f"other/red/{seed}.png", 0, seed)
    assert audit_colors(train=tmp_path / "other").metrics["leaked_images"] == 0

    path.write_bytes(path.read_bytes()[:200])
    record = audit_colors(train=tmp_path / "other")

    assert "leaked_images" not in record.metrics
    assert any("99.png" in entry.reason for entry in record.not_assessed)


def test_audit_counts_redundant_copies(classifier_options, tmp_path):
    for index in range(120):
        write_color_image(tmp_path / f"data/{COLOR_NAMES[index % 8 % 3]}/{index}.png", index % 8 % 3, index % 8)

    record = auditor.audit(data=tmp_path / "data", out=tmp_path / "output", checks="accuracy", **classifier_options)

    top1 = record.figures[0].estimate
    assert top1.value == 1
    assert top1.low <= 8 / (8 + 1.96**2) + 0.01  # Wilson's bound for 8 of 8
    assert record.metrics["duplicate_images"] == 112
    assert {code: finding.severity for code, finding in index_findings(record).items()} == {"duplicate_images": "major"}


def test_audit_reports_conflicting_labels_except_for_flipped_copy(audit_colors, tmp_path):
    shutil.copy(tmp_path / "data/test/red/0.png", tmp_path / "data/test/blue/copy.png")
    with Image.open(tmp_path / "data/test/red/3.png") as image:
        ImageOps.mirror(image).save(tmp_path / "data/test/blue/mirrored.png")

    record = audit_colors()

    conflicting_names = index_findings(record)["conflicting_duplicate_labels"].evidence.images
    assert record.metrics["duplicate_images"] == 2
    assert {name.rpartition("/")[2] for name in conflicting_names} == {"0.png", "copy.png"}


def test_audit_and_labels_rank_wrong_labels_first(audit_colors, classifier_options, tmp_path):
    wrong_names = {f"wrong{index}.png" for index in range(4)}
    for index in range(4):
        write_color_image(
            tmp_path / f"data/test/{COLOR_NAMES[(index + 1) % 3]}/wrong{index}.png", index % 3, 60 + index
        )

    finding = index_findings(audit_colors())["likely_wrong_labels"]
    record = auditor.labels(tmp_path / "data", tmp_path / "queue", split="test", **classifier_options)

    assert {name.rpartition("/")[2] for name in finding.evidence.images} == wrong_names
    with (tmp_path / "queue/label_queue.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["Image"] for row in rows] == [entry.image for entry in record.label_queue]
    suggestions = {row["Image"].rpartition("/")[2]: row["Suggestion"] for row in rows[:4]}
    assert suggestions == {f"wrong{index}.png": COLOR_NAMES[index % 3] for index in range(4)}
    assert len(list_blocks(record, ExampleGallery)[0].examples) == 4

    auditor.labels(tmp_path / "data", tmp_path / "queue", photos=False, **classifier_options)
    assert not list((tmp_path / "queue").rglob("*.jpg"))


def test_labels_reports_duplicates_without_model(scenes, tmp_path):
    shutil.copytree(scenes.parent, tmp_path / "data")
    shutil.copy(tmp_path / "data/images/scene-0001.jpg", tmp_path / "data/images/scene-0002.jpg")

    record = auditor.labels(tmp_path / "data/labels.json", tmp_path / "output", progress=False)

    assert record.metrics["duplicate_images"] == 1
    assert index_findings(record).keys() == {"duplicate_images", "conflicting_duplicate_labels"}


def test_labels_rejects_model_option_without_model(scenes, tmp_path):
    with pytest.raises(ParameterError):
        auditor.labels(scenes, tmp_path, names=CLASS_NAMES)


def test_audit_finds_yolo_images_without_label_files(tmp_path):
    data_directory = tmp_path / "data"
    for name in ("images", "labels"):
        (data_directory / name).mkdir(parents=True)
    (data_directory / "classes.txt").write_text("\n".join(CLASS_NAMES))
    for image_id in range(1, 31):
        scene = draw_scene(image_id, seed=7)
        (data_directory / f"images/{image_id}.jpg").write_bytes(scene.encode_jpeg())
        lines = []
        for label in scene.complete_labels:
            min_xy, max_xy = np.reshape(label.box_xyxy, (2, 2)) / scene.image.size
            values = (CLASS_NAMES.index(label.class_name), *(min_xy + max_xy) / 2, *(max_xy - min_xy))
            lines.append(" ".join(map(str, values)))
        if image_id > 14:
            (data_directory / f"labels/{image_id}.txt").write_text("\n".join(lines))

    finding = index_findings(run_quick_audit(tmp_path, DETECTOR_PATH, data_directory, checks="data"))["absent_labels"]

    assert finding.severity == "critical"
    assert all(int(name.rpartition("/")[2].removesuffix(".jpg")) <= 14 for name in finding.evidence.images)


def test_audit_names_exif_orientation_for_boxes_on_stored_pixels(scenes, tmp_path):
    """A third of the images are stored upside down, with their boxes."""
    shutil.copytree(scenes.parent, tmp_path / "data")
    document = json.loads(scenes.read_text())
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    rotated_images = {image["id"]: image for image in document["images"][::3]}
    for image_id, image in rotated_images.items():
        draw_scene(image_id, seed=7).image.rotate(180).save(tmp_path / "data/images" / image["file_name"], exif=exif)
    for annotation in document["annotations"]:
        if image := rotated_images.get(annotation["image_id"]):
            left, top, width, height = annotation["bbox"]
            annotation["bbox"] = [image["width"] - left - width, image["height"] - top - height, width, height]
    (tmp_path / "data/labels.json").write_text(json.dumps(document))

    record = run_quick_audit(tmp_path, DETECTOR_PATH, tmp_path / "data/labels.json", checks="data")

    finding = index_findings(record)["exif_orientation"]
    assert "EXIF orientation" in finding.title
    assert set(finding.evidence.images) <= {image["file_name"] for image in rotated_images.values()}
