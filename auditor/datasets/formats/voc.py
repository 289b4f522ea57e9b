"""Pascal VOC: one XML file for each image, and optional image lists in `ImageSets`."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from auditor.core.errors import DataError, format_parameter
from auditor.core.limited_read import read_text_file
from auditor.datasets.accounting import ExclusionReason, InputType, Ledger
from auditor.datasets.directories import (
    LABEL_DIRECTORY_NAMES,
    find_common_directory,
    find_subdirectories,
    list_files,
    list_files_recursively,
    list_subdirectories,
)
from auditor.datasets.formats import cvat
from auditor.datasets.formats.base import FormatReader, PerImageReader
from auditor.datasets.image_lookup import (
    FileNameIndex,
    get_relative_stem,
    list_unlabeled_images,
    resolve_sidecar_images,
    split_path_components,
)
from auditor.datasets.parsing import normalize_text, parse_bool, parse_float, peek_annotation_tag, peek_text, read_xml
from auditor.datasets.raw import Exclusion, RawBox, RawDataset, RawSample
from auditor.datasets.raw_shapes import rotate_box
from auditor.datasets.splits import parse_split, select_split

FORMAT_NAME = "Pascal VOC"
ROOT_TAG = "annotation"

_IMAGE_SETS_DIRECTORY_NAME = "imagesets"
_CLASS_LIST_LINE_PATTERN = re.compile(r"\S+ +(-1|0|1)\s*$", re.MULTILINE)


class _ParsedFile(NamedTuple):
    sample: RawSample
    declared_file_name: str
    """The content of `<filename>`."""


def _find_xml_files(file_paths: list[Path]) -> list[Path]:
    """Include a corrupt XML file that is beside valid ones, so that reading it raises an error."""
    tags_by_path = {path: peek_annotation_tag(path) for path in file_paths if path.suffix.lower() == ".xml"}
    directories = {path.parent for path, tag in tags_by_path.items() if tag == ROOT_TAG}
    return [path for path, tag in tags_by_path.items() if path.parent in directories and tag != cvat.ROOT_TAG]


def _try_read_file(path: Path, image_directory: Path | None, _requested_split: str | None) -> RawDataset | None:
    suffix = path.suffix.lower()
    if suffix == ".xml":
        return _read_xml_files([path], path.parent, image_directory, None)
    if suffix != ".txt" or path.parent.parent.name.lower() != _IMAGE_SETS_DIRECTORY_NAME:
        return None
    directories = find_subdirectories(path.parents[2], LABEL_DIRECTORY_NAMES)
    xml_paths = _find_xml_files([file for directory in directories for file in list_files_recursively(directory)])
    if not xml_paths:
        return None
    return _read_listed_files(path, xml_paths, image_directory)


def _read_directory(
    xml_paths: list[Path], image_directory: Path | None, split: str | None, requested_split: str | None
) -> RawDataset:
    """Read the files of the selected list in `ImageSets/Main` if there is one, or else all `xml_paths`."""
    annotation_directory = find_common_directory(xml_paths)
    if path := _select_image_set(annotation_directory, requested_split):
        raw_dataset = _read_listed_files(path, xml_paths, image_directory)
        _add_unassigned_files(raw_dataset, path, xml_paths)
        return raw_dataset
    raw_dataset = _read_xml_files(xml_paths, annotation_directory, image_directory, split)
    # An image without an XML file could be either empty or not yet annotated.
    unlabeled_samples = list_unlabeled_images(
        raw_dataset.samples, split, "the image has no XML file, so it is left out"
    )
    raw_dataset.ledger.add_found(InputType.IMAGE, len(unlabeled_samples))
    raw_dataset.samples += unlabeled_samples
    return raw_dataset


def _add_unassigned_files(raw_dataset: RawDataset, list_path: Path, xml_paths: list[Path]) -> None:
    """Count the XML files that are in no list as lost, because a list that was cut short is still valid.

    They may belong to another task's lists, or to an absent training list if they outnumber the listed files.
    """
    if len(list_subdirectories(list_path.parent.parent)) > 1:
        return
    names = [
        line for path in _filter_split_lists(list_files(list_path.parent)) for line in read_text_file(path).splitlines()
    ]
    assigned_names = {normalize_text("".join(split_path_components(name)[-1:])) for name in names}
    assigned_names |= {name.rpartition(".")[0] for name in assigned_names}
    paths = [
        path
        for path in xml_paths
        if path in raw_dataset.excluded_files and normalize_text(path.stem) not in assigned_names
    ]
    if len(paths) < len(raw_dataset.samples):
        exclusion = Exclusion(ExclusionReason.UNLABELED_IMAGE, "it has an XML file, but no list in ImageSets has it")
        raw_dataset.samples += [RawSample(path.stem, exclusion=exclusion) for path in paths]
        raw_dataset.ledger.add_found(InputType.IMAGE, len(paths))


def _filter_split_lists(paths: list[Path]) -> list[Path]:
    """Drop empty lists, and those of one class, such as `cat_val.txt`, whose lines end in a flag."""
    texts_by_path = {path: peek_text(path, 512).strip() for path in paths if path.suffix.lower() == ".txt"}
    return [path for path, text in texts_by_path.items() if text and not _CLASS_LIST_LINE_PATTERN.match(text)]


def _select_image_set(annotation_directory: Path, requested_split: str | None) -> Path | None:
    paths = [
        path
        for image_sets_directory in find_subdirectories(annotation_directory.parent, {_IMAGE_SETS_DIRECTORY_NAME})
        for main_directory in find_subdirectories(image_sets_directory, {"main"})
        for path in _filter_split_lists(list_files(main_directory))
    ]
    if not paths:
        return None
    split, selected_paths = select_split(paths, lambda path: path.stem, requested_split)
    # `train` precedes `trainval`.
    return min(selected_paths, key=lambda path: len(path.stem)) if split else None


def _read_listed_files(path: Path, xml_paths: list[Path], image_directory: Path | None) -> RawDataset:
    annotation_directory = find_common_directory(xml_paths)
    lines = [line.strip() for line in read_text_file(path).splitlines()]
    names = list(dict.fromkeys(filter(None, lines)))
    name_index = FileNameIndex(get_relative_stem(xml_path, annotation_directory) for xml_path in xml_paths)
    path_indexes = name_index.match_names(names)
    listed_paths = [xml_paths[index] for index in sorted(index for index in path_indexes if index is not None)]
    if not listed_paths:
        cause = f"no line matches an XML file in {annotation_directory.name}"
        fix = f"Write one image name on each line, or select another list with {format_parameter('split')}."
        raise DataError(path, cause, fix)
    raw_dataset = _read_xml_files(
        listed_paths, annotation_directory, image_directory, parse_split(path.stem) or path.stem
    )
    raw_dataset.annotation_paths = [path, *listed_paths]
    raw_dataset.excluded_files = dict.fromkeys(set(xml_paths) - set(listed_paths), ExclusionReason.OTHER_SPLIT)
    exclusion = Exclusion(ExclusionReason.UNLABELED_IMAGE, f"{path.name} lists it, but it has no XML file")
    raw_dataset.samples += [
        RawSample(name, exclusion=exclusion) for name, index in zip(names, path_indexes, strict=True) if index is None
    ]
    ledger = raw_dataset.ledger
    ledger.add_found(InputType.IMAGE, len(names) - len(listed_paths))
    ledger.add_found(InputType.ROW, len(lines))
    ledger.add_used(InputType.ROW, len(names))
    ledger.add_excluded(InputType.ROW, ExclusionReason.BLANK_ROW, lines.count(""))
    repeat_count = sum(count - 1 for line, count in Counter(lines).items() if line)
    ledger.add_excluded(InputType.ROW, ExclusionReason.DUPLICATE, repeat_count)
    return raw_dataset


def _read_xml_files(
    xml_paths: list[Path], annotation_directory: Path, image_directory: Path | None, split: str | None
) -> RawDataset:
    ledger = Ledger()
    ledger.add_found(InputType.IMAGE, len(xml_paths))
    parsed_files = [_parse_file(path, get_relative_stem(path, annotation_directory), ledger) for path in xml_paths]
    samples = [parsed.sample for parsed in parsed_files]
    declared_names = [parsed.declared_file_name for parsed in parsed_files]
    resolve_sidecar_images(samples, declared_names, annotation_directory, image_directory, split)
    return RawDataset(FORMAT_NAME, "boxes", samples, annotation_paths=xml_paths, split=split, ledger=ledger)


def _parse_file(path: Path, sample_name: str, ledger: Ledger) -> _ParsedFile:
    root = read_xml(path)
    if root.tag != ROOT_TAG:
        cause = f"expected the root element <{ROOT_TAG}> (Pascal VOC) or <{cvat.ROOT_TAG}> (CVAT), got <{root.tag}>"
        raise DataError(path, cause, "Export the annotations in one of those formats, or remove this file.")
    width, height = (
        parse_float(_get_text(root, f"size/{side}") or "0", path, f"<{side}>") for side in ("width", "height")
    )
    sample = RawSample(sample_name, size=(width, height))
    ledger.add_found(InputType.LABEL, len(root.findall(".//object")) + len(root.findall(".//object/part")))
    if root.find(".//bndbox") is not None and root.find(".//object") is None:
        raise DataError(path, "the file has a <bndbox> but no <object>", "Put each box in an <object> element.")
    for object_number, element in enumerate(root.iter("object"), 1):
        subject_index = len(sample.boxes)
        sample.boxes.append(_parse_box(element, path, f"object {object_number}"))
        for part_element in element.iterfind("part"):
            part = _parse_box(part_element, path, f"a part of object {object_number}")
            sample.boxes.append(part._replace(subject_index=subject_index))
    return _ParsedFile(sample, _get_text(root, "filename"))


def _parse_box(element: Element, path: Path, location: str) -> RawBox:
    x1, y1, x2, y2 = (
        parse_float(_get_text(element, f"bndbox/{tag}"), path, f"<{tag}> of {location}")
        for tag in ("xmin", "ymin", "xmax", "ymax")
    )
    box = RawBox(_get_text(element, "name"), x1, y1, x2, y2, is_difficult=parse_bool(_get_text(element, "difficult")))
    rotation = _get_text(element, "attributes/attribute[name='rotation']/value")
    return rotate_box(box, parse_float(rotation or "0", path, f"the rotation of {location}"))


def _get_text(element: Element, xpath: str) -> str:
    return (element.findtext(xpath) or "").strip()


READER = FormatReader(FORMAT_NAME, _try_read_file, per_image=PerImageReader(_find_xml_files, _read_directory))
