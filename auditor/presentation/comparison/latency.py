"""Presents the `cost` section of a comparison."""

from auditor.checks.not_assessed import NotAssessedReason
from auditor.comparison.base import ComparisonContext
from auditor.comparison.latency import LatencyComparison, LatencyReason, ModelCost
from auditor.core.estimate import Estimate
from auditor.presentation.checks.base import CheckReport, Presenter
from auditor.presentation.comparison.base import format_model_title
from auditor.presentation.figures import FigureBuilder
from auditor.reports.records.blocks import Bar, BarChart, Cell, Column, Table


class LatencyPresenter(Presenter[ComparisonContext, LatencyComparison]):
    title = "Latency and size"

    def present(self, result: LatencyComparison, context: ComparisonContext, figures: FigureBuilder) -> CheckReport:
        costs = {format_model_title(cost.model): cost for cost in result.costs}
        latencies = tuple(Bar(title, Estimate(cost.median_ms)) for title, cost in costs.items())
        sizes = tuple(
            Bar(title, Estimate(_to_millions(cost.size_bytes))) for title, cost in costs.items() if cost.size_bytes
        )
        return CheckReport(
            introduction=f"Each model took {result.image_count} images one at a time, on {result.device_name}, from "
            "decoded pixels to final predictions. Timings hold for this machine and its load, so measure on the "
            "deployment’s.",
            blocks=(
                BarChart(
                    title="Latency", note="Median milliseconds per image.", bars=latencies, style="number", top=None
                ),
                *([BarChart(title="Size", note="Megabytes.", bars=sizes, style="number", top=None)] if sizes else []),
                _build_cost_table(result),
            ),
            summary=" ".join(
                f"On this machine, {candidate.name} {_describe_ratio(ratio)} as {result.costs[0].model.name}."
                for candidate, ratio in result.latency_ratios.items()
            ),
        )

    def describe_reason(self, reason: NotAssessedReason) -> str:
        if reason is LatencyReason.NO_RUNNABLE_MODEL:
            return "A results file does not show a model’s latency or size."
        return super().describe_reason(reason)


def _build_cost_table(result: LatencyComparison) -> Table:
    return Table(
        id="speed-and-size",
        title="Latency and size",
        columns=(
            Column("Model"),
            Column("Input"),
            Column("Weights (millions)", "number"),
            Column("File (MB)", "number"),
            Column("Median (ms)", "number"),
            Column("90th percentile (ms)", "number"),
        ),
        rows=tuple(
            (
                format_model_title(cost.model),
                *_describe_graph(cost),
                cost.median_ms,
                cost.p90_ms,
            )
            for cost in result.costs
        ),
    )


def _describe_graph(cost: ModelCost) -> tuple[Cell, ...]:
    """A Python function has no file, and no known input size."""
    if not cost.size_bytes:
        return None, None, None
    input_size = f"{cost.input_size[1]} × {cost.input_size[0]}"
    return input_size, _to_millions(cost.weight_count), _to_millions(cost.size_bytes)


def _describe_ratio(latency_ratio: float) -> str:
    if latency_ratio > 1:
        return f"takes {latency_ratio:.1f} times as long"
    return f"is {1 / latency_ratio:.1f} times as fast"


def _to_millions(count: int) -> float:
    return round(count / 1e6, 4)


PRESENTER = LatencyPresenter()
