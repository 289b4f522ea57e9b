"""Parses and validates a policy file."""

import difflib
import math
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec

from auditor.checks.registry import CHECKS
from auditor.core.errors import DataError
from auditor.core.files import get_display_name
from auditor.core.limited_read import read_text_file
from auditor.core.text import format_list
from auditor.policy.metric_keys import MetricKeys, filter_keys, is_fraction
from auditor.reports.records.record import SEVERITIES, Severity

_MAX_POLICY_MB = 1
_MIN_SUGGESTION_SIMILARITY = 0.7
_SYNTAX_HINT = 'Under [min] or [max], write lines such as AP50 = 0.6 and "AP50/person" = 0.7. See docs/policies.md.'


class FindingLimits(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The `[findings]` table: the maximum count of findings of each severity or worse."""

    critical: int | None = None
    major: int | None = None
    minor: int | None = None
    info: int | None = None
    checks: tuple[str, ...] = ()
    """The checks whose findings are counted. Empty means all."""

    @property
    def max_counts(self) -> dict[Severity, int]:
        """The limits that are set, in descending order of severity."""
        return {severity: limit for severity in SEVERITIES if (limit := getattr(self, severity)) is not None}


class PolicyConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The content of a policy file."""

    min: dict[str, float] = {}
    max: dict[str, float] = {}
    max_drop: dict[str, float] = {}
    """Only in a comparison: the largest loss against the baseline."""
    findings: FindingLimits = FindingLimits()
    comparison_mode: Literal["value", "interval"] = msgspec.field(default="value", name="judge")
    """Whether the point estimate must meet a bound, or its whole 95% confidence interval."""
    skip: tuple[str, ...] = ()
    """Keys that wildcards exclude."""


@dataclass(frozen=True, eq=False)
class Policy:
    """A validated policy, with the name and text of its file."""

    name: str
    text: str
    config: PolicyConfig
    metric_keys: MetricKeys


def read_policy(
    path: Path, load_metric_keys: Callable[[], MetricKeys], comparison_check_names: Sequence[str] | None = None
) -> Policy:
    """Read and validate a policy.

    Args:
        path: A TOML file.
        load_metric_keys: Returns the dataset's metric keys. It reads the annotations, so it is called only if the
            policy refers to classes or slices.
        comparison_check_names: For a comparison, the checks that `[findings]` may name. None for an audit.

    Raises:
        DataError: If the file is invalid, or has a rule that cannot be evaluated or cannot fail.
    """
    text = read_text_file(path, _MAX_POLICY_MB)
    try:
        document = tomllib.loads(text)
        _require_numeric_bounds(document)
        config = msgspec.convert(document, PolicyConfig)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise DataError(path, f"invalid policy: {error}", _SYNTAX_HINT) from None
    if "max_drop" in document and comparison_check_names is None:
        cause = "[max_drop] bounds a loss against a baseline, and an audit has no baseline"
        raise DataError(path, cause, "Use `onnx-audit compare BASELINE CANDIDATE DATA --policy`, or remove the table.")
    _validate_finding_limits(path, config, comparison_check_names or [check.name for check in CHECKS])
    has_qualified_key = any("/" in key for key in (*config.min, *config.max, *config.max_drop, *config.skip))
    metric_keys = load_metric_keys() if has_qualified_key else MetricKeys()
    _validate_metric_bounds(path, config, metric_keys)
    _validate_metric_bounds(path, PolicyConfig(max=config.max_drop), metric_keys)
    return Policy(get_display_name(path), text, config, metric_keys)


def _require_numeric_bounds(document: dict[str, Any]) -> None:
    """msgspec rejects the same values, but its message omits the key."""
    for table in (document.get("min"), document.get("max"), document.get("max_drop")):
        if not isinstance(table, dict):
            continue
        for key, bound in table.items():
            if type(bound) not in (int, float):
                raise ValueError(f"expected a number as the bound of {key!r}, got {bound!r}")


def _validate_finding_limits(path: Path, config: PolicyConfig, check_names: Sequence[str]) -> None:
    limits = config.findings
    if not (limits.max_counts or config.min or config.max or config.max_drop):
        raise DataError(path, "expected a rule under [min], [max] or [findings], got none", _SYNTAX_HINT)
    if limits.checks and not limits.max_counts:
        raise DataError(path, "[findings] has `checks` but no limit for any severity", _SYNTAX_HINT)
    for severity, max_count in limits.max_counts.items():
        if max_count < 0:
            cause = f"expected a non-negative count for {severity!r} under [findings], got {max_count}"
            raise DataError(path, cause, "Write 0 to allow none.")
    for name in limits.checks:
        if name not in check_names:
            raise DataError(path, f"unknown check {name!r}", f"The checks are {format_list(check_names, 20)}.")


def _validate_metric_bounds(path: Path, config: PolicyConfig, metric_keys: MetricKeys) -> None:
    for key, bound in (*config.min.items(), *config.max.items()):
        if metric_keys.find_check(key) is None:
            raise _build_unknown_key_error(path, key, metric_keys)
        maximum = config.max.get(key)
        if maximum is not None and maximum > 1 and is_fraction(key):
            cause = f"expected a maximum of at most 1 for {key!r}, got {maximum:g}"
            raise DataError(path, cause, "Write a fraction as 0.6, not as 60.")
        if not math.isfinite(bound):
            raise DataError(path, f"expected a finite bound for {key!r}, got {bound:g}", "Write a number such as 0.6.")
        if maximum is not None and bound > maximum:
            cause = f"the minimum of {key!r}, {bound:g}, exceeds its maximum, {maximum:g}"
            raise DataError(path, cause, "Correct one of them.")
    for pattern in config.skip:
        if metric_keys.find_check(pattern) is None and not filter_keys(pattern, metric_keys.check_by_key):
            raise _build_unknown_key_error(path, pattern, metric_keys)


def _build_unknown_key_error(path: Path, key: str, metric_keys: MetricKeys) -> DataError:
    key_by_casefold = {valid_key.casefold(): valid_key for valid_key in metric_keys.check_by_key}
    matches = difflib.get_close_matches(key.casefold(), key_by_casefold, n=1, cutoff=_MIN_SUGGESTION_SIMILARITY)
    suggestion = f"The closest match is {key_by_casefold[matches[0]]!r}. " if matches else ""
    return DataError(path, f"unknown metric {key!r} for this dataset", f"{suggestion}docs/policies.md lists the keys.")
