"""Finds the exporter's configuration of a model, in order of precedence."""

from auditor.adapters.export_configs.base import ExportConfig
from auditor.adapters.export_configs.hugging_face import read_hugging_face_config
from auditor.adapters.export_configs.paddle import read_paddle_config
from auditor.adapters.export_configs.rf_detr import read_rf_detr_config
from auditor.adapters.export_configs.ultralytics import read_ultralytics_config
from auditor.adapters.model_file import ModelFile

_READERS = (read_rf_detr_config, read_ultralytics_config, read_paddle_config, read_hugging_face_config)


def read_export_config(file: ModelFile) -> ExportConfig:
    """Return what the metadata of `file` states, or else what a configuration file that belongs to it does.

    Raises:
        ExportConfigError: If such a configuration is too large, malformed or out of range.
    """
    return next(filter(None, (read_config(file) for read_config in _READERS)), ExportConfig())
