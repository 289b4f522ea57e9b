"""Converts the `pretrained_cfg` in a timm model's `config.json`, as timm's evaluation transform applies it."""

import msgspec

from auditor.adapters.export_configs.base import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    ChannelValues,
    accepts_size,
    convert_normalization,
)
from auditor.adapters.model_file import ModelFile

_DEFAULT_CROP_FRACTION = 0.875
_INTERPOLATIONS = {
    "bicubic": "pillow-cubic",
    "bilinear": "pillow-linear",
    "lanczos": "pillow-lanczos",
    "nearest": "nearest",
}
_RESIZE_MODES = {"center": "crop", "squash": "stretch-crop"}


class _PretrainedConfig(msgspec.Struct):
    input_size: tuple[int, int, int] = (3, 224, 224)
    test_input_size: tuple[int, int, int] | None = None
    mean: ChannelValues = IMAGENET_MEAN
    std: ChannelValues = IMAGENET_STD
    interpolation: str = "bicubic"
    crop_pct: float | None = None
    test_crop_pct: float | None = None
    crop_mode: str | None = None


def convert_pretrained_config(document: object, file: ModelFile) -> dict[str, object]:
    """Return fields of the recipe's `input` table, for the test resolution if `file` is fixed at that one."""
    config = msgspec.convert(document, _PretrainedConfig)
    size = config.input_size[1:]
    crop_fraction = config.crop_pct or _DEFAULT_CROP_FRACTION
    if config.test_input_size and not accepts_size(file, size):
        size = config.test_input_size[1:]
        crop_fraction = config.test_crop_pct or crop_fraction
    fields = {"channels": "rgb", "size": size, **convert_normalization(config.mean, config.std)}
    if config.interpolation in _INTERPOLATIONS:
        fields["interpolation"] = _INTERPOLATIONS[config.interpolation]
    if (resize := _RESIZE_MODES.get(config.crop_mode or "center")) and crop_fraction <= 1:
        fields |= {"resize": resize, "crop_share": crop_fraction}
    return fields
