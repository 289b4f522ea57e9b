"""Enumerates the candidate assignments of class names to a model's class indexes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from auditor.adapters.class_names import load_builtin_class_lists
from auditor.adapters.onnx_model import AnyModel
from auditor.adapters.recipe import Recipe
from auditor.core.class_map import UNMATCHED, ClassMap
from auditor.core.class_names import normalize_class_name
from auditor.core.errors import ModelError, ParameterError, format_parameter
from auditor.datasets import Dataset
from auditor.identification.class_matching import apply_overrides, find_used_class_indexes, match_classes
from auditor.identification.class_name_sources import ClassNames, NameSource
from auditor.identification.errors import ClassCountError, build_no_shared_classes_error

_BACKGROUND_NAMES = ("", "background", "bg", "na", "unlabeled", "none")
_LIST_VARIANTS = {"coco80": ("coco91", "coco81", "coco90"), "voc20": ("voc21",), "imagenet": ("imagenet1001",)}
"""For each built-in list, those that have the same names in the same order, with unused indexes added."""
_MAX_CLASS_COUNT = 100_000


@dataclass(frozen=True, eq=False)
class ClassOrder:
    """A candidate list of the model's class names, matched to the dataset's classes."""

    class_names: ClassNames
    class_map: ClassMap


@dataclass(frozen=True)
class _Alignment:
    """A list of names, shifted or padded to agree with the model's class indexes."""

    names: tuple[str, ...]
    description: str
    builtin_list_name: str | None = None
    """The built-in list whose unused indexes were inserted, if any."""


def select_names_without_labels(model: AnyModel, supplied_names: ClassNames | None) -> ClassNames:
    """Return `supplied_names`, or else the family's default list if its length matches, or else an empty list.

    Raises:
        ClassCountError: If `supplied_names` has several possible alignments, or is explicit and has none.
    """
    if supplied_names and (aligned_lists := _align_names(supplied_names, model)):
        if len(aligned_lists) > 1 and model.class_count is not None:
            fix = "Add `background` at the start or the end of the list."
            raise _build_class_count_error(model, supplied_names, fix)
        return aligned_lists[0]
    default_names = _get_default_names(model.recipe)
    if len(default_names) == model.class_count:
        description = f"the default list for `{model.recipe.name}`, assumed from the number of classes"
        return ClassNames(default_names, NameSource.ASSUMED, description)
    return ClassNames((), NameSource.ASSUMED, "none is known, so classes go by number")


def enumerate_class_orders(
    model: AnyModel, supplied_names: ClassNames | None, dataset: Dataset, overrides: Mapping[str, str]
) -> list[ClassOrder]:
    """Return every distinct class order that matches at least one dataset class, the most plausible first.

    Args:
        model: Supplies the class count and the family's default names.
        supplied_names: The result of `find_class_names`. Explicit names exclude all assumed lists.
        dataset: Supplies the dataset classes.
        overrides: The user's pairs of model class and dataset class.

    Raises:
        ModelError: If there is no such order.
        ParameterError: If there is none, and `overrides` refers to an unknown class.
    """
    name_lists = _align_names(supplied_names, model) if supplied_names else []
    if not (supplied_names and supplied_names.is_explicit):
        name_lists += _enumerate_assumed_lists(model, dataset)
    orders_by_mapping: dict[bytes, ClassOrder] = {}
    first_error: ParameterError | None = None
    for class_names in name_lists:
        try:
            for order in _match_to_dataset(class_names, dataset, overrides):
                if len(order.class_map.shared_class_indexes):
                    orders_by_mapping.setdefault(order.class_map.dataset_class_indexes.tobytes(), order)
        except ParameterError as error:  # `overrides` refers to a class that this list lacks.
            first_error = first_error or error
    if not orders_by_mapping:
        raise first_error or build_no_shared_classes_error(model.file, supplied_names, dataset)
    return list(orders_by_mapping.values())


def _match_to_dataset(class_names: ClassNames, dataset: Dataset, overrides: Mapping[str, str]) -> Iterator[ClassOrder]:
    """Match by name or, if no name matches a dataset that has only category ids, by equating those with indexes."""
    yield ClassOrder(class_names, match_classes(class_names.names, dataset, overrides))
    if dataset.has_class_names or not class_names.is_explicit:
        return
    if not len(match_classes(class_names.names, dataset, {}).shared_class_indexes):
        indexes = np.array(
            [_find_category_index(dataset, class_index) for class_index in range(len(class_names.names))]
        )
        class_map = apply_overrides(ClassMap(indexes, len(dataset.class_names)), class_names.names, dataset, overrides)
        description = f"{class_names.description}, matched to the data's class numbers"
        yield ClassOrder(replace(class_names, description=description, is_explicit=False), class_map)


def _find_category_index(dataset: Dataset, category_id: int) -> int:
    return dataset.category_ids.index(category_id) if category_id in dataset.category_ids else UNMATCHED


def _align_names(class_names: ClassNames, model: AnyModel) -> list[ClassNames]:
    """Return the alignments of `class_names` that have the model's class count, the most plausible first."""
    is_one_based = model.recipe.output.first_name_index == 1 and not _starts_with_background(class_names.names)
    alignments = []
    # A recipe's names are by class index, unless its `first_label` offsets them.
    may_be_offset = is_one_based or class_names.source is not NameSource.RECIPE
    if may_be_offset and model.class_count != len(class_names.names):
        alignments = list(_enumerate_alignments(class_names.names, model.class_count))
    if is_one_based:
        alignments.sort(key=lambda alignment: alignment.builtin_list_name != model.recipe.names)
    shifted_lists = [
        replace(class_names, names=alignment.names, description=f"{class_names.description}, {alignment.description}")
        for alignment in alignments
    ]
    name_lists = [*shifted_lists, class_names] if is_one_based else [class_names, *shifted_lists]
    valid_lists = [name_list for name_list in name_lists if model.class_count in (None, len(name_list.names))]
    if not valid_lists and class_names.is_explicit:
        fix = f"Pass one name for each class, in the model's order, in {format_parameter('names')}."
        raise _build_class_count_error(model, class_names, fix)
    return valid_lists


def _enumerate_alignments(names: tuple[str, ...], class_count: int | None) -> Iterator[_Alignment]:
    """Yield `names` on the sparse indexes of a built-in list, or with a background class added or removed."""
    builtin_lists = load_builtin_class_lists()
    variant_names = _find_list_variants(names)
    for list_name in variant_names:
        remaining_names = iter(names)
        sparse_names = tuple(next(remaining_names) if name else "" for name in builtin_lists[list_name])
        yield _Alignment(sparse_names, f"numbered as {list_name}", list_name)
    if _starts_with_background(names):
        yield _Alignment(names[1:], "without its background")
    elif not variant_names:
        yield _Alignment(("", *names), "after a background class")
        if class_count is not None:
            yield _Alignment((*names, ""), "before a background class")


def _find_list_variants(names: Sequence[str]) -> tuple[str, ...]:
    normalized_names = list(map(normalize_class_name, names))
    for list_name, variant_names in _LIST_VARIANTS.items():
        if normalized_names == list(map(normalize_class_name, load_builtin_class_lists()[list_name])):
            return variant_names
    return ()


def _starts_with_background(names: Sequence[str]) -> bool:
    return normalize_class_name(names[0]) in _BACKGROUND_NAMES


def _build_class_count_error(model: AnyModel, class_names: ClassNames, fix: str) -> ClassCountError:
    cause = f"expected {model.class_count} class names, got {len(class_names.names)} from {class_names.description}"
    return ClassCountError(model.file.path, cause, fix)


def _get_default_names(recipe: Recipe) -> tuple[str, ...]:
    if not isinstance(recipe.names, str):
        return recipe.names
    builtin_lists = load_builtin_class_lists()
    if recipe.names not in builtin_lists:
        cause = f"expected a list or the name of a built-in list in `names`, got {recipe.names!r}"
        raise ModelError(recipe.name, cause, f"The built-in lists are {', '.join(builtin_lists)}.")
    return builtin_lists[recipe.names]


def _enumerate_assumed_lists(model: AnyModel, dataset: Dataset) -> list[ClassNames]:
    name_lists = []

    def add_list(names: tuple[str, ...], description: str) -> None:
        if model.class_count in (None, len(names)):
            name_lists.append(ClassNames(names, NameSource.ASSUMED, description))

    add_list(_get_default_names(model.recipe), f"the default list for `{model.recipe.name}`")
    for list_name, names in load_builtin_class_lists().items():
        add_list(names, f"the common list {list_name}")

    used_indexes = find_used_class_indexes(dataset)
    used_names = tuple(name for class_index, name in enumerate(dataset.class_names) if class_index in used_indexes)
    for names, description in (
        (dataset.class_names, "the data's classes in their own order"),
        (used_names, "the data's classes that are in use"),
        (tuple(sorted(dataset.class_names)), "the data's classes in alphabetical order"),
    ):
        add_list(names, description)
        add_list(("", *names), f"{description}, after a background class")

    # If the labels have only category ids, or the ids have gaps, the model may use those ids as its class indexes.
    category_ids = dataset.category_ids
    class_count = model.class_count or max(category_ids, default=0) + 1
    if 0 <= min(category_ids, default=-1) <= max(category_ids) < class_count <= _MAX_CLASS_COUNT:
        names_by_id = dict(zip(category_ids, dataset.class_names, strict=True))
        add_list(tuple(names_by_id.get(class_index, "") for class_index in range(class_count)), "the data's class ids")
    return name_lists
