"""Reads the metadata of an Ultralytics export, in which each value is the `str` of a Python object."""

import ast
import math

from auditor.adapters.export_configs.base import ExportConfig, list_output_widths
from auditor.adapters.model_file import ModelFile
from auditor.adapters.preprocessing import MAX_INPUT_SIDE, find_image_input
from auditor.adapters.recipe import OutputSelector

_MAX_PAIR_CHARACTERS = 40
_ORIENTED_ROW_LENGTH = 7


def read_ultralytics_config(file: ModelFile) -> ExportConfig | None:
    """Return the input size and the task's settings. The built-in recipes' signatures identify the family."""
    task = file.metadata.get("task")
    size = _parse_integer_pair(file, "imgsz")
    if not (size or task in ("classify", "detect", "obb", "pose", "segment")):
        return None
    values: dict[str, object] = {"input.size": size} if size else {}
    if task == "classify":
        height, width = size or find_image_input(file).size
        if height != width:
            values["input.resize"] = "stretch"
        return ExportConfig(recipe_names=("yolov8-cls",), values=values)
    if task == "pose" and (keypoint_shape := _parse_integer_pair(file, "kpt_shape")):
        columns = (4, -math.prod(keypoint_shape))
        values["output.classes"] = OutputSelector(output=0, channels_first=True, columns=columns)
        return ExportConfig(recipe_names=("yolov8-pose",), values=values)
    if task == "obb":
        recipe_name = "yolo-end2end-obb" if _ORIENTED_ROW_LENGTH in list_output_widths(file) else "yolov8-obb"
        return ExportConfig("metadata `task` is 'obb'", (recipe_name,), values)
    return ExportConfig(values=values)


def _parse_integer_pair(file: ModelFile, key: str) -> tuple[int, int] | None:
    try:
        first, second = ast.literal_eval(file.metadata.get(key, "")[:_MAX_PAIR_CHARACTERS])
    except SyntaxError, TypeError, ValueError:
        return None
    is_valid = all(isinstance(value, int) and 0 < value <= MAX_INPUT_SIDE for value in (first, second))
    return (first, second) if is_valid else None
