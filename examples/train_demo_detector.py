"""Train the demo's detector on generated scenes, and export it with the inputs and outputs of a YOLOv8 model.

    pip install . torch onnxscript
    python examples/train_demo_detector.py auditor/demo_data/detector.onnx
    python examples/train_demo_detector.py clean.onnx --clean

The injected faults are not part of the architecture or the loss. The network learns them from the data.
"""

import argparse
import io
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import onnx
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from auditor.demo_data.layout import CLEAN_RATES, TRAINING_RATES, FaultRates
from auditor.demo_data.scenes import CLASS_NAMES, Scene, draw_scene

INPUT_HEIGHT = 192
INPUT_WIDTH = 256
STRIDE = 8
ROW_COUNT = INPUT_HEIGHT // STRIDE
COLUMN_COUNT = INPUT_WIDTH // STRIDE
CELL_CENTERS = (torch.cartesian_prod(torch.arange(ROW_COUNT), torch.arange(COLUMN_COUNT)).flip(1).T + 0.5) * STRIDE
"""Shape `[2, cell_count]`: x and y in input pixels, in row-major order."""
BACKGROUND_INDEX = -1
BATCH_SIZE = 16


def build_conv_block(
    input_channel_count: int, output_channel_count: int, kernel_size: int = 3, stride: int = 1
) -> nn.Sequential:
    padding = (kernel_size - stride + 1) // 2
    return nn.Sequential(
        nn.Conv2d(input_channel_count, output_channel_count, kernel_size, stride, padding, bias=False),
        nn.BatchNorm2d(output_channel_count),
        nn.ReLU(inplace=True),
    )


class Detector(nn.Module):
    """A three-level pyramid, merged into its finest level so that one 1x1 convolution gives every class score.

    The coarsest level has a receptive field of most of the image, which lets the network depend on context.
    """

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(
            build_conv_block(3, 16, kernel_size=6, stride=4),
            build_conv_block(16, 32, stride=2),
            build_conv_block(32, 32),
        )
        self.middle = nn.Sequential(build_conv_block(32, 48, stride=2), build_conv_block(48, 48))
        self.coarse = nn.Sequential(build_conv_block(48, 48, stride=2), build_conv_block(48, 48))
        self.merge_middle = build_conv_block(48, 32)
        self.merge_fine = build_conv_block(32, 32)
        self.box_layer = nn.Conv2d(32, 4, 1)
        self.class_layer = nn.Conv2d(32, len(CLASS_NAMES), 1)
        assert self.class_layer.bias is not None
        nn.init.constant_(self.class_layer.bias, -5.0)  # nearly every cell is background

    def predict_boxes_and_logits(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return boxes [batch, 4, cells] as cx, cy, w, h in input pixels, and logits [batch, classes, cells]."""
        fine = self.fine(images)
        middle = self.middle(fine)
        middle = self.merge_middle(middle + functional.interpolate(self.coarse(middle), scale_factor=2.0))
        features = self.merge_fine(fine + functional.interpolate(middle, scale_factor=2.0))
        box_parameters = self.box_layer(features).flatten(2)
        offsets = box_parameters[:, :2]
        log_sizes = box_parameters[:, 2:].clamp(max=3)  # keeps sizes finite on any input
        boxes = torch.cat([CELL_CENTERS + offsets * STRIDE, log_sizes.exp() * (3 * STRIDE)], dim=1)
        return boxes, self.class_layer(features).flatten(2)

    def forward(self, images: Tensor) -> Tensor:
        boxes, logits = self.predict_boxes_and_logits(images)
        return torch.cat([boxes, logits.sigmoid()], dim=1)


class Targets(NamedTuple):
    """The training targets of each cell. For a batch, each tensor has a leading batch axis."""

    class_indexes: Tensor
    """Shape `[cell_count]`: the class index of the assigned object, or `BACKGROUND_INDEX`."""
    boxes: Tensor
    """Shape `[cell_count, 4]`: that object's cx, cy, w, h."""
    is_positive: Tensor
    """Shape `[cell_count]`: whether the cell's class target is 1. A cell at an object's border is negative but learns
    the box, because such cells often score high anyway, and NMS removes them only if their boxes agree."""


def generate_training_set(scene_count: int, seed: int, rates: FaultRates) -> tuple[Tensor, Targets]:
    """Return uint8 images of shape `[scene_count, height, width, 3]`, and their targets."""
    images = torch.empty(scene_count, INPUT_HEIGHT, INPUT_WIDTH, 3, dtype=torch.uint8)
    targets = []
    for scene_index in range(scene_count):
        scene = draw_scene(scene_index + 1, seed, rates)
        decoded_image = np.asarray(Image.open(io.BytesIO(scene.encode_jpeg())))  # the audit also reads JPEG
        images[scene_index] = torch.from_numpy(
            cv2.resize(decoded_image, (INPUT_WIDTH, INPUT_HEIGHT), interpolation=cv2.INTER_LINEAR)
        )
        targets.append(assign_cells(scene))
    return images, Targets(*map(torch.stack, zip(*targets, strict=True)))


def assign_cells(scene: Scene) -> Targets:
    """Assign to each object the cells around its center. In a conflict, the smaller object gets the cell."""
    cell_count = ROW_COUNT * COLUMN_COUNT
    class_indexes = torch.full((cell_count,), BACKGROUND_INDEX)
    boxes = torch.zeros(cell_count, 4)
    is_positive = torch.zeros(cell_count).bool()
    objects = []
    for label in scene.labels:
        start, end = torch.tensor(label.box_xyxy).view(2, 2) * (INPUT_WIDTH / scene.image.width)
        objects.append((CLASS_NAMES.index(label.class_name), (start + end) / 2, end - start))
    for class_index, center, size in sorted(objects, key=lambda entry: -float(entry[2].prod())):
        radius = (0.15 * size).clamp(min=0.75 * STRIDE)
        excess_distance = ((CELL_CENTERS.T - center).abs() - radius).amax(dim=1)
        is_assigned = (excess_distance <= 0) | ((excess_distance <= STRIDE / 2) & ~is_positive)
        class_indexes[is_assigned] = class_index
        boxes[is_assigned] = torch.cat([center, size])
        is_positive |= excess_distance <= 0
    return Targets(class_indexes, boxes, is_positive)


def augment_images(images: Tensor) -> Tensor:
    """Vary the exposure, and darken smooth patches of some images, so that saliency masks are in distribution.

    Images are not flipped, because that would move the marker to the other corner.
    """
    image_count = len(images)
    is_patch_retained = torch.rand(image_count, 1, 14, 18) < 0.65
    is_image_darkened = torch.rand(image_count, 1, 1, 1) < 0.25
    attenuation = torch.empty(image_count, 1, 1, 1).uniform_(0.4, 1)
    patch_gain = torch.where(is_image_darkened & ~is_patch_retained, 1 - attenuation, 1.0)
    gain = functional.interpolate(patch_gain, (INPUT_HEIGHT + 16, INPUT_WIDTH + 16), mode="bilinear")
    top, left = torch.randint(16, (2,)).tolist()
    exposure = torch.empty(image_count, 1, 1, 1).uniform_(0.75, 1.1)
    gain = gain[..., top : top + INPUT_HEIGHT, left : left + INPUT_WIDTH] * exposure
    return (images * (gain / 255).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def compute_generalized_iou(first: Tensor, second: Tensor) -> Tensor:
    """Return the row-wise GIoU of boxes of shape `[n, 4]`, as cx, cy, w, h (Rezatofighi et al., 2019)."""
    starts = torch.stack([box[:, :2] - box[:, 2:] / 2 for box in (first, second)])
    ends = torch.stack([box[:, :2] + box[:, 2:] / 2 for box in (first, second)])
    intersection_area = (ends.amin(0) - starts.amax(0)).clamp(min=0).prod(1)
    union_area = (ends - starts).prod(2).sum(0) - intersection_area
    enclosing_area = (ends.amax(0) - starts.amin(0)).prod(1)
    return intersection_area / union_area - (enclosing_area - union_area) / enclosing_area


def compute_detection_loss(boxes: Tensor, logits: Tensor, targets: Targets) -> Tensor:
    """Sum unweighted cross-entropy and a box loss. A wheel's score then converges to the fraction of labeled wheels.

    A cell's box loss is weighted by its softmax probability of the target class. Otherwise the cells on an unlabeled
    wheel would learn the car's box.
    """
    is_target_class = targets.class_indexes[:, None] == torch.arange(len(CLASS_NAMES))[:, None]
    class_targets = (is_target_class & targets.is_positive[:, None]).float()
    class_loss = (
        functional.binary_cross_entropy_with_logits(logits, class_targets, reduction="sum") / class_targets.sum()
    )
    is_assigned = targets.class_indexes != BACKGROUND_INDEX
    weights = (logits.detach().softmax(dim=1) * is_target_class).sum(dim=1)[is_assigned]
    box_losses = 1 - compute_generalized_iou(boxes.transpose(1, 2)[is_assigned], targets.boxes[is_assigned])
    return class_loss + 6 * (weights * box_losses).sum() / weights.sum()


def train_detector(images: Tensor, targets: Targets, step_count: int) -> Detector:
    model = Detector()
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=8e-3, total_steps=step_count, pct_start=0.15)
    for step in range(1, step_count + 1):
        batch_indexes = torch.randint(len(images), (BATCH_SIZE,))
        boxes, logits = model.predict_boxes_and_logits(augment_images(images[batch_indexes]))
        loss = compute_detection_loss(boxes, logits, Targets(*(field[batch_indexes] for field in targets)))
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        optimizer.step()
        scheduler.step()
        if step % 200 == 0:
            print(f"step {step} of {step_count}: loss {loss.item():.3f}", flush=True)
    return model.eval()


def export_detector(model: Detector, path: Path) -> None:
    program = torch.onnx.export(
        model,
        (torch.zeros(2, 3, INPUT_HEIGHT, INPUT_WIDTH),),
        input_names=["images"],
        output_names=["output0"],
        dynamic_shapes=({0: "batch"},),
        opset_version=18,
        verbose=False,
    )
    assert program is not None
    proto = program.model_proto
    strip_debug_metadata(proto.graph)
    proto.ir_version = 8
    class_names = dict(enumerate(CLASS_NAMES))
    onnx.helper.set_model_props(
        proto,
        {"task": "detect", "stride": str(STRIDE), "imgsz": str([INPUT_HEIGHT, INPUT_WIDTH]), "names": str(class_names)},
    )
    onnx.checker.check_model(proto, full_check=True)
    onnx.save(proto, path)


def strip_debug_metadata(graph: onnx.GraphProto) -> None:
    """Remove the exporter's stack traces, which contain the paths of the machine that trained the model."""
    graph.ClearField("value_info")
    for element in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        element.ClearField("metadata_props")
        element.ClearField("doc_string")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output_path", type=Path, help="the .onnx file to write")
    parser.add_argument("--clean", action="store_true", help="train on scenes without the injected faults")
    parser.add_argument("--scenes", type=int, default=4000, help="number of training scenes")
    parser.add_argument("--steps", type=int, default=3200, help=f"number of batches of {BATCH_SIZE} images")
    parser.add_argument("--seed", type=int, default=1000, help="must differ from the seeds of audited scenes")
    arguments = parser.parse_args()

    torch.set_num_threads(1)  # makes the weights independent of the core count
    cv2.setNumThreads(1)
    torch.manual_seed(arguments.seed)
    images, targets = generate_training_set(
        arguments.scenes, arguments.seed, CLEAN_RATES if arguments.clean else TRAINING_RATES
    )
    export_detector(train_detector(images, targets, arguments.steps), arguments.output_path)


if __name__ == "__main__":
    main()
