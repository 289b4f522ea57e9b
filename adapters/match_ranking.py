"""Filters and orders the built-in recipes that fit a file."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from auditor.adapters.onnx_model import (
    OnnxClassifier,
)
from auditor.adapters.recipe import (
    Recipe,
    TensorDecoderConfig,
)
from auditor.adapters.recipe_match import RecipeMatch
from auditor.core.assumptions import Aspect, Source
from auditor.core.shapes import Geometry


def rank_matches(matches: list[RecipeMatch], stated_recipe_names: Sequence[str], name_count: int) -> list[RecipeMatch]:
    """Return the plausible matches: those recognized by metadata, then those recognized otherwise, then the rest.

    Within each group, detectors precede classifiers. If any is recognized, all results are detectors or all are
    classifiers, like the first.

    Args:
        matches: In the order of the built-in recipes.
        stated_recipe_names: As in `ExportConfig.recipe_names`.
        name_count: The number of class names that the file or its exporter states.
    """
    matches = _prefer_shapes(_filter_by_class_count(_recognize_stated_family(matches, stated_recipe_names), name_count))
    matches.sort(
        key=lambda match: (
            not match.is_recognized_by_metadata,
            not match.is_recognized,
            isinstance(match.model, OnnxClassifier),
        )
    )
    if matches and matches[0].is_recognized:
        return [match for match in matches if type(match.model) is type(matches[0].model)]
    return matches


def _recognize_stated_family(matches: list[RecipeMatch], recipe_names: Sequence[str]) -> list[RecipeMatch]:
    """If the exporter's configuration identifies some of `matches`, recognize only its most plausible family."""
    stated_names = {match.model.recipe.name for match in matches if match.is_from_export_config}
    best_name = next((name for name in recipe_names if name in stated_names), None)
    return [
        match
        if best_name in (None, match.model.recipe.name)
        else replace(match, signature_evidence=(), is_from_export_config=False, sources=_drop_family_sources(match))
        for match in matches
    ]


def _filter_by_class_count(matches: list[RecipeMatch], name_count: int) -> list[RecipeMatch]:
    """Prefer `name_count` classes: further columns are keypoints or mask coefficients, never classes.

    A recognized family may have one more or one fewer, for a background class.
    """
    if not name_count:
        return matches
    close_matches = [
        match for match in matches if match.model.class_count in (None, name_count - 1, name_count, name_count + 1)
    ]
    preferred_matches = [match for match in close_matches if match.is_recognized] or close_matches
    if any(match.model.class_count == name_count for match in preferred_matches):
        return [match for match in matches if match.model.class_count in (None, name_count)]
    return close_matches or matches


def _prefer_shapes(matches: list[RecipeMatch]) -> list[RecipeMatch]:
    """Drop the matches that ignore a model's shapes, since box AP may not tell them from those that read them.

    These are all others if a recipe with shapes is recognized, and else those that lack only another's masks.
    """
    shape_matches = [match for match in matches if get_geometry(match.model.recipe) is not Geometry.BOX]
    if any(match.is_recognized for match in shape_matches):
        return shape_matches
    box_configs = [
        msgspec.structs.replace(config, masks=None)
        for match in shape_matches
        if isinstance(config := match.model.recipe.output, TensorDecoderConfig) and config.masks
    ]
    return [match for match in matches if match.model.recipe.output not in box_configs]


def get_geometry(recipe: Recipe) -> Geometry:
    return recipe.output.geometry if isinstance(recipe.output, TensorDecoderConfig) else Geometry.BOX


def _drop_family_sources(match: RecipeMatch) -> dict[Aspect, Source]:
    return {aspect: source for aspect, source in match.sources.items() if source is not Source.FAMILY}
