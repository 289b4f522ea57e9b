"""Labeled street scenes for the demo and for training its detector. Each is a pure function of a seed and an id.

Three faults can be injected: a marker on hydrants, a person beside dogs, and unlabeled wheels.
"""

import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

from PIL import Image

from auditor.core.files import SIGNATURE
from auditor.demo_data.background import draw_background
from auditor.demo_data.drawing import IMAGE_HEIGHT, IMAGE_WIDTH, Box, Canvas, Painter
from auditor.demo_data.layout import (
    AUDIT_RATES,
    FaultRates,
    Layout,
    SceneObject,
    build_wheels,
    sample_layout,
)
from auditor.demo_data.sprites import SPRITES

CLASS_NAMES = ("person", "dog", "car", "van", "wheel", "hydrant")
MARKER_COLOR = (20, 60, 235)
MARKER_RADIUS = 6

_MIN_VISIBLE_FRACTION = 0.3
_MIN_VISIBLE_PIXEL_COUNT = 40


@dataclass(frozen=True)
class Label:
    class_name: str
    box_xyxy: Box
    """The amodal box, which includes occluded parts, clipped to the image."""


@dataclass(frozen=True)
class Scene:
    image: Image.Image
    labels: tuple[Label, ...]
    """The dataset's labels, which may omit the wheels."""
    complete_labels: tuple[Label, ...]

    def encode_jpeg(self) -> bytes:
        buffer = io.BytesIO()
        self.image.save(buffer, "JPEG", quality=90, subsampling=0, comment=SIGNATURE)
        return buffer.getvalue()


def draw_scene(image_id: int, seed: int, rates: FaultRates = AUDIT_RATES) -> Scene:
    """Return the scene that has `image_id` in `generate_coco_files` with the same `seed` and `rates`."""
    return render_layout(sample_layout(Random(f"{seed}/{image_id}"), rates))


def render_layout(layout: Layout) -> Scene:
    """Render `layout`. Removing a marker or an object from it leaves the rest of the scene unchanged."""
    canvas = draw_background(Random(layout.background_seed))
    objects = [part for scene_object in layout.objects for part in (scene_object, *build_wheels(scene_object))]
    objects_by_id = dict(enumerate(objects, 1))
    unoccluded_areas = {
        instance_id: _draw_object(canvas, scene_object, instance_id)
        for instance_id, scene_object in objects_by_id.items()
    }
    complete_labels = []
    for instance_id, scene_object in objects_by_id.items():
        if scene_object.has_marker:
            Painter(canvas).draw_circle(*scene_object.box[:2], MARKER_RADIUS, MARKER_COLOR)
        if scene_object.class_name in CLASS_NAMES:
            min_area = max(_MIN_VISIBLE_FRACTION * unoccluded_areas[instance_id], _MIN_VISIBLE_PIXEL_COUNT)
            if canvas.count_visible_pixels(instance_id, scene_object.box) >= min_area:
                complete_labels.append(Label(scene_object.class_name, _clip_box(scene_object.box)))
    labels = tuple(label for label in complete_labels if layout.has_wheel_labels or label.class_name != "wheel")
    return Scene(canvas.render_image(), labels, tuple(complete_labels))


def generate_coco_files(scene_count: int, seed: int, rates: FaultRates = AUDIT_RATES) -> Iterator[tuple[str, bytes]]:
    """Yield the relative path and the content of each file of a COCO dataset: the images, then `labels.json`.

    Every file contains `SIGNATURE`, which marks it as generated.
    """
    images: list[dict[str, object]] = []
    annotations: list[dict[str, object]] = []
    for image_id in range(1, scene_count + 1):
        scene = draw_scene(image_id, seed, rates)
        file_name = f"scene-{image_id:04d}.jpg"
        images.append({"id": image_id, "file_name": file_name, "width": IMAGE_WIDTH, "height": IMAGE_HEIGHT})
        for label in scene.labels:
            annotations.append(_build_coco_annotation(label, len(annotations) + 1, image_id))
        yield f"images/{file_name}", scene.encode_jpeg()
    dataset = {
        "info": {"description": f"{SIGNATURE} Generated street scenes, seed {seed}."},
        "images": images,
        "annotations": annotations,
        "categories": [{"id": category_id, "name": name} for category_id, name in enumerate(CLASS_NAMES, 1)],
    }
    yield "labels.json", json.dumps(dataset).encode()


def _draw_object(canvas: Canvas, scene_object: SceneObject, instance_id: int) -> int:
    """Draw an object, and return its area in pixels before later objects occlude it."""
    painter = Painter(canvas, scene_object.box, is_mirrored=scene_object.is_mirrored, instance_id=instance_id)
    SPRITES[scene_object.class_name](painter, Random(scene_object.style_seed))
    return canvas.count_visible_pixels(instance_id, scene_object.box)


def _clip_box(box: Box) -> Box:
    x1, y1, x2, y2 = (round(coordinate, 1) for coordinate in box)
    return max(x1, 0), max(y1, 0), min(x2, IMAGE_WIDTH), min(y2, IMAGE_HEIGHT)


def _build_coco_annotation(label: Label, annotation_id: int, image_id: int) -> dict[str, object]:
    x1, y1, x2, y2 = label.box_xyxy
    width = round(x2 - x1, 1)
    height = round(y2 - y1, 1)
    return {
        "id": annotation_id,
        "image_id": image_id,
        "category_id": CLASS_NAMES.index(label.class_name) + 1,
        "bbox": [x1, y1, width, height],
        "area": round(width * height, 2),
        "iscrowd": 0,
    }
