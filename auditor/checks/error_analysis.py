"""The types of error that a model makes: TIDE costs, miss reasons and class confusions."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from auditor.checks.base import Check, CheckContext
from auditor.checks.confusions import Confusions, find_classifier_confusions, find_detector_confusions
from auditor.checks.error_listing import ErrorListing, list_errors
from auditor.core.arrays import Floats, Ints
from auditor.core.estimate import Estimate
from auditor.core.severity import Severity
from auditor.evaluation.detection import DetectionEvaluation
from auditor.evaluation.miss_reasons import MissReason
from auditor.evaluation.single_label import SingleLabelEvaluation
from auditor.metrics.tide import TideErrorType, compute_error_costs
from auditor.stats.bootstrap import (
    compute_bootstrap_interval,
    compute_difference_interval,
    compute_resampled_sum,
    divide_or_nan,
)
from auditor.stats.bounds import compute_score_bounds, estimate_bias, estimate_resolution
from auditor.stats.significance import compute_z_score

COST_METRIC_KEYS: dict[int, str] = {
    TideErrorType.CLASSIFICATION: "cost_class",
    TideErrorType.LOCALIZATION: "cost_box",
    TideErrorType.BOTH: "cost_both",
    TideErrorType.DUPLICATE: "cost_duplicate",
    TideErrorType.BACKGROUND: "cost_background",
    TideErrorType.MISSED: "cost_miss",
}
"""By TIDE error type."""

_MINOR_COST = 0.02
_MAJOR_COST = 0.05
_MAX_TIED_TYPE_COUNT = 3


class ErrorAnalysisReason(enum.Enum):
    MULTI_LABEL = enum.auto()
    """A comparison has no confusions to compare."""


class Coverage(enum.Enum):
    """Where the confidence interval of a fraction lies relative to one half."""

    MINORITY = enum.auto()
    INCONCLUSIVE = enum.auto()
    MAJORITY = enum.auto()


@dataclass(frozen=True, eq=False)
class CostliestErrors:
    severity: Severity
    error_types: tuple[int, ...]
    """The costliest type, then those whose cost is within one standard error of it."""
    image_indexes: Ints
    """The image of each error of the costliest type, with the most confident or the largest first."""


@dataclass(frozen=True, eq=False)
class ProposalCoverage:
    """How many of the missed objects had a proposal."""

    severity: Severity
    coverage: Coverage
    fraction: Estimate
    image_indexes: Ints
    """The image of each missed object that had a proposal, with the best-scored proposal first."""


@dataclass(frozen=True)
class DetectorErrors:
    cost_by_type: dict[int, Estimate]
    """The gain in AP50 from correcting only the errors of one TIDE type."""
    ranked_error_types: tuple[int, ...]
    """In descending order of cost."""
    costliest_errors: CostliestErrors | None
    """None if every cost is small."""
    miss_count_by_reason: dict[MissReason, int]
    """Every reason but `DETECTED`."""
    proposal_coverage: ProposalCoverage | None
    """None if the proposals are not visible, or too few images have a miss."""
    confusions: Confusions
    errors: ErrorListing


@dataclass(frozen=True)
class ClassifierErrors:
    confusions: Confusions | None
    """None for a multi-label classifier, which does not choose between classes."""
    errors: ErrorListing


type ErrorAnalysisResult = DetectorErrors | ClassifierErrors


def check_errors(context: CheckContext) -> ErrorAnalysisResult:
    evaluation = context.evaluation
    match evaluation:
        case DetectionEvaluation():
            return _analyze_detector_errors(evaluation)
        case SingleLabelEvaluation():
            return ClassifierErrors(find_classifier_confusions(evaluation), list_errors(evaluation))
    return ClassifierErrors(None, list_errors(evaluation))


def estimate_error_costs(evaluation: DetectionEvaluation, resampled_costs: Sequence[Floats]) -> dict[int, Estimate]:
    """Return the interval of each of `resampled_costs`, which is the output of `compute_error_costs`, by error type."""
    ap50, image_count = evaluation.class_items.compute_mean(evaluation.class_metrics)
    resolution = estimate_resolution(ap50, image_count)
    costs = {}
    for error_type, resampled in enumerate(resampled_costs):
        cost = compute_difference_interval(resampled, image_count, resolution)
        if cost.low is not None and cost.high is not None:
            # A sample with fewer errors also has less variance, which only a score interval allows for.
            high = max(cost.high, compute_score_bounds(resampled, image_count).high)
            # AP50's upward bias hides part of each cost, in proportion to its share of the error.
            high += max(estimate_bias(ap50), 0) * min(cost.value / max(1 - float(ap50[0]), 1e-9), 1)
            cost = Estimate.from_interval(cost.value, max(cost.low, 0), min(high, 1))
        costs[error_type] = cost
    return costs


def _analyze_detector_errors(evaluation: DetectionEvaluation) -> DetectorErrors:
    evaluator = evaluation.evaluator
    resampled_costs = compute_error_costs(evaluator, evaluation.tide_errors)
    cost_by_type = estimate_error_costs(evaluation, resampled_costs)
    ranked_types = tuple(sorted(cost_by_type, key=lambda error_type: -cost_by_type[error_type].value))

    costliest_errors = None
    costliest_type = ranked_types[0]
    if (max_cost := cost_by_type[costliest_type].value) >= _MINOR_COST:
        costliest_errors = CostliestErrors(
            severity=Severity.MAJOR if max_cost >= _MAJOR_COST else Severity.MINOR,
            error_types=tuple(
                error_type
                for error_type in ranked_types[:_MAX_TIED_TYPE_COUNT]
                if compute_z_score(resampled_costs[costliest_type] - resampled_costs[error_type]) < 1
            ),
            image_indexes=_get_error_image_indexes(evaluation, costliest_type),
        )

    miss_reasons = evaluation.miss_reasons[evaluator.is_evaluated]
    return DetectorErrors(
        cost_by_type=cost_by_type,
        ranked_error_types=ranked_types,
        costliest_errors=costliest_errors,
        miss_count_by_reason={
            reason: int((miss_reasons == reason).sum()) for reason in MissReason if reason is not MissReason.DETECTED
        },
        proposal_coverage=_compute_proposal_coverage(evaluation, miss_reasons),
        confusions=find_detector_confusions(evaluation),
        errors=list_errors(evaluation),
    )


def _get_error_image_indexes(evaluation: DetectionEvaluation, error_type: int) -> Ints:
    evaluator = evaluation.evaluator
    errors = evaluation.tide_errors
    if error_type == TideErrorType.MISSED:
        indexes = np.argsort(-evaluator.annotations.areas, kind="stable")
        return np.asarray(evaluator.annotations.image_indexes[indexes[errors.is_missed[indexes]]])
    ranking = evaluator.detections.ranking
    is_selected = evaluation.is_false_positive & (errors.error_types == error_type)
    return np.asarray(evaluator.detections.image_indexes[ranking[is_selected[ranking]]])


def _compute_proposal_coverage(evaluation: DetectionEvaluation, miss_reasons: Ints) -> ProposalCoverage | None:
    """`miss_reasons` has one entry for each evaluated annotation."""
    image_indexes = evaluation.evaluator.annotations.image_indexes[evaluation.evaluator.is_evaluated]
    weights = evaluation.bootstrap_weights
    is_missed = miss_reasons != MissReason.DETECTED
    is_proposed_miss = is_missed & (miss_reasons != MissReason.NO_PROPOSAL)
    fraction = compute_bootstrap_interval(
        divide_or_nan(
            compute_resampled_sum(image_indexes, weights, is_proposed_miss),
            compute_resampled_sum(image_indexes, weights, is_missed),
        ),
        evaluation.clusters.count_distinct(image_indexes[is_missed]),
    )
    if (miss_reasons == MissReason.UNKNOWN).any() or fraction.low is None:
        return None
    if (fraction.high or 1) < 0.5:
        coverage = Coverage.MINORITY
    elif fraction.low > 0.5:
        coverage = Coverage.MAJORITY
    else:
        coverage = Coverage.INCONCLUSIVE
    order = np.argsort(-evaluation.best_scores[evaluation.evaluator.is_evaluated], kind="stable")
    return ProposalCoverage(Severity.INFO, coverage, fraction, image_indexes[order[is_proposed_miss[order]]])


CHECK = Check("errors", check_errors, requirements=(CheckContext.require_labels,))
