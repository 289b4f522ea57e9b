"""Chooses between fine-tuning all layers and refitting the last one."""

import importlib.util
from collections.abc import Callable
from typing import Literal, NamedTuple

from auditor.adapters.graph.class_head import ClassHead
from auditor.adapters.graph.errors import GraphRewriteError, RewriteFailure
from auditor.adapters.onnx_model import AnyModel
from auditor.core.arrays import Pixels
from auditor.core.errors import ParameterError, format_parameter
from auditor.core.progress import logger
from auditor.remedies.fine_tuning.checkpoints import CheckpointStore
from auditor.remedies.fine_tuning.objective import FineTuner, FineTuningConfig

Layers = Literal["auto", "all", "last"]

INSTALL_FIX = "Install it with `pip install '.[train]'` in onnx-audit's source directory."
_TRAINING_PACKAGES = ("torch", "onnx2pytorch")
_FINE_TUNABLE_FAILURES = (
    RewriteFailure.NO_LINEAR_LAYER,
    RewriteFailure.NONLINEAR_HEAD,
    RewriteFailure.SOFTMAX_DETECTOR,
)


class TrainerSelection(NamedTuple):
    fine_tuner: FineTuner | None = None
    """None if the last layer is refitted."""
    lacks_extra: bool = False
    """Whether `auto` fell back to the last layer because the `train` extra is not installed."""
    conversion_failure: GraphRewriteError | None = None
    """Why `auto` fell back to the last layer although the extra is installed."""


def is_train_extra_installed() -> bool:
    return all(importlib.util.find_spec(name) for name in _TRAINING_PACKAGES)


def require_train_extra(parameter: str) -> None:
    """Raise `ParameterError` about `parameter` unless the `train` extra is installed."""
    if not is_train_extra_installed():
        raise ParameterError(parameter, "fine-tuning needs the `train` extra, which is not installed", INSTALL_FIX)


def select_trainer(
    layers: Layers,
    model: AnyModel,
    example_image: Pixels,
    config: FineTuningConfig,
    checkpoints: CheckpointStore,
    get_head: Callable[[], ClassHead],
) -> TrainerSelection:
    """Convert the model for fine-tuning, unless `layers` is `last`, or is `auto` and that is impossible.

    Raises:
        GraphRewriteError: If the selected layers cannot be trained.
    """
    selection = TrainerSelection(lacks_extra=layers != "last" and not is_train_extra_installed())
    if layers != "last" and not selection.lacks_extra:
        from auditor.remedies.fine_tuning.trainer import TorchFineTuner

        try:
            fine_tuner = TorchFineTuner(model, example_image, config, checkpoints)
            if fine_tuner.has_undecoded_outputs and layers == "auto":
                cause = "fine-tuning would also change outputs that are not measured, such as masks or a second head"
                raise GraphRewriteError(model.file.path, cause)
            return TrainerSelection(fine_tuner)
        except GraphRewriteError as error:
            if layers == "all":
                raise
            logger.info(f"Trying the last layer alone, since {error.cause}.")
            selection = TrainerSelection(conversion_failure=error)
    try:
        get_head()
    except GraphRewriteError as error:
        if selection.conversion_failure or error.code not in _FINE_TUNABLE_FAILURES:
            raise
        fix = f"Fine-tune it with {format_parameter('layers', 'all')}, which needs the `train` extra."
        fix += "" if is_train_extra_installed() else f" {INSTALL_FIX}"
        raise GraphRewriteError(model.file.path, error.cause, fix, code=error.code) from None
    if selection.lacks_extra:
        logger.info(f"Only the last layer is refitted, since fine-tuning needs the `train` extra. {INSTALL_FIX}")
    return selection
