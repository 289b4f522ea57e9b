"""The keys that an audit's `metrics` can contain for a dataset. They are known before the model runs."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from auditor.checks.error_analysis import COST_METRIC_KEYS
from auditor.checks.slices import SLICE_BINS
from auditor.datasets.class_merging import MERGED_NAME_SEPARATOR
from auditor.datasets.groups import Groups
from auditor.evaluation.metric_table import COUNT_METRICS, FALSE_POSITIVE_RATE_METRIC
from auditor.interventions.corruptions import CORRUPTIONS, STRENGTHS
from auditor.metrics.coco import SHAPE_METRIC_KEYS

EXACT_METRIC_KEYS = ("images", "data_problems", "duplicate_images", "leaked_images", "part_pairs", "threshold")
"""Facts about the sample and the settings, which hold however little the model's metrics can be trusted."""
LATENCY_KEY = "latency_ms"
_UNBOUNDED_METRICS = (*EXACT_METRIC_KEYS, *COUNT_METRICS, FALSE_POSITIVE_RATE_METRIC, LATENCY_KEY)
_LOWER_IS_BETTER_METRICS = (
    *("false_positives", "false_negatives", FALSE_POSITIVE_RATE_METRIC, LATENCY_KEY, "calibration_error"),
    *("data_problems", "duplicate_images", "leaked_images", "unlabelled", "shortcut_drop", "context_drop"),
    *COST_METRIC_KEYS.values(),
)

CLASS_MEAN_KEYS = (
    *("AP", "AP50", "AP75", "AR1", "AR10", "AR100", "AP_shared", "AP50_shared", "AP50_open_images"),
    *(f"{metric}_{size}" for metric in ("AP", "AR") for size in ("small", "medium", "large")),
    *SHAPE_METRIC_KEYS,
    *("AP_uncapped", "AP50_uncapped", "mAP", "balanced_accuracy", "f1_macro", "auroc"),
)
"""Means over classes, in which a rare class weighs as much as a common one."""
POOLED_KEYS = ("recall", "precision", "top1", "top5", "top1_shared")
"""Fractions of the items of all classes together."""

_OVERALL_KEYS_BY_CHECK = {
    "accuracy": (*CLASS_MEAN_KEYS, *POOLED_KEYS, *COUNT_METRICS, FALSE_POSITIVE_RATE_METRIC, "f1", "threshold"),
    "latency": (LATENCY_KEY,),
    "errors": tuple(COST_METRIC_KEYS.values()),
    "labels": ("part_pairs", "unlabelled", "AP_with_ignore_regions", "AP50_with_ignore_regions"),
    "robustness": (
        "robustness",
        *(f"robustness/{corruption}/{strength}" for corruption in CORRUPTIONS for strength in STRENGTHS),
    ),
    "calibration": ("calibration_error",),
    "data": ("images", "data_problems", "duplicate_images", "leaked_images"),
}
PER_CLASS_METRICS = (
    *("AP", "AP50", "recall", "precision", "f1", "auroc", "specificity", "threshold"),
    *(*COUNT_METRICS, FALSE_POSITIVE_RATE_METRIC, *SHAPE_METRIC_KEYS),
)
_PER_SLICE_METRICS = ("recall", "top1")
_CHECK_BY_CONDITIONAL_METRIC = {"unlabelled": "labels", "shortcut_drop": "shortcuts", "context_drop": "context"}
"""Metrics that exist only for the classes, or class pairs, that their check selects for testing."""


@dataclass(frozen=True, eq=False)
class MetricKeys:
    """The metric keys of a dataset. A key is `METRIC` or `METRIC/QUALIFIER`, and a qualifier may contain `*`."""

    class_names: Sequence[str] = ()
    groups: Groups = field(default_factory=dict)

    @cached_property
    def check_by_key(self) -> dict[str, str]:
        """The name of the check that computes each key, except for the conditional metrics."""
        slices = [(name, value) for name, values in SLICE_BINS.items() for value in values]
        for name, value_by_image in self.groups.items():
            slices += [(name, value) for value in sorted(set(value_by_image.values()))]
        return (
            {key: check for check, keys in _OVERALL_KEYS_BY_CHECK.items() for key in keys}
            | {f"{metric}/{name}": "accuracy" for metric in PER_CLASS_METRICS for name in self.class_names}
            | {f"{metric}/{name}={value}": "slices" for metric in _PER_SLICE_METRICS for name, value in slices}
        )

    def find_check(self, pattern: str) -> str | None:
        """Return the name of the check that computes a key or wildcard, or None if no audit of the dataset can."""
        metric, _, qualifier = pattern.partition("/")
        if metric in _CHECK_BY_CONDITIONAL_METRIC and qualifier:
            is_valid = qualifier == "*" or self._is_class_qualifier(qualifier, is_pair=metric == "context_drop")
            return _CHECK_BY_CONDITIONAL_METRIC[metric] if is_valid else None
        if metric in PER_CLASS_METRICS and self._split_merged_name(qualifier):
            return "accuracy"
        return next((self.check_by_key[key] for key in self.expand_wildcard(pattern) if key in self.check_by_key), None)

    def expand_wildcard(self, pattern: str, measured_keys: Collection[str] = ()) -> list[str]:
        """Return the keys that `pattern` matches. A literal key matches itself.

        Args:
            pattern: A key, with or without wildcards.
            measured_keys: The keys that the audit produced. A conditional metric is matched against these, and a
                merged class among them replaces its subclasses, which have only a recall.
        """
        metric, _, qualifier = pattern.partition("/")
        if "*" not in qualifier or pattern in self.check_by_key:
            return [pattern]
        if qualifier == "*" and metric in PER_CLASS_METRICS:
            measured_names = (key.removeprefix(f"{metric}/") for key in measured_keys if metric != "recall")
            merged_names = {member: name for name in measured_names for member in self._split_merged_name(name)}
            return list(dict.fromkeys(f"{metric}/{merged_names.get(name, name)}" for name in self.class_names))
        return filter_keys(pattern, measured_keys if metric in _CHECK_BY_CONDITIONAL_METRIC else self.check_by_key)

    def _split_merged_name(self, name: str) -> list[str]:
        """Return the classes that `name` joins, as `crack + hole` does. The result is empty for any other name."""
        members = name.split(MERGED_NAME_SEPARATOR)
        is_merged = len(members) > 1 and name not in self.class_names and set(members) <= set(self.class_names)
        return members if is_merged else []

    def _is_class_qualifier(self, qualifier: str, *, is_pair: bool) -> bool:
        valid_names = {*self.class_names, "*"}
        if not is_pair:
            return qualifier in valid_names
        # A class name may contain a slash, so each slash is a possible separator.
        pairs = ((qualifier[: slash.start()], qualifier[slash.end() :]) for slash in re.finditer("/", qualifier))
        return any(valid_names.issuperset(pair) for pair in pairs)


def get_metric_name(key: str) -> str:
    """Return `key` without its qualifier."""
    return key.partition("/")[0]


def is_exact(key: str) -> bool:
    return get_metric_name(key) in EXACT_METRIC_KEYS


def has_interval(key: str) -> bool:
    """Return whether the metric has a confidence interval on a sample that is large enough."""
    return not is_exact(key) and get_metric_name(key) not in COUNT_METRICS


def is_fraction(key: str) -> bool:
    """Return whether the metric is at most 1."""
    return get_metric_name(key) not in _UNBOUNDED_METRICS


def is_lower_better(key: str) -> bool:
    return get_metric_name(key) in _LOWER_IS_BETTER_METRICS


def filter_keys(pattern: str, keys: Iterable[str]) -> list[str]:
    """Return the `keys` that match `pattern`. Only `*` is special, because class names may contain `[`, `]` and `?`."""
    regex = re.compile(".*".join(map(re.escape, re.split(r"\*+", pattern))), re.DOTALL)
    return [key for key in keys if regex.fullmatch(key)]
