"""Label Studio's JSON export, which lists tasks, and its JSON-MIN export, which has a flat row for each annotation."""

import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from math import nan
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from auditor.core.errors import DataError
from auditor.datasets.accounting import ExclusionReason, InputType, Ledger
from auditor.datasets.formats.base import FormatReader
from auditor.datasets.formats.label_studio_regions import Region
from auditor.datasets.image_lookup import format_image_name, resolve_image_paths
from auditor.datasets.parsing import has_image_suffix, peek_text, read_json
from auditor.datasets.raw import Exclusion, RawDataset, RawSample
from auditor.datasets.raw_shapes import apply_flags
from auditor.datasets.splits import detect_file_split

FORMAT_NAME = "Label Studio"

_PEEKED_BYTE_COUNT = 2**20
"""One brush mask can fill hundreds of kilobytes, and any number of unlabeled tasks can come first."""
_ANNOTATIONS_PATTERN = re.compile(r'"(annotations|completions)"\s*:\s*\[\s*{')
_RESULT_PATTERN = re.compile(r'"from_name"|"result"\s*:\s*\[')
_BOOKKEEPING_KEYS = ("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement")
_EXPORT_FIX = "Export the project as COCO."


class _Result(msgspec.Struct):
    """The output of one control. The results that describe one region share their `id`."""

    from_name: str = ""
    id: str | int | None = None
    value: dict[str, Any] = {}
    original_width: float | None = None
    original_height: float | None = None


class _Annotation(msgspec.Struct):
    result: list[_Result] | None = None
    was_cancelled: bool | None = None
    skipped: bool | None = None
    ground_truth: bool | None = None


class _Task(msgspec.Struct):
    data: dict[str, Any]
    annotations: list[_Annotation] = []
    completions: list[_Annotation] = []
    """The name of `annotations` before version 1.0."""


@dataclass
class _LabeledRegion:
    region: Region
    control_name: str
    labels: list[str] = field(default_factory=list)
    choices: list[str] = field(default_factory=list)


class _Entry(NamedTuple):
    """One submitted annotation."""

    regions: list[_LabeledRegion]
    choices_by_control: dict[str, list[str]]


def _is_export_file(path: Path) -> bool:
    return _detect_layout(path) is not None


def _detect_layout(path: Path) -> type[_Task | dict[str, Any]] | None:
    """Return the type of the list's elements. A file of tasks to import has no annotation, and is not an export."""
    if path.suffix.lower() != ".json" or not peek_text(path, 256).lstrip().startswith("["):
        return None
    prefix = peek_text(path, _PEEKED_BYTE_COUNT)
    if _ANNOTATIONS_PATTERN.search(prefix) and _RESULT_PATTERN.search(prefix):
        return _Task
    return dict if '"annotator"' in prefix and '"annotation_id"' in prefix else None


def _try_read_file(path: Path, image_directory: Path | None, _requested_split: str | None) -> RawDataset | None:
    layout = _detect_layout(path)
    if layout is None:
        return None
    try:
        if layout is _Task:
            tasks: list[_Task] = read_json(path, list[_Task], "a Label Studio export (a list of tasks)")
        else:
            rows: list[dict[str, Any]] = read_json(path, list[dict[str, Any]], "a JSON-MIN export (a list of rows)")
            tasks = list(map(_convert_flat_row, rows))
        entries_by_task = [[_parse_annotation(item) for item in _select_annotations(task)] for task in tasks]
    except (msgspec.ValidationError, ValueError) as error:
        raise DataError(path, f"a result cannot be read: {error}", _EXPORT_FIX) from error
    entries = [entry for task_entries in entries_by_task for entry in task_entries]
    regions = [region for entry in entries for region in entry.regions if region.region.has_area]
    control_names = sorted({name for entry in entries for name in entry.choices_by_control})
    if not regions and len(control_names) != 1:
        cause = f"expected regions or one `Choices` control that holds the class, got the controls {control_names}"
        raise DataError(path, cause, "Write the labels as a CSV table with the header `image,label`.")
    if not any(region.labels for region in regions):
        # Controls such as `Rectangle` have no labels: the class is chosen for each region, or there is only one.
        has_choices = any(region.choices for region in regions)
        for region in regions:
            region.labels = region.choices if has_choices else [region.control_name]

    ledger = Ledger()
    samples = []
    for task, task_entries in zip(tasks, entries_by_task, strict=True):
        name = _find_image_name(path, task)
        exclusion = Exclusion(ExclusionReason.UNLABELED_IMAGE, "its task has no submitted annotation")
        task_samples = list(_build_samples(path, name, task_entries, ledger, has_boxes=bool(regions)))
        samples += task_samples or [RawSample(name, exclusion=exclusion)]
    ledger.add_found(InputType.IMAGE, len(samples))
    split = detect_file_split(path)
    resolve_image_paths(samples, path.parent, image_directory, split)
    return RawDataset(
        FORMAT_NAME, "boxes" if regions else "classes", samples, annotation_paths=[path], split=split, ledger=ledger
    )


def _convert_flat_row(row: dict[str, Any]) -> _Task:
    """A row has the task's data, `id`, a key for each control, and then the annotation's metadata."""
    keys = list(row)
    has_original_order = [key for key in keys if key in _BOOKKEEPING_KEYS][:3] == list(_BOOKKEEPING_KEYS[:3])
    control_keys = keys[keys.index("id") + 1 :] if has_original_order else keys
    results = []
    for key in control_keys:
        if key in _BOOKKEEPING_KEYS or key == "image":
            continue
        for item in row[key] if isinstance(row[key], list) else [row[key]]:
            # A single choice is written as bare text.
            value = {"choices": [item]} if isinstance(item, str) and not _is_image_name(item) else item
            if isinstance(value, dict):
                results.append(_Result(key, None, value))
    is_submitted = row.get("annotation_id") not in (None, "")
    return _Task(row, [_Annotation(results)] if is_submitted else [])


def _select_annotations(task: _Task) -> list[_Annotation]:
    """Return the submitted annotations, or only those that are marked as ground truth if there are any."""
    annotations = [item for item in task.annotations + task.completions if not (item.was_cancelled or item.skipped)]
    return [item for item in annotations if item.ground_truth] or annotations


def _parse_annotation(annotation: _Annotation) -> _Entry:
    regions: dict[Hashable, _LabeledRegion] = {}
    choices_by_control: dict[str, list[str]] = {}
    for result in annotation.result or ():
        value = {"original_width": result.original_width, "original_height": result.original_height} | result.value
        value |= {key: nan for key in ("x", "height", "radiusX") if value.get(key, 0) is None}  # an impossible box
        region = msgspec.convert(value, Region, strict=False)
        label_keys = [key for key in value if key.endswith("labels")]
        labels = [label for key in label_keys for label in _parse_names(value[key])]
        choices = _parse_names(value.get("choices"))
        if region.has_area or region.x is not None:
            # Each result of a region repeats its geometry, which identifies it where JSON-MIN omits the id.
            labeled_region = regions.setdefault((result.id, region), _LabeledRegion(region, result.from_name))
            labeled_region.labels += [label for label in labels if label not in labeled_region.labels]
            labeled_region.choices += choices
        elif label_keys and "start" not in value:  # A span of text is no part of the image.
            raise ValueError(f"expected a rectangle, polygon, ellipse or brush mask, got the keys {list(result.value)}")
        elif choices:
            choices_by_control.setdefault(result.from_name, []).extend(choices)
    return _Entry(list(regions.values()), choices_by_control)


def _parse_names(value: object) -> list[str]:
    return [str(name).strip() for name in msgspec.convert(value or [], list[str | int])]


def _is_image_name(value: object) -> bool:
    return isinstance(value, str) and has_image_suffix(format_image_name(value))


def _find_image_name(path: Path, task: _Task) -> str:
    names = list(filter(_is_image_name, task.data.values()))
    name = task.data.get("image", names[0] if len(names) == 1 else None)
    if not isinstance(name, str):
        raise DataError(path, f"expected one image in each task's `data`, got the keys {list(task.data)}", _EXPORT_FIX)
    return name


def _build_samples(
    path: Path, name: str, entries: list[_Entry], ledger: Ledger, *, has_boxes: bool
) -> Iterator[RawSample]:
    """Yield one sample for each annotation, which validation merges."""
    for entry in entries:
        sample = RawSample(name)
        for item in entry.regions:
            if not item.region.has_area:
                ledger.add_found(InputType.LABEL)
                ledger.add_excluded(InputType.LABEL, ExclusionReason.NO_AREA)
                continue
            try:
                box = apply_flags(item.region.build_box(), item.choices)
            except ValueError as error:
                cause = f"a brush mask of {format_image_name(name)} is corrupt: {error}"
                raise DataError(path, cause, "Export the project again.") from error
            sample.size = max(sample.size, item.region.image_size)
            sample.boxes += [box._replace(label=label) for label in item.labels or [""]]
        if not has_boxes:
            sample.present_labels += [choice for choices in entry.choices_by_control.values() for choice in choices]
        ledger.add_found(InputType.LABEL, len(sample.list_positive_labels()))
        if has_boxes or sample.present_labels:
            yield sample


READER = FormatReader(FORMAT_NAME, _try_read_file, lambda file_paths: list(filter(_is_export_file, file_paths)))
