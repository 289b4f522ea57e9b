"""The built-in class lists, and the class names in a model's metadata."""

import ast
import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from auditor.adapters.model_file import ModelFile

MAX_METADATA_CHARACTERS = 2_000_000
RF_DETR_METADATA_KEY = "rfdetr_inference"
_MAX_CLASS_COUNT = 100_000
_METADATA_KEYS = ("names", "class_names", "classes", "labels", "id2label", RF_DETR_METADATA_KEY)


@functools.cache
def load_builtin_class_lists() -> Mapping[str, tuple[str, ...]]:
    """Return each list's names by class index, with "" for an unused index. Earlier lists are assumed first."""
    coco_names_by_id = _read_class_table("coco")
    coco_names = tuple(coco_names_by_id.values())
    voc_names = tuple(_read_class_table("voc").values())
    imagenet_names = tuple(lemmas.split(",")[0] for lemmas in load_imagenet_synsets().values())
    sparse_coco_names = tuple(coco_names_by_id.get(str(category_id), "") for category_id in range(91))
    return {
        "coco80": coco_names,
        "coco91": sparse_coco_names,
        "coco81": ("", *coco_names),
        "coco90": sparse_coco_names[1:],
        "voc20": voc_names,
        "voc21": ("", *voc_names),
        "imagenet": imagenet_names,
        "imagenet1001": ("", *imagenet_names),
        "dota15": tuple(_read_class_table("dota").values()),
    }


def load_imagenet_synsets() -> Mapping[str, str]:
    """Return the comma-separated names of each ImageNet class by WordNet id, in order of class index."""
    return _read_class_table("imagenet")


def parse_metadata_class_names(file: ModelFile) -> tuple[str, ...]:
    """Return the names that the exporter recorded, by class index, or `()` if they are absent or malformed.

    The value may be a Python or JSON list or index-to-name mapping. It is parsed as a literal and never executed.
    """
    key = next((key for key in _METADATA_KEYS if key in file.metadata), None)
    if key is None or len(file.metadata[key]) > MAX_METADATA_CHARACTERS:
        return ()
    try:
        if key == RF_DETR_METADATA_KEY:
            return _select_rf_detr_names(dict(json.loads(file.metadata[key])))
        return convert_class_names(ast.literal_eval(file.metadata[key]))
    except SyntaxError, TypeError, ValueError, MemoryError, RecursionError, OverflowError:
        return ()


def convert_class_names(literal: Any) -> tuple[str, ...]:
    """Return a list of names or an index-to-name mapping as names by class index, or `()` if it is malformed."""
    try:
        entries = literal.items() if isinstance(literal, dict) else enumerate(literal)
        names_by_index = {int(class_index): name for class_index, name in entries}
    except TypeError, ValueError, OverflowError:
        return ()
    has_valid_entries = all(
        0 <= class_index < _MAX_CLASS_COUNT and isinstance(name, str | int)
        for class_index, name in names_by_index.items()
    )
    if isinstance(literal, str) or not has_valid_entries:
        return ()
    class_count = max(names_by_index, default=-1) + 1
    return tuple(str(names_by_index.get(class_index, "")) for class_index in range(class_count))


def _select_rf_detr_names(metadata: Mapping[str, Any]) -> tuple[str, ...]:
    """`class_names` omits unused class indexes, which the COCO checkpoints have."""
    if names := convert_class_names(metadata.get("class_id_to_name")):
        return names
    names = convert_class_names(metadata.get("class_names"))
    coco_lists = load_builtin_class_lists()
    is_sparse_coco = len(names) == len(coco_lists["coco80"]) and metadata.get("num_classes") == len(
        coco_lists["coco90"]
    )
    remaining_names = iter(names)
    return tuple(name and next(remaining_names) for name in coco_lists["coco91"]) if is_sparse_coco else names


@functools.cache
def _read_class_table(list_name: str) -> dict[str, str]:
    lines = (Path(__file__).parent / "class_lists" / f"{list_name}.txt").read_text("utf-8").splitlines()
    return {class_id: name for class_id, _, name in (line.partition(" ") for line in lines)}
