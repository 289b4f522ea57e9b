"""Work on one image, as a pure and picklable item whose cache key derives from the content of its inputs."""

import platform
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, get_args

from auditor.adapters.onnx_model import AnyModel
from auditor.adapters.recipe import CustomDecoderConfig
from auditor.core.errors import DataError
from auditor.core.image_file import ImageFile
from auditor.engine.query_engine import QueryEngine
from auditor.execution.serialization import compute_code_digest, compute_digest


class SerializedResult(NamedTuple):
    item_index: int
    payload: bytes


SerializedResults = Generator[SerializedResult]
"""In order of completion."""


@dataclass(frozen=True, eq=False)
class WorkItem[Result]:
    """Subclasses declare every input as a field, and read nothing else. msgspec must be able to decode `Result`."""

    image: ImageFile

    @property
    def query_count(self) -> int:
        """The expected number of inferences."""
        return 1

    def run(self, engine: QueryEngine) -> Result:
        raise NotImplementedError

    def is_cacheable(self, result: Result) -> bool:
        """Return False for a result that a retry might change, so that it is not cached."""
        return True

    def compute_key(self, model: AnyModel, device_type: str | None = None) -> str | None:
        return compute_cache_key(model, type(self).__module__, type(self).__name__, self, device_type=device_type)


def compute_cache_key(model: AnyModel, *content: object, device_type: str | None = None) -> str | None:
    """Hash the code, device type, model, recipe and `content`. File paths do not affect the key.

    Args:
        model: The model that computes the result.
        content: Every other input of the result.
        device_type: `cpu` or `cuda`. Defaults to that of `model`.

    Returns:
        None if an input cannot be hashed: an unreadable image, or a custom decoder.
    """
    environment = (compute_code_digest(), platform.machine(), device_type or model.runner.device.device_type)
    attribute_names = ("class_count", "is_multi_label", "is_one_vs_rest", "ignored_classes", "detector_class_names")
    decoding = [getattr(model, name, None) for name in attribute_names]
    decoding.append(getattr(model.decoder, "activation", None))  # it can depend on the outputs of an example image
    try:
        key = compute_digest(environment, model.file.sha256, model.recipe, decoding, content)
    except DataError:
        return None
    return None if isinstance(model.recipe.output, CustomDecoderConfig) else key


def get_result_type(item: WorkItem[Any]) -> Any:
    """Return the type that the class of `item` binds to `Result`."""
    bases = (base for ancestor in type(item).__mro__ for base in vars(ancestor).get("__orig_bases__", ()))
    return next(argument for base in bases for argument in get_args(base) if not isinstance(argument, TypeVar))
