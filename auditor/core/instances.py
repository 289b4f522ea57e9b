"""A detector's proposals and detections, as parallel arrays."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from auditor.core.arrays import Array, Bools, Floats, Ints
from auditor.core.errors import RecipeMismatchError
from auditor.core.shapes import AnyShapes, AxisAlignedBoxes, Geometry, Shapes


@dataclass(frozen=True, eq=False)
class ProposalMasks:
    """The masks of `A` proposals before they are rendered. Each is a weighted sum of `J` consecutive maps."""

    maps: Array
    """Shape `[K, height, width]`: prototypes that all proposals share, or one map for each."""
    coefficients: Floats
    """Shape `[A, J]`."""
    first_map_indexes: Ints
    """Shape `[A]`."""
    is_box_relative: bool = False
    """Whether a map covers its proposal's box, and not the model's input."""
    are_logits: bool = False
    """Whether the sums are logits, which hold only inside the box. Otherwise they are probabilities."""

    def __getitem__(self, indexes: Bools | Ints) -> Self:
        return replace(self, coefficients=self.coefficients[indexes], first_map_indexes=self.first_map_indexes[indexes])


@dataclass(frozen=True, eq=False)
class Proposals:
    """A detector's boxes before any threshold or NMS, in the pixels of the model's input."""

    boxes_xyxy: Floats
    """Shape `[A, 4]`."""
    objectness: Floats
    """Shape `[A]`: the probability that the box holds any object. Without such an output, use the top class score."""
    class_scores: Floats
    """Shape `[A, C]`, without any background column."""
    score_powers: tuple[float, float] = (1.0, 1.0)
    """A detection's score is `objectness ** score_powers[0] * class_score ** score_powers[1]`."""
    boxes_xywhr: Floats | None = None
    """Shape `[A, 5]`: oriented boxes, as `OrientedBoxes.from_xywhr` takes them, which `boxes_xyxy` enclose."""
    masks: ProposalMasks | None = None

    def __post_init__(self) -> None:
        shapes = (self.boxes_xyxy.shape, self.objectness.shape, self.class_scores.shape)
        if self.class_scores.ndim != 2 or shapes[:2] != ((len(self.class_scores), 4), (len(self.class_scores),)):
            actual = ", ".join(str(list(shape)) for shape in shapes)
            raise RecipeMismatchError(f"expected proposals with the shapes [A, 4], [A], [A, C], got {actual}")

    def __len__(self) -> int:
        return len(self.objectness)

    def __getitem__(self, indexes: Bools | Ints) -> Self:
        return type(self)(
            self.boxes_xyxy[indexes],
            self.objectness[indexes],
            self.class_scores[indexes],
            self.score_powers,
            None if self.boxes_xywhr is None else self.boxes_xywhr[indexes],
            None if self.masks is None else self.masks[indexes],
        )

    def compute_scores(self, proposal_indexes: Array, labels: Array) -> Floats:
        """Return the score of each proposal in `rows` as the class at the same position in `labels`."""
        return np.asarray(
            self.combine_scores(self.objectness[proposal_indexes], self.class_scores[proposal_indexes, labels])
        )

    def combine_scores(self, objectness: Floats, class_scores: Floats) -> Floats:
        """Return detection scores from a selection of objectness values and class scores that broadcast together."""
        return objectness ** self.score_powers[0] * class_scores ** self.score_powers[1]


@dataclass(frozen=True, eq=False)
class Detections:
    """A detector's final output for one image, in the pixels of the EXIF-oriented image."""

    boxes_xyxy: Floats = field(default_factory=lambda: np.zeros((0, 4)))
    """Shape `[N, 4]`."""
    scores: Floats = field(default_factory=lambda: np.zeros(0))
    """Shape `[N]`."""
    labels: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    """Shape `[N]`."""
    shapes: AnyShapes | None = None
    """The `N` oriented boxes or masks, if the model outputs them. `boxes_xyxy` is axis-aligned in every case."""

    @property
    def geometry(self) -> Geometry:
        return Geometry.BOX if self.shapes is None else self.shapes.geometry

    def get_shapes(self, geometry: Geometry | None = None) -> Shapes:
        """Return `shapes`, or the axis-aligned boxes if there are none or `geometry` is `Geometry.BOX`."""
        return AxisAlignedBoxes(self.boxes_xyxy) if self.shapes is None or geometry is Geometry.BOX else self.shapes

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, indexes: Bools | Ints | slice) -> Self:
        shapes = None if self.shapes is None else self.shapes[indexes]
        return type(self)(self.boxes_xyxy[indexes], self.scores[indexes], self.labels[indexes], shapes)
