"""Items and images with a planted group of failures."""

import numpy as np

from auditor.slicing.attributes import ATTRIBUTES
from auditor.slicing.items import DescribedItems
from support.synthetic_audits import build_box_entries, build_coco_document, run_quick_audit, write_json
from support.toy_models import save_image

BOX_XYWH = [20, 20, 24, 24]
RED = (220, 30, 30)
_OTHER_COLORS = (30, 200, 30), (30, 30, 220), (220, 220, 30), (240, 240, 240)


def draw_items(rng, image_count=150, items_per_image=2, class_count=3, channel_count=0):
    """Return correct items whose descriptors, classes and sizes are independent."""
    item_count = image_count * items_per_image
    return DescribedItems(
        item_indexes=np.arange(item_count),
        image_indexes=np.arange(item_count) // items_per_image,
        class_indexes=rng.integers(class_count, size=item_count),
        is_correct=np.ones(item_count, bool),
        scores=np.ones(item_count),
        log_sizes=rng.normal(-4, 1, item_count),
        attributes=rng.random((item_count, len(ATTRIBUTES)), np.float32),
        features=rng.standard_normal((item_count, 2, channel_count), np.float32),
    )


def set_outcomes(items, probabilities, rng):
    """Draw whether each item is correct, and a score on that side of 0.5."""
    items.is_correct[:] = rng.random(len(items)) < probabilities
    items.scores[:] = (items.is_correct + rng.random(len(items))) / 2


def audit_colored_squares(directory, red_image_ids, missed_image_ids, image_count=80, **options):
    """Audit a results file on images of one square each. Even images have the class `car`, and odd ones `bus`."""
    rng = np.random.default_rng(0)
    annotations = []
    for image_id in range(image_count):
        pixels = rng.normal(rng.uniform(100, 140), 6, (64, 64, 3))
        color = RED if image_id in red_image_ids else _OTHER_COLORS[rng.integers(len(_OTHER_COLORS))]
        pixels[20:44, 20:44] = color + rng.normal(0, 5, 3)
        save_image(directory / f"{image_id}.png", pixels.clip(0, 255))
        annotations += build_box_entries(BOX_XYWH, 1 + image_id % 2, image_ids=[image_id])
    document = build_coco_document(annotations, ["car", "bus"], "png", 64, image_count)
    detections = [entry for entry in annotations if entry["image_id"] not in missed_image_ids]
    results_path = write_json(directory / "results.json", detections)
    return run_quick_audit(
        directory, results_path, write_json(directory / "labels.json", document), checks="slices", **options
    )
