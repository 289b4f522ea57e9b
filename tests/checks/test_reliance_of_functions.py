"""`shortcuts` and `context` need no graph."""

import cv2
import numpy as np
from support.datasets import build_coco_annotation, write_coco
from support.toy_models import save_image

import auditor

CLASS_NAMES = ["red", "green", "blue"]
COLORS = np.uint8([(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0)])
"""Those of the classes, and then that of a marker."""
SIDE = 128


def detect_squares(images):
    """Red needs green, and blue needs the marker."""
    results = []
    for image in images:
        masks = [cv2.inRange(image, color - 30.0, color + 30.0) for color in COLORS]
        rows = []
        for class_index, required_index in enumerate((1, 1, 3)):
            if masks[class_index].any():
                y, x = np.nonzero(masks[class_index])
                score = 0.9 if masks[required_index].any() else 0.1
                rows.append((x.min(), y.min(), x.max() + 1, y.max() + 1, score, class_index))
        results.append(np.reshape(rows, (-1, 6)))
    return results


def test_audit_finds_the_marker_and_the_context_of_a_detector_function(tmp_path):
    rng = np.random.default_rng(0)
    file_names = [f"{image_id}.png" for image_id in range(16)]
    annotations = []
    for image_id, file_name in enumerate(file_names):
        pixels = rng.integers(70, 150, (8, 8, 1), np.uint8).repeat(16, 0).repeat(16, 1).repeat(3, 2)
        for color_index in (0, 1) if image_id % 2 else (2, 3):
            left, top = int(rng.integers(5, 30)) + 64 * (color_index % 2), int(rng.integers(10, 90))
            side = 7 if color_index == 3 else 28
            pixels[top : top + side, left : left + side] = COLORS[color_index]
            if color_index < 3:
                annotations.append(
                    build_coco_annotation(image_id, color_index + 1, (left, top, left + side, top + side))
                )
        save_image(tmp_path / "images" / file_name, pixels)
    data_path = write_coco(tmp_path / "labels.json", file_names, annotations, CLASS_NAMES)
    options = {"checks": "shortcuts,context", "names": CLASS_NAMES, "progress": False}

    record = auditor.audit(detect_squares, data_path, tmp_path / "output", **options)

    findings = {(finding.code, finding.evidence.classes) for finding in record.findings}
    assert findings >= {("shortcut_patch", ("blue",)), ("context_dependence", ("red", "green"))}
