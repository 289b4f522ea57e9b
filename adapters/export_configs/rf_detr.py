"""Reads the JSON object that RF-DETR writes to an export's metadata."""

from typing import Annotated

import msgspec

from auditor.adapters.class_names import RF_DETR_METADATA_KEY, parse_metadata_class_names
from auditor.adapters.export_configs.base import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    ChannelValues,
    ExportConfig,
    build_input_values,
    convert_normalization,
    translate_config_errors,
)
from auditor.adapters.model_file import ModelFile
from auditor.adapters.recipe import MAX_DETECTION_LIMIT, OutputSelector


class _OutputNames(msgspec.Struct):
    pred_boxes: str | int = "dets"
    pred_logits: str | int = "labels"


class _Metadata(msgspec.Struct):
    input_shape: tuple[int, int, int, int] | None = None
    outputs: _OutputNames = msgspec.field(default_factory=_OutputNames)
    means: ChannelValues = IMAGENET_MEAN
    stds: ChannelValues = IMAGENET_STD
    pixel_scale: float = 1 / 255
    resize_antialias: bool = False
    num_select: Annotated[int, msgspec.Meta(ge=0, le=MAX_DETECTION_LIMIT)] = 0


def read_rf_detr_config(file: ModelFile) -> ExportConfig | None:
    """Return the preprocessing and outputs in the metadata, or None if the file has no such entry."""
    if RF_DETR_METADATA_KEY not in file.metadata:
        return None
    source_name = f"metadata `{RF_DETR_METADATA_KEY}`"
    with translate_config_errors(file.path, f"its {source_name}"):
        metadata = msgspec.json.decode(file.metadata[RF_DETR_METADATA_KEY], type=_Metadata)
        fields = convert_normalization(metadata.means, metadata.stds, metadata.pixel_scale) | {
            "channels": "rgb",
            "resize": "stretch",
            "interpolation": "pillow-linear" if metadata.resize_antialias else "linear",
        }
        if metadata.input_shape:
            fields["size"] = metadata.input_shape[2:]
        values = build_input_values(file, fields) or {}
    # A fine-tuned model has one more logit than it has classes.
    class_count = len(parse_metadata_class_names(file))
    class_columns = (0, class_count) if class_count else ()
    values["output.boxes"] = OutputSelector(output=metadata.outputs.pred_boxes)
    values["output.classes"] = OutputSelector(output=metadata.outputs.pred_logits, columns=class_columns)
    if metadata.num_select:
        values["output.max_detections"] = metadata.num_select
    return ExportConfig(source_name, ("rf-detr",), values)
