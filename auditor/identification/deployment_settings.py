"""The plausible values of the settings that a deployment chooses: input size, resize mode, interpolation and NMS."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import msgspec

from auditor.adapters.onnx_model import AnyModel, OnnxClassifier, OnnxDetector
from auditor.adapters.recipe import CROPPING_RESIZE_MODES, DYNAMIC_RESIZE_MODES, PreprocessingConfig
from auditor.adapters.resizing import ResizeTransform, Size, compute_resize_transform
from auditor.core.assumptions import Alternative, Aspect
from auditor.datasets import Dataset

_IMAGENET_CLASS_COUNTS = (1000, 1001)
_CLASSIFIER_SIDE_LENGTHS = (224, 299, 384, 128)
_DETECTOR_SIDE_LENGTHS = (640, 416, 320, 512, 256)
_MAX_NATIVE_SIDE_LENGTH = 1024
_NMS_IOU_THRESHOLDS = (0.45, 0.7)
"""The lowest and the highest of the common defaults."""
_MIN_NMS_IOU_DIFFERENCE = 0.1


def collect_image_sizes(dataset: Dataset | None) -> set[Size]:
    """Return the distinct heights and widths of the images."""
    samples = dataset.samples if dataset else ()
    return {(sample.size[1], sample.size[0]) for sample in samples if sample.size}


def has_imagenet_classes(model: AnyModel) -> bool:
    return isinstance(model, OnnxClassifier) and model.class_count in _IMAGENET_CLASS_COUNTS


def apply_changes[Model: AnyModel](model: Model, changes: Mapping[str, object]) -> Model:
    """Return `model` with new values for fields of its recipe's `input` and `output` tables."""
    input_changes = {key: value for key, value in changes.items() if key in PreprocessingConfig.__struct_fields__}
    output_changes = {key: value for key, value in changes.items() if key not in input_changes}
    recipe = model.recipe
    recipe = msgspec.structs.replace(recipe, output=msgspec.structs.replace(recipe.output, **output_changes))
    config = msgspec.structs.replace(recipe.input, **input_changes)
    return replace(model, recipe=recipe).with_preprocessing(config)  # type: ignore[return-value]


def apply_classifier_defaults(model: AnyModel, known_aspects: Collection[Aspect]) -> AnyModel:
    """Replace ImageNet's conventions, such as the center crop, with those of most custom classifiers."""
    if not isinstance(model, OnnxClassifier) or has_imagenet_classes(model):
        return model
    changes: dict[str, object] = {}
    if Aspect.RESIZE not in known_aspects:
        changes["resize"] = "stretch"
    if Aspect.INTERPOLATION not in known_aspects and model.preprocessor.is_channels_last:
        changes["interpolation"] = "linear"  # TensorFlow's bilinear mode does not antialias.
    is_imagenet_style = not model.preprocessor.is_channels_last and model.preprocessor.channel_count == 3
    if Aspect.NORMALIZATION not in known_aspects and not is_imagenet_style:
        changes |= {"mean": (0.0, 0.0, 0.0), "std": (255.0, 255.0, 255.0)}
    return apply_changes(model, changes)


def get_setting(model: AnyModel, aspect: Aspect) -> Alternative:
    """Return the model's value of `aspect`, with the fields that determine it."""
    config = model.recipe.input
    match aspect:
        case Aspect.CHANNEL_ORDER:
            return Alternative(config.channels.upper(), {"channels": config.channels})
        case Aspect.NORMALIZATION:
            value = f"mean {_format_values(config.mean)}, std {_format_values(config.std)}"
            changes = {"invert": config.invert, "mean": config.mean, "std": config.std}
            return Alternative(f"inverted, {value}" if config.invert else value, changes)
        case Aspect.INPUT_SIZE:
            return Alternative(f"{config.size[1]} × {config.size[0]}", {"size": config.size})
        case Aspect.RESIZE if config.resize in CROPPING_RESIZE_MODES:
            changes = {"resize": config.resize, "crop_share": config.crop_share}
            return Alternative(f"{config.resize} {config.crop_share:.1%}", changes)
        case Aspect.RESIZE:
            return Alternative(config.resize, {"resize": config.resize})
        case Aspect.INTERPOLATION:
            return Alternative(config.interpolation, {"interpolation": config.interpolation})
        case Aspect.NMS if isinstance(model, OnnxDetector):
            nms_iou = model.decoder_config.nms_iou
            return Alternative(f"IoU {nms_iou:g}" if nms_iou < 1 else "none after the graph", {"nms_iou": nms_iou})
    return Alternative(model.recipe.name, {})


def list_alternatives(model: AnyModel, aspect: Aspect, image_sizes: Collection[Size]) -> list[Alternative]:
    """Return the other plausible values of `aspect`, the most plausible first.

    Args:
        model: Has the selected value.
        aspect: The input size, the resize mode, the interpolation or NMS.
        image_sizes: The result of `collect_image_sizes`. Values that give the same input for all are omitted.
    """
    seen_effects = [_compute_effect(model, image_sizes)]
    alternatives = []
    for changes in _generate_changes(model, aspect, image_sizes):
        variant = apply_changes(model, changes)
        if (effect := _compute_effect(variant, image_sizes)) not in seen_effects:
            seen_effects.append(effect)
            alternatives.append(get_setting(variant, aspect))
    return alternatives


def list_family_departures(model: AnyModel, aspect: Aspect, image_sizes: Collection[Size]) -> list[Alternative]:
    """Return the common departure, if any, of a deployment's own code from the convention of the model's family.

    Such code resizes with one library call, which stretches, and has its own NMS threshold.
    """
    if aspect is Aspect.NMS:
        return list_alternatives(model, aspect, image_sizes)[:1]
    if aspect is Aspect.RESIZE and model.recipe.input.resize not in DYNAMIC_RESIZE_MODES:
        return [item for item in list_alternatives(model, aspect, image_sizes) if item.changes["resize"] == "stretch"]
    return []


def _generate_changes(model: AnyModel, aspect: Aspect, image_sizes: Collection[Size]) -> Iterator[Mapping[str, object]]:
    config = model.recipe.input
    is_classifier = isinstance(model, OnnxClassifier)
    if aspect is Aspect.INPUT_SIZE and not model.preprocessor.fixed_size and config.resize not in DYNAMIC_RESIZE_MODES:
        if is_classifier and len(image_sizes) == 1:
            yield from ({"size": size} for size in image_sizes if size[0] == size[1] <= _MAX_NATIVE_SIDE_LENGTH)
        side_lengths = _CLASSIFIER_SIDE_LENGTHS if is_classifier else _DETECTOR_SIDE_LENGTHS
        yield from ({"size": (length, length)} for length in side_lengths)
    elif aspect is Aspect.RESIZE and is_classifier:
        yield {"resize": "stretch"}
        # No deployment enlarges an image that already has the input size in order to crop it.
        if set(image_sizes) != {config.size}:
            yield from ({"resize": "crop", "crop_share": fraction} for fraction in (0.875, 1.0))
            if model.file.is_quantized:
                yield {"resize": "rounded-crop", "crop_share": 1.0}
    elif aspect is Aspect.RESIZE and (model.preprocessor.fixed_size or config.resize not in DYNAMIC_RESIZE_MODES):
        yield from ({"resize": mode} for mode in ("stretch", "letterbox", "letterbox-corner"))
    elif aspect is Aspect.INTERPOLATION:
        yield from ({"interpolation": interpolation} for interpolation in ("linear", "pillow-linear"))
        if is_classifier:
            # Keras, whose models are channels-last, loads single images with nearest-neighbor interpolation.
            yield {"interpolation": "nearest" if model.preprocessor.is_channels_last else "pillow-cubic"}
    elif aspect is Aspect.NMS and has_external_nms(model):
        assert isinstance(model, OnnxDetector)
        for nms_iou in _NMS_IOU_THRESHOLDS:
            if abs(nms_iou - model.decoder_config.nms_iou) >= _MIN_NMS_IOU_DIFFERENCE:
                yield {"nms_iou": nms_iou}


def has_external_nms(model: AnyModel) -> bool:
    """Test whether the deployment applies NMS to the graph's outputs."""
    if not isinstance(model, OnnxDetector) or model.decoder_config.is_selected_in_graph:
        return False
    return model.decoder_config.nms_iou < 1


def _compute_effect(model: AnyModel, image_sizes: Collection[Size]) -> tuple[object, ...]:
    """Return a value that is equal for two models only if they make equal predictions on images of `image_sizes`."""
    config = model.recipe.input
    if not image_sizes:
        return config, model.recipe.output
    transforms: list[ResizeTransform] = [
        compute_resize_transform(size, config, model.preprocessor.fixed_size) for size in image_sizes
    ]
    is_resampled = any(transform.resized_size != transform.image_size for transform in transforms)
    return transforms, is_resampled and config.interpolation, model.recipe.output


def _format_values(values: tuple[float, ...]) -> str:
    return f"{values[0]:g}" if len(set(values)) == 1 else f"({', '.join(f'{value:g}' for value in values)})"
