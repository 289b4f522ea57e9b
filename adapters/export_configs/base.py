"""The result of reading an exporter's configuration, and the conversions that every reader needs."""

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from auditor.adapters.model_file import ModelFile
from auditor.adapters.preprocessing import find_image_input
from auditor.adapters.recipe import DYNAMIC_RESIZE_MODES, PreprocessingConfig
from auditor.core.errors import DataError, ModelError, format_parameter
from auditor.core.limited_read import read_text_file

MAX_CONFIG_MB = 16
CLASSIFIER_RECIPE_NAMES = ("imagenet", "imagenet-multilabel")
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

ChannelValues = float | tuple[float, ...]


class ExportConfigError(ModelError):
    """The exporter's configuration for this model is unreadable or invalid."""


@dataclass(frozen=True)
class ExportConfig:
    """What an exporter states about one model. The default states nothing."""

    source_name: str = ""
    """The file or metadata key, for display. Empty if the configuration does not identify the model's family."""
    recipe_names: tuple[str, ...] = ()
    """The built-in recipes that `values` apply to, the most plausible first. If there is one, it is stated."""
    values: Mapping[str, object] = field(default_factory=dict)
    """By recipe key, such as `input.resize`."""
    class_names: tuple[str, ...] = ()
    """By class index, from a configuration file. `parse_metadata_class_names` returns those in the metadata."""
    class_names_file_name: str = ""


@contextlib.contextmanager
def translate_config_errors(path: Path, description: str = "the configuration") -> Iterator[None]:
    """Convert an error in reading, parsing or validating the file at `path` to an `ExportConfigError`."""
    try:
        yield
    except (DataError, msgspec.DecodeError, ValueError, RecursionError) as error:
        cause = error.cause if isinstance(error, DataError) else " ".join(str(error).split())
        fix = f"Correct or remove it, or state the preprocessing in {format_parameter('recipe')}."
        raise ExportConfigError(path, f"{description} is not valid: {cause}", fix) from None


def read_json_object(path: Path) -> dict[str, Any]:
    """Parse a file of at most `MAX_CONFIG_MB`. The `json` module writes Infinity, which msgspec does not accept."""
    with translate_config_errors(path):
        return msgspec.convert(json.loads(read_text_file(path, MAX_CONFIG_MB)), dict[str, Any])


def convert_normalization(mean: ChannelValues, std: ChannelValues, scale: float = 1 / 255) -> dict[str, object]:
    """Return the recipe's `mean` and `std` for a model that is given `(pixel * scale - mean) / std`."""
    if not scale > 0:
        raise ValueError(f"expected a positive scale factor, got {scale}")
    if any(np.size(values) not in (1, 3) for values in (mean, std)):
        raise ValueError(f"expected a mean and a std with 1 or 3 values, got {mean} and {std}")
    pixel_mean, pixel_std = (np.broadcast_to(np.divide(values, scale), 3).round(6) for values in (mean, std))
    if 0 < pixel_std.max() < 1 and np.abs(pixel_mean).max() < 1:
        return {}  # The owner's code scales the pixels to 0..1 itself, or was trained without doing so.
    return {"mean": tuple(pixel_mean.tolist()), "std": tuple(pixel_std.tolist())}


def build_input_values(file: ModelFile, fields: Mapping[str, object]) -> dict[str, object] | None:
    """Validate `fields` of the `input` table, and return them by recipe key.

    Returns None if they describe another model, whose input has another size or layout than that of `file`.
    """
    config = msgspec.convert(fields, PreprocessingConfig)
    image_input = find_image_input(file)
    stated_names = set(fields)
    if any(image_input.size) and config.resize in DYNAMIC_RESIZE_MODES:
        # The export was fixed at one size, so its deployment cannot resize as the library does.
        stated_names -= {"resize", "size", "multiple"}
    if image_input.is_channels_last or ("size" in stated_names and not accepts_size(file, config.size)):
        return None
    return {f"input.{name}": getattr(config, name) for name in fields if name in stated_names}


def accepts_size(file: ModelFile, size: Sequence[int]) -> bool:
    """Test whether each fixed dimension of the image input equals that in `size`, a height and a width."""
    return all(fixed in (None, length) for fixed, length in zip(find_image_input(file).size, size, strict=True))


def list_output_widths(file: ModelFile) -> set[int | None]:
    """Return the length of the last axis of each output, with None if it is not declared."""
    return {spec.shape[-1] if spec.shape else None for spec in file.outputs}
