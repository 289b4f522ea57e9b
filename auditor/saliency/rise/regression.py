"""Bayesian linear regression of scores on masks, with a prior that adapts to the location of the evidence."""

import functools
from typing import NamedTuple

import numpy as np

from auditor.core.arrays import Floats
from auditor.saliency.rise.cholesky import factorize_cholesky, solve_lower_triangular

_FIT_COUNT = 3
_PRIOR_VARIANCE_FRACTION = 0.55
_INITIAL_EXPLAINED_VARIANCE = 0.5
"""The fraction of the scores' variance that is assumed to be linear in the mask before the first fit."""
_SMOOTH_VARIANCE = 0.1
"""Of the coefficients' spatially correlated component, relative to their independent one."""
_SMOOTH_SIGMA = 2.5
_ENERGY_SIGMA = 1.3
"""In lattice points, as is `_SMOOTH_SIGMA`."""
_HINT_WEIGHT = 0.2
"""The hint's total prior variance, relative to that which follows the previous fit."""
_MIN_RELATIVE_PRIOR = 0.01
"""Every point keeps this fraction of the mean prior variance, so that evidence can appear anywhere."""


class RegressionFit(NamedTuple):
    """Each field has the shape `[lattice_size, lattice_size]`."""

    coefficients: Floats
    standard_errors: Floats
    """Of the covariance between the score and the mask."""


class MaskRegression:
    """One design matrix serves every target, and the memory does not grow with the number of masks.

    The features are a mask's centered values on a square lattice.

    Args:
        covariances: The true covariances along y and x, whose Kronecker product is the lattice's. Using these and not
            the sample's removes most of the noise.
        target_count: The number of scores for each mask.
    """

    def __init__(self, covariances: tuple[Floats, Floats], target_count: int) -> None:
        self._lattice_size = len(covariances[0])
        self._covariance = np.kron(*covariances).astype(np.float32)
        self._gram = np.zeros_like(self._covariance)
        self._moments = np.zeros((target_count, self._lattice_size**2), np.float32)
        self._sums_of_squares = np.zeros(target_count)
        self._sample_count = 0
        prior_kernel, self._prior_precision = _build_prior_kernel(self._lattice_size)
        self._variance_weights = (prior_kernel * self._covariance).astype(np.float32)
        """With the prior's scales s, `s @ weights @ s` is the variance that the prior expects to explain."""
        energy_kernel = _build_gaussian_kernel(self._lattice_size, _ENERGY_SIGMA)
        self._energy_smoother = energy_kernel / energy_kernel.sum(axis=1, keepdims=True)

    def add_samples(self, features: Floats, scores: Floats) -> None:
        """Add centered `features`, `[mask_count, lattice_size ** 2]`, and `scores`, `[mask_count, target_count]`."""
        self._gram += features.T @ features
        self._moments += scores.T @ features
        self._sums_of_squares += (scores.astype(np.float64) ** 2).sum(axis=0)
        self._sample_count += len(features)

    def fit_target(self, target_index: int, hint: Floats) -> RegressionFit:
        """Fit under a zero-mean Gaussian prior, whose variance follows the coefficients of the previous fit.

        Args:
            target_index: The column of the scores.
            hint: Positive weights on the lattice, high where evidence is likely. They raise the prior's variance and
                never its mean, so they cannot create evidence. The first fit ignores them, or it would hide evidence
                elsewhere.
        """
        score_std = float(np.sqrt(self._sums_of_squares[target_index] / self._sample_count))
        moments = self._moments[target_index] / np.float32(max(score_std, 1e-30))
        hint = hint / hint.mean()
        prior_variances = np.ones_like(hint)
        explained_variance = _INITIAL_EXPLAINED_VARIANCE
        for _ in range(_FIT_COUNT):
            scales = np.sqrt(prior_variances, dtype=np.float32).ravel()
            scales *= np.sqrt(
                _PRIOR_VARIANCE_FRACTION * explained_variance / (scales @ self._variance_weights @ scales)
            )
            noise_variance = 1 - explained_variance
            factor = factorize_cholesky(self._gram * scales * scales[:, None] + noise_variance * self._prior_precision)
            whitened_moments = solve_lower_triangular(factor, scales * moments)
            coefficients = scales * solve_lower_triangular(factor, whitened_moments, transpose=True)
            explained_variance = float(np.clip(coefficients @ moments / self._sample_count, 0.05, 0.9))
            energy = self._energy_smoother @ coefficients.reshape(hint.shape) ** 2 @ self._energy_smoother.T
            prior_variances = energy / max(energy.mean(), 1e-30) + _MIN_RELATIVE_PRIOR + _HINT_WEIGHT * hint
        whitened = solve_lower_triangular(factor, (self._covariance * scales).T)
        standard_errors = np.sqrt(noise_variance * (whitened**2).sum(axis=0))
        return RegressionFit(*(score_std * values.reshape(hint.shape) for values in (coefficients, standard_errors)))


@functools.lru_cache(maxsize=2)
def _build_prior_kernel(lattice_size: int) -> tuple[Floats, Floats]:
    """Return the coefficients' prior covariance before scaling, and its inverse."""
    smooth_kernel = _build_gaussian_kernel(lattice_size, _SMOOTH_SIGMA)
    kernel = np.eye(lattice_size**2) + _SMOOTH_VARIANCE * np.kron(smooth_kernel, smooth_kernel)
    return kernel.astype(np.float32), np.linalg.inv(kernel).astype(np.float32)


def _build_gaussian_kernel(size: int, sigma: float) -> Floats:
    return np.asarray(np.exp(-0.5 * (np.subtract.outer(np.arange(size), np.arange(size)) / sigma) ** 2))
