"""The page's operating points equal a direct calculation from the scores."""

from fractions import Fraction

import numpy as np
import pytest

from auditor.checks.accuracy import CHECK as ACCURACY_CHECK
from auditor.checks.base import CheckContext
from auditor.checks.budgets import EFFORTS
from auditor.core.model import TaskType
from auditor.presentation.checks import accuracy
from auditor.presentation.figures import FigureBuilder
from auditor.reports.records.blocks import OperatingPoints
from auditor.reports.renderers.operating_points import thin_curve
from tests.support.random_evaluations import build_classifier_evaluation

TARGETS = [0, 1, 333, *range(50, 1001, 50), 995]
"""In thousandths."""
READ_POINTS = """arguments[0].map(target => {
    const input = document.querySelector("[name=target]");
    input.value = target / 10;
    input.dispatchEvent(new Event("input"));
    return [...document.querySelectorAll(".operating-points tbody td:nth-child(2), .operating-points pre")]
        .map(element => element.textContent);
})"""


@pytest.fixture(scope="module")
def scored_labels():
    """Class 0 has more points than the page holds, class 1 has tied scores, and class 2 never reaches 50% precision."""
    rng = np.random.default_rng(0)
    is_present = rng.random((2400, 3)) < [0.6, 0.05, 0.02]
    scores = (1 / (1 + np.exp(rng.normal(size=is_present.shape) - [1.5, 2, -1] * is_present))).astype(np.float32)
    scores[:, 1] = scores[:, 1].round(1)
    return is_present, scores


@pytest.fixture(scope="module")
def operating_points(scored_labels):
    context = CheckContext(build_classifier_evaluation(TaskType.MULTI_LABEL, *scored_labels), EFFORTS["quick"])
    report = accuracy.PRESENTER.present(ACCURACY_CHECK.run(context), context, FigureBuilder("pictures"))
    (block,) = (block for block in report.blocks if isinstance(block, OperatingPoints))
    return block


def compute_best_counts(is_present, scores, metric, target):
    """Try every threshold, and return the true and false positives of the best, or None if none reaches `target`."""
    is_predicted = scores >= np.unique(scores)[:, None]
    counts = zip((is_predicted & is_present).sum(1).tolist(), (is_predicted & ~is_present).sum(1).tolist(), strict=True)
    positive_count = int(is_present.sum())
    if metric == "precision":
        candidates = [(tp, fp) for tp, fp in counts if tp and 1000 * tp >= target * (tp + fp)]
        return max(candidates, key=lambda pair: (pair[0], -pair[1]), default=None)
    candidates = [(tp, fp) for tp, fp in counts if tp and 1000 * tp >= target * positive_count]
    return max(candidates, key=lambda pair: (Fraction(pair[0], sum(pair)), pair[0]), default=None)


@pytest.mark.parametrize("metric", ["precision", "recall"])
def test_picker_equals_direct_calculation(metric, scored_labels, operating_points, write_block_page, open_page):
    page = open_page(write_block_page(operating_points))
    page.select_option("[name=metric]", metric)
    curve_names = [curve.class_name for curve in operating_points.curves]

    for class_index, (is_present, scores) in enumerate(zip(*map(np.transpose, scored_labels), strict=True)):
        page.select_option("[name=class]", curve_names.index(f"c{class_index}"))
        for target, texts in zip(TARGETS, page.evaluate(READ_POINTS, TARGETS), strict=True):
            expected = compute_best_counts(is_present, scores, metric, target)
            if expected is None:
                assert texts == []
                continue
            is_predicted = scores >= np.float32(texts[-1].removeprefix(f"--threshold c{class_index}="))
            assert tuple(int(text.replace(",", "")) for text in texts[3:5]) == expected
            assert ((is_predicted & is_present).sum(), (is_predicted & ~is_present).sum()) == expected


def test_thin_curve_drops_points_of_long_curve(operating_points):
    (curve,) = (curve for curve in operating_points.curves if curve.class_name == "c0")

    assert len(thin_curve(curve, 10).thresholds) < len(thin_curve(curve, 1).thresholds) < len(curve.thresholds)
