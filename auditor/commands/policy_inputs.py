"""Reads a policy, and the groups that its keys may name."""

from collections.abc import Sequence
from pathlib import Path

from auditor.checks.slices import SLICE_BINS
from auditor.commands.options import CommandOptions
from auditor.commands.sources import load_dataset
from auditor.core.errors import DataError
from auditor.datasets import Dataset
from auditor.datasets.groups import Groups, read_groups
from auditor.policy.loading import Policy, read_policy
from auditor.policy.metric_keys import MetricKeys


def load_policy(
    policy_path: Path,
    data_path: Path,
    image_directory: Path | None,
    options: CommandOptions,
    split: str | None,
    groups_path: Path | None,
    comparison_check_names: Sequence[str] | None = None,
) -> Policy:
    def build_metric_keys() -> MetricKeys:
        """A class or group whose images are all missing must still be matched by a wildcard."""
        dataset = load_dataset(data_path, image_directory, options, split=split, require_images=False)
        return MetricKeys(dataset.class_names, load_groups(groups_path, dataset, validate_coverage=False))

    return read_policy(policy_path, build_metric_keys, comparison_check_names)


def load_groups(path: Path | None, dataset: Dataset, *, validate_coverage: bool = True) -> Groups:
    groups = {} if path is None else read_groups(path, dataset, validate_coverage=validate_coverage)
    if reserved_names := groups.keys() & SLICE_BINS.keys():
        raise DataError(path, f"the audit has a slice of its own called {min(reserved_names)!r}", "Rename that column.")
    return groups
