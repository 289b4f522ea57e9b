"""Presents the `latency` check."""

from auditor.checks.base import CheckContext
from auditor.checks.latency import LatencyResult
from auditor.presentation.checks.base import CheckReport, Presenter
from auditor.presentation.figures import FigureBuilder
from auditor.reports.records.blocks import KeyValueList


class LatencyPresenter(Presenter[CheckContext, LatencyResult]):
    title = "Latency"

    def present(self, result: LatencyResult, context: CheckContext, figures: FigureBuilder) -> CheckReport:
        median = result.median_ms
        interval = "" if median.low is None else f" (95% interval: {median.low:,.2f} to {median.high:,.2f})"
        facts = (
            ("Median", f"{median.value:,.2f} ms{interval}"),
            ("90th percentile", f"{result.p90_ms:,.2f} ms"),
            ("Timed runs", str(result.run_count)),
            ("Device", result.device_name),
            ("CPU threads", str(result.thread_count)),
        )
        return CheckReport(
            introduction="The time for one image at a time: preprocessing, inference and decoding, without reading the "
            "file. It holds for this machine and its load, and differs between runs.",
            blocks=(KeyValueList(title="Time per image", facts=facts),),
            metrics={"latency_ms": median},
        )


PRESENTER = LatencyPresenter()
