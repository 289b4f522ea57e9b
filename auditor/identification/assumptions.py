"""Lists each setting of an identified model with its source, and the alternatives that remain open."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from auditor.adapters.onnx_model import AnyModel, OnnxDetector
from auditor.adapters.resizing import Size
from auditor.core.assumptions import Aspect, Assumption, Basis, Source
from auditor.identification.class_name_sources import ClassNames, NameSource
from auditor.identification.deployment_settings import get_setting, list_alternatives, list_family_departures

MAX_COMBINATION_COUNT = 12
"""Each combination of alternatives costs one inference per image."""
_VERIFIABLE_ASPECTS = (Aspect.DECODER, Aspect.CLASS_ORDER, Aspect.CHANNEL_ORDER, Aspect.NORMALIZATION)
_TRIMMING_ORDER = (Aspect.INTERPOLATION, Aspect.INPUT_SIZE, Aspect.RESIZE, Aspect.NMS)
"""By increasing effect of an aspect's least plausible alternative."""


def build_assumptions(
    model: AnyModel,
    class_names: ClassNames,
    sources: Mapping[Aspect, Source],
    image_sizes: Collection[Size],
    measured_assumptions: Mapping[Aspect, Assumption] | None = None,
) -> tuple[Assumption, ...]:
    """Return an assumption for each aspect that applies to `model`, except the score threshold.

    Args:
        model: Has the selected values.
        class_names: Its class names.
        sources: Where the values come from. A missing aspect has a default value.
        image_sizes: The result of `collect_image_sizes`.
        measured_assumptions: Those that the search has built from the labels, which are included as they are.
    """
    assumptions: dict[Aspect, Assumption] = {}
    for aspect in Aspect:
        if aspect is Aspect.THRESHOLD or (aspect is Aspect.NMS and not isinstance(model, OnnxDetector)):
            continue
        source = sources.get(aspect, Source.DEFAULT)
        if measured_assumptions and aspect in measured_assumptions:
            assumptions[aspect] = measured_assumptions[aspect]
        elif aspect is Aspect.CLASS_ORDER:
            assumptions[aspect] = Assumption(aspect, _get_name_source(class_names, source), class_names.description)
        else:
            alternatives = []
            if source is Source.DEFAULT:
                alternatives = list_alternatives(model, aspect, image_sizes)
            elif source is Source.FAMILY and sources.get(Aspect.DECODER) is not Source.USER:
                alternatives = list_family_departures(model, aspect, image_sizes)
            assumptions[aspect] = Assumption(aspect, source, get_setting(model, aspect).value, tuple(alternatives))
    return _trim_alternatives(assumptions)


def mark_verified(sources: Mapping[Aspect, Source]) -> dict[Aspect, Source]:
    """Credit the labels with each assumed setting that a working model confirms, since a wrong one ruins accuracy."""
    return dict(sources) | {
        aspect: Source.LABELS
        for aspect in _VERIFIABLE_ASPECTS
        if sources.get(aspect, Source.DEFAULT).basis is Basis.ASSUMED
    }


def build_unresolved_assumptions(
    model: AnyModel, unresolved_models: Mapping[Aspect, Sequence[AnyModel]]
) -> dict[Aspect, Assumption]:
    """Return an open assumption for each aspect in which the labels do not distinguish `model` from others."""
    assumptions = {}
    for aspect, others in unresolved_models.items():
        value = get_setting(model, aspect).value
        settings = {setting.value: setting for setting in (get_setting(other, aspect) for other in others)}
        if alternatives := tuple(setting for setting in settings.values() if setting.value != value):
            assumptions[aspect] = Assumption(aspect, Source.DEFAULT, value, alternatives)
    return assumptions


def _get_name_source(class_names: ClassNames, default: Source) -> Source:
    if not class_names.is_explicit:
        return default
    return Source.USER if class_names.source in (NameSource.USER, NameSource.RECIPE) else Source.METADATA


def _trim_alternatives(assumptions: dict[Aspect, Assumption]) -> tuple[Assumption, ...]:
    """Drop the least plausible alternatives down to `MAX_COMBINATION_COUNT`. An open assumption remains open."""

    def count_combinations() -> int:
        return math.prod(1 + len(assumption.alternatives) for assumption in assumptions.values())

    for aspect in filter(assumptions.__contains__, _TRIMMING_ORDER):
        while count_combinations() > MAX_COMBINATION_COUNT and len(assumptions[aspect].alternatives) > 1:
            assumptions[aspect] = replace(assumptions[aspect], alternatives=assumptions[aspect].alternatives[:-1])
    return tuple(assumptions.values())
