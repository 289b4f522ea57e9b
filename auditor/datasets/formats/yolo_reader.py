"""Reads a YOLO dataset from a configuration file, an image list or a directory of label files."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from auditor.core.errors import DataError, ParameterError, format_parameter
from auditor.datasets.accounting import ExclusionReason, InputType, Ledger
from auditor.datasets.class_lists import read_class_names
from auditor.datasets.directories import find_common_directory, list_files, list_files_recursively
from auditor.datasets.formats import dota
from auditor.datasets.formats.base import FormatReader, PerImageReader
from auditor.datasets.formats.yolo import FORMAT_NAME, LabelSchema, SampleSource, find_label_files, read_label_files
from auditor.datasets.formats.yolo_config import CONFIG_SUFFIXES, SPLIT_KEYS, YoloConfig, has_config_keys
from auditor.datasets.formats.yolo_pairing import (
    pair_image_directory,
    pair_label_files,
    pair_listed_images,
    read_image_list,
    require_label_file,
)
from auditor.datasets.parsing import has_image_suffix, peek_text
from auditor.datasets.raw import RawDataset, RawSample
from auditor.datasets.splits import (
    TRAINING_SPLIT,
    detect_file_split,
    parse_split,
    select_split_by_directory,
    select_split_names,
)

_CLASS_LIST_FILE_PATTERN = re.compile(r"(classes|labels|names)\.txt|.*\.(names|labels)", re.IGNORECASE)
_MAX_CLASS_LIST_ANCESTOR_COUNT = 2
_MAX_CONFIG_ANCESTOR_COUNT = 4


def _find_dataset_files(file_paths: list[Path]) -> list[Path]:
    """The `args.yaml` of an Ultralytics run has `classes` and `val` too, but also `task` and `mode`."""
    config_paths = [path for path in file_paths if has_config_keys(path, "names|nc|classes", "|".join(SPLIT_KEYS))]
    return [
        path for path in config_paths if has_config_keys(path, "names") or not has_config_keys(path, "task", "mode")
    ]


def _try_read_file(path: Path, image_directory: Path | None, requested_split: str | None) -> RawDataset | None:
    suffix = path.suffix.lower()
    if suffix in CONFIG_SUFFIXES:
        return _read_with_config(YoloConfig.from_file(path), image_directory, requested_split)
    if suffix == ".txt" and any(has_image_suffix(line.strip(' \t"')) for line in peek_text(path).splitlines()):
        split = detect_file_split(path)
        ledger = Ledger()
        samples = read_image_list(path, [path.parent.parent], image_directory, split, ledger)
        sources = pair_listed_images(samples, path.parent, split)
        require_label_file(sources, path)
        raw_dataset = read_label_files(sources, _find_nearest_schema(path.parent), split, ledger)
        raw_dataset.annotation_paths = [path, *raw_dataset.annotation_paths]
        return raw_dataset
    return None


def _read_found_file(path: Path, image_directory: Path | None, requested_split: str | None) -> RawDataset:
    return _read_with_config(YoloConfig.from_file(path, is_relocatable=True), image_directory, requested_split)


def _read_with_config(config: YoloConfig, image_directory: Path | None, requested_split: str | None) -> RawDataset:
    schema = config.read_schema()
    keys = [key for key in dict.fromkeys([(requested_split or "").lower(), *SPLIT_KEYS]) if key in config.values]
    ledger = Ledger()
    if not keys:
        root = config.path.parent
        label_paths = [] if "path" in config.values else find_label_files(list_files_recursively(root))
        if not label_paths:
            fix = "Write the path of the images, relative to this file."
            raise DataError(config.path, "the file has no `val` or `test` key", fix)
        split, label_paths = select_split_by_directory(label_paths, root, requested_split)
        return read_label_files(pair_label_files(label_paths, image_directory, split), schema, split, ledger)

    split, selected_keys = select_split_names(keys, requested_split)
    split_paths = _resolve_selected_split(config, selected_keys[0] or "")
    sources = _collect_sources(config, split_paths, image_directory, split, ledger)
    require_label_file(sources, split_paths[0])
    list_paths = [path for path in split_paths if _is_image_list(path)]
    # Roboflow's export for YOLOv5-OBB has a `data.yaml` beside labels in DOTA's format.
    label_paths = [source.label_path for source in sources if source.label_path]
    if dota_paths := dota.find_label_files(
        [path for path in label_paths if path.parent.name.lower() in dota.DIRECTORY_NAMES]
    ):
        raw_dataset = dota.read_label_files(dota_paths, image_directory, split)
        raw_dataset.annotation_paths = [*schema.source_paths, *dota_paths]
    else:
        raw_dataset = read_label_files(sources, schema, split, ledger)
    raw_dataset.annotation_paths = [*list_paths, *raw_dataset.annotation_paths]
    if split != TRAINING_SPLIT:
        raw_dataset.training_paths = _list_image_locations(config, TRAINING_SPLIT)
    return raw_dataset


def _resolve_selected_split(config: YoloConfig, key: str) -> list[Path]:
    """If only the test split was delivered, the error names the option that selects it."""
    if key != "test" and not config.list_existing_paths(key) and config.list_existing_paths("test"):
        cause = f"`{key}` has {config.values[key]!r}, which does not resolve, but `test` does"
        fix = f"Pass {format_parameter('split', 'test')}, or correct `{key}`."
        raise DataError(config.path, cause, fix)
    return config.resolve_split(key)


def _collect_sources(
    config: YoloConfig, split_paths: list[Path], image_directory: Path | None, split: str | None, ledger: Ledger
) -> list[SampleSource]:
    """Return the images of all `split_paths`, each once and with a distinct name."""
    sources_by_path = {}
    for path in split_paths:
        if _is_image_list(path):
            samples = read_image_list(path, _list_line_bases(config, path), image_directory, split, ledger)
            sources_by_path[path] = pair_listed_images(samples, path.parent, split)
        elif path.is_file():
            sources_by_path[path] = pair_listed_images([RawSample(path.name, path=path)], path.parent, split)
        else:
            sources_by_path[path] = pair_image_directory(path, image_directory, split)
        if not sources_by_path[path]:
            raise DataError(path, f"{config.path.name} lists this path, but it has no images", "Check the path.")

    unique_sources: dict[object, SampleSource] = {}
    for sources in sources_by_path.values():
        for source in sources:
            unique_sources.setdefault(source.sample.path or source.label_path or source.sample.name, source)
    duplicate_count = sum(map(len, sources_by_path.values())) - len(unique_sources)
    ledger.add_found(InputType.IMAGE, duplicate_count)
    ledger.add_excluded(InputType.IMAGE, ExclusionReason.DUPLICATE, duplicate_count)

    located_samples = [(sample, sample.path) for sample, _ in unique_sources.values() if sample.path]
    if len({sample.name for sample, _ in located_samples}) < len(located_samples):
        root = find_common_directory(path for _, path in located_samples)
        for sample, path in located_samples:
            sample.name = path.relative_to(root).as_posix()
    return list(unique_sources.values())


def _is_image_list(path: Path) -> bool:
    return path.is_file() and not has_image_suffix(path.name)


def _list_line_bases(config: YoloConfig, list_path: Path) -> list[Path]:
    return [config.path.parent, list_path.parent.parent]


def _list_image_locations(config: YoloConfig, key: str) -> list[Path]:
    """Return the directories and the image files under `key`. A split that is not audited may be absent."""
    locations = []
    for path in config.list_existing_paths(key):
        if _is_image_list(path):
            with contextlib.suppress(DataError):
                samples = read_image_list(path, _list_line_bases(config, path), None, parse_split(key), Ledger())
                locations += [sample.path for sample in samples if sample.path]
        else:
            locations.append(path)
    return locations


def _read_without_config(
    label_paths: list[Path], image_directory: Path | None, split: str | None, requested_split: str | None
) -> RawDataset:
    sources = pair_label_files(label_paths, image_directory, split)
    directory = find_common_directory(label_paths)
    raw_dataset = read_label_files(sources, _find_nearest_schema(directory), split, Ledger())
    image_paths = [sample.path for sample in raw_dataset.samples if sample.path]
    for config in _iterate_enclosing_configs(directory):
        training_locations = _list_image_locations(config, TRAINING_SPLIT)
        held_out_keys = [key for key in SPLIT_KEYS if key != TRAINING_SPLIT]
        if _contains_all([path for key in held_out_keys for path in _list_image_locations(config, key)], image_paths):
            raw_dataset.training_paths = training_locations
            break
        if _contains_all(training_locations, image_paths):
            if TRAINING_SPLIT not in (split, parse_split(requested_split or "")):
                cause = f"{config.path.name} lists the images of {directory.name} as training data"
                fix = f"Specify {config.path.name} as the data, or set {format_parameter('split', TRAINING_SPLIT)}."
                raise ParameterError(format_parameter("split"), cause, fix)
            raw_dataset.split = TRAINING_SPLIT
            break
    return raw_dataset


def _iterate_enclosing_configs(directory: Path) -> Iterator[YoloConfig]:
    for ancestor in directory.parents[:_MAX_CONFIG_ANCESTOR_COUNT]:
        for path in _find_dataset_files(list_files(ancestor)):
            with contextlib.suppress(DataError):  # The user did not specify this file.
                yield YoloConfig.from_file(path)


def _contains_all(locations: Sequence[Path], image_paths: Sequence[Path]) -> bool:
    location_set = set(locations)
    return bool(image_paths) and not any(location_set.isdisjoint((path, *path.parents)) for path in image_paths)


def _find_nearest_schema(start_directory: Path) -> LabelSchema:
    for directory in (start_directory, *start_directory.parents[:_MAX_CLASS_LIST_ANCESTOR_COUNT]):
        file_paths = list_files(directory)
        schemas = [YoloConfig.from_file(path).read_schema() for path in file_paths if has_config_keys(path, "names")]
        schemas += [
            LabelSchema(read_class_names(path), [path])
            for path in file_paths
            if _CLASS_LIST_FILE_PATTERN.fullmatch(path.name)
        ]
        if len({tuple(schema.class_names) for schema in schemas}) > 1:
            cause = f"the class lists {' and '.join(schema.source_paths[0].name for schema in schemas)} differ"
            raise DataError(directory, cause, "Specify the data.yaml to use, or keep one list.")
        notes_path = directory / "notes.json"
        if notes_path in file_paths and "Label Studio" in peek_text(notes_path, 2**20):
            # Label Studio's `classes.txt` omits the indexes, which can have gaps.
            names = read_class_names(notes_path)
            if not schemas or list(filter(None, names)) == list(schemas[0].class_names):
                schemas.insert(0, LabelSchema(names, [notes_path]))
        if schemas:
            return LabelSchema(
                schemas[0].class_names,
                [path for schema in reversed(schemas) for path in schema.source_paths],
                max(schema.keypoint_value_count for schema in schemas),
            )
    return LabelSchema()


READER = FormatReader(
    FORMAT_NAME,
    _try_read_file,
    _find_dataset_files,
    PerImageReader(find_label_files, _read_without_config),
    _read_found_file,
)
