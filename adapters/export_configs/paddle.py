"""Reads the `infer_cfg.yml` that PaddleDetection writes beside an exported model."""

from typing import Any

import msgspec

from auditor.adapters.export_configs.base import (
    MAX_CONFIG_MB,
    ChannelValues,
    ExportConfig,
    build_input_values,
    convert_normalization,
    translate_config_errors,
)
from auditor.adapters.model_file import ModelFile
from auditor.adapters.preprocessing import find_image_input
from auditor.adapters.recipe import Fraction
from auditor.core.limited_read import read_text_file

_FILE_NAME = "infer_cfg.yml"
_INTERPOLATIONS = {1: "linear", 2: "cubic", 3: "area"}
"""By OpenCV's constant."""
_SUPPORTED_STEP_TYPES = frozenset({"LetterBoxResize", "NormalizeImage", "Pad", "PadStride", "Permute", "Resize"})


class _Step(msgspec.Struct):
    """The arguments of every supported type of step, with PaddleDetection's defaults."""

    type: str
    target_size: int | tuple[int, int] | None = None
    keep_ratio: bool = True
    interp: int | str = 1
    mean: ChannelValues = 0.0
    std: ChannelValues = 1.0
    is_scale: bool = True
    norm_type: str | None = "mean_std"
    stride: int = 0
    size: int | tuple[int, int] | None = None
    fill_value: tuple[float, float, float] = (114.0, 114.0, 114.0)


class _NmsSettings(msgspec.Struct):
    nms_threshold: Fraction | None = None


class _InferenceConfig(msgspec.Struct):
    steps: list[_Step] = msgspec.field(name="Preprocess")
    nms: _NmsSettings | None = msgspec.field(name="NMS", default=None)
    label_list: list[str | int | bool] = []


def read_paddle_config(file: ModelFile) -> ExportConfig | None:
    """Return the configuration beside `file`, or None if there is none or it describes another model."""
    path = file.path.with_name(_FILE_NAME)
    if not path.is_file() or find_image_input(file).spec.name != "image":
        return None
    with translate_config_errors(path):
        config = msgspec.yaml.decode(read_text_file(path, MAX_CONFIG_MB), type=_InferenceConfig)
        values = build_input_values(file, _convert_steps({step.type: step for step in config.steps}))
    if values is None:
        return None
    if config.nms and config.nms.nms_threshold and "NonMaxSuppression" not in file.operator_types:
        values["output.nms_iou"] = config.nms.nms_threshold
    return ExportConfig(_FILE_NAME, ("paddle", "picodet"), values, tuple(map(str, config.label_list)), _FILE_NAME)


def _convert_steps(steps: dict[str, _Step]) -> dict[str, Any]:
    """Return fields of the recipe's `input` table. Any step that has no equivalent leaves them all unstated."""
    if not steps.keys() <= _SUPPORTED_STEP_TYPES:
        return {}
    step = steps.get("NormalizeImage", _Step("", is_scale=False))
    mean, std = (step.mean, step.std) if step.norm_type == "mean_std" else (0.0, 1.0)
    fields: dict[str, Any] = {"channels": "rgb", **convert_normalization(mean, std, 1 / 255 if step.is_scale else 1)}
    if letterbox := steps.get("LetterBoxResize"):
        size = _to_pair(letterbox.target_size)
        return fields | {"resize": "letterbox", "size": size, "interpolation": "area", "pad": (128, 128, 128)}
    if (resize := steps.get("Resize")) is None:
        return fields
    if (pad := steps.get("Pad")) and not _is_padding_supported(pad, resize, list(steps)):
        return fields
    fields |= {"resize": "fit" if resize.keep_ratio else "stretch", "size": _to_pair(resize.target_size)}
    if isinstance(resize.interp, int) and resize.interp in _INTERPOLATIONS:
        fields["interpolation"] = _INTERPOLATIONS[resize.interp]
    if resize.keep_ratio and pad:
        fields |= {"resize": "letterbox-corner", "size": _to_pair(pad.size), "pad": _to_pixel(pad.fill_value)}
    elif resize.keep_ratio and (pad := steps.get("PadStride")) and pad.stride > 0:
        # The normalized tensor is padded with zeros.
        fields |= {"multiple": pad.stride, "pad": _to_pixel(fields.get("mean", (0, 0, 0)))}
    return fields


def _is_padding_supported(pad: _Step, resize: _Step, step_types: list[str]) -> bool:
    """A recipe pads to the size that it resizes to, and with a color that is not yet normalized."""
    is_normalized = "NormalizeImage" in step_types[: step_types.index("Pad")]
    return _to_pair(pad.size) == _to_pair(resize.target_size) and not (is_normalized and resize.keep_ratio)


def _to_pair(size: int | tuple[int, int] | None) -> tuple[int, int] | None:
    return (size, size) if isinstance(size, int) else size


def _to_pixel(color: tuple[float, ...]) -> tuple[int, ...]:
    return tuple(map(round, color))
