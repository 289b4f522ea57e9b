"""Blind spots of a simulated model, whose response to each edit is known."""

import numpy as np
import pytest
from support.slice_datasets import draw_items

from auditor.slicing.attributes import ATTRIBUTES, Attribute, Measure, Region
from auditor.slicing.candidates import AttributeTail, Orientation
from auditor.slicing.confirmation import confirm_slices
from auditor.slicing.edits import ColorTransfer, Warp
from auditor.slicing.trials import TrialRunner

REDNESS = Attribute(Region.OBJECT, Measure.REDNESS)
DIAGONAL_EDGES = Attribute(Region.IMAGE, Measure.DIAGONAL_EDGES)


def confirm_simulated_slices(items, score_trial):
    runner = TrialRunner(items, lambda trials: np.array([score_trial(*trial) for trial in trials]), 3000)
    return [confirmation for _, confirmation in confirm_slices(runner, []).matches]


def test_confirm_slices_finds_cause_that_other_failures_outweigh():
    """Five of 30 items fail because they are red, and 14 others for no reason. One red item is still correct."""
    items = draw_items(np.random.default_rng(0), image_count=30, items_per_image=1, class_count=1)
    items.attributes[:, ATTRIBUTES.index(REDNESS)] = np.linspace(0.2, -0.1, 30)
    base_scores = np.where((np.arange(30) >= 5) & (np.arange(30) % 9 < 5), 0.0, 0.9)
    items.scores[:] = base_scores * np.where(np.arange(30) < 5, 0.3, 1)
    items.is_correct[:] = (items.scores > 0.5) | (np.arange(30) < 1)

    def score_trial(row, edit):
        is_red = row < 5
        if isinstance(edit, ColorTransfer) and edit.is_chromatic and edit.region is Region.OBJECT:
            is_red = is_red if edit.control_degrees else edit.targets[1] > 128 + 15
        return base_scores[row] * (0.3 if is_red else 1)

    (confirmation,) = confirm_simulated_slices(items, score_trial)

    assert confirmation.criterion == AttributeTail(REDNESS, True)
    assert sorted(confirmation.example_rows) == [1, 2, 3, 4]


def test_confirm_slices_finds_rotated_images_by_their_other_objects():
    """Images 0 to 5 are upside down. Turning them restores two objects of class 0, and all of other classes."""
    items = draw_items(np.random.default_rng(0), image_count=120)
    rows = np.arange(len(items))
    items.class_indexes[:] = np.where(rows % 2, 4 + rows // 2 % 6, rows // 60)
    items.log_sizes[:] = -4
    is_rotated = items.image_indexes < 6
    upright_scores = np.where((rows % 2 == 0) & np.where(is_rotated, rows > 2, rows % 6 == 0), 0.0, 0.9)
    items.scores[:] = upright_scores * ~is_rotated
    items.is_correct[:] = items.scores > 0.5

    def score_trial(row, edit):
        degrees = edit.degrees if isinstance(edit, Warp) else 0
        return upright_scores[row] * (degrees == 180 * is_rotated[row])

    (confirmation,) = confirm_simulated_slices(items, score_trial)

    assert confirmation.criterion == Orientation(180)
    assert sorted(items.image_indexes[confirmation.example_rows]) == list(range(6))


@pytest.mark.parametrize("is_restorable", [True, False])
def test_confirm_slices_finds_tilted_images_only_if_straightening_restores_them(is_restorable):
    """Eight images of class 0 have diagonal edges and fail. A third of the other images fail for no reason."""
    rng = np.random.default_rng(0)
    items = draw_items(rng, image_count=120, items_per_image=1)
    rows = np.arange(120)
    items.class_indexes[:] = rows // 20
    is_tilted = rows < 8
    items.attributes[:, ATTRIBUTES.index(DIAGONAL_EDGES)] = np.where(is_tilted, 0.2, rng.normal(-0.1, 0.1, 120))
    items.scores[:] = np.where(is_tilted | (rows % 3 == 0), 0.1, 0.9)
    items.is_correct[:] = items.scores > 0.5

    def score_trial(row, edit):
        degrees = edit.degrees if isinstance(edit, Warp) else 0
        if is_restorable and is_tilted[row] and -60 < degrees < 0:
            return 0.9
        return items.scores[row] * (rng.uniform(0.3, 1.1) if degrees else 1)

    confirmations = confirm_simulated_slices(items, score_trial)

    assert [(entry.class_index, sorted(entry.example_rows)) for entry in confirmations] == [
        (0, list(range(8)))
    ] * is_restorable


def test_confirm_slices_does_not_credit_a_rotation_with_a_score_that_the_unedited_image_has():
    """NMS took the detections of six items, which the model scores highly both upright and upside down."""
    items = draw_items(np.random.default_rng(0), image_count=120, items_per_image=1)
    rows = np.arange(120)
    items.class_indexes[:] = rows // 20
    items.scores[:] = np.where((rows < 6) | ((rows > 20) & (rows % 3 == 0)), 0.0, 0.9)
    items.is_correct[:] = items.scores > 0.5

    def score_trial(row, edit):
        degrees = edit.degrees if isinstance(edit, Warp) else 0
        return 0.9 * (degrees in (0, 180)) if row < 6 else items.scores[row]

    assert not confirm_simulated_slices(items, score_trial)
