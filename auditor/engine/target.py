"""The prediction that a saliency map explains."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from auditor.core.arrays import Floats, Ints
from auditor.core.shapes import AnyShapes, Shapes

Box = tuple[float, float, float, float]


@dataclass(frozen=True, eq=False)
class Target:
    """A class of the whole image or, for a detector, a class in a box."""

    label: int
    """The model's class index."""
    box_xyxy: Box | None = None
    """In the pixels of the EXIF-oriented image."""
    class_scores: Floats | None = None
    """The class vector of one of the model's detections. None means one-hot."""
    use_cosine: bool = True
    """False scores by the class's own score. The cosine ignores any factor common to a proposal's class scores."""
    shape: AnyShapes | None = None
    """The one oriented box or mask in `box_xyxy`. If the model has that geometry, the IoU is that of the shapes."""

    def __post_init__(self) -> None:
        if self.shape is not None and not self.shape.compute_areas().any():
            object.__setattr__(self, "shape", None)  # An empty mask has an IoU of 0 with every mask.

    @classmethod
    def from_class_group(
        cls, labels: Ints, box_xyxy: Box | None = None, *, use_cosine: bool = True, shape: Shapes | None = None
    ) -> Self:
        """Build the target for several of the model's classes that map to one of the dataset's."""
        class_scores = np.bincount(labels).astype(np.float32) if len(labels) > 1 else None
        return cls(int(labels[0]), box_xyxy, class_scores, use_cosine, shape)

    @property
    def class_vector(self) -> Floats:
        return np.eye(1, self.label + 1, self.label)[0] if self.class_scores is None else self.class_scores


def to_box(values_xyxy: Floats) -> Box:
    left, top, right, bottom = map(float, values_xyxy)
    return left, top, right, bottom
