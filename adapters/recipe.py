"""The recipe schema: a model's preprocessing and decoding, as data.

Field names are the released TOML keys, which `docs/recipes.md` describes.
"""

from typing import Annotated, Literal, Self

import msgspec
from msgspec import UNSET, Meta, UnsetType

from auditor.core.assumptions import Aspect, Source
from auditor.core.shapes.base import Geometry

Fraction = Annotated[float, Meta(ge=0, le=1)]
FiniteFloat = Annotated[float, Meta(ge=-1e6, le=1e6)]
PositiveFloat = Annotated[float, Meta(gt=0, le=1e6)]
PixelLength = Annotated[int, Meta(gt=0, le=8192)]
PixelValue = Annotated[int, Meta(ge=0, le=255)]
ResizeMode = Literal[
    "stretch", "letterbox", "letterbox-corner", "crop", "rounded-crop", "stretch-crop", "fit", "native"
]
Interpolation = Literal["linear", "area", "cubic", "nearest", "pillow-linear", "pillow-cubic", "pillow-lanczos"]
Activation = Literal["none", "sigmoid", "softmax"]

CROPPING_RESIZE_MODES: tuple[ResizeMode, ...] = ("crop", "rounded-crop", "stretch-crop")
DYNAMIC_RESIZE_MODES: tuple[ResizeMode, ...] = ("fit", "native")
"""The modes that derive the input size from each image. They stretch if the graph's input size is fixed."""
DEFAULT_DETECTION_THRESHOLD = 0.3
MAX_DETECTION_LIMIT = 100_000
"""The largest valid `max_detections`."""


class StrictTable(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A TOML table in which an unknown key is an error."""


class PreprocessingConfig(StrictTable, frozen=True, kw_only=True):
    """Converts an image to the input tensor. `mean`, `std` and `pad` are on 0..255, in the order of `channels`."""

    channels: Literal["rgb", "bgr"] = "rgb"
    mean: tuple[FiniteFloat, FiniteFloat, FiniteFloat] = (0.0, 0.0, 0.0)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (255.0, 255.0, 255.0)
    invert: bool = False
    """Whether each value is replaced by `255 - value` before it is normalized."""
    resize: ResizeMode = "stretch"
    interpolation: Interpolation = "linear"
    pad: tuple[PixelValue, PixelValue, PixelValue] = (114, 114, 114)
    """The padding color."""
    size: tuple[PixelLength, PixelLength] = (640, 640)
    """Height and width, for the dimensions that are dynamic in the graph."""
    multiple: PixelLength = 1
    """The size divisor: `DYNAMIC_RESIZE_MODES` pad the height and width to a multiple of it."""
    crop_share: Annotated[float, Meta(ge=0.25, le=1)] = 0.875
    """The fraction of the short side that `crop` retains, or of each side for `stretch-crop`."""
    side_inputs: dict[str, Literal["ones", "height-width", "width-height"]] = {}
    """The value of each auxiliary graph input, by name."""

    def __post_init__(self) -> None:
        if max(self.std) < 1 and max(map(abs, self.mean)) < 1:
            raise ValueError(
                f"expected `mean` and `std` on 0..255, got {list(self.mean)} and {list(self.std)}, "
                "which appear to be on 0..1. Multiply both by 255"
            )

    def __str__(self) -> str:
        values = f"inverted {self.channels.upper()}" if self.invert else self.channels.upper()
        if any(self.mean):
            values += f" - {_format_channel_values(self.mean)}"
        if set(self.std) != {1}:
            values = f"{f'({values})' if any(self.mean) else values} / {_format_channel_values(self.std)}"
        elif not any(self.mean):
            values += " 0..255"
        resize = f"{self.resize} {self.crop_share:.1%}" if self.resize in CROPPING_RESIZE_MODES else self.resize
        return f"{values}, {resize}, {self.interpolation}"


def _format_channel_values(values: tuple[float, ...]) -> str:
    if len(set(values)) == 1:
        return f"{values[0]:g}"
    return f"[{', '.join(f'{value:g}' for value in values)}]"


class OutputSelector(StrictTable, frozen=True, kw_only=True, omit_defaults=True):
    """Selects an output tensor and columns of it. The tensor must meet every condition that is set."""

    output: str | int = "*"
    """A glob pattern for the name, or an index."""
    width: int | None = None
    """The column count."""
    rank: int | None = None
    """The number of axes."""
    integer: bool | None = None
    """Whether the dtype is an integer type."""
    shares: bool | None = None
    """Whether the values are in 0..1, apart from at most a tenth of the nonzero ones."""
    channels_first: bool = False
    """Whether the columns are on axis 1 instead of the last axis."""
    columns: Annotated[tuple[int, ...], Meta(max_length=2)] = ()
    """The start and optional stop of a slice."""


class RotationConfig(StrictTable, frozen=True, kw_only=True):
    """Makes the boxes oriented: each is rotated about its center."""

    angles: OutputSelector
    """In radians, clockwise in the image."""
    nms: Literal["iou", "probiou"] = "iou"
    """Greedy NMS by the exact IoU, or Ultralytics' Fast NMS by ProbIoU."""


class MaskConfig(StrictTable, frozen=True, kw_only=True):
    """Gives each box an instance mask."""

    maps: OutputSelector
    """A map of probabilities for each box or, with `coefficients`, the prototypes."""
    coefficients: OutputSelector | None = None
    """For each box, the weights of the prototypes. The weighted sum is a map of logits, and is cropped to the box."""
    extent: Literal["input", "box"] = "input"
    """The region that a map covers."""


class DecoderConfig(StrictTable, frozen=True, kw_only=True, tag_field="decoder"):
    """Converts the output tensors to a prediction. The `decoder` key selects the subclass."""

    @property
    def is_selected_in_graph(self) -> bool:
        """Whether the graph outputs finished detections, after its own NMS or top-k, and not every proposal."""
        return False

    @property
    def first_name_index(self) -> int:
        """The class index to which the first entry of a list of names belongs."""
        return 0

    def with_zero_based_names(self) -> Self:
        """Return this configuration for a list of names that starts at class index 0."""
        return self


class BoxDecoderConfig(DecoderConfig, frozen=True, kw_only=True):
    """The postprocessing that selects detections from a detector's proposals."""

    nms_iou: Fraction = 0.65
    every_class: bool = False
    """Multi-label NMS: a proposal may yield a detection for every class, and not only for its top class."""
    min_score: Fraction = 0.001
    """Lower scores are dropped before NMS."""
    max_detections: Annotated[int, Meta(gt=0, le=MAX_DETECTION_LIMIT)] = 100
    threshold: Fraction | UnsetType = UNSET
    """The deployment's score threshold, if the recipe states it."""

    @property
    def nominal_threshold(self) -> float:
        return DEFAULT_DETECTION_THRESHOLD if self.threshold is UNSET else self.threshold

    @property
    def geometry(self) -> Geometry:
        return Geometry.BOX


class TensorDecoderConfig(BoxDecoderConfig, frozen=True, kw_only=True):
    """A detector whose outputs the recipe's selectors describe."""

    rotation: RotationConfig | None = None
    masks: MaskConfig | None = None

    def __post_init__(self) -> None:
        if self.rotation and self.masks:
            raise ValueError("expected at most one of `rotation` and `masks`, got both")

    @property
    def geometry(self) -> Geometry:
        return Geometry.ORIENTED if self.rotation else Geometry.MASK if self.masks else Geometry.BOX


class DenseDecoderConfig(TensorDecoderConfig, frozen=True, kw_only=True, tag="dense"):
    """A fixed set of proposals, each with a box and a score for every class."""

    boxes: OutputSelector
    classes: OutputSelector
    objectness: OutputSelector | None = None
    box_format: Literal["xyxy", "yxyx", "cxcywh", "cell-exp", "cell-tanh", "cell-distances", "cell-anchors"]
    normalised: bool = False
    """Whether box coordinates are in 0..1 instead of input pixels."""
    strides: tuple[PixelLength, ...] = ()
    cell_offset: FiniteFloat = 0.0
    anchors: tuple[tuple[tuple[PositiveFloat, PositiveFloat], ...], ...] = ()
    """For each stride, the width and height of each anchor."""
    activation: Activation = "none"
    background: Literal["none", "first", "last"] = "none"
    score_powers: tuple[PositiveFloat, PositiveFloat] = (1.0, 1.0)
    """The exponents of the objectness and the class score, whose product is the detection score."""


class RowsDecoderConfig(TensorDecoderConfig, frozen=True, kw_only=True, tag="rows"):
    """Detections after NMS or top-k in the graph, each with a box, one score and one class index."""

    boxes: OutputSelector
    labels: OutputSelector
    scores: OutputSelector
    count: OutputSelector | None = None
    batch_index: OutputSelector | None = None
    box_format: Literal["xyxy", "yxyx", "cxcywh"] = "xyxy"
    normalised: bool = False
    """Whether box coordinates are in 0..1 instead of input pixels."""
    first_label: Literal[0, 1] = 0
    """1 if class 0 is a background class that is never output, so that a list of names starts at index 1."""
    nms_iou: Fraction = 1.0

    @property
    def is_selected_in_graph(self) -> bool:
        return True

    @property
    def first_name_index(self) -> int:
        return self.first_label

    def with_zero_based_names(self) -> Self:
        return msgspec.structs.replace(self, first_label=0)


class CustomDecoderConfig(BoxDecoderConfig, frozen=True, kw_only=True, tag="custom"):
    """Proposals from the `decoder` function that the user passes to the Python API."""


class ClassificationDecoderConfig(DecoderConfig, frozen=True, kw_only=True, tag="classes"):
    """One score per class for the whole image."""

    scores: OutputSelector = OutputSelector()
    activation: Literal["softmax", "sigmoid"] = "softmax"


class FamilySignature(StrictTable, frozen=True, kw_only=True, omit_defaults=True):
    """Identifies a model family with fixed preprocessing. A file must meet every condition that is set."""

    metadata: dict[str, tuple[str, ...]] = {}
    """Each key must be in the metadata, with a value that matches one of its glob patterns."""
    without_metadata: tuple[str, ...] = ()
    """Keys that must be absent from the metadata."""
    tensors: tuple[str, ...] = ()
    """Each glob pattern must match the name of an input or output."""
    classes: int | None = None
    """The class count."""
    outputs: int | None = None
    """The output count."""
    candidates_per_cell: int | None = None
    """The proposal count per grid cell, for strides 8 to 32 or 8 to 64."""
    top_k: bool = False
    """Whether the graph must output proposals for any image."""


class Recipe(StrictTable, frozen=True, kw_only=True):
    """Everything needed to run a model, except its file."""

    format: Literal[1] = 1
    name: str
    description: str = ""
    names: str | tuple[str, ...] = ()
    """Class names by index, or the name of a built-in class list."""
    assumed: tuple[Aspect, ...] = ()
    """The aspects whose values in this recipe are not known to be the deployment's."""
    tried: Literal["always", "if-recognised", "never"] = "always"
    """When the recipe search includes this built-in recipe."""
    input: PreprocessingConfig = PreprocessingConfig()
    output: DenseDecoderConfig | RowsDecoderConfig | CustomDecoderConfig | ClassificationDecoderConfig
    recognise: FamilySignature | None = None
    implicit_keys: dict[str, Source] = {}
    """The source of each key, such as `input.resize`, whose value the user did not write. It is not a TOML key."""

    def get_key_source(self, key: str) -> Source:
        """Return `USER` if the user stated `key`, `FAMILY` if a built-in recipe supplies it, or else `DEFAULT`."""
        return self.implicit_keys.get(key, Source.USER)
