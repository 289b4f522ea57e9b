"""The accuracy metrics of an evaluation, by name and class."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from auditor.core.estimate import Estimate
from auditor.stats.bootstrap import ResampledMetric, compute_bootstrap_interval, compute_event_rate_interval

COUNT_METRICS = ("true_positives", "false_positives", "false_negatives")
"""They describe the sample and not a population, so they have no confidence interval."""
FALSE_POSITIVE_RATE_METRIC = "false_positives_per_image"


class MetricId(NamedTuple):
    name: str
    class_index: int | None = None
    """None for a metric of all classes."""


type MetricTable = dict[MetricId, ResampledMetric]
"""A metric that is undefined on the observed sample is absent."""


def estimate_metrics(table: MetricTable) -> dict[MetricId, Estimate]:
    """Return each metric with the 95% interval that suits its range."""
    return {metric_id: _estimate_metric(metric_id.name, metric) for metric_id, metric in table.items()}


def index_by_key[Value](values: Mapping[MetricId, Value], class_names: Sequence[str]) -> dict[str, Value]:
    """Replace each id by its key in a record and a policy: `METRIC` or `METRIC/CLASS`."""
    return {
        name if class_index is None else f"{name}/{class_names[class_index]}": value
        for (name, class_index), value in values.items()
    }


def format_recall_key(subclass_name: str) -> str:
    """Return the key of a subclass's recall. It has no class index, so this is also the name of its `MetricId`."""
    return f"recall/{subclass_name}"


def _estimate_metric(name: str, metric: ResampledMetric) -> Estimate:
    if name in COUNT_METRICS:
        return Estimate(int(metric.values[0]))
    if name == FALSE_POSITIVE_RATE_METRIC:
        return compute_event_rate_interval(*metric)
    return compute_bootstrap_interval(*metric)
