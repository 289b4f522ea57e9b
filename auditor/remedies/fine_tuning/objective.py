"""The interface between a remedy's loss, which is written in NumPy, and the framework that backpropagates it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from auditor.adapters.graph.network import Network
from auditor.adapters.resizing import ResizeTransform
from auditor.core.arrays import Floats, Ints, Pixels
from auditor.remedies.updates import NetworkUpdate

LOGITS = "#logits"
"""A classifier's `[images, outputs]`, or the log-odds of a detector's scores, `[images, proposals, classes]`."""
BOXES = "#boxes"
"""`[images, proposals, 4]`, as corners in the pixels of the model's input."""
DEFAULT_EPOCH_COUNT = 10
DEFAULT_LEARNING_RATE = 0.002

type Tensors = Mapping[str, Floats]
type ImageReader = Callable[[], Pixels]


@dataclass(frozen=True, eq=False)
class Batch:
    image_indexes: Ints
    transforms: Sequence[ResizeTransform]
    tensors: Tensors
    """`LOGITS`, a detector's `BOXES`, and the objective's `tensor_names`. An activation has the graph's shape after a
    leading axis of images, and an initializer has its own shape."""
    get_original_tensors: Callable[[], Tensors]
    """Returns the same activations of the original model. The first call for an image costs a forward pass."""


class BatchLoss(NamedTuple):
    value: float
    """The sum over the batch's images."""
    gradients: dict[str, Floats]
    """With respect to some of `Batch.tensors`."""


class Objective(ABC):
    def __init__(self, tensor_names: Sequence[str] = ()) -> None:
        self.tensor_names = tuple(tensor_names)
        """The graph's activations and initializers that the loss reads, besides the predictions."""
        self.state: dict[str, Floats] = {}
        """Everything that changes between batches. Checkpoints hold it."""

    @abstractmethod
    def compute_loss(self, batch: Batch) -> BatchLoss: ...


@dataclass(frozen=True)
class FineTuningConfig:
    epoch_count: int = DEFAULT_EPOCH_COUNT
    learning_rate: float = DEFAULT_LEARNING_RATE
    """Adam's peak step size, relative to the root mean square of each output channel's original weights."""
    seed: int = 0


class FineTuner(Protocol):
    config: FineTuningConfig
    network: Network
    weight_names: Sequence[str]
    """The initializers that are trained."""
    conversion_error: float
    """The largest difference from onnxruntime's scores and normalized boxes, on one image."""
    has_undecoded_outputs: bool
    """Whether fine-tuning changes outputs that no loss holds and no metric measures, such as keypoints."""
    device_name: str

    def train_weights(
        self,
        stage_name: str,
        images: Sequence[ImageReader],
        objective: Objective,
        *,
        epoch_fraction: float = 1,
        initial_update: NetworkUpdate | None = None,
        image_weights: Floats | None = None,
        is_augmented: bool = False,
    ) -> NetworkUpdate:
        """Minimize `objective`, resuming from the stage's checkpoint if there is one.

        Args:
            stage_name: Unique within a run. It labels the progress and identifies the checkpoint.
            images: `Batch.image_indexes` refers to these.
            objective: The loss.
            epoch_fraction: Scales the configured number of epochs.
            initial_update: The change to start from, such as an earlier stage's result. It may omit weights.
            image_weights: How often each image is drawn, relative to the others. By default, equally often.
            is_augmented: Whether to shift and flip each image at random. The objective must not use positions.
        """
