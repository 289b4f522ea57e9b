"""Fits a delta to a linear layer, to convergence.

The vendor's weights were trained on far more images, so a Gaussian prior on the delta regularizes every fit toward
them. The prior is stated in logits, so that one strength suits features of any scale and count.
"""

import numpy as np
from scipy.optimize import minimize

from auditor.core.arrays import Floats
from auditor.remedies.losses import Loss, LossValue

PRIOR_STD = 3.0
"""Of the change in a typical logit, and of the change in a bias."""
_SKETCH_ROW_COUNT = 1000
_MAX_ITERATION_COUNT = 500


def regularize_variances(variances: Floats) -> Floats:
    """Without this floor, a feature that hardly varies in the training images could take any weight."""
    return variances + 0.1 * (float(variances.mean()) or 1)


class HeadSolver:
    """L-BFGS in coordinates where the prior is a unit Gaussian and the Hessian is nearly the identity.

    Args:
        features: Shape `[row_count, feature_count]`.
        probabilities: The original model's, for the classes to train. A row's weight in the Hessian follows them.
        row_weights: Broadcast against `probabilities`.
    """

    def __init__(self, features: Floats, probabilities: Floats, row_weights: Floats | float = 1.0) -> None:
        hessian_weights = row_weights * (probabilities * (1 - probabilities) + 1e-4)
        row_fractions = hessian_weights.sum(axis=1, dtype=np.float64) / hessian_weights.sum(dtype=np.float64)
        # A systematic sample by those fractions, with repeated rows merged.
        drawn_rows = np.searchsorted(np.cumsum(row_fractions), (np.arange(_SKETCH_ROW_COUNT) + 0.5) / _SKETCH_ROW_COUNT)
        row_indexes, row_counts = np.unique(drawn_rows, return_counts=True)
        sketch = features[row_indexes].astype(np.float64)
        sketch_weights = row_counts / _SKETCH_ROW_COUNT
        self._mean = sketch_weights @ sketch
        variances = regularize_variances(sketch_weights @ (sketch - self._mean) ** 2)
        self._scales = PRIOR_STD / np.sqrt(len(variances) * variances)[:, None]
        design = np.column_stack([(sketch - self._mean) * self._scales.T, np.full(len(sketch), PRIOR_STD)])
        _, singular_values, self._axes = np.linalg.svd(design * np.sqrt(sketch_weights)[:, None], full_matrices=False)
        self._shrinkage = 1 / np.sqrt(1 + singular_values[:, None] ** 2 * hessian_weights.sum(axis=0)) - 1
        self.shape = (len(variances) + 1, probabilities.shape[1])

    def fit_delta(self, loss: Loss) -> Floats:
        """Return the delta that minimizes `loss` and the prior: `[feature_count + 1, class_count]`, the bias last."""
        return self.to_delta(self.find_minimum(loss))

    def find_minimum(self, loss: Loss, initial_point: Floats | None = None) -> Floats:
        """Return the minimum of `compute_objective`, in the solver's coordinates."""

        def compute_flat_objective(point: Floats) -> LossValue:
            value, gradient = self.compute_objective(loss, point.reshape(self.shape))
            return LossValue(value, gradient.ravel())

        start = np.zeros(self.shape) if initial_point is None else initial_point
        solution = minimize(
            compute_flat_objective,
            start.ravel(),
            jac=True,
            method="L-BFGS-B",
            tol=1e-6,
            options={"maxiter": _MAX_ITERATION_COUNT},
        )
        return np.asarray(solution.x).reshape(self.shape)

    def compute_objective(self, loss: Loss, point: Floats) -> LossValue:
        """Return `loss` plus the prior's penalty, at a point in the solver's coordinates."""
        standardized = self._precondition(point)
        value, gradient = loss(self._destandardize(standardized))
        weight_gradient = (gradient[:-1] - self._mean[:, None] * gradient[-1]) * self._scales
        standardized_gradient = np.vstack([weight_gradient, PRIOR_STD * gradient[-1]])
        penalty = float(np.sum(standardized**2)) / 2
        return LossValue(value + penalty, self._precondition(standardized_gradient + standardized))

    def to_delta(self, point: Floats) -> Floats:
        return self._destandardize(self._precondition(point))

    def _destandardize(self, standardized: Floats) -> Floats:
        weights = standardized[:-1] * self._scales
        return np.vstack([weights, PRIOR_STD * standardized[-1] - self._mean @ weights])

    def _precondition(self, values: Floats) -> Floats:
        """The map is symmetric, so it applies to both points and gradients."""
        return np.asarray(values + self._axes.T @ (self._shrinkage * (self._axes @ values)))
