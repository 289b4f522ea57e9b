"""Decides which detections make an image positive, when a detector's labels have no boxes.

The decision rests on the class names alone. Choosing it by its score would turn a model that is always wrong into one
that is always right.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from auditor.adapters.decoders.rows import MAX_CLASS_INDEX
from auditor.adapters.image_level import ImageLevelDetector
from auditor.adapters.onnx_model import AnyModel, OnnxDetector
from auditor.core.arrays import Bools
from auditor.core.assumptions import Aspect
from auditor.core.class_map import ClassMap
from auditor.core.class_names import normalize_class_name
from auditor.core.errors import DataError, format_parameter
from auditor.core.text import format_list
from auditor.datasets import Dataset
from auditor.datasets.class_merging import MERGED_NAME_SEPARATOR, convert_to_negatives, merge_as_subclasses
from auditor.datasets.unusable_labels import is_placeholder_class
from auditor.identification.class_matching import find_class_indexes, find_used_class_indexes, match_classes
from auditor.identification.result import IdentifiedModel

ANY_CLASS = "*"
"""The key of `class_map` that stands for every class of the detector."""

_PARAMETER = format_parameter("class_map")
_ACCEPTANCE_PATTERN = re.compile("pass(ed)?|ok(ay)?|good|normal|nominal|clean|healthy|intact|accept(ed)?|conforming")
"""Such a class has no defect of any type."""
_ABSENCE_PATTERN = re.compile("neg(ative)?s?|no(ne|thing)?|backgrounds?|empty|absent|false")
_NEGATION_PATTERN = re.compile(r"(?:without|not|non|no|un)(?P<prefixed>.+)|(?P<suffixed>.+?)(?:free|less)")
_DEFECT_PATTERN = re.compile("defect(s|ive)?|damaged?|faults?|faulty|flaws?|anomal(y|ous)")


class ImageLevelTask(NamedTuple):
    identified_model: IdentifiedModel
    """Its model is an `ImageLevelDetector`."""
    dataset: Dataset


class _ClassRoles(NamedTuple):
    """Indexes of the dataset's classes."""

    negative_classes: set[int]
    positive_classes: set[int]
    target_class: int | None
    """The class that any detection stands for, if there is one."""
    is_judged_by_name: bool
    """Whether only the detections with a positive class's name count for it."""


def needs_image_level_conversion(model: AnyModel, dataset: Dataset) -> bool:
    return isinstance(model, OnnxDetector) and dataset.annotation_type == "classes"


def convert_to_image_level(
    identified_model: IdentifiedModel, dataset: Dataset, overrides: Mapping[str, str]
) -> ImageLevelTask:
    """Return a detector as a classifier of `dataset`.

    If each image has one class and some class is negative, the task is binary, and the other classes are merged.
    Otherwise each class is judged by the detections of the same name, as are several classes of the detector beside one
    such as `background`.

    Args:
        identified_model: A detector.
        dataset: Has image-level labels.
        overrides: The user's pairs of model class, or `ANY_CLASS`, and dataset class.

    Raises:
        DataError: If the names do not show which class is positive.
    """
    detector = _reserve_mapped_indexes(identified_model.model, overrides)
    identified_model = replace(identified_model, model=detector)
    model_names = _list_model_names(detector)
    class_map = match_classes(model_names, dataset, {key: overrides[key] for key in overrides if key != ANY_CLASS})
    roles = _assign_roles(dataset, class_map, overrides)
    has_one_class_per_image = all(len(sample.present_classes) <= 1 for sample in dataset.samples)

    if roles.is_judged_by_name and len(roles.positive_classes) > 1:
        dataset = convert_to_negatives(dataset, roles.negative_classes)
    elif has_one_class_per_image and roles.negative_classes and roles.positive_classes:
        is_ignored = _find_uncounted_classes(detector, class_map, roles, overrides)
        if is_ignored.all():
            raise _build_unmatched_error(dataset)
        return _build_binary_task(identified_model, dataset, roles, tuple(np.flatnonzero(is_ignored).tolist()))
    if roles.target_class is not None:
        is_ignored = _find_ignored_classes(model_names, class_map, roles.negative_classes, overrides)
        class_indexes = np.where(is_ignored, class_map.dataset_class_indexes, roles.target_class)
        class_map = ClassMap(class_indexes, len(dataset.class_names))
    if not len(class_map.shared_class_indexes):
        raise _build_unmatched_error(dataset)
    model = ImageLevelDetector.from_detector(detector, model_names, None)
    return ImageLevelTask(_replace_model(identified_model, model, class_map), dataset)


def _reserve_mapped_indexes(detector: AnyModel, overrides: Mapping[str, str]) -> OnnxDetector:
    """Give a detector whose class indexes have no known bound an empty name for each index up to the highest mapped."""
    assert isinstance(detector, OnnxDetector)
    if detector.class_names or detector.class_count:
        return detector
    indexes = [int(key) for key in overrides if key.strip().isdecimal() and int(key) <= MAX_CLASS_INDEX]
    return replace(detector, class_names=("",) * (max(indexes, default=-1) + 1))


def _list_model_names(detector: OnnxDetector) -> tuple[str, ...]:
    return detector.class_names or ("",) * (detector.class_count or 1)


def _find_labeled_classes(dataset: Dataset) -> set[int]:
    return {index for index in find_used_class_indexes(dataset) if not is_placeholder_class(dataset.class_names[index])}


def _assign_roles(dataset: Dataset, class_map: ClassMap, overrides: Mapping[str, str]) -> _ClassRoles:
    used_classes = _find_labeled_classes(dataset)
    matched_classes = used_classes.intersection(class_map.shared_class_indexes.tolist())
    negative_classes = _find_negative_classes(dataset.class_names, used_classes, matched_classes)
    target_class = None
    if ANY_CLASS in overrides:
        (target_class, *_) = find_class_indexes(overrides[ANY_CLASS], dataset.class_names, "data", _PARAMETER)
        negative_classes = used_classes - {target_class}
    elif len(used_classes) == 1 and not (matched_classes or negative_classes):
        (target_class,) = used_classes
    positive_classes = used_classes - negative_classes
    # A class such as `no_person` says nothing about chairs, whereas `good` excludes every type of defect.
    has_acceptance_class = any(_is_acceptance_name(dataset.class_names[index]) for index in negative_classes)
    is_judged_by_name = positive_classes <= matched_classes and not has_acceptance_class
    return _ClassRoles(negative_classes, positive_classes, target_class, is_judged_by_name)


def _find_uncounted_classes(
    detector: OnnxDetector, class_map: ClassMap, roles: _ClassRoles, overrides: Mapping[str, str]
) -> Bools:
    """Return which classes of the detector do not make an image positive in a binary task."""
    model_names = _list_model_names(detector)
    is_restricted = roles.target_class is None and (roles.is_judged_by_name or any(overrides.values()))
    if is_restricted:
        is_ignored = ~np.isin(class_map.dataset_class_indexes, list(roles.positive_classes))
    else:
        is_ignored = _find_ignored_classes(model_names, class_map, roles.negative_classes, overrides)
    if any(model_names) or detector.class_count:
        return is_ignored
    return np.append(is_ignored, is_restricted)  # for all higher class indexes


def _find_negative_classes(names: Sequence[str], used_classes: set[int], matched_classes: set[int]) -> set[int]:
    """Return the dataset classes in whose images nothing should be detected."""
    unmatched_classes = used_classes - matched_classes
    if not unmatched_classes:
        return set()
    keys = {normalize_class_name(names[index]) for index in used_classes}
    negative_classes = {index for index in used_classes if _is_acceptance_name(names[index])}
    for index in unmatched_classes:
        key = normalize_class_name(names[index])
        negated_key = _strip_negation(key)
        is_negation = negated_key in keys and not _is_acceptance_name(negated_key) and bool(matched_classes)
        if _ABSENCE_PATTERN.fullmatch(key) or is_negation:
            negative_classes.add(index)
    if not negative_classes and len(matched_classes) == len(unmatched_classes) == 1:
        return unmatched_classes
    return negative_classes


def _find_ignored_classes(
    model_names: Sequence[str], class_map: ClassMap, negative_classes: set[int], overrides: Mapping[str, str]
) -> Bools:
    """Return which classes of the detector denote an acceptable object, or are paired with nothing by the user."""
    is_ignored = np.isin(class_map.dataset_class_indexes, list(negative_classes))
    if ANY_CLASS not in overrides or not _is_acceptance_name(overrides[ANY_CLASS]):
        is_ignored |= list(map(_is_acceptance_name, model_names))
    for name in (name for name, target in overrides.items() if not target):
        is_ignored[find_class_indexes(name, model_names, "model", _PARAMETER, len(model_names))] = True
    return is_ignored


def _strip_negation(key: str) -> str:
    """Return `helmet` for `nohelmet`, and an empty string for a name that is no negation."""
    match = _NEGATION_PATTERN.fullmatch(key)
    return normalize_class_name(match["prefixed"] or match["suffixed"]) if match else ""


def _is_acceptance_name(name: str) -> bool:
    key = normalize_class_name(name)
    return bool(_ACCEPTANCE_PATTERN.fullmatch(key) or _DEFECT_PATTERN.fullmatch(_strip_negation(key)))


def _build_binary_task(
    identified_model: IdentifiedModel, dataset: Dataset, roles: _ClassRoles, ignored_classes: tuple[int, ...]
) -> ImageLevelTask:
    groups = [
        sorted(dataset.class_names[index] for index in group)
        for group in (roles.negative_classes, roles.positive_classes)
    ]
    class_names = tuple(MERGED_NAME_SEPARATOR.join(group) for group in groups)
    for group, merged_name in zip(groups, class_names, strict=True):
        dataset = merge_as_subclasses(dataset, group, merged_name)
    detector = identified_model.model
    assert isinstance(detector, OnnxDetector)
    model = ImageLevelDetector.from_detector(detector, class_names, ignored_classes)
    class_map = ClassMap(np.array(list(map(dataset.class_names.index, class_names))), len(dataset.class_names))
    return ImageLevelTask(_replace_model(identified_model, model, class_map), dataset)


def _replace_model(
    identified_model: IdentifiedModel, model: ImageLevelDetector, class_map: ClassMap
) -> IdentifiedModel:
    # NMS never removes the top detection.
    assumptions = tuple(item for item in identified_model.assumptions if item.aspect is not Aspect.NMS)
    return replace(identified_model, model=model, class_map=class_map, assumptions=assumptions)


def _build_unmatched_error(dataset: Dataset) -> DataError:
    names = format_list(repr(dataset.class_names[index]) for index in sorted(_find_labeled_classes(dataset)))
    cause = f"the labels have no boxes, and the names {names} do not show in which images a detection is expected"
    fix = f"Name that class in {format_parameter('class_map', f'{ANY_CLASS}=CLASS')}, or pass box annotations."
    return DataError(dataset.source, cause, fix)
