"""The gradients of the context remedies, against PyTorch's autograd on the paper's formulas."""

from types import SimpleNamespace

import numpy as np
import pytest

from auditor.checks.co_occurrence import ClassPair
from auditor.remedies.fine_tuning.class_layer import ClassLayer
from auditor.remedies.fine_tuning.objective import LOGITS, Batch
from auditor.remedies.methods import cam_overlap
from auditor.remedies.methods.context_balancing import compute_logit_offsets
from auditor.remedies.methods.feature_split import FeatureSplitObjective

torch = pytest.importorskip("torch")
binary_cross_entropy = torch.nn.functional.binary_cross_entropy_with_logits

GENERATOR = np.random.default_rng(0)
MODEL = SimpleNamespace(is_multi_label=True, decoder=SimpleNamespace(is_binary=False))
IS_PRESENT = np.array([[1, 1]] * 16 + [[1, 0], [0, 1], [0, 0]], bool)
TARGETS = np.where(IS_PRESENT, 1, -1)
ORIGINAL_GRID, GRID = GENERATOR.random((2, len(TARGETS), 1, 6, 3, 3))
ORIGINAL_KERNEL, KERNEL = GENERATOR.normal(size=(2, 6, 2))


def build_layer(class_indexes):
    return ClassLayer("kernel", True, np.array(class_indexes), np.ones(len(class_indexes)), "grid", True)


def assert_gradients_match(objective, compute_expected_loss):
    grid, kernel = (torch.tensor(values, requires_grad=True) for values in (GRID, KERNEL))
    tensors = {"grid": grid, "kernel": kernel, LOGITS: grid[:, 0].mean((2, 3)) @ kernel}
    arrays = {name: tensor.numpy(force=True) for name, tensor in tensors.items()}
    original = {"grid": ORIGINAL_GRID, LOGITS: arrays[LOGITS]}
    _, gradients = objective.compute_loss(Batch(np.arange(len(TARGETS)), [], arrays, lambda: original))

    actual = torch.autograd.grad(
        [tensors[name] for name in gradients], (grid, kernel), [torch.tensor(entry) for entry in gradients.values()]
    )

    expected = torch.autograd.grad(compute_expected_loss(grid[:, 0], kernel), (grid, kernel))
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(("image_weight", "split_weight", "plain_weight"), [(1, 16**0.5, 0), (16, 0.25, 0.75)])
def test_feature_split_gradient_matches_paper(image_weight, split_weight, plain_weight):
    def compute_loss(grid, kernel):
        features, weights = grid.mean((2, 3)), kernel[:, 0]
        is_exclusive = torch.tensor(IS_PRESENT[:, 0] & ~IS_PRESENT[:, 1])
        frozen_context = (features[~is_exclusive, 3:].mean(0) @ weights[3:]).detach()
        logits = torch.where(is_exclusive, features[:, :3] @ weights[:3] + frozen_context, features @ weights)
        terms = binary_cross_entropy(logits, torch.tensor(IS_PRESENT[:, 0]).double(), reduction="none")
        plain_loss = torch.nn.functional.softplus(-features[is_exclusive] @ weights).sum()
        return (torch.where(is_exclusive, split_weight, 1) * terms).sum() + plain_weight * plain_loss

    objective = FeatureSplitObjective(MODEL, TARGETS, np.array([0]), IS_PRESENT[:, 1:], build_layer([0]), image_weight)
    assert_gradients_match(objective, compute_loss)


def test_cam_overlap_gradient_matches_paper():
    def compute_maps(grid, kernel):
        maps = torch.einsum("nkhw,kc->nchw", grid[:16], kernel).flatten(2)
        maps = maps - maps.amin(2, keepdim=True)
        return maps / maps.amax(2, keepdim=True)

    def compute_loss(grid, kernel):
        maps = compute_maps(grid, kernel)
        drift = (
            (maps - compute_maps(torch.tensor(ORIGINAL_GRID[:, 0]), torch.tensor(ORIGINAL_KERNEL))) ** 2 + 1e-4
        ) ** 0.5
        map_loss = maps.prod(1).mean(1).sum() + cam_overlap.DRIFT_WEIGHT * drift.mean(2).sum()
        plain_loss = binary_cross_entropy(
            grid.mean((2, 3)) @ kernel + torch.tensor(TARGETS[:, ::-1] / 2),
            torch.tensor(IS_PRESENT).double(),
            reduction="sum",
        )
        return plain_loss + cam_overlap.FINE_TUNING_STRENGTH * map_loss

    objective = cam_overlap.CamOverlapObjective(
        MODEL, TARGETS, np.array([ClassPair(0, 1)]), build_layer([0, 1]), ORIGINAL_KERNEL.T
    )
    for class_index in range(2):
        objective.logit_offsets[:, class_index] = compute_logit_offsets(IS_PRESENT, [ClassPair(0, 1)], class_index)
    assert_gradients_match(objective, compute_loss)
