"""Applies what a file and its exporter's configuration determine to a recipe, and records each setting's source."""

from collections.abc import Mapping

import msgspec

from auditor.adapters.export_configs.base import ExportConfig
from auditor.adapters.graph_facts import InputNormalization
from auditor.adapters.onnx_model import OnnxGraph
from auditor.adapters.recipe import DYNAMIC_RESIZE_MODES, BoxDecoderConfig, Recipe
from auditor.adapters.recipe_io import load_builtin_recipes
from auditor.core.assumptions import Aspect, Source

_ASPECT_KEYS = {
    Aspect.CHANNEL_ORDER: ("input.channels",),
    Aspect.NORMALIZATION: ("input.mean", "input.std", "input.invert"),
    Aspect.INPUT_SIZE: ("input.size",),
    Aspect.RESIZE: ("input.resize", "input.crop_share"),
    Aspect.INTERPOLATION: ("input.interpolation",),
    Aspect.NMS: ("output.nms_iou",),
    Aspect.THRESHOLD: ("output.threshold",),
}
_SOURCE_PRECEDENCE = (Source.USER, Source.METADATA, Source.GRAPH, Source.FAMILY, Source.DEFAULT)
_MIN_PIXEL_SCALE_STD = 20
"""A graph that divides its input by this much expects values on 0..255."""


def override_keys(recipe: Recipe, values: Mapping[str, object], source: Source) -> Recipe:
    """Return `recipe` with new `values`, by keys such as `input.resize`, and with `source` as their source."""
    changes: dict[str, dict[str, object]] = {"input": {}, "output": {}}
    for key, value in values.items():
        table_name, field_name = key.split(".")
        changes[table_name][field_name] = value
    tables = {name: msgspec.structs.replace(getattr(recipe, name), **fields) for name, fields in changes.items()}
    return msgspec.structs.replace(recipe, **tables, implicit_keys=recipe.implicit_keys | dict.fromkeys(values, source))


def apply_export_config(recipe: Recipe, config: ExportConfig) -> Recipe:
    """Apply every stated value to a built-in recipe of the exporter's family.

    Any other recipe keeps its values, except an input size that the user has not stated. Those that agree with the
    stated ones count as stated.
    """
    if recipe.name in config.recipe_names and recipe == load_builtin_recipes()[recipe.name]:
        return override_keys(recipe, config.values, Source.METADATA)
    values: dict[str, object] = {}
    for aspect, keys in _ASPECT_KEYS.items():
        stated_values = {key: config.values[key] for key in keys if key in config.values and key.startswith("input.")}
        is_applicable = all(getattr(recipe.input, key.split(".")[1]) == value for key, value in stated_values.items())
        if aspect is Aspect.INPUT_SIZE:
            # The size of a dynamic resize mode is a pair of bounds, and not a height and a width.
            is_applicable = (
                recipe.input.resize in DYNAMIC_RESIZE_MODES
                or config.values.get("input.resize") not in DYNAMIC_RESIZE_MODES
            )
        if is_applicable:
            values |= {
                key: value for key, value in stated_values.items() if recipe.get_key_source(key) is not Source.USER
            }
    return override_keys(recipe, values, Source.METADATA)


def infer_input_range(normalization: InputNormalization | None) -> dict[str, object]:
    """Return the `input.mean` and `input.std` that a graph's own normalization implies, or nothing if it is unclear."""
    if normalization is None:
        return {}
    if min(normalization.std) > _MIN_PIXEL_SCALE_STD or min(normalization.mean) > _MIN_PIXEL_SCALE_STD:
        return {"input.mean": (0.0,) * 3, "input.std": (1.0,) * 3}
    if all(0 < value < 1 for value in (*normalization.mean, *normalization.std)):
        return {"input.mean": (0.0,) * 3, "input.std": (255.0,) * 3}
    return {}


def find_aspect_sources(recipe: Recipe, graph: OnnxGraph, decoder_source: Source | None) -> dict[Aspect, Source]:
    """Return the source of each aspect that is known.

    Args:
        recipe: The recipe before it was bound to the file, with its `implicit_keys`.
        graph: The result of binding it.
        decoder_source: What selected the recipe. None if it merely fits, so that its family's conventions do not count.
    """
    sources = {Aspect.DECODER: decoder_source} if decoder_source else {}
    for aspect, keys in _ASPECT_KEYS.items():
        source = min(map(recipe.get_key_source, keys), key=_SOURCE_PRECEDENCE.index)
        is_applicable = keys[0].startswith("input.") or isinstance(recipe.output, BoxDecoderConfig)
        if is_applicable and (decoder_source or source is not Source.FAMILY):
            sources[aspect] = source
    sources = {aspect: source for aspect, source in sources.items() if aspect not in recipe.assumed}
    preprocessor = graph.preprocessor
    is_fixed_by_graph = {
        Aspect.CHANNEL_ORDER: preprocessor.channel_count == 1,
        Aspect.NORMALIZATION: preprocessor.image_spec.dtype == "uint8",
        Aspect.INPUT_SIZE: preprocessor.fixed_size is not None,
        Aspect.NMS: recipe.output.is_selected_in_graph and sources.get(Aspect.NMS) is not Source.USER,
    }
    return sources | {aspect: Source.GRAPH for aspect, is_fixed in is_fixed_by_graph.items() if is_fixed}
