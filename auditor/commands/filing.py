"""The identifiers under which the user files a report."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from msgspec.structs import replace

from auditor.core.errors import ParameterError, format_parameter
from auditor.reports.records.provenance import Provenance

PerModelText = str | Sequence[str]
"""One value for all models, or one for each."""


@dataclass(frozen=True)
class Filing:
    vendors: tuple[str, ...]
    """One for each model."""
    model_versions: tuple[str, ...]
    report_id: str

    @classmethod
    def from_arguments(
        cls, model_count: int, vendor: PerModelText, model_version: PerModelText, report_id: str
    ) -> Self:
        """Raise `ParameterError` if a sequence has neither one entry nor `model_count`."""
        return cls(
            _broadcast_text(vendor, model_count, "vendor"),
            _broadcast_text(model_version, model_count, "model_version"),
            report_id.strip(),
        )

    def add_to_provenance(self, provenance: Provenance) -> Provenance:
        entries = zip(provenance.models, self.vendors, self.model_versions, strict=True)
        models = tuple(replace(model, vendor=vendor, version=version) for model, vendor, version in entries)
        return replace(provenance, models=models, report_id=self.report_id)


def _broadcast_text(text: PerModelText, model_count: int, parameter_name: str) -> tuple[str, ...]:
    values = (text,) if isinstance(text, str) else tuple(text) or ("",)
    if len(values) not in (1, model_count):
        cause = f"expected one value, or one for each of {model_count} models, got {len(values)}"
        raise ParameterError(format_parameter(parameter_name), cause, "Pass an empty one for a model that has none.")
    return tuple(value.strip() for value in values) * (model_count // len(values))
