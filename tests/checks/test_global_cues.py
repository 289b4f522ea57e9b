from types import SimpleNamespace

import numpy as np
import pytest

from auditor.checks.global_cues import GlobalCueTrial, select_editable_subjects
from auditor.checks.subjects import Subject
from auditor.interventions.global_cues import GlobalCue, GlobalCueScores, GlobalCueType, measure_statistics
from auditor.interventions.subject_probe import to_log_odds


@pytest.mark.parametrize(
    ("originals", "edited", "is_large"),
    [
        ([0.9] * 6, [0.3] * 6, True),
        ([0.9999] * 6, [0.9] * 6, False),
        ([0.8] * 3 + [0.07, 0.06, 0.05, 0.04], [0.8] * 3 + [0.01] * 4, False),
    ],
    ids=["score_collapses", "only_log_odds_fall", "only_low_scores_fall"],
)
def test_global_cue_has_a_large_effect_only_if_high_scores_collapse(originals, edited, is_large):
    subjects = [Subject(index, ()) for index in range(len(originals))]
    scores = map(GlobalCueScores._make, to_log_odds(np.column_stack([originals, edited, originals])))
    cue = GlobalCue(GlobalCueType.SHARPNESS, (-1,))

    trial = GlobalCueTrial(0, cue, subjects, 1.0, 1.0, 0.0, dict(zip(subjects, scores, strict=True)))

    assert trial.has_large_effect is is_large


def build_brightness_trial(removal_scores, insertion_scores, separation=1.0):
    """Each row of scores has the original's, the edit's and the control's."""
    removals, insertions = (
        {Subject(index, ()): GlobalCueScores(*row) for index, row in enumerate(to_log_odds(np.array(scores)))}
        for scores in (removal_scores, insertion_scores)
    )
    cue = GlobalCue(GlobalCueType.BRIGHTNESS, (3**-0.5,) * 3)
    return GlobalCueTrial(0, cue, list(removals), separation, 1.0, 0.0, removals, insertions)


@pytest.mark.parametrize(
    ("removal_scores", "separation", "has_effect"),
    [
        ([(0.999, 0.95, 0.999)] * 4 + [(0.9, 0.1, 0.9)] * 3, 1.0, True),
        ([(0.9, 0.3, 0.1)] * 5 + [(0.05, 0.2, 0.02)] * 5, 1.0, True),
        ([(0.999, 0.95, 0.999)] * 4 + [(0.9, 0.1, 0.9)] * 3, 0.9, False),
        ([(0.95, 0.8, 0.95)] * 6, 1.0, False),
    ],
    ids=["saturated_scores", "removal_reveals_other_objects", "unclear_cue", "small_effect"],
)
def test_global_cue_has_log_odds_effect_without_a_large_effect(removal_scores, separation, has_effect):
    trial = build_brightness_trial(removal_scores, [], separation)

    assert (trial.has_large_effect, trial.has_log_odds_effect) == (False, has_effect)


@pytest.mark.parametrize(
    ("insertion_scores", "expected_p_value"),
    [([(0.01, 0.1, 0.01)] * 20, 0.5**20), ([(0.01, 0.1, 0.1)] * 20, 1), ([(0.1, 0.1, 0.01)] * 20, 1), ([], 1)],
    ids=["above_both", "like_control", "like_original", "no_images"],
)
def test_two_way_p_value_requires_rise_above_original_and_control(insertion_scores, expected_p_value):
    assert build_brightness_trial([(0.9, 0.3, 0.9)], insertion_scores).two_way_p_value == expected_p_value


@pytest.mark.parametrize(
    ("widths", "expected_indexes"),
    [([90, 10, 20, 100, 30, 40, 50], [1, 2, 4, 5, 6]), ([90, 10, 70, 100, 60, 80], [0, 1, 2, 4, 5])],
)
def test_select_editable_subjects_omits_those_that_fill_the_image(widths, expected_indexes):
    samples = [
        SimpleNamespace(size=(100, 100), annotations=SimpleNamespace(boxes_xyxy=np.array([[0.0, 0, width, 100]])))
        for width in widths
    ]

    selected = select_editable_subjects(samples, [Subject(index, (0,)) for index in range(len(widths))])

    assert [subject.image_index for subject in selected] == expected_indexes


@pytest.mark.parametrize("line_counts", [(2, 2), (30, 40), (25, 0), (0, 50)])
def test_measure_statistics_gives_the_color_and_widths_of_a_border(line_counts):
    row_count, column_count = line_counts
    interior = np.random.default_rng(0).integers(0, 200, (300 - 2 * row_count, 400 - 2 * column_count, 3), np.uint8)
    pixels = np.pad(interior, ((row_count,), (column_count,), (0,)), constant_values=255)

    statistics = measure_statistics(pixels, 1.0)

    assert statistics.ring_color == (255, 255, 255)
    assert statistics.border_widths == pytest.approx((row_count / 300, column_count / 400))
    assert statistics.ring_uniformity > measure_statistics(interior, 1.0).ring_uniformity + 2
