"""Ultralytics' `data.yaml` and darknet's `.data` file: their splits, paths and class names."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path, PurePosixPath
from typing import Any, Self

from auditor.core.errors import DataError
from auditor.core.limited_read import read_text_file
from auditor.datasets.class_lists import MAX_CLASS_COUNT, parse_class_names, read_class_names
from auditor.datasets.directories import IMAGE_DIRECTORY_NAMES, normalize_path
from auditor.datasets.formats.yolo import LabelSchema
from auditor.datasets.formats.yolo_pairing import list_label_directories
from auditor.datasets.image_lookup import MAX_COMPARED_COMPONENT_COUNT, split_path_components
from auditor.datasets.parsing import MAX_YAML_MB, YAML_SUFFIXES, is_index, peek_text, read_yaml
from auditor.datasets.splits import detect_path_split

_DARKNET_SUFFIX = ".data"
CONFIG_SUFFIXES = (*YAML_SUFFIXES, _DARKNET_SUFFIX)
SPLIT_KEYS = ("val", "valid", "validation", "minival", "test", "train")
"""In order of priority."""

_EMPTY_VALUES: tuple[object, ...] = (None, "", [], "null", "Null", "NULL", "None", "~")
_DARKNET_ENTRY_PATTERN = re.compile(r'^[ \t]*(\w+)[ \t]*=[ \t"]*([^#"\n]*)', re.MULTILINE)
_VALIDATION_NAME_PATTERN = re.compile(r"\bval(id(ation)?)?\b")
_DATASETS_DIRECTORY_NAME = "datasets"
"""The default of Ultralytics' setting `datasets_dir`, which is the base of a relative `path`."""


@dataclass(frozen=True, eq=False)
class YoloConfig:
    """A parsed configuration file."""

    path: Path
    values: dict[str, Any]
    """By lowercase key, without the keys that have no value."""
    is_relocatable: bool = False
    """The data are in the directory of `path`, so a declared path that does not exist may be outdated."""

    @classmethod
    def from_file(cls, path: Path, *, is_relocatable: bool = False) -> Self:
        """Read `path`. Darknet's paths are always relocatable, because their base is the directory that it ran in."""
        is_darknet = path.suffix.lower() == _DARKNET_SUFFIX
        if is_darknet:
            content: Any = dict(_DARKNET_ENTRY_PATTERN.findall(read_text_file(path, MAX_YAML_MB).replace("\r", "\n")))
        else:
            content = read_yaml(path)
        if not content or not isinstance(content, dict):
            raise DataError(path, "the file is not a YOLO dataset configuration", "Add the keys `val` and `names`.")
        pairs = ((key, value.strip() if isinstance(value, str) else value) for key, value in content.items())
        values = {key.strip().lower(): value for key, value in pairs if value not in _EMPTY_VALUES}
        return cls(path, values, is_relocatable or is_darknet)

    def read_schema(self) -> LabelSchema:
        """Read `kpt_shape` and `names`, which holds either the class names or the path of a class list."""
        shape = self.values.get("kpt_shape", ["0"])
        if not isinstance(shape, list) or not all(isinstance(size, str) and is_index(size) for size in shape):
            raise DataError(self.path, "`kpt_shape` is not a list of integers", "Write it like `kpt_shape: [17, 3]`.")
        count_text = self.values.get("nc", self.values.get("classes"))
        declared_count = int(count_text) if isinstance(count_text, str) and is_index(count_text) else None
        value = self.values.get("names")
        list_paths = self._resolve_class_list(value) if isinstance(value, str) else []
        if value is None:
            names = tuple(map(str, range(min(declared_count or 0, MAX_CLASS_COUNT))))
        else:
            names = read_class_names(list_paths[0]) if list_paths else parse_class_names(value, self.path)
        if declared_count not in (None, len(names)):
            cause = f"the file declares {declared_count} classes, but has {len(names)} names"
            raise DataError(self.path, cause, "Correct the class count or the names.")
        return LabelSchema(names, [self.path, *list_paths], prod(map(int, shape)))

    def resolve_split(self, key: str) -> list[Path]:
        """Return the directories, lists and images under `key`, as Ultralytics' `check_det_dataset` resolves them.

        Raises:
            DataError: If one of them does not exist, or they exist under several possible roots.
        """
        declared_paths = self._get_paths(key)
        resolved_lists = [
            [self._resolve_under_root(root, declared_path) for declared_path in declared_paths]
            for root in self._list_roots()
        ]
        complete_lists = [list(filter(None, paths)) for paths in resolved_lists if all(paths)]
        if complete_lists:
            self._require_same_path(key, (paths[0] for paths in complete_lists))
            return list(dict.fromkeys(complete_lists[0]))
        relocated_paths = [self._relocate(declared_path) for declared_path in declared_paths]
        # A root that has some of the paths is the dataset, so the others are missing and have not moved.
        has_root = "path" in self.values and any(map(any, resolved_lists))
        if not has_root and all(relocated_paths) and len(set(relocated_paths)) == len(set(declared_paths)):
            return list(dict.fromkeys(filter(None, relocated_paths)))
        best_list = max(resolved_lists, key=lambda paths: sum(map(bool, paths)))
        cause = f"`{key}` has {declared_paths[best_list.index(None)]!r}, which was not found"
        if "path" in self.values:
            cause += f" under `path` ({self.values['path']!r})"
        fix = "Set `path` to the dataset's absolute path, or remove it and write paths relative to this file."
        raise DataError(self.path, cause, fix)

    def list_existing_paths(self, key: str) -> list[Path]:
        """Return those paths under `key` that `resolve_split` would resolve if each were the only one."""
        paths = []
        with contextlib.suppress(DataError):
            for declared_path in self._get_paths(key):
                with contextlib.suppress(DataError):
                    paths += replace(self, values=self.values | {key: declared_path}).resolve_split(key)
        return [path for path in paths if path.exists()]

    def _get_paths(self, key: str) -> list[str]:
        value = self.values.get(key, [])
        values = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) and item and "\0" not in item for item in values):
            raise DataError(self.path, f"`{key}` is not a path or a list of paths", "Write it like `val: images/val`.")
        return [item.replace("\\", "/") for item in values]

    def _list_roots(self) -> list[Path]:
        """A relative `path` depends on Ultralytics' working directory, which was this file's or is the current one."""
        directory = self.path.parent
        declared_root = "".join(self._get_paths("path"))
        if not declared_root:
            return [directory]
        root = Path(os.path.expanduser(declared_root))  # noqa: PTH111  `Path.expanduser` raises for an unknown user.
        bases = [directory, directory / _DATASETS_DIRECTORY_NAME, directory.parent / _DATASETS_DIRECTORY_NAME]
        if root.name in ("", ".."):
            return [directory / root]
        roots = [base / root for base in (*bases, Path.cwd(), Path.cwd() / _DATASETS_DIRECTORY_NAME)]
        if root.name == directory.name and not root.is_absolute():
            # The file is inside its dataset. A copy elsewhere with the same name is another dataset.
            return [directory, directory / root]
        return roots

    def _resolve_under_root(self, root: Path, declared_path: str) -> Path | None:
        # Roboflow writes `../valid/images` for a directory beside the configuration file.
        subpaths = (declared_path, declared_path.removeprefix("../"))
        paths = [path for subpath in subpaths if _has_data(path := normalize_path(root / subpath))]
        self._require_same_path(declared_path, paths)
        return next(iter(paths), None)

    def _require_same_path(self, subject: str, paths: Iterable[Path]) -> None:
        distinct_paths = list(dict.fromkeys(map(os.path.realpath, paths)))
        if len(distinct_paths) > 1:
            cause = f"`{subject}` could be {distinct_paths[0]} or {distinct_paths[1]}"
            raise DataError(self.path, cause, "Write the absolute path.")

    def _relocate(self, declared_path: str) -> Path | None:
        """Return the longest trailing subpath that exists beside this file, if the dataset is known to have moved."""
        components = split_path_components("/".join([*self._get_paths("path"), declared_path]))
        directory = self.path.parent
        split = detect_path_split(PurePosixPath(declared_path))
        for start in range(max(0, len(components) - MAX_COMPARED_COMPONENT_COUNT), len(components)):
            subpath = PurePosixPath(*components[start:])
            is_below_config_directory = components[max(0, start - 1) : start] == [directory.name]
            if ".." in subpath.parts or not (self.is_relocatable or is_below_config_directory):
                continue
            # `site_b/images` must not become `images`, which may hold the training images too.
            is_generic = subpath.as_posix().lower() in IMAGE_DIRECTORY_NAMES and not is_below_config_directory
            is_training_path = self._get_paths("train") in ([], [declared_path])
            if (split and detect_path_split(subpath) != split) or (is_generic and not is_training_path):
                break
            for variant in _iterate_spellings(subpath.as_posix()) if self.is_relocatable else [subpath.as_posix()]:
                if _has_data(directory / variant):
                    return directory / variant
        return None

    def _resolve_class_list(self, declared_path: str) -> list[Path]:
        components = split_path_components(declared_path)[-MAX_COMPARED_COMPONENT_COUNT:]
        subpaths = [declared_path, *("/".join(components[start:]) for start in range(len(components)))]
        for subpath in subpaths:
            if os.path.isfile(path := self.path.parent / subpath):  # noqa: PTH113  Any invalid path gives False.
                return [normalize_path(path)]
        cause = f"`names` is {declared_path!r}, which was not found"
        raise DataError(self.path, cause, "Write a list of names, or the path of a class list.")


def has_config_keys(path: Path, *key_patterns: str) -> bool:
    """Test without parsing whether `path` is a configuration file with a key that matches each of `key_patterns`."""
    if path.suffix.lower() not in CONFIG_SUFFIXES:
        return False
    text = peek_text(path, MAX_YAML_MB << 20)
    return all(re.search(rf"(?im)(^|[{{,])[ \t]*[\"']?({pattern})[\"']?[ \t]*[:=]", text) for pattern in key_patterns)


def _has_data(path: Path) -> bool:
    """The images may be elsewhere or absent, so the label directory is enough."""
    return os.path.exists(path) or bool(list_label_directories(path))  # noqa: PTH110  Any invalid path gives False.


def _iterate_spellings(subpath: str) -> Iterator[str]:
    yield subpath
    yield from (_VALIDATION_NAME_PATTERN.sub(name, subpath) for name in ("val", "valid", "validation"))
