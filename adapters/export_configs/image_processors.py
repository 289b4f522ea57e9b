"""Converts the `preprocessor_config.json` of a transformers image processor to fields of a recipe's `input` table."""

import math
import re
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from auditor.adapters.export_configs.base import IMAGENET_MEAN, IMAGENET_STD, ChannelValues, convert_normalization
from auditor.adapters.recipe import PixelLength, PositiveFloat
from auditor.adapters.resizing import PILLOW_FILTERS, Size

_BILINEAR = 2
_BICUBIC = 3
_MIN_CONVNEXT_STRETCH_SIZE = 384
_CLASS_SUFFIX_PATTERN = re.compile(r"(ImageProcessor|FeatureExtractor)(Fast|Pil)?$")

_STANDARD = {"image_mean": 0.5, "image_std": 0.5}
_IMAGENET = {"image_mean": IMAGENET_MEAN, "image_std": IMAGENET_STD}
_SHORT_SIDE_CROP = {"default_to_square": False, "size": 224, "do_center_crop": True, "crop_size": 224}
_CLIP = _SHORT_SIDE_CROP | {
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
    "resample": _BICUBIC,
}
_DETR = _IMAGENET | {"default_to_square": False, "size": 800, "max_size": 1333, "resample": _BILINEAR}
_MOBILENET = _STANDARD | _SHORT_SIDE_CROP | {"size": 256, "resample": _BILINEAR}
_DEFAULTS_BY_CLASS: dict[str, Mapping[str, object]] = {
    "Beit": _STANDARD | {"size": 224, "crop_size": 224, "resample": _BICUBIC},
    "Bit": _CLIP,
    "CLIP": _CLIP,
    "ConditionalDetr": _DETR,
    "ConvNext": _STANDARD | {"default_to_square": False, "size": 384, "crop_pct": 0.875, "resample": _BICUBIC},
    "DeformableDetr": _DETR,
    "DeiT": _STANDARD | {"size": 256, "do_center_crop": True, "crop_size": 224, "resample": _BICUBIC},
    "Detr": _DETR,
    "EfficientNet": _STANDARD | {"size": 346, "crop_size": 289, "include_top": True, "resample": _BICUBIC},
    "Levit": _IMAGENET | _SHORT_SIDE_CROP | {"resample": _BICUBIC},
    "MobileNetV1": _MOBILENET,
    "MobileNetV2": _MOBILENET,
    "MobileViT": _SHORT_SIDE_CROP
    | {"crop_size": 256, "do_normalize": False, "do_flip_channel_order": True, "resample": _BICUBIC},
    "PoolFormer": _IMAGENET | _SHORT_SIDE_CROP | {"crop_pct": 0.9, "resample": _BICUBIC},
    "Pvt": _IMAGENET | {"size": 224, "resample": _BICUBIC},
    "RfDetr": _DETR,
    "RTDetr": _IMAGENET | {"size": 640, "do_normalize": False, "resample": _BILINEAR},
    "Segformer": _IMAGENET | {"size": 512, "resample": _BILINEAR},
    "Siglip": _STANDARD | {"size": 224, "resample": _BICUBIC},
    "ViT": _STANDARD | {"size": 224, "resample": _BILINEAR},
    "Yolos": _DETR,
}
"""The class attributes of each processor, by its name without the suffix."""


class _SizeTable(msgspec.Struct):
    height: PixelLength | None = None
    width: PixelLength | None = None
    shortest_edge: PixelLength | None = None
    longest_edge: PixelLength | None = None
    max_height: PixelLength | None = None
    max_width: PixelLength | None = None

    @property
    def exact_size(self) -> Size | None:
        return (self.height, self.width) if self.height and self.width else None


_SizeValue = dict[str, Any] | list[int] | int | None
"""Unconstrained: msgspec 0.23 crashes in garbage collection on a union of a constrained int and a pair."""


class _Processor(msgspec.Struct):
    do_resize: bool = True
    size: _SizeValue = None
    max_size: PixelLength | None = None
    default_to_square: bool = True
    resample: int | None = None
    do_center_crop: bool = False
    crop_size: _SizeValue = None
    crop_pct: PositiveFloat | None = None
    do_pad: bool = True
    pad_size: _SizeValue = None
    do_rescale: bool = True
    rescale_factor: float = 1 / 255
    rescale_offset: bool = False
    do_normalize: bool = True
    image_mean: ChannelValues | None = None
    image_std: ChannelValues | None = None
    include_top: bool = False
    do_flip_channel_order: bool = False


def get_processor_class(document: Mapping[str, Any]) -> str:
    """Return the name of the processor's class without its suffix, such as `ViT`, or "" if it is not recorded."""
    class_name = document.get("image_processor_type") or document.get("feature_extractor_type") or ""
    return _CLASS_SUFFIX_PATTERN.sub("", str(class_name))


def convert_processor_config(document: Mapping[str, Any]) -> dict[str, object]:
    """Return the fields that `document` and the defaults of its class determine.

    Raises:
        ValueError: If a value has the wrong type or is out of range.
    """
    class_name = get_processor_class(document)
    stated_values = {key: value for key, value in document.items() if value is not None}
    processor = msgspec.convert({**_DEFAULTS_BY_CLASS.get(class_name, {}), **stated_values}, _Processor)
    fields = {"channels": "bgr" if processor.do_flip_channel_order else "rgb", **_convert_normalization(processor)}
    if not processor.do_resize:
        return fields
    for interpolation, pillow_filter in PILLOW_FILTERS.items():
        if processor.resample == pillow_filter:
            # RF-DETR's processor does not antialias.
            fields["interpolation"] = (
                "linear" if (class_name, pillow_filter) == ("RfDetr", _BILINEAR) else interpolation
            )
    resize_fields = _convert_resize(processor, class_name)
    if resize_fields.get("resize") == "letterbox-corner" and "mean" in fields:
        # The normalized tensor is padded with zeros.
        resize_fields["pad"] = np.rint(np.array(fields["mean"])).astype(int).tolist()
    if class_name not in _DEFAULTS_BY_CLASS and resize_fields.get("resize") != "stretch":
        # Several classes give their own meaning to the same keys.
        resize_fields = {name: value for name, value in resize_fields.items() if name == "size"}
    return fields | resize_fields


def _convert_normalization(processor: _Processor) -> dict[str, object]:
    mean = np.array(processor.image_mean if processor.do_normalize else 0.0)
    std = np.array(processor.image_std if processor.do_normalize else 1.0)
    if processor.do_normalize and None in (processor.image_mean, processor.image_std):
        return {}
    if processor.include_top:
        std = std * np.array(processor.image_std or 1.0)
    if processor.do_rescale and processor.rescale_offset:
        mean = mean + 1
    if processor.do_flip_channel_order:
        mean, std = np.flip(mean), np.flip(std)
    return convert_normalization(mean.tolist(), std.tolist(), processor.rescale_factor if processor.do_rescale else 1)


def _convert_resize(processor: _Processor, class_name: str) -> dict[str, object]:
    size = _to_size_table(processor.size, processor.default_to_square, processor.max_size)
    crop_size = _to_size_table(processor.crop_size).exact_size if processor.do_center_crop else None
    short_side = size.shortest_edge
    if short_side and class_name == "ConvNext":
        crop_size = (short_side, short_side)
        if short_side >= _MIN_CONVNEXT_STRETCH_SIZE:
            return {"resize": "stretch", "size": crop_size}
    if short_side and class_name in ("ConvNext", "Levit", "PoolFormer"):
        short_side = int(short_side / (0.875 if class_name == "Levit" else processor.crop_pct or 1))

    if crop_size and size.exact_size != crop_size:
        resized_sides = set(size.exact_size or [short_side])
        resized_side = resized_sides.pop()
        if resized_sides or not resized_side or not crop_size[0] == crop_size[1] <= resized_side:
            return {"size": crop_size}
        crop_fraction = crop_size[0] / resized_side
        if crop_size[0] / crop_fraction < resized_side:  # The resized side is the floor of this quotient.
            crop_fraction = math.nextafter(crop_fraction, 0)
        return {"resize": "crop" if short_side else "stretch-crop", "size": crop_size, "crop_share": crop_fraction}
    if size.exact_size:
        return {"resize": "stretch", "size": size.exact_size}
    bounds = (size.max_height, size.max_width) if size.max_height else (short_side, size.longest_edge)
    pad_size = _to_size_table(processor.pad_size).exact_size if processor.do_pad else None
    if pad_size:
        return {"size": pad_size} | ({"resize": "letterbox-corner"} if bounds == pad_size else {})
    is_fit = all(bounds) and (short_side or size.max_height == size.max_width)
    return {"resize": "fit", "size": bounds} if is_fit else {}


def _to_size_table(size: _SizeValue, is_square: bool = True, max_size: int | None = None) -> _SizeTable:
    if isinstance(size, int):
        size = [size, size] if is_square else {"shortest_edge": size, "longest_edge": max_size}
    if isinstance(size, list):
        return _SizeTable(*msgspec.convert(size, tuple[PixelLength, PixelLength]))
    return msgspec.convert(size or {}, _SizeTable)
