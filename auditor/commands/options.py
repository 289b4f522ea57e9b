"""The parameters that commands share, and their validation."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

from auditor.adapters.decoders.registry import BoxDecoder
from auditor.adapters.function_runner import ModelFunction, get_function_path
from auditor.adapters.recipe import Recipe
from auditor.checks.budgets import EFFORTS
from auditor.core.errors import ParameterError, format_parameter
from auditor.identification.identify import ModelOptions

PathLike = str | os.PathLike[str]
ModelSource = PathLike | ModelFunction
"""An ONNX file, a Python function or, for some commands, a COCO results file."""

_MAX_SEED = 2**63 - 1


class ModelArguments(TypedDict, total=False):
    """The keyword arguments of every command that runs a model."""

    recipe: PathLike | Recipe | None
    """A built-in recipe's name, a TOML file or a `Recipe`. By default it is identified."""
    names: PathLike | Sequence[str] | None
    """The model's class names in order, or a file of them."""
    class_map: Mapping[str, str | Sequence[str]] | None
    """Maps a model class to a dataset class, where their names differ, or to several, which are then merged."""
    decoder: BoxDecoder | None
    """A function from a detector's outputs to `Proposals`."""
    device: str
    """`auto`, `cpu`, `cuda` or `cuda:N`."""


@dataclass(frozen=True)
class CommandOptions(ModelOptions):
    """The options for one model, with what they imply for the dataset."""

    merged_classes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The dataset classes to merge, by the name of the merged class, to which `class_map` refers."""

    def list_class_pairs(self) -> list[tuple[str, str]]:
        """Return the pairs of a model class and a dataset class, as the user gave them."""
        return [
            (model_class, dataset_class)
            for model_class, target in self.class_map.items()
            for dataset_class in self.merged_classes.get(target, (target,))
        ]


def parse_model_options(arguments: ModelArguments) -> CommandOptions:
    """Convert a command's keyword arguments, and raise `TypeError` for an unknown one, as Python would."""
    if unknown_names := arguments.keys() - ModelArguments.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown_names)!r}")
    recipe = arguments.get("recipe")
    names = arguments.get("names")
    class_map = {}
    merged_classes = {}
    for model_class, target in (arguments.get("class_map") or {}).items():
        dataset_classes = (target,) if isinstance(target, str) else tuple(sorted(set(target)))
        class_map[model_class] = " + ".join(dataset_classes)
        if len(dataset_classes) > 1:
            merged_classes[class_map[model_class]] = dataset_classes
    return CommandOptions(
        recipe=Path(recipe) if isinstance(recipe, os.PathLike) else recipe,
        names=Path(names) if isinstance(names, str | os.PathLike) else names,
        class_map=class_map,
        merged_classes=merged_classes,
        decoder=arguments.get("decoder"),
        device=arguments.get("device", "auto"),
    )


def to_model_source(model: ModelSource) -> Path | ModelFunction:
    return model if callable(model) else Path(model)


def get_model_path(model: ModelSource) -> Path:
    """Return the path that identifies `model` in outputs. That of a function is its name, and does not exist."""
    return get_function_path(model) if callable(model) else Path(model)


def to_optional_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


def validate_seed(seed: int) -> None:
    if not 0 <= seed <= _MAX_SEED:
        fix = f"Pass an integer from 0 to {_MAX_SEED}."
        raise ParameterError(format_parameter("seed", seed), "this is out of range", fix)


def validate_effort(effort: str) -> None:
    if effort not in EFFORTS:
        fix = f"Use one of {', '.join(EFFORTS)}."
        raise ParameterError(format_parameter("effort", effort), "there is no such effort", fix)


def validate_threshold(threshold: float | None, *, is_unbounded: bool = False) -> None:
    """Raise `ParameterError` unless `threshold` is None or a valid score.

    Args:
        threshold: A model's scores lie between 0 and 1.
        is_unbounded: Accepts any finite value, since a results file may hold percentages or logits.
    """
    if threshold is None:
        return
    is_valid = math.isfinite(threshold) if is_unbounded else 0 <= threshold <= 1
    if not is_valid:
        fix = "Pass a finite number." if is_unbounded else "Pass a number from 0 to 1, such as 0.4."
        raise ParameterError(format_parameter("threshold", threshold), "this is not a score", fix)
