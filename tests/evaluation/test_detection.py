from dataclasses import replace

import numpy as np
import pytest
from support.evaluations import BOX_XYXY, StubModel, build_predictions

from auditor.core.instances import Detections
from auditor.core.model import TaskType
from auditor.evaluation.detection import DetectionEvaluation
from auditor.evaluation.image_predictions import DetectorPrediction
from auditor.evaluation.miss_reasons import MissReason


def build_detections(box_xyxy, class_index):
    return Detections(np.array([box_xyxy], float), np.array([0.9]), np.array([class_index]))


@pytest.mark.parametrize(
    ("detections", "proposal_score", "is_outranked", "has_proposals", "expected_reason"),
    [
        (Detections(), 0.0, False, True, MissReason.NO_PROPOSAL),
        (Detections(), 0.0, False, False, MissReason.UNKNOWN),
        (Detections(), 0.1, False, True, MissReason.BELOW_THRESHOLD),
        (Detections(), 0.6, False, True, MissReason.SUPPRESSED),
        (Detections(), 0.6, True, True, MissReason.OUTRANKED),
        (build_detections(BOX_XYXY, 1), 0.6, True, True, MissReason.WRONG_CLASS),
        (build_detections((0, 0, 40, 12), 0), 0.0, False, True, MissReason.POOR_LOCALIZATION),
        (build_detections(BOX_XYXY, 0), 0.9, False, True, MissReason.DETECTED),
    ],
)
def test_miss_reasons_identify_cause(detections, proposal_score, is_outranked, has_proposals, expected_reason):
    prediction = DetectorPrediction(
        detections=detections, best_scores=np.array([proposal_score]), is_outranked=np.array([is_outranked])
    )
    predictions = replace(build_predictions(TaskType.DETECTION, [0], [0], [0.9]), detector_predictions=(prediction,))

    evaluation = DetectionEvaluation(predictions, StubModel(), requested_threshold=0.5, has_proposals=has_proposals)

    assert evaluation.miss_reasons.tolist() == [expected_reason]


@pytest.mark.parametrize("predicted_classes", [[0, 0, 1], [1, 1, 1]])
def test_default_threshold_does_not_depend_on_predictions(predicted_classes):
    predictions = build_predictions(TaskType.DETECTION, [0, 0, 0], predicted_classes, [0.9, 0.75, 0.3])

    assert DetectionEvaluation(predictions, fallback_threshold=0.25).thresholds.default == 0.25


def test_with_threshold_shares_matches_and_recomputes_outcomes():
    predictions = build_predictions(TaskType.DETECTION, [0, 0, 0], [0, 0, 1], [0.9, 0.6, 0.6])
    evaluation = DetectionEvaluation(predictions, requested_threshold=0.5)
    assert evaluation.item_outcomes.is_correct.sum() == 2
    assert evaluation.miss_reasons[2] == MissReason.WRONG_CLASS

    shared = evaluation.with_threshold(0.8)

    expected = DetectionEvaluation(predictions, requested_threshold=0.8)
    assert shared.evaluator is evaluation.evaluator
    assert shared.item_outcomes.is_correct.tolist() == [True, False, False]
    assert shared.miss_reasons.tolist() == expected.miss_reasons.tolist()
    assert not shared.is_false_positive.any()


@pytest.mark.parametrize("threshold", [0.0, -1.0])
@pytest.mark.parametrize(
    ("proposal_score", "expected_reason"), [(0.0, MissReason.NO_PROPOSAL), (0.6, MissReason.SUPPRESSED)]
)
def test_miss_reasons_hold_at_nonpositive_threshold(threshold, proposal_score, expected_reason):
    prediction = DetectorPrediction(best_scores=np.array([proposal_score]), is_outranked=np.zeros(1, bool))
    predictions = replace(build_predictions(TaskType.DETECTION, [0], [0], [0.9]), detector_predictions=(prediction,))

    evaluation = DetectionEvaluation(predictions, StubModel(), requested_threshold=threshold, has_proposals=True)

    assert evaluation.miss_reasons.tolist() == [expected_reason]
