"""Reads the `config.json` and `preprocessor_config.json` of a Hugging Face repository, from transformers or timm."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from auditor.adapters.class_names import convert_class_names
from auditor.adapters.export_configs.base import (
    CLASSIFIER_RECIPE_NAMES,
    ExportConfig,
    ExportConfigError,
    build_input_values,
    list_output_widths,
    read_json_object,
    translate_config_errors,
)
from auditor.adapters.export_configs.image_processors import convert_processor_config
from auditor.adapters.export_configs.timm import convert_pretrained_config
from auditor.adapters.model_file import ModelFile
from auditor.adapters.preprocessing import find_image_input

_MODEL_CONFIG_NAME = "config.json"
_PROCESSOR_CONFIG_NAME = "preprocessor_config.json"
_MODEL_TYPES_BY_RECIPE = {
    "detr": ("detr", "table-transformer", "yolos"),
    "deformable-detr": ("conditional_detr", "dab-detr", "deformable_detr", "lw_detr", "rf_detr"),
    "rt-detr": ("d_fine", "deimv2", "rt_detr", "rt_detr_v2"),
}
_RECIPES_BY_PROBLEM_TYPE = {
    "single_label_classification": ("imagenet",),
    "multi_label_classification": ("imagenet-multilabel",),
}


def read_hugging_face_config(file: ModelFile) -> ExportConfig | None:
    """Return the configuration beside `file` or above its `onnx` directory, or None if none describes this model."""
    has_transformers_input = find_image_input(file).spec.name == "pixel_values"
    if not (has_transformers_input or _is_only_model(file.path)):
        return None
    model_path = _find_config_file(file, _MODEL_CONFIG_NAME)
    processor_path = _find_config_file(file, _PROCESSOR_CONFIG_NAME)
    model_config: dict[str, Any] = {}
    # Unrelated programs also have a config.json.
    with contextlib.nullcontext() if has_transformers_input else contextlib.suppress(ExportConfigError):
        model_config = read_json_object(model_path) if model_path else {}
    class_names = convert_class_names(model_config.get("id2label") or model_config.get("label_names") or ())
    is_detector = any(spec.name == "pred_boxes" for spec in file.outputs)
    class_count = len(class_names) or model_config.get("num_classes")
    if isinstance(class_count, int):
        valid_widths = {None, class_count, class_count + is_detector}
        if valid_widths.isdisjoint(list_output_widths(file)):
            return None

    if processor_path:
        source_path = processor_path
        with translate_config_errors(source_path):
            values = build_input_values(file, convert_processor_config(read_json_object(source_path)))
    elif model_path and "pretrained_cfg" in model_config:
        source_path = model_path
        with translate_config_errors(source_path):
            values = build_input_values(file, convert_pretrained_config(model_config["pretrained_cfg"], file))
    elif model_path and has_transformers_input:
        source_path = model_path
        with translate_config_errors(source_path):
            side = model_config.get("image_size")
            values = build_input_values(
                file, {"size": (side, side)} if side and isinstance(side, int) and not is_detector else {}
            )
    else:
        return None
    if values is None:
        return None
    recipe_names = _select_recipes(model_config, is_detector)
    # Without a normalization, a classifier's recipe is no more than a guess.
    is_identified = "input.mean" in values or (is_detector and len(recipe_names) == 1)
    return ExportConfig(
        source_path.name if is_identified else "", recipe_names, values, class_names, _MODEL_CONFIG_NAME
    )


def _is_only_model(path: Path) -> bool:
    """Test whether the directory holds no other model, except variants such as `model_int8.onnx` of `model.onnx`."""
    stems = {other_path.stem for other_path in path.parent.glob("*.onnx")} | {path.stem}
    return all(stem.startswith(min(stems)) for stem in stems)


def _find_config_file(file: ModelFile, name: str) -> Path | None:
    """The path is not resolved, since each file in the Hugging Face cache is a link to another directory."""
    directory = file.path.absolute().parent
    directories = [directory, directory.parent] if "onnx" in directory.name.lower() else [directory]
    return next((path for directory in directories if (path := directory / name).is_file()), None)


def _select_recipes(model_config: Mapping[str, Any], is_detector: bool) -> tuple[str, ...]:
    if not is_detector:
        return _RECIPES_BY_PROBLEM_TYPE.get(str(model_config.get("problem_type")), CLASSIFIER_RECIPE_NAMES)
    model_type = model_config.get("model_type")
    stated_names = tuple(name for name, model_types in _MODEL_TYPES_BY_RECIPE.items() if model_type in model_types)
    return stated_names or tuple(_MODEL_TYPES_BY_RECIPE)
