"""Reduces a command's output directory to the values that a golden file holds, and compares two such snapshots."""

import csv
import enum
import json
import math
import re
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
import onnx
from defusedxml import ElementTree
from golden.inputs import MULTI_LABEL_CLASSES, SCENE_CLASSES, SINGLE_LABEL_CLASSES
from PIL import Image

import auditor

GOLDEN_DIRECTORY = Path(__file__).parents[1] / "data" / "golden"
DEFAULT_TOLERANCE = 2e-3
"""Absolute and relative, for floats. Convolution and BLAS kernels sum in an order that depends on the CPU."""
CURVE_TOLERANCE = 0.02
"""A point of a curve moves by a whole step when two nearly equal scores or pixels swap ranks."""
RECORD_TYPES = {
    "audit": auditor.AuditRecord,
    "explain": auditor.ExplainRecord,
    "compare": auditor.CompareRecord,
    "labels": auditor.LabelsRecord,
    "remedy": auditor.RemedyRecord,
}

_SIGNIFICANT_DIGIT_COUNT = 5
_MAX_LINE_LENGTH = 240
_SALIENCY_GRID_SIZE = 4

# fmt: off
_IDENTIFIER_KEYS = frozenset({
    "aim", "basis", "block", "box_of", "check", "class_name", "classes", "code", "facet", "first", "held_out", "id",
    "image", "images", "key", "kind", "layers", "letter", "method", "metric", "model", "models", "part", "preferred",
    "remedy", "role", "rule", "scale", "second", "severity", "source", "status", "style", "subject", "support", "table",
    "tone", "verdict",
})
"""Keys whose string values are enums or names. Any other string is prose, unless it names a class or a file."""
_MACHINE_DEPENDENT_KEYS = frozenset({"latency_ms", "seconds", "versions", "schema_version", "contours"})
"""A contour's vertices move with any rounding error, so the overlay's statistics are compared instead."""
# fmt: on
_CURVE_KEYS = frozenset({"points", "insertion_curve", "deletion_curve"})
_OPTIONAL_KEYS = frozenset({"code", "id"})
"""Keys that an output may have although its golden file lacks them."""
_CLASS_NAMES = frozenset({*SCENE_CLASSES, *SINGLE_LABEL_CLASSES, *MULTI_LABEL_CLASSES})
_FILE_NAME_PATTERN = re.compile(r"[\w-]+\.(jpg|png|json|csv|onnx)")
_CONTENT_ADDRESSED_PATTERN = re.compile(r"(\w+-pictures)/[0-9a-f]{20}(\.\w+)")
_PROSE = None
"""Replaces prose in a list, where removing it would shift the indexes."""


def build_snapshot(output_directory: Path) -> dict:
    """Return the names of the files in `output_directory`, and the numbers, enums and structure of their contents."""
    relative_paths = sorted(
        path.relative_to(output_directory).as_posix() for path in output_directory.rglob("*") if path.is_file()
    )
    file_names = {_CONTENT_ADDRESSED_PATTERN.sub(r"\1/*\2", path) for path in relative_paths}
    snapshot = {"files": sorted({re.sub(r"^scenes/images/.*", "scenes/images/*", name) for name in file_names})}
    for relative_path in relative_paths:
        summarize = _SUMMARIZERS.get(Path(relative_path).suffix)
        if summarize and not relative_path.startswith("scenes/"):
            snapshot[relative_path] = summarize(output_directory / relative_path)
    return _round_floats(snapshot)


def find_differences(
    expected: object, actual: object, tolerance: float = DEFAULT_TOLERANCE, path: str = ""
) -> Iterator[str]:
    """Yield one message for each value of `actual` that differs from `expected`. Only floats have a `tolerance`."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key in sorted(expected.keys() - actual.keys()):
            yield f"{path}/{key}: missing"
        for key in sorted(actual.keys() - expected.keys() - _OPTIONAL_KEYS):
            yield f"{path}/{key}: unexpected"
        for key in expected:
            if key in actual:
                key_tolerance = max(tolerance, CURVE_TOLERANCE) if key in _CURVE_KEYS else tolerance
                yield from find_differences(expected[key], actual[key], key_tolerance, f"{path}/{key}")
    elif isinstance(expected, list) and isinstance(actual, list):
        if len(expected) != len(actual):
            yield f"{path}: expected {len(expected)} items, got {len(actual)}"
            return
        for index, (expected_item, actual_item) in enumerate(zip(expected, actual, strict=True)):
            yield from find_differences(expected_item, actual_item, tolerance, f"{path}/{index}")
    elif not _are_scalars_equal(expected, actual, tolerance):
        yield f"{path}: expected {expected!r}, got {actual!r}"


def format_json(value: object, depth: int = 0) -> str:
    """Format `value` with each short container on one line, which keeps a golden file small and its diffs readable."""
    compact_text = json.dumps(value, separators=(",", ":"))
    if len(compact_text) <= _MAX_LINE_LENGTH or not isinstance(value, dict | list):
        return compact_text
    separator = "\n" + " " * (depth + 1)
    if isinstance(value, dict):
        lines = [f"{json.dumps(key)}:{format_json(item, depth + 1)}" for key, item in value.items()]
        return "{" + separator + f",{separator}".join(lines) + "}"
    if all(len(json.dumps(item)) < 20 for item in value):
        return compact_text
    return "[" + separator + f",{separator}".join(format_json(item, depth + 1) for item in value) + "]"


def convert_to_builtins(value: object, *, omit_defaults: bool) -> object:
    """Convert structs to dictionaries by JSON key, and tuples to lists.

    msgspec's own conversion omits a value only if it is the default object itself, and not if it merely equals it.
    """
    if isinstance(value, msgspec.Struct):
        config = value.__struct_config__
        items = {config.tag_field: config.tag} if config.tag else {}
        for field in msgspec.structs.fields(value):
            if not omit_defaults or getattr(value, field.name) != field.default:
                items[field.encode_name] = getattr(value, field.name)
        return convert_to_builtins(items, omit_defaults=omit_defaults)
    if isinstance(value, dict):
        return {key: convert_to_builtins(item, omit_defaults=omit_defaults) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_builtins(item, omit_defaults=omit_defaults) for item in value]
    return value.value if isinstance(value, enum.Enum) else value


def list_table_names(record: dict) -> list[str]:
    """Return the names that `report --table` accepts. A table without an `id` is named after its title."""
    names = ["metrics", "findings"] if record.get("metrics") else ["findings"]
    for section in record["sections"]:
        for block in section["blocks"]:
            if block["block"] == "table":
                name = block.get("id") or "-".join(re.findall(r"\w+", block["title"].lower()))
                names.append(f"{name}-{len(names)}" if name in names else name)
    return names


def remove_timings(record: dict) -> None:
    """Remove the cells and bars of `record` that hold measured times."""
    for section in record["sections"]:
        if record["kind"] == "compare" and section["check"] == "cost":
            latency_chart, _, table = section["blocks"]
            for bar in latency_chart["bars"]:
                del bar["estimate"]
            table["rows"] = [row[:-2] for row in table["rows"]]
        if section["check"] == "latency":
            section["blocks"] = [{"block": block["block"]} for block in section["blocks"]]
        if record["kind"] == "explain" and section["check"] == "measures" and len(record.get("methods", ())) > 1:
            cost_table = section["blocks"][1]
            cost_table["rows"] = [row[:-1] for row in cost_table["rows"]]


def _are_scalars_equal(expected: object, actual: object, tolerance: float) -> bool:
    types = {type(expected), type(actual)}
    if float in types and types <= {int, float}:
        return math.isclose(expected, actual, rel_tol=tolerance, abs_tol=tolerance)
    return len(types) == 1 and expected == actual


def _round_floats(value: object) -> object:
    if isinstance(value, dict):
        return {key: _round_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_round_floats(item) for item in value]
    if isinstance(value, float):
        return round(float(f"{value:.{_SIGNIFICANT_DIGIT_COUNT}g}"), _SIGNIFICANT_DIGIT_COUNT)
    return value


def _is_prose(value: object, key: str) -> bool:
    if not isinstance(value, str) or key in _IDENTIFIER_KEYS:
        return False
    return value not in _CLASS_NAMES and not _FILE_NAME_PATTERN.fullmatch(value)


def _normalize(value: object, directory: Path, key: str = "") -> object:
    """Remove prose and machine-dependent values, and replace the path of an image in `directory` with statistics."""
    if isinstance(value, dict):
        normalized = {
            name: _normalize(item, directory, name)
            for name, item in value.items()
            if name not in _MACHINE_DEPENDENT_KEYS
        }
        return {name: item for name, item in normalized.items() if item is not _PROSE or value[name] is None}
    if isinstance(value, list):
        return [_normalize(item, directory, key) for item in value]
    if isinstance(value, str) and _CONTENT_ADDRESSED_PATTERN.fullmatch(value):
        with Image.open(directory / value) as image:
            pixels = np.asarray(image) / 255
        return [float(pixels.mean()), float(pixels.std())]
    return _PROSE if _is_prose(value, key) else value


def _summarize_json(path: Path) -> object:
    content = json.loads(path.read_bytes())
    if isinstance(content, dict) and "schema_version" in content:
        record = msgspec.json.decode(path.read_bytes(), type=RECORD_TYPES[content["kind"]])
        return _summarize_record(convert_to_builtins(record, omit_defaults=True), path)
    if isinstance(content, list) and content and all(row.keys() == content[0].keys() for row in content):
        rows = _normalize(content, path.parent)
        return [list(rows[0]), *(list(row.values()) for row in rows)]
    return _normalize(content, path.parent)


def _summarize_record(record: dict, path: Path) -> dict:
    table_shapes = {name: _export_table_shape(path, name) for name in list_table_names(record)}
    remove_timings(record)
    record.pop("explorer", None)  # it repeats the outcomes that the metrics count
    for pair in record.get("trust_pairs", ()):
        del pair["id"]  # a hash of the overlays' pixels
    for section in record["sections"]:
        for block in section["blocks"]:
            for example in block.get("examples", ()):
                example.pop("kind", None)  # a display label, unlike the `kind` of a record
    summary = _normalize(record, path.parent)
    for model_summary, model in zip(summary["provenance"]["models"], record["provenance"]["models"], strict=True):
        model_summary["recipe"] = _parse_recipe(model.get("recipe", ""))
    summary["provenance"]["settings"] = {
        key: re.sub(r"[0-9a-f]{64}", "<sha256>", value) if isinstance(value, str) else value
        for key, value in record["provenance"]["settings"].items()
    }
    return summary | {"exported_tables": table_shapes}


def _export_table_shape(record_path: Path, table_name: str) -> list[int]:
    with tempfile.TemporaryDirectory() as directory:
        rows = _read_csv(auditor.report(record_path, Path(directory) / "table.csv", table=table_name))
    return [len(rows) - 1, len(rows[0])]


def _read_csv(path: Path) -> list[list[str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def _summarize_csv(path: Path) -> list:
    header, *rows = _read_csv(path)
    if header[-1] != "onnx_audit_format":
        return [header, *([_parse_cell(cell) for cell in row] for row in rows)]
    # An exported table repeats the record, so its column sums suffice. Its last column is the schema version.
    rows = [row for row in rows if row[0] not in _MACHINE_DEPENDENT_KEYS]
    columns = [[_parse_cell(cell) for cell in column] for column in zip(*rows, strict=True)][:-1]
    return [math.fsum(cell for cell in column if not isinstance(cell, str)) for column in columns]


def _parse_cell(cell: str) -> float | str:
    try:
        return float(cell)
    except ValueError:
        return cell


def _parse_recipe(text: str) -> dict:
    return {key: value for key, value in tomllib.loads(text).items() if key != "description"}


def _summarize_recipe(path: Path) -> dict:
    return _parse_recipe(path.read_text("utf-8"))


def _summarize_junit(path: Path) -> list:
    test_cases = ElementTree.parse(path).iter("testcase")
    return [[case.get("classname"), *(child.tag for child in case)] for case in test_cases]


def _summarize_saliency(path: Path) -> dict:
    """Return each array's shape, and each map's block means relative to its largest magnitude."""
    summary = {}
    with np.load(path) as archive:
        for name, maps in archive.items():
            block_means = []
            for saliency_map in maps:
                scaled_map = saliency_map / (np.abs(saliency_map).max() or 1)
                block_means.append(
                    [
                        float(block.mean())
                        for band in np.array_split(scaled_map, _SALIENCY_GRID_SIZE)
                        for block in np.array_split(band, _SALIENCY_GRID_SIZE, axis=1)
                    ]
                )
            peaks = [float(np.abs(saliency_map).max()) for saliency_map in maps]
            summary[name] = {"shape": list(maps.shape), "peaks": peaks, "block_means": block_means}
    return summary


def _summarize_model(path: Path) -> dict:
    model = onnx.load(path)
    arrays = [onnx.numpy_helper.to_array(initializer) for initializer in model.graph.initializer]
    return {
        "metadata_keys": sorted(entry.key for entry in model.metadata_props),
        "weight_norms": sorted(float(np.linalg.norm(array)) for array in arrays if array.dtype.kind == "f"),
    }


_SUMMARIZERS = {
    ".csv": _summarize_csv,
    ".json": _summarize_json,
    ".npz": _summarize_saliency,
    ".onnx": _summarize_model,
    ".toml": _summarize_recipe,
    ".xml": _summarize_junit,
}
