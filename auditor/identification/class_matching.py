"""Matches a model's class names to a dataset's."""

import difflib
import enum
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from auditor.adapters.class_names import load_imagenet_synsets
from auditor.core.class_map import UNMATCHED, ClassMap
from auditor.core.class_names import normalize_class_name
from auditor.core.errors import ParameterError, format_parameter
from auditor.core.text import format_list
from auditor.datasets import Dataset

_WORDNET_ID_PATTERN = re.compile(r"n\d{8}", re.IGNORECASE)
_CLASS_INDEX_PATTERN = re.compile(r"[0-9]{1,6}")
_IMAGENET_CLASS_COUNT = 1000


class _MatchLevel(enum.Enum):
    """The part of a comma-separated name that is compared, from strictest to loosest."""

    FULL_NAME = enum.auto()
    FIRST_SYNONYM = enum.auto()
    ANY_SYNONYM = enum.auto()


def match_classes(model_names: Sequence[str], dataset: Dataset, overrides: Mapping[str, str]) -> ClassMap:
    """Match by full name, then by first synonym, then by any synonym if that is unambiguous.

    Args:
        model_names: By model class index.
        dataset: Supplies the dataset classes.
        overrides: As for `apply_overrides`.
    """
    dataset_class_indexes = np.full(len(model_names), UNMATCHED)
    prioritized_indexes = _sort_classes_by_priority(dataset, model_names)
    for level in _MatchLevel:
        model_indexes_by_key: dict[str, list[int]] = {}
        for model_index in np.flatnonzero(dataset_class_indexes == UNMATCHED).tolist():
            for key in _compute_match_keys(model_names[model_index])[level]:
                model_indexes_by_key.setdefault(key, []).append(model_index)
        for dataset_index in prioritized_indexes:
            if dataset_index in dataset_class_indexes:
                continue
            keys = _compute_match_keys(dataset.class_names[dataset_index])[level]
            matching_indexes = {model_index for key in keys for model_index in model_indexes_by_key.get(key, ())}
            if level is not _MatchLevel.FULL_NAME:
                dataset_name = dataset.class_names[dataset_index]
                matching_indexes = {
                    index for index in matching_indexes if _are_synonyms_nested(model_names[index], dataset_name)
                }
            best_indexes = _break_ties(matching_indexes, model_names, dataset, dataset_index)
            free_indexes = [index for index in best_indexes if dataset_class_indexes[index] == UNMATCHED]
            if level is not _MatchLevel.ANY_SYNONYM or len(free_indexes) == 1:
                dataset_class_indexes[free_indexes] = dataset_index
    return apply_overrides(ClassMap(dataset_class_indexes, len(dataset.class_names)), model_names, dataset, overrides)


def apply_overrides(
    class_map: ClassMap, model_names: Sequence[str], dataset: Dataset, overrides: Mapping[str, str]
) -> ClassMap:
    """Return a copy of `class_map` with the user's pairs applied.

    Args:
        class_map: The automatic matches.
        model_names: By model class index.
        dataset: Supplies the dataset classes.
        overrides: Maps a model class name or index to a dataset class name. An empty value leaves it unmatched.

    Raises:
        ParameterError: If a pair refers to an unknown class.
    """
    dataset_class_indexes = class_map.dataset_class_indexes.copy()
    for model_name, dataset_name in overrides.items():
        parameter = format_parameter("class_map", f"{model_name}={dataset_name}")
        dataset_index = UNMATCHED
        if dataset_name.strip():
            dataset_index = find_class_indexes(dataset_name, dataset.class_names, "data", parameter)[0]
        model_indexes = find_class_indexes(model_name, model_names, "model", parameter, len(dataset_class_indexes))
        dataset_class_indexes[model_indexes] = dataset_index
    return ClassMap(dataset_class_indexes, class_map.dataset_class_count)


def find_class_indexes(
    query: str, names: Sequence[str], owner: Literal["model", "data"], parameter: str, class_count: int = 0
) -> list[int]:
    """Return the indexes of the classes that the user refers to. The result is never empty.

    Args:
        query: A class name or synonym, or else a class index.
        names: By class index.
        owner: Whose classes these are, for the error message.
        parameter: The parameter that supplied `query`, for the error message.
        class_count: An index is accepted only if it is below this.

    Raises:
        ParameterError: If no class matches.
    """
    if exact_indexes := [index for index, name in enumerate(names) if name and name == query.strip()]:
        return exact_indexes
    query_key = normalize_class_name(query)
    for level in (_MatchLevel.FULL_NAME, _MatchLevel.ANY_SYNONYM):
        if indexes := [index for index, name in enumerate(names) if query_key in _compute_match_keys(name)[level]]:
            return indexes
    if _CLASS_INDEX_PATTERN.fullmatch(query.strip()) and int(query) < class_count:
        return [int(query)]
    if known_names := [name for name in names if name]:
        similar_names = difflib.get_close_matches(query.lower(), known_names, 3)
        fix = f"Its classes include {format_list(similar_names or known_names)}."
    else:
        fix = f"Its classes have no names: pass a class index, or a list in {format_parameter('names')}."
    raise ParameterError(parameter, f"the {owner} has no class {query!r}", fix)


def find_used_class_indexes(dataset: Dataset) -> set[int]:
    """Return the indexes of the classes that label at least one sample."""
    return set().union(*(sample.present_classes for sample in dataset.samples))


def _sort_classes_by_priority(dataset: Dataset, model_names: Sequence[str]) -> list[int]:
    """Put used classes first, since Roboflow adds an unused duplicate of a real class. Then put exact matches first."""
    used_indexes = find_used_class_indexes(dataset)
    exact_names = set(model_names)
    return sorted(
        range(len(dataset.class_names)),
        key=lambda index: (index not in used_indexes, dataset.class_names[index] not in exact_names),
    )


def _are_synonyms_nested(model_name: str, dataset_name: str) -> bool:
    """Test whether one name has all the comma-separated parts of the other, or is a WordNet id.

    "Pepper, bell: healthy" and "Pepper, bell: bacterial spot" share their first part, and are different classes.
    """
    names = (model_name, dataset_name)
    first, second = (set(_compute_match_keys(name)[_MatchLevel.ANY_SYNONYM]) for name in names)
    return first <= second or second <= first or any(map(_WORDNET_ID_PATTERN.fullmatch, names))


def _break_ties(model_indexes: set[int], model_names: Sequence[str], dataset: Dataset, dataset_index: int) -> set[int]:
    """Return the best of the model classes that match one dataset class.

    ImageNet calls both a bird and a machine "crane", so a WordNet id or the dataset's category id decides.
    """
    dataset_name = dataset.class_names[dataset_index]
    expected_index = _load_imagenet_indexes().get(dataset_name.lower(), dataset.category_ids[dataset_index])
    has_imagenet_background = len(model_names) == _IMAGENET_CLASS_COUNT + 1
    if has_imagenet_background:
        expected_index += 1
    id_matches = model_indexes & {expected_index}
    if id_matches and (has_imagenet_background or len(model_names) == _IMAGENET_CLASS_COUNT):
        return id_matches
    exact_matches = {index for index in model_indexes if model_names[index] == dataset_name}
    return (id_matches & exact_matches) or exact_matches or id_matches or model_indexes


@functools.cache
def _load_imagenet_indexes() -> dict[str, int]:
    return {wordnet_id: class_index for class_index, wordnet_id in enumerate(load_imagenet_synsets())}


@functools.lru_cache(maxsize=2**16)
def _compute_match_keys(name: str) -> Mapping[_MatchLevel, tuple[str, ...]]:
    """Return the normalized forms of `name` at each level. A WordNet id has the synonyms of its ImageNet class."""
    text = load_imagenet_synsets().get(name.lower(), name) if _WORDNET_ID_PATTERN.fullmatch(name) else name
    synonyms = tuple(filter(None, map(normalize_class_name, text.split(","))))
    return {
        _MatchLevel.FULL_NAME: (normalize_class_name(name),) if synonyms else (),
        _MatchLevel.FIRST_SYNONYM: synonyms[:1],
        _MatchLevel.ANY_SYNONYM: synonyms,
    }
