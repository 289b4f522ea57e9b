"""A model's output for one image, which the recipe search retains so that the evaluation does not compute it again."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from auditor.adapters.decoders.postprocessing import DetectorOutput
from auditor.adapters.onnx_model import AnyModel, ImageOutputs, OnnxDetector
from auditor.core.arrays import Floats, Pixels
from auditor.core.geometry import compute_iou
from auditor.engine.scorers.detection import MIN_OBJECT_IOU

_BRIGHTNESS_GRID_SIZE = 64


@dataclass(frozen=True, eq=False)
class RetainedOutput:
    output: DetectorOutput | Floats
    """A classifier's is its probabilities, by model class index."""
    brightness: float

    @classmethod
    def from_detector_output(cls, output: DetectorOutput, annotation_boxes_xyxy: Floats, brightness: float) -> Self:
        """Retain only the proposals that are detections or overlap an annotation, since all of them take megabytes."""
        proposals = output.proposals
        boxes_xyxy = output.transform.map_boxes_to_image(proposals.boxes_xyxy)
        is_overlapping = (compute_iou(annotation_boxes_xyxy, boxes_xyxy) >= MIN_OBJECT_IOU).any(axis=0)
        indexes = np.union1d(np.flatnonzero(is_overlapping), output.proposal_indexes)
        retained_proposals = replace(
            proposals,
            boxes_xyxy=proposals.boxes_xyxy[indexes],
            objectness=proposals.objectness[indexes],
            class_scores=proposals.class_scores[indexes],
        )
        proposal_indexes = np.searchsorted(indexes, output.proposal_indexes)
        return cls(replace(output, proposals=retained_proposals, proposal_indexes=proposal_indexes), brightness)


def decode_image_outputs(model: AnyModel, image_outputs: ImageOutputs) -> DetectorOutput | Floats:
    transform, outputs = image_outputs
    if isinstance(model, OnnxDetector):
        return model.postprocess_outputs(transform, outputs)
    return model.decode_outputs(outputs, transform)


def compute_brightness(image: Pixels) -> float:
    """Return the mean intensity of a subsample of the pixels, from 0 to 1."""
    stride = max(max(image.shape) // _BRIGHTNESS_GRID_SIZE, 1)
    return float(image[::stride, ::stride].mean()) / 255
