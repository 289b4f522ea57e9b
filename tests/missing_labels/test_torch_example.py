"""Tests of examples/part_aware_torch.py."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from auditor.remedies.losses import compute_masked_sigmoid_loss

torch = pytest.importorskip("torch")


@pytest.fixture(scope="module")
def example_globals():
    return runpy.run_path(str(Path(__file__).parents[2] / "examples/part_aware_torch.py"))


def test_example_loss_and_gradient_equal_numpy_implementation(example_globals):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(9, 3)) * 4
    targets = rng.integers(-1, 2, (9, 3)).astype(np.int8)
    expected_loss, expected_gradient = compute_masked_sigmoid_loss(logits, targets)
    logit_tensor = torch.tensor(logits, requires_grad=True)

    loss = example_globals["compute_masked_sigmoid_loss"](logit_tensor, torch.from_numpy(targets))
    loss.backward()

    assert loss.item() == pytest.approx(expected_loss)
    np.testing.assert_allclose(logit_tensor.grad, expected_gradient, atol=1e-9)


def test_part_aware_training_increases_wheel_score(example_globals):
    train_and_evaluate = example_globals["train_and_evaluate"]

    baseline_score = train_and_evaluate({}, scene_count=60, step_count=250)
    part_aware_score = train_and_evaluate(example_globals["PART_CLASSES"], scene_count=60, step_count=250)

    assert part_aware_score > 1.5 * baseline_score
