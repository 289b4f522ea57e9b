"""Reads and writes recipes as TOML."""

import functools
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from auditor.adapters.recipe import DenseDecoderConfig, PreprocessingConfig, Recipe
from auditor.core.assumptions import Source
from auditor.core.errors import ModelError, format_parameter

MAX_RECIPE_BYTES = 2**22
SAVE_RECIPE_COMMAND = f"`inspect` with labeled data and {format_parameter('save_recipe')}"
"""How error messages refer to the command that selects and saves a recipe."""

_SETTING_KEYS = (
    *(f"input.{name}" for name in PreprocessingConfig.__struct_fields__),
    *(f"output.{name}" for name in DenseDecoderConfig.__struct_fields__),
)
_BUILTIN_DIRECTORY = Path(__file__).parent / "recipes"
_MULTILINE_NUMBER_ARRAY_PATTERN = re.compile(r"= \[\n((?: +[-+.e\d]+,\n)+)\]")
_TEMPLATE_FIX = f"Run {SAVE_RECIPE_COMMAND} to generate a recipe that you can edit."


@functools.cache
def load_builtin_recipes() -> Mapping[str, Recipe]:
    """Return the recipes that ship with the package, by name."""
    paths = sorted(_BUILTIN_DIRECTORY.glob("*.toml"), key=lambda path: path.stem)
    return {
        path.stem: _validate_recipe(
            path, _read_document(path) | {"implicit_keys": dict.fromkeys(_SETTING_KEYS, Source.FAMILY)}
        )
        for path in paths
    }


def load_recipe(name_or_file: str | os.PathLike[str]) -> Recipe:
    """Load a recipe.

    Args:
        name_or_file: The name of a built-in recipe, or the path of a TOML file.

    Raises:
        InputError: If there is no such recipe, or the file is invalid.
    """
    if recipe := load_builtin_recipes().get(str(name_or_file).strip().lower()):
        return recipe
    path = Path(name_or_file)
    if not path.is_file():
        fix = f"The built-in recipes are {', '.join(load_builtin_recipes())}."
        raise ModelError(path, "expected a recipe file or the name of a built-in recipe", fix)
    return _validate_recipe(path, _read_document(path))


def format_recipe_toml(recipe: Recipe) -> str:
    """Serialize `recipe` without `based_on`, so that a later change to a built-in recipe cannot affect it."""
    document = msgspec.to_builtins(msgspec.structs.replace(recipe, recognise=None))
    del document["tried"]
    if not recipe.assumed:
        del document["assumed"]
    del document["implicit_keys"]
    text = msgspec.toml.encode(_drop_none_values(document)).decode()
    return _MULTILINE_NUMBER_ARRAY_PATTERN.sub(lambda match: f"= [{' '.join(match[1].split()).rstrip(',')}]", text)


def _drop_none_values(table: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _drop_none_values(value) if isinstance(value, dict) else value
        for key, value in table.items()
        if value is not None
    }


def _read_document(path: Path) -> dict[str, Any]:
    """Parse a recipe file, and resolve its `based_on` key."""
    try:
        size_bytes = path.stat().st_size
        if size_bytes > MAX_RECIPE_BYTES:
            cause = f"expected a recipe of at most {MAX_RECIPE_BYTES >> 20} MiB, got {size_bytes:,} bytes"
            raise ModelError(path, cause, _TEMPLATE_FIX)
        document = {"name": path.stem} | tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise ModelError(path, f"cannot read the recipe as UTF-8 TOML ({error})", _TEMPLATE_FIX) from None
    stated_keys = {f"{name}.{key}" for name, table in document.items() if isinstance(table, dict) for key in table}
    implicit_source = Source.FAMILY if "based_on" in document else Source.DEFAULT
    document["implicit_keys"] = {key: implicit_source for key in _SETTING_KEYS if key not in stated_keys}
    if "based_on" not in document:
        return document
    base_name = str(document.pop("based_on")).lower()
    base_path = next((file for file in _BUILTIN_DIRECTORY.glob("*.toml") if file.stem == base_name), None)
    if base_path is None:
        raise ModelError(path, f"expected a built-in recipe's name in `based_on`, got {base_name!r}", _TEMPLATE_FIX)
    return _merge_documents(_read_document(base_path), document)


def _merge_documents(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Inherit `names`, `[input]` and `[output]`. A table with a different `decoder` inherits nothing."""
    merged = {"names": base.get("names", ())} | overrides
    for key in ("input", "output"):
        table = overrides.get(key, {})
        base_table = base.get(key, {})
        if isinstance(table, dict) and table.get("decoder") in (None, base_table.get("decoder")):
            merged[key] = base_table | table
    return merged


def _validate_recipe(path: Path, document: dict[str, Any]) -> Recipe:
    try:
        return msgspec.convert(document, Recipe)
    except msgspec.ValidationError as error:
        raise ModelError(path, f"the recipe is not valid: {error}", "docs/recipes.md lists every key.") from None
