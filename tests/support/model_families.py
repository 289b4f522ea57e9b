"""A small model for each exporter family, with that family's input and output layout.

Each detects three rectangles by their exact colors, so its boxes and scores are known. It detects nothing unless the
channel order, normalization and resize mode are those of its family.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from auditor.identification.identify import ModelOptions, identify_model, open_model
from support.graph_builder import GraphBuilder, Tensor
from support.toy_models import make_solid_image, save_image

INPUT_HEIGHT = 128
INPUT_WIDTH = 192
INPUT_EXTENT_XYXY = np.array([INPUT_WIDTH, INPUT_HEIGHT] * 2)
DYNAMIC_SHAPE = ("N", 3, "height", "width")
DEFAULT_STRIDES = (8, 16, 32)
MIN_SIGMOID_OUTPUT = 1e-6
OBJECTNESS = 0.95

CLASS_NAMES = ("person", "dog", "bottle")
CLASS_COLORS = np.array([(220, 120, 30), (40, 200, 90), (150, 20, 230)])
CLASS_SCORES = np.array([0.9, 0.85, 0.8])
BACKGROUND_LEVEL = 60

# The indexes of `CLASS_NAMES` in each COCO class list.
COCO80_INDEXES = (0, 16, 39)
COCO81_INDEXES = (1, 17, 40)
COCO91_INDEXES = (1, 18, 44)


class Normalization(NamedTuple):
    """On 0..255, in RGB order."""

    mean: float | np.ndarray
    std: float | np.ndarray


UNIT_NORMALIZATION = Normalization(0, 255)
NO_NORMALIZATION = Normalization(0, 1)
SIGNED_NORMALIZATION = Normalization(127.5, 127.5)
IMAGENET_NORMALIZATION = Normalization(255 * np.array([0.485, 0.456, 0.406]), 255 * np.array([0.229, 0.224, 0.225]))
CAFFE_NORMALIZATION = Normalization(np.array([122.7717, 115.9465, 102.9801]), 1)


class RectangleImage(NamedTuple):
    image: np.ndarray
    boxes_by_class: dict[int, list[int]]

    @property
    def boxes_xyxy(self):
        return np.array(list(self.boxes_by_class.values()))


def draw_rectangles(seed, class_indexes=(0, 1, 2), height=128):
    """Draw one rectangle for each of `class_indexes`, on an image 256 pixels wide."""
    generator = np.random.default_rng(seed)
    image = make_solid_image(height, 256, BACKGROUND_LEVEL)
    boxes_by_class = {}
    for class_index, column_index in zip(class_indexes, generator.permutation(3), strict=False):
        x, y, box_width, box_height = (8 + 84 * column_index, 8, 40, 36) + 4 * generator.integers(0, (4, 12, 5, 5))
        image[y : y + box_height, x : x + box_width] = CLASS_COLORS[class_index]
        boxes_by_class[class_index] = [int(x), int(y), int(x + box_width), int(y + box_height)]
    return RectangleImage(image, boxes_by_class)


def draw_square(class_index):
    """Draw a classifier's example of one class."""
    image = make_solid_image(48, 64, BACKGROUND_LEVEL)
    image[16:32, 24:40] = CLASS_COLORS[class_index]
    return image


def write_detection_dataset(directory, names=CLASS_NAMES, image_count=8, select_classes=None):
    """Write images of rectangles with COCO annotations, and return the path of the annotations.

    Args:
        directory: Receives `<image_index>.png` and `coco.json`.
        names: The category names. Category ids start at 1.
        image_count: The number of images.
        select_classes: Maps an image index to its class indexes. By default each image has every class.
    """
    images = []
    annotations = []
    for image_index in range(image_count):
        class_indexes = select_classes(image_index) if select_classes else range(len(names))
        image, boxes_by_class = draw_rectangles(image_index, class_indexes)
        save_image(directory / f"{image_index}.png", image)
        images.append({"id": image_index, "file_name": f"{image_index}.png", "width": 256, "height": 128})
        for class_index, (x1, y1, x2, y2) in boxes_by_class.items():
            annotation = {"image_id": image_index, "category_id": class_index + 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            annotations.append(annotation | {"id": len(annotations) + 1})
    categories = [{"id": category_id, "name": name} for category_id, name in enumerate(names, 1)]
    annotation_path = directory / "coco.json"
    annotation_path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return annotation_path


def write_classification_dataset(directory, names=CLASS_NAMES, images_per_class=8):
    """Write one subdirectory of images for each class, and return `directory`."""
    for class_index, name in enumerate(names):
        for image_index in range(images_per_class):
            save_image(directory / name / f"{image_index}.png", draw_square(class_index))
    return directory


def identify_file(model_path, dataset=None, **options):
    """Identify a model on the CPU. `options` are fields of `ModelOptions`."""
    model_options = ModelOptions(device="cpu", **options)
    return identify_model(open_model(model_path, model_options), model_options, dataset)


class GridLevel(NamedTuple):
    """The cells of one stride in row-major order, each with the rectangle whose center is nearest, if any."""

    cells_xy: Tensor
    centers_xy: Tensor
    sizes_wh: Tensor
    assignments: Tensor
    """Shape `[cell_count, 3]`: 1 where a rectangle is assigned to a cell."""


class DetectorGraphBuilder:
    """Builds the part of a graph that finds the rectangles.

    Args:
        input_name: The name of the image input.
        normalization: The one that the graph requires.
        resize: The mode that the graph requires: `stretch`, `letterbox` or `letterbox-corner`. None accepts any.
        is_bgr: Whether the graph requires BGR.
        dtype: The element type of the input.
        shape: The shape of the input, in NCHW or CHW order.
        is_channels_last: Whether the input is NHWC.

    Attributes:
        boxes_xyxy: Shape `[3, 4]`, in input pixels.
        masks: Shape `[3, height, width]`. 1 at the input pixels of each rectangle's color.
        present: Shape `[3, 1]`. 1 for a rectangle that is detected, and otherwise 0.
        scores: Shape `[3, 1]`. 0 for a rectangle that is not detected.
    """

    def __init__(
        self,
        input_name="images",
        normalization=UNIT_NORMALIZATION,
        resize=None,
        *,
        is_bgr=False,
        dtype="float32",
        shape=(1, 3, INPUT_HEIGHT, INPUT_WIDTH),
        is_channels_last=False,
    ):
        self.graph = GraphBuilder()
        declared_shape = [shape[axis] for axis in (0, 2, 3, 1)] if is_channels_last else shape
        batch = self.graph.add_input(input_name, declared_shape, dtype).cast("float32")
        if is_channels_last:
            batch = batch.Transpose(perm=[0, 3, 1, 2])
        elif len(shape) == 3:
            batch = batch.Unsqueeze([0])
        self.image = batch.Gather([0], axis=0)
        mean, std = (np.reshape(values, (-1, 1, 1)) for values in normalization)
        rgb = (self.image.Gather([2, 1, 0], axis=1) if is_bgr else self.image) * std + mean

        self.masks = masks = (rgb - CLASS_COLORS[:, :, None, None]).Abs().ReduceMax(axes=[1], keepdims=0) < 12
        x_masks = masks.ReduceMax(axes=[1], keepdims=0)
        y_masks = masks.ReduceMax(axes=[2], keepdims=0)
        corners_xy = x_masks.ArgMax(axis=1).concat_columns(y_masks.ArgMax(axis=1)).cast("float32")
        self.sizes_wh = x_masks.ReduceSum([1]).concat_columns(y_masks.ReduceSum([1])).Max(4.0)
        self.boxes_xyxy = corners_xy.concat_columns(corners_xy + self.sizes_wh)
        self.centers_xy = corners_xy + self.sizes_wh / 2
        self.present = x_masks.ReduceMax(axes=[1])
        if resize:
            self.present = self.present * _build_resize_check(rgb, resize)
        self.scores = self.present * CLASS_SCORES[:, None]
        self.boxes_cxcywh = self.centers_xy.concat_columns(self.sizes_wh)
        self.extent_xyxy = self.image.Shape().select_columns(3, 2, 3, 2).cast("float32")

    def build_class_scores(self, class_indexes=COCO80_INDEXES, class_count=80):
        """Return shape `[3, class_count]`, with each rectangle's score in the column of its class."""
        return self.scores * np.eye(class_count)[list(class_indexes)]

    def build_objectness_and_class_scores(self):
        """Return shape `[3, 81]`. The product of the objectness and a class score is the rectangle's score."""
        return (self.present * OBJECTNESS).concat_columns(self.build_class_scores() / OBJECTNESS)

    def build_first_class_scores(self):
        """Return shape `[3, 1]`, for a model that detects only the first rectangle."""
        return self.scores * np.array([[1], [0], [0]])

    def build_labels(self, class_indexes=COCO80_INDEXES):
        return self.graph.add_constant(np.array(class_indexes, float)[:, None])

    def build_rows(self, *columns, row_count=None, fill_value=0.0):
        """Return one row for each detected rectangle, as NMS does, padded to `row_count` rows if that is set."""
        rows = columns[0].concat_columns(*columns[1:]).Compress(self.present.Squeeze([1]).cast("bool"), axis=0)
        if row_count is None:
            return rows
        return rows.Pad([0, 0, row_count, 0], fill_value).Gather(np.arange(row_count), axis=0)

    def count_detections(self):
        return self.present.ReduceSum([0], keepdims=0)

    def scatter_rows(self, rows, proposal_count):
        """Return shape `[1, proposal_count, column_count]`, with the three `rows` among rows of zeros."""
        row_indexes = [1, proposal_count // 2, proposal_count - 1]
        return (self.graph.add_constant(np.eye(proposal_count)[:, row_indexes]) @ rows).Unsqueeze([0])

    def assign_to_grid(self, stride, active_strides, cell_offset=0.5):
        """Return the `GridLevel` of `stride`. The rectangles alternate between `active_strides`."""
        size_wh = self.extent_xyxy.select_columns(0, 1)
        x, y = (
            self.graph.add_node("Range", 0.0, (size_wh.select_columns(axis) / stride).Ceil().Squeeze(), 1.0)
            for axis in (0, 1)
        )
        x = x.Unsqueeze([0])
        y = y.Unsqueeze([1])
        cells_xy = (x + y * 0).Reshape([-1, 1]).concat_columns((y + x * 0).Reshape([-1, 1]))
        offsets = cells_xy.Unsqueeze([1]) + cell_offset - self.centers_xy / stride - 1e-3
        is_nearest = offsets.Abs().ReduceMax(axes=[2], keepdims=0) < 0.5
        is_at_stride = [active_strides[class_index % 2 % len(active_strides)] == stride for class_index in range(3)]
        assignments = is_nearest * is_at_stride
        return GridLevel(cells_xy, assignments @ self.centers_xy, (assignments @ self.sizes_wh).Max(1.0), assignments)


def _build_resize_check(rgb, resize):
    """Return 1 if the padding is that of `resize`. The modes differ in whether the first and last rows are padding."""
    edge_pixels = rgb.Gather([0, -1], axis=2).select_columns(0)
    is_content = (edge_pixels - BACKGROUND_LEVEL).Abs().ReduceMax(axes=[0, 1, 3], keepdims=0) < 12
    expected = np.array({"stretch": (1, 1), "letterbox": (0, 0), "letterbox-corner": (1, 0)}[resize])
    return (is_content - expected).Abs().ReduceMax() < 0.5


def _count_cells(strides=DEFAULT_STRIDES):
    return sum(-(-INPUT_HEIGHT // stride) * -(-INPUT_WIDTH // stride) for stride in strides)


def _add_batch_axis(tensor):
    return tensor.Unsqueeze([0])


def _flatten_column(column, dtype="float32"):
    return column.Reshape([-1]).cast(dtype)


def _flatten_with_batch_axis(column, dtype="float32"):
    return _add_batch_axis(_flatten_column(column, dtype))


def _concatenate_levels(tables):
    return _add_batch_axis(tables[0].Concat(*tables[1:], axis=0))


def _build_yolov5_rows(builder):
    return builder.boxes_cxcywh.concat_columns(builder.build_objectness_and_class_scores())


def _build_mask_coefficients(builder):
    return builder.present * 0 + 8 * np.eye(3, 32)


def _build_mask_prototypes(builder):
    """Prototype `i` is positive on rectangle `i`, and all others are zero."""
    coverage = _add_batch_axis(builder.masks).AveragePool(kernel_shape=[4, 4], strides=[4, 4])
    return (coverage - 0.5).Pad([0, 0, 0, 0, 0, 29, 0, 0])


def _build_oriented_boxes(builder):
    """Return each rectangle with its sides swapped, and the quarter turn that undoes that."""
    return builder.boxes_cxcywh.select_columns(0, 1, 3, 2), builder.present * 0 + np.pi / 2


def _build_yolov5_outputs(builder):
    return {"output0": builder.scatter_rows(_build_yolov5_rows(builder), 3 * _count_cells())}


def _build_yolov5_seg_outputs(builder):
    rows = _build_yolov5_rows(builder).concat_columns(_build_mask_coefficients(builder))
    proposals = builder.scatter_rows(rows, 3 * _count_cells())
    return {"output0": proposals + np.repeat([0, -0.5], [88, 29]), "output1": _build_mask_prototypes(builder)}


def build_yolov8_outputs(builder, *extra_columns, class_indexes=COCO80_INDEXES, class_count=80):
    rows = builder.boxes_cxcywh.concat_columns(builder.build_class_scores(class_indexes, class_count), *extra_columns)
    return {"output0": builder.scatter_rows(rows, _count_cells()).Transpose(perm=[0, 2, 1]) + MIN_SIGMOID_OUTPUT}


def _build_yolov8_pose_outputs(builder):
    return build_yolov8_outputs(builder, builder.present * 0 + np.linspace(5, 120, 51))


def _build_yolov8_seg_outputs(builder):
    outputs = build_yolov8_outputs(builder, _build_mask_coefficients(builder))
    return outputs | {"output1": _build_mask_prototypes(builder)}


def _build_yolo_end2end_outputs(builder):
    rows = builder.build_rows(builder.boxes_xyxy, builder.scores, builder.build_labels(), row_count=300)
    return {"output0": _add_batch_axis(rows)}


def _build_yolo_end2end_seg_outputs(builder):
    columns = (builder.boxes_xyxy, builder.scores, builder.build_labels(), _build_mask_coefficients(builder))
    rows = _add_batch_axis(builder.build_rows(*columns, row_count=300))
    return {"output0": rows, "output1": _build_mask_prototypes(builder)}


def _build_yolov8_obb_outputs(builder):
    boxes_cxcywh, angles = _build_oriented_boxes(builder)
    rows = boxes_cxcywh.concat_columns(builder.build_class_scores(), angles)
    return {"output0": builder.scatter_rows(rows, _count_cells()).Transpose(perm=[0, 2, 1]) + MIN_SIGMOID_OUTPUT}


def _build_yolo_end2end_obb_outputs(builder):
    boxes_cxcywh, angles = _build_oriented_boxes(builder)
    rows = builder.build_rows(boxes_cxcywh, builder.scores, builder.build_labels(), angles, row_count=300)
    return {"output0": _add_batch_axis(rows)}


def _build_ultralytics_rt_detr_outputs(builder):
    rows = (builder.boxes_cxcywh / INPUT_EXTENT_XYXY).concat_columns(builder.build_class_scores())
    return {"output0": builder.scatter_rows(rows, 300) + MIN_SIGMOID_OUTPUT}


def _build_ultralytics_rt_detr_rows_outputs(builder):
    rows = (builder.boxes_cxcywh / INPUT_EXTENT_XYXY).concat_columns(builder.scores, builder.build_labels())
    return {"output0": builder.scatter_rows(rows, 300).Max(np.array([0.01] * 4 + [1e-4, 0]))}


def _build_yolov7_raw_outputs(builder):
    anchors_by_stride = {8: [(12, 16), (19, 36), (40, 28)], 16: [(36, 75), (76, 55), (72, 146)], 32: [(142, 110)] * 3}
    outputs = {}
    for stride, anchors in anchors_by_stride.items():
        level = builder.assign_to_grid(stride, (8, 16))
        offsets_xy = (level.centers_xy / stride - level.cells_xy + 0.5) / 2
        scores = level.assignments @ builder.build_objectness_and_class_scores()
        tables = [
            offsets_xy.concat_columns(
                (level.sizes_wh / anchor).Sqrt() / 2, scores * (1 if anchor_index == 1 else 0)
            ).compute_logit()
            for anchor_index, anchor in enumerate(anchors)
        ]
        shape = [1, 3, INPUT_HEIGHT // stride, INPUT_WIDTH // stride, 85]
        outputs[f"p{stride}"] = _concatenate_levels(tables).Reshape(shape)
    return outputs


def _create_seven_column_layout(*field_order):
    """Return a layout whose rows hold a batch index, then the fields in `field_order`."""

    def build_outputs(builder):
        fields = {"box": builder.boxes_xyxy, "class": builder.build_labels(), "score": builder.scores}
        return {"output": builder.build_rows(builder.scores * 0, *(fields[name] for name in field_order))}

    return build_outputs


def _encode_cell_exp_boxes(level, stride):
    offsets_xy = (level.centers_xy / stride - level.cells_xy) * level.assignments.ReduceMax(axes=[1])
    return offsets_xy.concat_columns((level.sizes_wh / stride).Log())


def _build_yolox_outputs(builder):
    scores = builder.build_objectness_and_class_scores()
    tables = []
    for stride in DEFAULT_STRIDES:
        level = builder.assign_to_grid(stride, (8, 16))
        tables.append(_encode_cell_exp_boxes(level, stride).concat_columns(level.assignments @ scores))
    return {"output": _concatenate_levels(tables)}


def _build_yolox_decoded_outputs(builder):
    return {"output": builder.scatter_rows(_build_yolov5_rows(builder), _count_cells()).Max([20.0] * 4 + [0] * 81)}


def _build_yunet_outputs(builder):
    tables = {"cls": [], "obj": [], "bbox": [], "kps": []}
    for stride in DEFAULT_STRIDES:
        level = builder.assign_to_grid(stride, (8, 16))
        boxes = _encode_cell_exp_boxes(level, stride)
        tables["cls"].append(level.assignments @ builder.build_first_class_scores() / OBJECTNESS)
        tables["obj"].append(level.assignments @ builder.present * OBJECTNESS)
        tables["bbox"].append(boxes)
        tables["kps"].append(boxes.select_columns(*[0, 1] * 5))
    return {
        f"{prefix}_{stride}": _add_batch_axis(table)
        for prefix, level_tables in tables.items()
        for stride, table in zip(DEFAULT_STRIDES, level_tables, strict=True)
    }


def _build_fastestdet_outputs(builder):
    level = builder.assign_to_grid(16, (16,))
    offsets_xy = (level.centers_xy / 16 - level.cells_xy).Clip(-0.9999, 0.9999).Atanh()
    sizes_wh = (level.sizes_wh / INPUT_EXTENT_XYXY[:2]).compute_logit()
    objectness = level.assignments @ (builder.scores / 0.9**0.4).Pow(1 / 0.6)
    class_scores = level.assignments @ (np.eye(80)[list(COCO80_INDEXES)] * 0.9)
    table = objectness.concat_columns(offsets_xy, sizes_wh, class_scores)
    return {"758": table.Transpose().Reshape([1, 85, INPUT_HEIGHT // 16, INPUT_WIDTH // 16])}


class _DistributionLevel(NamedTuple):
    class_scores: Tensor
    distance_logits: Tensor
    """Eight bins for the distance to each side of the box."""


def _build_distribution_level(builder, stride, cell_offset):
    level = builder.assign_to_grid(stride, (8, 16), cell_offset)
    offsets_xy = level.cells_xy + cell_offset - level.centers_xy / stride
    half_sizes_wh = level.sizes_wh / (2 * stride)
    distances = (half_sizes_wh + offsets_xy).concat_columns(half_sizes_wh - offsets_xy).Unsqueeze([2])
    logits = (-(distances - np.arange(8)).Abs() + 1).Max(1e-9).Log()
    return _DistributionLevel(level.assignments @ builder.build_class_scores(), logits.Reshape([-1, 32]))


def _create_nanodet_layout(*strides):
    """Return a layout with one pair of outputs for each stride."""

    def build_outputs(builder):
        class_outputs = {}
        distance_outputs = {}
        for stride in strides:
            level = _build_distribution_level(builder, stride, cell_offset=0.5)
            class_outputs[f"cls_pred_stride_{stride}"] = _add_batch_axis(level.class_scores)
            distance_outputs[f"dis_pred_stride_{stride}"] = _add_batch_axis(level.distance_logits)
        return class_outputs | distance_outputs

    return build_outputs


def _build_nanodet_plus_outputs(builder):
    levels = [_build_distribution_level(builder, stride, cell_offset=0) for stride in (8, 16, 32, 64)]
    return {
        "output": _concatenate_levels([level.class_scores.concat_columns(level.distance_logits) for level in levels])
    }


def _build_yolo_nas_outputs(builder):
    columns = (builder.boxes_xyxy, builder.scores, builder.build_labels())
    rows = _add_batch_axis(builder.build_rows(*columns, row_count=20, fill_value=-1.0))
    return {
        "graph2_num_predictions": _add_batch_axis(builder.count_detections()).cast("int64"),
        "graph2_pred_boxes": rows.select_columns(0, 1, 2, 3),
        "graph2_pred_scores": _flatten_with_batch_axis(rows.select_columns(4)),
        "graph2_pred_classes": _flatten_with_batch_axis(rows.select_columns(5), "int64"),
    }


def _build_yolo_nas_raw_outputs(builder):
    return {
        "913": builder.scatter_rows(builder.boxes_xyxy, 504),
        "904": builder.scatter_rows(builder.build_class_scores(), 504),
    }


def _build_yolov3_zoo_outputs(builder):
    image_extent_xyxy = builder.graph.add_input("image_shape", [1, 2]).select_columns(1, 0, 1, 0)
    boxes_yxyx = (builder.boxes_xyxy / INPUT_EXTENT_XYXY * image_extent_xyxy).select_columns(1, 0, 3, 2)
    selections = builder.build_rows(builder.scores * 0, builder.build_labels(), builder.build_labels((1, 180, 359)))
    return {
        "yolonms_layer_1": builder.scatter_rows(boxes_yxyx, 360),
        "yolonms_layer_1:1": builder.scatter_rows(builder.build_class_scores(), 360).Transpose(perm=[0, 2, 1]),
        "yolonms_layer_1:2": selections.cast("int32"),
    }


def build_torchvision_outputs(builder, class_indexes=COCO91_INDEXES, boxes_xyxy=None):
    rows = builder.build_rows(boxes_xyxy or builder.boxes_xyxy, builder.build_labels(class_indexes), builder.scores)
    return {
        "boxes": rows.select_columns(0, 1, 2, 3),
        "labels": _flatten_column(rows.select_columns(4), "int64"),
        "scores": _flatten_column(rows.select_columns(5)),
    }


def _build_ssd_zoo_outputs(builder):
    outputs = build_torchvision_outputs(builder, COCO81_INDEXES, builder.boxes_xyxy / INPUT_EXTENT_XYXY)
    return dict(zip(("bboxes", "labels", "scores"), map(_add_batch_axis, outputs.values()), strict=True))


def _build_faster_rcnn_zoo_outputs(builder):
    outputs = build_torchvision_outputs(builder, COCO81_INDEXES)
    return dict(zip(("6379", "6381", "6383"), outputs.values(), strict=True))


def _select_detected_masks(builder, masks):
    return masks.Compress(builder.present.Squeeze([1]).cast("bool"), axis=0).Unsqueeze([1])


def _build_mask_rcnn_outputs(builder):
    return build_torchvision_outputs(builder) | {"masks": _select_detected_masks(builder, builder.masks * 0.9)}


def _build_mask_rcnn_zoo_outputs(builder):
    masks = _select_detected_masks(builder, builder.graph.add_constant(np.full((3, 28, 28), 0.9)))
    outputs = (*build_torchvision_outputs(builder, COCO81_INDEXES).values(), masks)
    return dict(zip(("6568", "6570", "6572", "6887"), outputs, strict=True))


def _build_retinanet_outputs(builder):
    """Return boxes, scores and labels, under the output names that are correct only for Faster R-CNN."""
    outputs = build_torchvision_outputs(builder)
    return {"boxes": outputs["boxes"], "labels": outputs["scores"], "scores": outputs["labels"]}


def _build_tensorflow_outputs(builder):
    boxes_yxyx = (builder.boxes_xyxy / builder.extent_xyxy).select_columns(1, 0, 3, 2)
    columns = (boxes_yxyx, builder.build_labels(COCO91_INDEXES), builder.scores)
    rows = _add_batch_axis(builder.build_rows(*columns, row_count=100, fill_value=1.0))
    return {
        "detection_anchor_indices": _flatten_with_batch_axis(rows.select_columns(4)),
        "detection_boxes": rows.select_columns(0, 1, 2, 3),
        "detection_classes": _flatten_with_batch_axis(rows.select_columns(4)),
        "detection_multiclass_scores": builder.scatter_rows(builder.build_class_scores(COCO91_INDEXES, 91), 100),
        "detection_scores": _flatten_with_batch_axis(rows.select_columns(5)),
        "num_detections": builder.count_detections(),
        "raw_detection_boxes": builder.scatter_rows(boxes_yxyx, 200),
    }


def _build_ultraface_outputs(builder):
    face_scores = builder.scatter_rows(builder.build_first_class_scores(), 442)
    return {
        "scores": (-face_scores + 1).concat_columns(face_scores),
        "boxes": builder.scatter_rows(builder.boxes_xyxy / INPUT_EXTENT_XYXY, 442),
    }


def build_detr_outputs(builder):
    probabilities = builder.scatter_rows(builder.build_class_scores(COCO91_INDEXES, 91), 100)
    return {
        "logits": probabilities.concat_columns(-probabilities.ReduceSum([2]) + 1).Max(1e-9).Log() + 8,
        "pred_boxes": builder.scatter_rows(builder.boxes_cxcywh / builder.extent_xyxy, 100).Max(0.01),
    }


def _build_masked_detr_outputs(builder):
    min_mask_value = builder.graph.add_input("pixel_mask", [1, 64, 64], "int64").cast("float32").ReduceMin(keepdims=0)
    builder.scores = builder.scores * min_mask_value
    return build_detr_outputs(builder)


def _create_sigmoid_detr_layout(class_indexes, class_count, logits_name="logits", boxes_name="pred_boxes"):
    def build_outputs(builder):
        outputs = {
            logits_name: builder.scatter_rows(
                builder.build_class_scores(class_indexes, class_count), 300
            ).compute_logit(),
            boxes_name: builder.scatter_rows(builder.boxes_cxcywh / INPUT_EXTENT_XYXY, 300).Max(0.01),
        }
        return dict(sorted(outputs.items()))

    return build_outputs


def _build_rt_detr_rows_outputs(builder):
    image_extent_xyxy = (
        builder.graph.add_input("orig_target_sizes", ["N", 2], "int64").cast("float32").select_columns(0, 1, 0, 1)
    )
    return {
        "labels": _flatten_with_batch_axis(builder.scatter_rows(builder.build_labels(), 300), "int64"),
        "boxes": builder.scatter_rows(builder.boxes_xyxy / INPUT_EXTENT_XYXY * image_extent_xyxy, 300),
        "scores": _flatten_with_batch_axis(builder.scatter_rows(builder.scores, 300)),
    }


def _build_mmdeploy_outputs(builder):
    rows = builder.build_rows(builder.boxes_xyxy, builder.scores, builder.build_labels())
    rows = _add_batch_axis(rows.Pad([0, 0, 1, 0]))
    return {
        "dets": rows.select_columns(0, 1, 2, 3, 4),
        "labels": _flatten_with_batch_axis(rows.select_columns(5), "int64"),
    }


def _build_paddle_outputs(builder):
    scale_xyxy = builder.graph.add_input("scale_factor", ["N", 2]).select_columns(1, 0, 1, 0)
    resized_extent_xyxy = builder.graph.add_input("im_shape", ["N", 2]).select_columns(1, 0, 1, 0)
    boxes_xyxy = builder.boxes_xyxy / INPUT_EXTENT_XYXY * resized_extent_xyxy / scale_xyxy
    rows = builder.build_rows(builder.build_labels(), builder.scores, boxes_xyxy, row_count=5, fill_value=-1.0)
    row_count = builder.count_detections().Max(5.0).cast("int32")
    return {"multiclass_nms3_0.tmp_0": rows, "multiclass_nms3_0.tmp_2": row_count}


@dataclass(frozen=True)
class DetectorFamily:
    recipe: str
    """The name of the built-in recipe that is correct for it."""
    build_outputs: Callable[[DetectorGraphBuilder], dict[str, Tensor]]
    input_options: dict
    """The arguments of `DetectorGraphBuilder`."""
    class_indexes: tuple[int, ...] = COCO80_INDEXES
    metadata: dict = field(default_factory=dict)
    is_recognizable: bool = True
    """Whether the file determines its recipe without labels."""

    def save(self, path, **input_overrides):
        builder = DetectorGraphBuilder(**self.input_options | input_overrides)
        return builder.graph.save(path, self.build_outputs(builder), self.metadata)


def build_input_options(input_name="images", normalization=UNIT_NORMALIZATION, resize="stretch", **other_options):
    return {"input_name": input_name, "normalization": normalization, "resize": resize, **other_options}


ULTRALYTICS_METADATA = {"task": "detect", "stride": "32", "imgsz": str([INPUT_HEIGHT, INPUT_WIDTH])}
LETTERBOX_INPUT = build_input_options(resize="letterbox")
_YOLOX_INPUT = build_input_options("images", NO_NORMALIZATION, "letterbox-corner", is_bgr=True)
_YOLO_NAS_INPUT = build_input_options("input", NO_NORMALIZATION, "letterbox", dtype="uint8")
_HUGGING_FACE_INPUT = build_input_options("pixel_values", IMAGENET_NORMALIZATION)

DETECTOR_FAMILIES = {
    "yolov5": DetectorFamily("yolov5", _build_yolov5_outputs, LETTERBOX_INPUT),
    "yolov5-seg": DetectorFamily("yolov5-seg", _build_yolov5_seg_outputs, LETTERBOX_INPUT),
    "yolov8": DetectorFamily("yolov8", build_yolov8_outputs, LETTERBOX_INPUT),
    "yolov8 with a dynamic shape": DetectorFamily(
        "yolov8", build_yolov8_outputs, LETTERBOX_INPUT | {"shape": DYNAMIC_SHAPE}, metadata=ULTRALYTICS_METADATA
    ),
    "yolov8 in half precision": DetectorFamily("yolov8", build_yolov8_outputs, LETTERBOX_INPUT | {"dtype": "float16"}),
    "yolov8-seg": DetectorFamily(
        "yolov8-seg", _build_yolov8_seg_outputs, LETTERBOX_INPUT, metadata=ULTRALYTICS_METADATA | {"task": "segment"}
    ),
    "yolov8-pose": DetectorFamily(
        "yolov8-pose",
        _build_yolov8_pose_outputs,
        LETTERBOX_INPUT,
        metadata=ULTRALYTICS_METADATA | {"task": "pose", "kpt_shape": "[17, 3]"},
    ),
    "yolo with nms": DetectorFamily(
        "yolo-end2end", _build_yolo_end2end_outputs, LETTERBOX_INPUT, metadata=ULTRALYTICS_METADATA
    ),
    "yolo-seg with nms": DetectorFamily("yolo-end2end-seg", _build_yolo_end2end_seg_outputs, LETTERBOX_INPUT),
    "yolov8-obb": DetectorFamily("yolov8-obb", _build_yolov8_obb_outputs, LETTERBOX_INPUT),
    "yolo-obb with nms": DetectorFamily(
        "yolo-end2end-obb",
        _build_yolo_end2end_obb_outputs,
        LETTERBOX_INPUT,
        metadata=ULTRALYTICS_METADATA | {"task": "obb"},
    ),
    "ultralytics rt-detr": DetectorFamily(
        "rt-detr-ultralytics", _build_ultralytics_rt_detr_outputs, build_input_options(), metadata=ULTRALYTICS_METADATA
    ),
    "ultralytics rt-detr rows": DetectorFamily(
        "rt-detr-ultralytics-rows",
        _build_ultralytics_rt_detr_rows_outputs,
        build_input_options(),
        COCO80_INDEXES,
        ULTRALYTICS_METADATA,
    ),
    "yolov7 raw": DetectorFamily("yolov7-raw", _build_yolov7_raw_outputs, LETTERBOX_INPUT, is_recognizable=False),
    "yolov7 end2end": DetectorFamily(
        "yolov7-end2end", _create_seven_column_layout("box", "class", "score"), LETTERBOX_INPUT, is_recognizable=False
    ),
    "yolox": DetectorFamily("yolox", _build_yolox_outputs, _YOLOX_INPUT),
    "yolox decoded": DetectorFamily("yolox-decoded", _build_yolox_decoded_outputs, _YOLOX_INPUT, is_recognizable=False),
    "yolox with nms": DetectorFamily(
        "yolox-nms", _create_seven_column_layout("class", "score", "box"), _YOLOX_INPUT, is_recognizable=False
    ),
    "yolo-nas": DetectorFamily("yolo-nas", _build_yolo_nas_outputs, _YOLO_NAS_INPUT),
    "yolo-nas flat": DetectorFamily(
        "yolo-nas-flat", _create_seven_column_layout("box", "score", "class"), _YOLO_NAS_INPUT, is_recognizable=False
    ),
    "yolo-nas raw": DetectorFamily("yolo-nas-raw", _build_yolo_nas_raw_outputs, _YOLO_NAS_INPUT, is_recognizable=False),
    "nanodet": DetectorFamily(
        "nanodet",
        _create_nanodet_layout(8, 16, 32),
        build_input_options("input.1", IMAGENET_NORMALIZATION, "letterbox", is_bgr=True),
    ),
    "nanodet-plus": DetectorFamily(
        "nanodet-plus", _build_nanodet_plus_outputs, build_input_options("data", IMAGENET_NORMALIZATION, is_bgr=True)
    ),
    "picodet": DetectorFamily(
        "picodet", _create_nanodet_layout(8, 16, 32, 64), build_input_options("image", IMAGENET_NORMALIZATION)
    ),
    "fastestdet": DetectorFamily("fastestdet", _build_fastestdet_outputs, build_input_options("input.1", is_bgr=True)),
    "yunet": DetectorFamily(
        "yunet",
        _build_yunet_outputs,
        build_input_options("input", NO_NORMALIZATION, is_bgr=True, shape=DYNAMIC_SHAPE),
        (0,),
    ),
    "ultraface": DetectorFamily("ultraface", _build_ultraface_outputs, build_input_options("input", (127, 128)), (0,)),
    "zoo yolov3": DetectorFamily(
        "yolov3-zoo", _build_yolov3_zoo_outputs, build_input_options("input_1", UNIT_NORMALIZATION, "letterbox")
    ),
    "zoo ssd": DetectorFamily(
        "ssd", _build_ssd_zoo_outputs, build_input_options("image", IMAGENET_NORMALIZATION), COCO81_INDEXES
    ),
    "zoo faster r-cnn": DetectorFamily(
        "faster-rcnn-zoo",
        _build_faster_rcnn_zoo_outputs,
        build_input_options("image", CAFFE_NORMALIZATION, is_bgr=True, shape=(3, INPUT_HEIGHT, INPUT_WIDTH)),
        COCO81_INDEXES,
    ),
    "tensorflow": DetectorFamily(
        "tensorflow",
        _build_tensorflow_outputs,
        build_input_options(
            "input_tensor", NO_NORMALIZATION, dtype="uint8", shape=DYNAMIC_SHAPE, is_channels_last=True
        ),
        COCO91_INDEXES,
    ),
    "faster r-cnn": DetectorFamily(
        "torchvision",
        build_torchvision_outputs,
        build_input_options(shape=DYNAMIC_SHAPE[1:]),
        COCO91_INDEXES,
        is_recognizable=False,
    ),
    "mask r-cnn": DetectorFamily(
        "mask-rcnn", _build_mask_rcnn_outputs, build_input_options(shape=DYNAMIC_SHAPE[1:]), COCO91_INDEXES
    ),
    "zoo mask r-cnn": DetectorFamily(
        "mask-rcnn-zoo",
        _build_mask_rcnn_zoo_outputs,
        build_input_options("image", CAFFE_NORMALIZATION, is_bgr=True, shape=(3, INPUT_HEIGHT, INPUT_WIDTH)),
        COCO81_INDEXES,
    ),
    "retinanet": DetectorFamily(
        "torchvision",
        _build_retinanet_outputs,
        build_input_options(shape=(2, 3, INPUT_HEIGHT, INPUT_WIDTH)),
        COCO91_INDEXES,
        is_recognizable=False,
    ),
    "detr": DetectorFamily("detr", build_detr_outputs, _HUGGING_FACE_INPUT, COCO91_INDEXES),
    "detr with a mask": DetectorFamily("detr", _build_masked_detr_outputs, _HUGGING_FACE_INPUT, COCO91_INDEXES),
    "deformable detr": DetectorFamily(
        "deformable-detr",
        _create_sigmoid_detr_layout(COCO91_INDEXES, 91),
        _HUGGING_FACE_INPUT,
        COCO91_INDEXES,
        is_recognizable=False,
    ),
    "rt-detr": DetectorFamily(
        "rt-detr",
        _create_sigmoid_detr_layout(COCO80_INDEXES, 80),
        build_input_options("pixel_values"),
        is_recognizable=False,
    ),
    "rt-detr rows": DetectorFamily("rt-detr-rows", _build_rt_detr_rows_outputs, build_input_options()),
    "rf-detr": DetectorFamily(
        "rf-detr",
        _create_sigmoid_detr_layout(COCO91_INDEXES, 91, "labels", "dets"),
        build_input_options("input", IMAGENET_NORMALIZATION),
        COCO91_INDEXES,
    ),
    "mmdeploy": DetectorFamily(
        "mmdeploy",
        _build_mmdeploy_outputs,
        build_input_options("input", IMAGENET_NORMALIZATION, "letterbox-corner"),
        is_recognizable=False,
    ),
    "paddle": DetectorFamily(
        "paddle", _build_paddle_outputs, build_input_options("image", IMAGENET_NORMALIZATION), is_recognizable=False
    ),
}


def save_classifier(path, transform_logits=None, class_indexes=(0, 1, 2), class_count=3, metadata=None, **overrides):
    """Save a classifier whose logit for a class is 4 if its color is in the image, and otherwise -4.

    Args:
        path: The file to write.
        transform_logits: Adds final operators to the graph.
        class_indexes: The output column of each color. An index past `class_count` omits that color.
        class_count: The number of output columns.
        metadata: The file's metadata.
        overrides: Arguments of `DetectorGraphBuilder`.
    """
    defaults = {"input_name": "input", "normalization": IMAGENET_NORMALIZATION, "shape": ("N", 3, 32, 32)}
    builder = DetectorGraphBuilder(**defaults | overrides)
    weights = 8 * np.eye(max(class_count, 3) + 2)[list(class_indexes), :class_count]
    logits = builder.present.Transpose() @ weights - 4
    return builder.graph.save(path, {"output0": transform_logits(logits) if transform_logits else logits}, metadata)


def save_yolov8_detector(path, class_indexes=(0, 1, 2), class_count=3, names=None, **input_overrides):
    """Save a YOLOv8-style detector that outputs the rectangles as `class_indexes`, with `names` in its metadata."""
    builder = DetectorGraphBuilder(**LETTERBOX_INPUT | input_overrides)
    metadata = {"names": str(dict(enumerate(names)))} if names else None
    return builder.graph.save(
        path, build_yolov8_outputs(builder, class_indexes=class_indexes, class_count=class_count), metadata
    )
