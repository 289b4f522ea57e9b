"""A recipe that fits a file, and the evidence for it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from auditor.adapters.class_names import parse_metadata_class_names
from auditor.adapters.onnx_model import (
    AnyModel,
)
from auditor.core.assumptions import Aspect, Source


@dataclass(frozen=True, eq=False)
class RecipeMatch:
    """A recipe that can decode a file's outputs. Its preprocessing may still be wrong."""

    model: AnyModel
    signature_evidence: tuple[str, ...]
    """Descriptions of the conditions in the family signature. Empty unless the file meets them all."""
    is_declared: bool = False
    """Whether the user specified the recipe."""
    sources: Mapping[Aspect, Source] = field(default_factory=dict)
    """The source of each aspect that is known without labels. The model's recipe already has those values."""
    is_from_export_config: bool = False
    """Whether the exporter's configuration identifies the recipe's family."""

    @property
    def is_recognized(self) -> bool:
        return bool(self.signature_evidence)

    @property
    def is_recognized_by_metadata(self) -> bool:
        signature = self.model.recipe.recognise
        if self.is_from_export_config or signature is None or not self.is_recognized:
            return self.is_from_export_config
        return bool(signature.metadata or parse_metadata_class_names(self.model.file))
