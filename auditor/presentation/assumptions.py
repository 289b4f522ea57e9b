"""Presents the settings that an audit depends on, and how far the unknown ones move its metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from auditor.core.assumptions import Assumption
from auditor.core.text import format_list
from auditor.reports.records.audit import AssumptionEntry
from auditor.reports.records.blocks import AnyBlock, Column, Table
from auditor.reports.records.record import Section

_INTRODUCTION = (
    "What the results depend on. Labels can verify what the network needs, but not what the deployment chose, so no "
    "such setting is selected by its score. A policy rule passes only if it holds for every alternative listed here."
)


@dataclass(frozen=True)
class Sensitivity:
    assumptions: Sequence[Assumption] = ()
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """The lowest and highest value of each metric that an alternative changes."""
    sampled_image_count: int | None = None
    """The number of images on which the ranges were estimated. None if they were measured on all."""


def build_assumption_entries(assumptions: Sequence[Assumption]) -> tuple[AssumptionEntry, ...]:
    return tuple(
        AssumptionEntry(
            item.aspect, item.source.basis, item.source, item.value, tuple(other.value for other in item.alternatives)
        )
        for item in assumptions
    )


def build_assumptions_section(sensitivity: Sensitivity, values: Mapping[str, float]) -> Section:
    """Build the section. `values` holds the audit's metrics, by key."""
    blocks: list[AnyBlock] = [
        Table(
            id="assumptions",
            title="Settings",
            note="`--recipe` and `--threshold` state the deployment’s own.",
            columns=tuple(map(Column, ("Setting", "Value", "Basis", "Source", "Alternatives"))),
            rows=tuple(
                (entry.aspect.value, entry.value, entry.basis.value, entry.source.value, "; ".join(entry.alternatives))
                for entry in build_assumption_entries(sensitivity.assumptions)
            ),
        )
    ]
    if rows := tuple((key, values[key], *limits) for key, limits in sensitivity.ranges.items() if "/" not in key):
        open_aspects = format_list((item.aspect for item in sensitivity.assumptions if item.alternatives), 9)
        note = f"Over every combination of {open_aspects}. This is no confidence interval."
        if sensitivity.sampled_image_count:
            note += f" The changes were measured on {sensitivity.sampled_image_count:,} random images."
        columns = (Column("Metric"), *(Column(title, "score") for title in ("As assumed", "Lowest", "Highest")))
        blocks.append(Table(id="ranges", title="Range over the alternatives", note=note, columns=columns, rows=rows))
    return Section("assumptions", "Assumptions", _INTRODUCTION, tuple(blocks))
