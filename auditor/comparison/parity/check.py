"""The `parity` section: each candidate against the baseline, if they may be two forms of one network."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from auditor.adapters.graph.network import Network
from auditor.adapters.onnx_model import OnnxGraph
from auditor.checks.base import Check
from auditor.checks.budgets import scale_to_model
from auditor.checks.not_assessed import NotAssessedError
from auditor.comparison.base import ComparisonContext
from auditor.comparison.compared_model import ModelUnderComparison
from auditor.comparison.parity.divergence import Trace, is_reference, trace_divergence
from auditor.comparison.parity.layers import Relation, find_relation
from auditor.comparison.parity.predictions import PredictionDifferences, compare_predictions
from auditor.comparison.parity.raw_outputs import OutputDifference, compare_raw_outputs
from auditor.core.errors import ModelError
from auditor.core.severity import Severity

_MAX_RAW_IMAGE_COUNT = 64
_MIN_RAW_IMAGE_COUNT = 8
_MAX_TRACED_IMAGE_COUNT = 6
_MIN_TRACED_IMAGE_COUNT = 3


class ParityReason(enum.Enum):
    DIFFERENT_ARCHITECTURES = enum.auto()


@dataclass(frozen=True, eq=False)
class CandidateParity:
    candidate: ModelUnderComparison
    relation: Relation | None
    """None if either model has no graph."""
    predictions: PredictionDifferences
    outputs: tuple[OutputDifference, ...] = ()
    trace: Trace | None = None
    """Only for two different files with the same weights."""
    is_candidate_reference: bool = False
    """Whether `trace` measures the baseline against the candidate, which has the higher precision."""
    trace_failure: str = ""
    """The cause of the error, if the graphs could not be traced."""
    severity: Severity | None = None
    """None unless `trace` isolates a divergence."""


@dataclass(frozen=True, eq=False)
class ParityComparison:
    candidates: tuple[CandidateParity, ...]
    unrelated_models: tuple[ModelUnderComparison, ...]

    @property
    def has_untraced_difference(self) -> bool:
        """Whether some candidate differs from the baseline in a way that cannot give a finding."""
        return bool(self.unrelated_models) or not all(
            entry.predictions.is_equal or (entry.trace and not entry.trace.is_widespread) for entry in self.candidates
        )


def compare_parity(context: ComparisonContext) -> ParityComparison:
    entries = {candidate: _compare_candidate(context, candidate) for candidate in context.candidates}
    if not any(entries.values()):
        raise NotAssessedError(ParityReason.DIFFERENT_ARCHITECTURES)
    return ParityComparison(
        tuple(filter(None, entries.values())), tuple(model for model, entry in entries.items() if entry is None)
    )


def _compare_candidate(context: ComparisonContext, candidate: ModelUnderComparison) -> CandidateParity | None:
    baseline = context.baseline
    first, second = _find_graph(baseline), _find_graph(candidate)
    if first is None or second is None:
        return CandidateParity(candidate, None, compare_predictions(baseline.evaluation, candidate.evaluation))
    relation = find_relation(Network.from_file(first.file), Network.from_file(second.file))
    if relation is Relation.DIFFERENT_ARCHITECTURE:
        return None
    predictions = compare_predictions(baseline.evaluation, candidate.evaluation)
    model = baseline.context.require_engine().model
    raw_indexes = _select_images(
        predictions, scale_to_model(_MAX_RAW_IMAGE_COUNT, model, _MIN_RAW_IMAGE_COUNT), baseline
    )
    parity = CandidateParity(candidate, relation, predictions, compare_raw_outputs(baseline, candidate, raw_indexes))
    if relation is not Relation.SAME_WEIGHTS or first.file.sha256 == second.file.sha256:
        return parity

    image_count = scale_to_model(_MAX_TRACED_IMAGE_COUNT, model, _MIN_TRACED_IMAGE_COUNT)
    images = [
        baseline.context.require_image(index).read() for index in _select_images(predictions, image_count, baseline)
    ]
    is_swapped = not is_reference(first.file, second.file)
    try:
        trace = trace_divergence(second, first, images) if is_swapped else trace_divergence(first, second, images)
    except ModelError as error:
        return replace(parity, trace_failure=error.cause)
    severity = None
    if trace.divergences and not trace.is_widespread and not predictions.is_equal:
        accuracies = [context.evaluations[entry].primary_metric[0] for entry in (baseline, candidate)]
        severity = Severity.MAJOR if accuracies[1] < accuracies[0] else Severity.MINOR
    return replace(parity, trace=trace, is_candidate_reference=is_swapped, severity=severity)


def _find_graph(model: ModelUnderComparison) -> OnnxGraph | None:
    engine = model.context.engine
    return engine.model if engine and engine.model.file.has_graph else None


def _select_images(predictions: PredictionDifferences, count: int, model: ModelUnderComparison) -> Sequence[int]:
    """Half are those that differ most, and the others are random."""
    random_indexes = np.random.default_rng(model.context.seed).permutation(len(predictions.score_differences))
    indexes = np.concatenate([predictions.rank_images()[: count // 2], random_indexes])
    return list(dict.fromkeys(indexes.tolist()))[:count]


CHECK = Check("parity", compare_parity)
