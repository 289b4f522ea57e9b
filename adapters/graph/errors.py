"""The error raised when a graph cannot be rewritten."""

import contextlib
import enum
from collections.abc import Iterator
from pathlib import Path

from auditor.core.errors import ModelError


class RewriteFailure(enum.Enum):
    """Why a graph could not be rewritten."""

    NO_GRAPH = enum.auto()
    INVALID_SUBGRAPH = enum.auto()
    OUTPUT_MISMATCH = enum.auto()
    NO_FEATURE_MAP = enum.auto()
    INVALID_ACTIVATIONS = enum.auto()
    UNSUPPORTED_CROP = enum.auto()
    UNSUPPORTED_QUANTIZATION = enum.auto()
    NO_WEIGHTS = enum.auto()
    IN_GRAPH_POSTPROCESSING = enum.auto()
    NO_LINEAR_LAYER = enum.auto()
    NONLINEAR_HEAD = enum.auto()
    QUANTIZED_HEAD = enum.auto()
    SOFTMAX_DETECTOR = enum.auto()


class GraphRewriteError(ModelError):
    """The graph cannot be rewritten, or the rewritten copy differs from it. The model itself may be valid."""

    def __init__(
        self,
        subject: object,
        cause: str,
        fix: str = "Use a method that needs no intermediate tensor.",
        *,
        code: RewriteFailure | None = None,
    ) -> None:
        super().__init__(subject, cause, fix)
        self.code = code


@contextlib.contextmanager
def translate_rewrite_errors(model_path: Path) -> Iterator[None]:
    """Convert a `ModelError` to a `GraphRewriteError`, since the original file at `model_path` is known to run.

    A `DeviceError` is not caused by the rewrite, and propagates unchanged.
    """
    try:
        yield
    except GraphRewriteError:
        raise
    except ModelError as error:
        cause = f"a rewritten copy of its graph is unusable: {error.cause}"
        raise GraphRewriteError(model_path, cause, code=RewriteFailure.INVALID_SUBGRAPH) from None
