"""Finds a model's class names in the user's options, the metadata or a sidecar file."""

import contextlib
import enum
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from auditor.adapters.class_names import parse_metadata_class_names
from auditor.adapters.export_configs.base import ExportConfig
from auditor.adapters.model_file import ModelFile
from auditor.adapters.recipe import Recipe
from auditor.adapters.recipe_io import load_builtin_recipes
from auditor.core.class_names import normalize_class_name
from auditor.core.errors import DataError
from auditor.datasets.class_lists import read_class_names

_SIDECAR_SUFFIXES = (".names", ".txt", ".labels", ".yaml", ".json")
_SIDECAR_FILE_NAMES = (
    "labels.txt",
    "classes.txt",
    "names.txt",
    "labels.json",
    "metadata.yaml",
    "config.json",
    "infer_cfg.yml",
)
_PLACEHOLDER_PATTERN = re.compile(r"(class|label|item)?\d+")


class NameSource(enum.Enum):
    USER = enum.auto()
    RECIPE = enum.auto()
    METADATA = enum.auto()
    SIDECAR_FILE = enum.auto()
    ASSUMED = enum.auto()


@dataclass(frozen=True)
class ClassNames:
    """A list of class names and its source."""

    names: tuple[str, ...]
    """By model class index."""
    source: NameSource
    description: str
    """Describes the source, for display only."""
    is_explicit: bool = False
    """Whether the user or the model file states the names, so that the labels need not confirm them."""


def find_class_names(
    file: ModelFile, names: Path | Sequence[str] | None, recipe: Recipe | None, export_config: ExportConfig
) -> ClassNames | None:
    """Return the first available of: `names`, `recipe`, the metadata, `export_config` and a sidecar file.

    Args:
        file: The model file.
        names: The user's list, or a file that contains it.
        recipe: The user's recipe. The names of an unmodified built-in recipe are only a default, and do not count.
        export_config: The exporter's configuration that belongs to `file`.
    """
    if isinstance(names, Path):
        return ClassNames(read_class_names(names), NameSource.USER, f"the list {names.name}", is_explicit=True)
    if names:
        return ClassNames(tuple(names), NameSource.USER, "the list given", is_explicit=True)
    is_user_recipe = recipe is not None and recipe != load_builtin_recipes().get(recipe.name)
    if recipe and is_user_recipe and recipe.names and not isinstance(recipe.names, str):
        return ClassNames(recipe.names, NameSource.RECIPE, "the recipe", is_explicit=True)
    if metadata_names := parse_metadata_class_names(file):
        return _build_exported_names(metadata_names, "the model's metadata")
    if export_config.class_names:
        description = f"the exporter's file {export_config.class_names_file_name}"
        return _build_exported_names(export_config.class_names, description)
    return _read_sidecar_names(file.path)


def _build_exported_names(names: tuple[str, ...], description: str) -> ClassNames:
    has_only_placeholders = all(_PLACEHOLDER_PATTERN.fullmatch(normalize_class_name(name)) for name in names)
    return ClassNames(names, NameSource.METADATA, description, is_explicit=not has_only_placeholders)


def _read_sidecar_names(model_path: Path) -> ClassNames | None:
    """Return the first sidecar file with several names, or else the first with one."""
    paths = (*map(model_path.with_suffix, _SIDECAR_SUFFIXES), *map(model_path.with_name, _SIDECAR_FILE_NAMES))
    name_lists = []
    for path in filter(Path.is_file, paths):
        # Files with these names often contain something else.
        with contextlib.suppress(DataError):
            description = f"the file {path.name} beside the model"
            name_lists.append(ClassNames(read_class_names(path), NameSource.SIDECAR_FILE, description))
    return max(name_lists, key=lambda name_list: len(name_list.names) > 1, default=None)
