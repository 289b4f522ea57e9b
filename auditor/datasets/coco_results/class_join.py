"""Maps the category ids of a results file to the classes of a dataset."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from auditor.core.class_names import normalize_class_name
from auditor.core.errors import DataError, ParameterError, format_parameter
from auditor.datasets.coco_results.overlap import ObjectMatch, is_decisively_greater
from auditor.datasets.coco_results.table import DetectionTable, format_range
from auditor.datasets.dataset import Dataset
from auditor.datasets.formats.coco import CocoId, normalize_id
from auditor.datasets.parsing import is_index

_MIN_PERMUTATION_MATCH_COUNT = 10
_MIN_PERMUTATION_MATCH_FRACTION = 0.7
_COCO_CATEGORY_IDS = sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83})
"""The ids of COCO's 80 classes."""
_NUMBERING_FIX = (
    f"Use the dataset's ids, specify the model's classes with {format_parameter('names')}, "
    "or save the results as an object with `annotations` and `categories`."
)

type _Join = dict[CocoId, int]


class ClassJoin(NamedTuple):
    class_indexes_by_id: _Join
    """Indexes into `Dataset.class_names`. An id that is absent has no class in the dataset."""
    names_by_id: Mapping[CocoId, str]
    """The model's class names, if they are known."""
    mapped_ids: frozenset[CocoId]
    """The ids that the user's `class_map` refers to."""


def join_classes(
    table: DetectionTable,
    dataset: Dataset,
    matches: Sequence[ObjectMatch],
    names: Sequence[str] | None,
    class_map: Mapping[str, str],
) -> ClassJoin:
    """Join by `class_map`, then by name where both sides have names, and otherwise by id.

    Args:
        table: The detections.
        dataset: Supplies the classes.
        matches: Evidence with which to verify a join by id.
        names: The model's class names by index. They replace those in the file.
        class_map: Maps a model class name or category id to a dataset class name. An empty value excludes the class.
    """
    names_by_id = _apply_names(table, dataset, matches, names) if names else _get_file_names(table, dataset)
    overrides = _resolve_class_map(class_map, names_by_id, dataset)
    if _can_join_by_name(names_by_id, dataset) or (names and not set(names).isdisjoint(dataset.class_names)):
        unmapped_names = {
            category_id: name for category_id, name in names_by_id.items() if category_id not in overrides
        }
        join = _join_by_name(table, unmapped_names, dataset)
        if not join and not overrides:
            cause = (
                f"none of its classes ({format_range(names_by_id.values())}) "
                f"is in the dataset ({format_range(dataset.class_names)})"
            )
            raise DataError(table.path, cause, f"Pair the classes with {format_parameter('class_map')}.")
    elif names:
        # The dataset has only class indexes, which are the indexes of `names`.
        join = _join_by_name(table, {category_id: str(index) for index, category_id in enumerate(names_by_id)}, dataset)
    else:
        match_counts = Counter(match for match in matches if match.detected_category_id not in overrides)
        join = _join_by_id(table, set(table.category_ids) - overrides.keys(), match_counts, dataset)
    class_indexes_by_id = {category_id: index for category_id, index in (join | overrides).items() if index is not None}
    return ClassJoin(class_indexes_by_id, names_by_id, frozenset(overrides))


def _get_file_names(table: DetectionTable, dataset: Dataset) -> dict[CocoId, str]:
    used_ids = sorted(set(table.category_ids), key=str)
    has_names_as_ids = dataset.has_class_names and any(isinstance(category_id, str) for category_id in used_ids)
    if has_names_as_ids and not table.names_by_category_id:
        return {category_id: str(category_id) for category_id in used_ids}
    return table.names_by_category_id


def _apply_names(
    table: DetectionTable, dataset: Dataset, matches: Sequence[ObjectMatch], names: Sequence[str]
) -> dict[CocoId, str]:
    """Return `names` by category id, in the same order. The file's ids show whether they start at 0 or at 1."""
    file_ids = {*table.category_ids, *table.names_by_category_id}
    integer_ids = sorted(category_id for category_id in file_ids if isinstance(category_id, int))
    if len(table.names_by_category_id) == len(integer_ids) == len(names):
        return dict(zip(integer_ids, names, strict=True))
    numberings: list[dict[CocoId, str]] = [dict(enumerate(names, first_id)) for first_id in (0, 1)]
    if len(names) == len(_COCO_CATEGORY_IDS):
        numberings.append(dict(zip(_COCO_CATEGORY_IDS, names, strict=True)))
    numberings = [numbering for numbering in numberings if file_ids <= numbering.keys()]
    if not numberings:
        cause = (
            f"the {len(names)} names do not cover the `category_id` values of {table.path.name} "
            f"({format_range(file_ids)})"
        )
        raise ParameterError(format_parameter("names"), cause, "List every class of the model, in order.")
    if table.has_ultralytics_layout and len(numberings) > 1 and 0 in numberings[0]:
        numberings = [*numberings[1:], numberings[0]]
    match_counts = Counter(matches)
    correct_counts = [_count_correct(match_counts, _join_by_name(table, option, dataset)) for option in numberings]
    if is_decisively_greater(max(correct_counts), correct_counts[0]):
        cause = (
            f"its `category_id` values ({format_range(file_ids)}) could start at 0 or at 1: if the first name has id "
            f"{next(iter(numberings[0]))}, {correct_counts[0]} detected objects have the correct class, "
            f"and otherwise {max(correct_counts)}"
        )
        raise DataError(table.path, cause, "Save the results as an object with `annotations` and `categories`.")
    return numberings[0]


def _resolve_class_map(
    class_map: Mapping[str, str], names_by_id: Mapping[CocoId, str], dataset: Dataset
) -> dict[CocoId, int | None]:
    overrides: dict[CocoId, int | None] = {}
    for model_name, dataset_name in class_map.items():
        parameter = format_parameter("class_map", f"{model_name}={dataset_name}")
        category_ids = _find_keys_by_name(model_name, names_by_id)
        literal_id = normalize_id(model_name.strip())
        if not category_ids and (literal_id in names_by_id or (not names_by_id and isinstance(literal_id, int))):
            category_ids = [literal_id]
        if not category_ids:
            fix = f"The file has no class names: use a `category_id`, or specify {format_parameter('names')}."
            if names_by_id:
                fix = f"Use one of its classes ({format_range(names_by_id.values())})."
            raise ParameterError(parameter, f"the results have no class {model_name!r}", fix)
        class_indexes = _find_keys_by_name(dataset_name, dict(enumerate(dataset.class_names)))
        if dataset_name.strip() and len(class_indexes) != 1:
            cause = f"expected one class {dataset_name!r} in the data, found {len(class_indexes)}"
            raise ParameterError(parameter, cause, f"Use one of its classes ({format_range(dataset.class_names)}).")
        overrides |= dict.fromkeys(category_ids, class_indexes[0] if dataset_name.strip() else None)
    return overrides


def _find_keys_by_name[Key](query: str, names_by_key: Mapping[Key, str]) -> list[Key]:
    exact_keys = [key for key, name in names_by_key.items() if name == query.strip()]
    normalized_query = normalize_class_name(query)
    return exact_keys or [key for key, name in names_by_key.items() if normalize_class_name(name) == normalized_query]


def _can_join_by_name(names_by_id: Mapping[CocoId, str], dataset: Dataset) -> bool:
    """Digits are class names if the dataset has those names too. They are not if they only repeat the ids."""
    if not all(map(is_index, names_by_id.values())):
        return dataset.has_class_names
    pairs = [*names_by_id.items(), *zip(dataset.category_ids, dataset.class_names, strict=True)]
    repeats_ids = all(name == str(category_id) for category_id, name in pairs)
    return not repeats_ids and not set(names_by_id.values()).isdisjoint(dataset.class_names)


def _join_by_name(table: DetectionTable, names_by_id: Mapping[CocoId, str], dataset: Dataset) -> _Join:
    """The exact spelling, and then the id, break a tie between equivalent names."""
    indexes_by_name: dict[str, list[int]] = {}
    for class_index, name in enumerate(dataset.class_names):
        indexes_by_name.setdefault(normalize_class_name(name), []).append(class_index)
    join = {}
    for category_id, name in names_by_id.items():
        candidates = indexes_by_name.get(normalize_class_name(name), [])
        candidates = [index for index in candidates if dataset.class_names[index] == name] or candidates
        candidates = [index for index in candidates if dataset.category_ids[index] == category_id] or candidates
        if len(candidates) > 1:
            cause = f"the class {name!r} matches {len(candidates)} classes of the dataset"
            raise DataError(table.path, cause, "Give those classes distinct names.")
        if candidates:
            join[category_id] = candidates[0]
    return join


def _join_by_id(
    table: DetectionTable, used_ids: set[CocoId], match_counts: Counter[ObjectMatch], dataset: Dataset
) -> _Join:
    """An id is the dataset's id, or Ultralytics' id for that class. The join is rejected if the boxes contradict it."""
    join: _Join = {category_id: index for index, category_id in enumerate(dataset.category_ids)}
    if ultralytics_join := _build_ultralytics_join(used_ids, dataset):
        direct_count, ultralytics_count = (_count_correct(match_counts, option) for option in (join, ultralytics_join))
        has_only_dataset_ids = used_ids <= join.keys()
        if table.has_ultralytics_layout:
            # A script can write the same layout with the dataset's ids.
            is_ultralytics = not (has_only_dataset_ids and is_decisively_greater(direct_count, ultralytics_count))
        else:
            # Earlier versions wrote no `file_name`, so the file must have an id that only their numbering explains.
            has_stems_as_ids = any(isinstance(image_id, str) for image_id in table.images)
            is_explained = not has_only_dataset_ids and used_ids <= ultralytics_join.keys()
            is_ultralytics = (
                has_stems_as_ids and is_explained and is_decisively_greater(ultralytics_count, direct_count)
            )
        join = ultralytics_join if is_ultralytics else join
    correct_count = _count_correct(match_counts, join)
    if (
        (used_ids and used_ids.isdisjoint(join))
        or _has_consecutive_numbering(used_ids, join, match_counts, correct_count)
        or _has_permuted_numbering(match_counts, correct_count)
    ):
        cause = (
            f"its `category_id` values ({format_range(used_ids)}) follow a different numbering "
            f"from the dataset's ({format_range(dataset.category_ids)})"
        )
        if match_counts:
            cause += (
                f": joined by id, {correct_count} of {match_counts.total()} detected objects have the correct class"
            )
        raise DataError(table.path, cause, _NUMBERING_FIX)
    return join


def _build_ultralytics_join(used_ids: set[CocoId], dataset: Dataset) -> _Join:
    """Ultralytics numbers labels from 0, but results from 1, or with COCO's ids on COCO. Empty if that cannot apply."""
    has_class_indexes = dataset.format_name == "YOLO" or dataset.category_ids[:1] == (0,)
    if not has_class_indexes or 0 in used_ids:
        return {}
    join: _Join = {category_id + 1: index for index, category_id in enumerate(dataset.category_ids)}
    if len(join) == len(_COCO_CATEGORY_IDS) and not used_ids <= join.keys() and used_ids <= set(_COCO_CATEGORY_IDS):
        return {category_id: index for index, category_id in enumerate(_COCO_CATEGORY_IDS)}
    return join


def _count_correct(match_counts: Counter[ObjectMatch], join: _Join) -> int:
    return sum(
        count for match, count in match_counts.items() if join.get(match.detected_category_id) == match.true_class_index
    )


def _has_consecutive_numbering(
    used_ids: set[CocoId], join: _Join, match_counts: Counter[ObjectMatch], correct_count: int
) -> bool:
    """Test whether the ids are better explained as class indexes from 0 or from 1, as a model's outputs are."""
    has_unknown_id = not used_ids <= join.keys()
    for first_id in (0, 1):
        alternative_join: _Join = {index + first_id: index for index in range(len(join))}
        if not used_ids <= alternative_join.keys():
            continue
        alternative_count = _count_correct(match_counts, alternative_join)
        if alternative_count > 2 * correct_count + 4 or (has_unknown_id and alternative_count >= correct_count):
            return True
    return False


def _has_permuted_numbering(match_counts: Counter[ObjectMatch], correct_count: int) -> bool:
    """Test whether a greedy one-to-one renumbering makes far more than `correct_count` detections correct."""
    counts_by_id: dict[CocoId, int] = {}
    assigned_class_indexes = set()
    for (category_id, class_index), count in match_counts.most_common():
        if count > 1 and category_id not in counts_by_id and class_index not in assigned_class_indexes:
            counts_by_id[category_id] = count
            assigned_class_indexes.add(class_index)
    alternative_count = sum(counts_by_id.values())
    min_count = max(_MIN_PERMUTATION_MATCH_COUNT, _MIN_PERMUTATION_MATCH_FRACTION * match_counts.total())
    return len(counts_by_id) > 1 and alternative_count >= min_count and alternative_count > 2 * correct_count
