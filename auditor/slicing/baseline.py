"""What class and size alone predict for each item, and outcomes drawn under that null hypothesis."""

import numpy as np
from scipy import sparse, special

from auditor.core.arrays import Array, Bools, Floats, Ints
from auditor.slicing.items import DescribedItems
from auditor.stats.ranks import compute_ranks

_SIZE_KNOT_COUNT = 6
_RIDGE_PENALTY = 0.5
_NEWTON_STEP_COUNT = 6
_MIN_CLASS_STRATUM_SIZE = 4
"""Smaller classes are pooled."""
_STRATUM_SIZE = 24
_MAX_CORRELATION = 0.95


class BaselineModel:
    """A ridge logistic regression on a spline of size, with an intercept and a size slope for each class."""

    def __init__(self, items: DescribedItems) -> None:
        _, class_indexes = np.unique(items.class_indexes, return_inverse=True)
        class_columns = build_indicator_matrix(class_indexes)
        columns = [sparse.csr_array(np.full((len(items), 1), 10.0)), class_columns]
        knots = np.unique(np.quantile(items.log_sizes, np.linspace(0, 1, _SIZE_KNOT_COUNT)))
        if len(knots) > 1:
            spline = np.column_stack([np.interp(items.log_sizes, knots, row) for row in np.eye(len(knots))])
            slopes = class_columns * (0.25 * (items.log_sizes - items.log_sizes.mean()))[:, None]
            columns += [sparse.csr_array(3 * spline), slopes]
        self._design = sparse.hstack(columns, format="csr")

    def predict_outcomes(self, outcomes: Array, is_training: Bools) -> Floats:
        """Fit the `outcomes`, from 0 to 1, of the training items, and return the expected outcome of every item."""
        from scipy.sparse.linalg import spsolve

        design = self._design[is_training]
        penalty = _RIDGE_PENALTY * sparse.eye_array(design.shape[1])
        coefficients = np.zeros(design.shape[1])
        for _ in range(_NEWTON_STEP_COUNT):
            expected = special.expit(design @ coefficients)
            gradient = design.T @ (outcomes[is_training] - expected) - _RIDGE_PENALTY * coefficients
            hessian = design.T @ (design * (expected * (1 - expected))[:, None]) + penalty
            coefficients += spsolve(hessian.tocsc(), gradient)
        return np.asarray(special.expit(self._design @ coefficients))


def build_indicator_matrix(group_indexes: Ints) -> sparse.csr_array:
    """Return the one-hot encoding of `group_indexes`, with shape `[items, groups]`."""
    return sparse.csr_array((np.ones(len(group_indexes)), (np.arange(len(group_indexes)), group_indexes)))


def draw_null_residuals(
    residuals: Floats,
    expected: Floats,
    class_indexes: Ints,
    image_indexes: Ints,
    draw_count: int,
    rng: np.random.Generator,
) -> Floats:
    """Permute `residuals` among the items of one class and similar expected outcome.

    Items of one image fail together, which independent permutations would turn into false slices. The permutations
    therefore follow the ranks of a Gaussian copula that has the observed correlations within an image.

    Returns:
        Shape `[items, 1 + draw_count]`: the observed residuals, then each draw. They have mean 0 in each stratum.
    """
    strata = _build_strata(expected, class_indexes)
    normal_scores = np.zeros(len(residuals))
    for rows in strata:
        scores = special.ndtri((compute_ranks(residuals[rows]) - 0.5) / len(rows))
        normal_scores[rows] = (scores - scores.mean()) / max(float(scores.std()), 1e-9)
    image_groups = np.unique(image_indexes, return_inverse=True)[1]
    class_groups = np.unique(image_groups * (class_indexes.max() + 1) + class_indexes, return_inverse=True)[1]
    image_products, class_products = (_sum_pair_products(normal_scores, ids) for ids in (image_groups, class_groups))
    image_correlation = _compute_correlation(image_products - class_products)
    class_correlation = max(_compute_correlation(class_products), image_correlation)

    latent = np.zeros((len(residuals), draw_count), np.float32)
    for groups, variance in (
        (image_groups, image_correlation),
        (class_groups, class_correlation - image_correlation),
        (np.arange(len(residuals)), 1 - class_correlation),
    ):
        latent += variance**0.5 * rng.standard_normal((groups.max() + 1, draw_count), np.float32)[groups]
    draws = np.empty((len(residuals), 1 + draw_count), np.float32)
    for rows in strata:
        centered = residuals[rows] - residuals[rows].mean()
        draws[rows, 0] = centered
        draws[rows[latent[rows].argsort(axis=0)], np.arange(1, 1 + draw_count)] = np.sort(centered)[:, None]
    return draws


def _build_strata(expected: Floats, class_indexes: Ints) -> list[Ints]:
    keys = np.where(np.bincount(class_indexes)[class_indexes] >= _MIN_CLASS_STRATUM_SIZE, class_indexes, -1)
    strata = []
    for key in np.unique(keys):
        rows = np.flatnonzero(keys == key)
        # The fit of a pooled class follows its own outcome, so it must not define the strata.
        edges = np.quantile(expected[rows], np.linspace(0, 1, 1 if key < 0 else len(rows) // _STRATUM_SIZE + 1)[1:-1])
        bins = np.searchsorted(edges, expected[rows])
        strata += [rows[bins == bin_index] for bin_index in np.unique(bins)]
    return strata


def _sum_pair_products(values: Floats, groups: Ints) -> Floats:
    """Return the sum of the products of distinct items in one group, and the number of those products."""
    return np.array([(np.bincount(groups, x) ** 2).sum() - (x**2).sum() for x in (values, np.ones(len(values)))])


def _compute_correlation(pair_products: Floats) -> float:
    """Invert the correlation of a Gaussian's signs, since outcomes are nearly binary. It errs on the high side."""
    correlation = np.clip(pair_products[0] / max(pair_products[1], 1), 0, 1)
    return float(min(np.sin(np.pi / 2 * correlation), _MAX_CORRELATION))
