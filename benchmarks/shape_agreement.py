"""Compare the decoded masks or oriented boxes of Ultralytics exports with Ultralytics' own, on the same ONNX files.

Needs `ultralytics`. Its reference is `predict(retina_masks=True)`, at the recipe's NMS threshold and detection limit.
"""

import argparse
from pathlib import Path

import numpy as np
from common import load_model, print_table
from PIL import Image
from ultralytics import YOLO

from auditor.core.images import read_image
from auditor.core.shapes import Geometry, Masks, OrientedBoxes

MAX_SCORE_DIFFERENCE = 1e-4
MAX_BOX_DIFFERENCE = 0.1


def compare_image(model, peer, pixels, min_score):
    """Return the two detection counts, and for each matched pair its largest coordinate difference and its IoU."""
    config = model.decoder_config
    detections = model.detect_objects(pixels)
    # Ultralytics drops a detection whose mask is empty when it predicts, but not when it validates.
    detections = detections[(detections.scores > min_score) & (detections.shapes.compute_areas() > 0)]
    options = {"conf": min_score, "iou": config.nms_iou, "max_det": config.max_detections, "retina_masks": True}
    (result,) = peer.predict(
        Image.fromarray(pixels), imgsz=model.recipe.input.size, rect=False, verbose=False, **options
    )
    boxes = result.obb if model.geometry is Geometry.ORIENTED else result.boxes
    if not (len(boxes) and len(detections)):
        return len(detections), len(boxes), np.zeros(0), np.zeros(0)
    if model.geometry is Geometry.ORIENTED:
        shapes = OrientedBoxes(boxes.xyxyxyxy.numpy())
        coordinates = (detections.shapes.compute_bounding_boxes(), shapes.compute_bounding_boxes())
    else:
        shapes = Masks.from_dense(result.masks.data.numpy())
        coordinates = (detections.boxes_xyxy, boxes.xyxy.numpy())
    differences = np.abs(coordinates[0][:, None] - coordinates[1]).max(axis=2)
    rows, columns = np.nonzero(
        (detections.labels[:, None] == boxes.cls.numpy())
        & (np.abs(detections.scores[:, None] - boxes.conf.numpy()) < MAX_SCORE_DIFFERENCE)
        & (differences < MAX_BOX_DIFFERENCE)
    )
    ious = detections.shapes.compute_iou(shapes)[rows, columns]
    return len(detections), len(boxes), differences[rows, columns], ious


def compare_model(path, image_paths, min_score):
    model = load_model(path)
    peer = YOLO(path, task="obb" if model.geometry is Geometry.ORIENTED else "segment")
    results = [compare_image(model, peer, read_image(image_path), min_score) for image_path in image_paths]
    counts, peer_counts, differences, ious = zip(*results, strict=True)
    ious = np.concatenate(ious)
    return [
        path.name,
        model.recipe.name,
        f"{sum(counts)} / {sum(peer_counts)} / {len(ious)}",
        f"{np.concatenate(differences).max():.4f}",
        f"{ious.mean():.4f}",
        f"{ious.min():.4f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--image-count", type=int, default=10)
    parser.add_argument("--min-score", type=float, default=0.01)
    arguments = parser.parse_args()
    image_paths = sorted(path for path in arguments.images.rglob("*") if path.is_file())[: arguments.image_count]
    print_table(
        ["Model", "Recipe", "Ours / theirs / matched", "Largest difference, px", "Mean IoU", "Lowest IoU"],
        [compare_model(path, image_paths, arguments.min_score) for path in arguments.models],
    )


if __name__ == "__main__":
    main()
