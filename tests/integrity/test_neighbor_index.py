import numpy as np
import pytest

from auditor.integrity.fingerprints import FREQUENCY_COUNT
from auditor.integrity.neighbor_index import find_neighbors


def build_coefficients(image_count, spread):
    """The second half of the images are noisy copies of the first. A small `spread` makes all of them alike."""
    rng = np.random.default_rng(0)
    shape = (image_count // 2, FREQUENCY_COUNT, FREQUENCY_COUNT)
    originals = rng.normal(size=shape[1:]) + spread * rng.normal(size=shape)
    coefficients = np.concatenate([originals, originals + 0.05 * spread * rng.normal(size=shape)]).astype(np.float32)
    return coefficients / np.linalg.norm(coefficients, axis=(1, 2), keepdims=True)


@pytest.mark.parametrize("spread", [10, 0.05])
def test_find_neighbors_finds_copies_with_linear_comparison_count(spread):
    small, large = (find_neighbors(build_coefficients(count, spread), np.arange(count)) for count in (1000, 4000))

    assert np.count_nonzero(large.query_indexes - large.reference_indexes == 2000) >= 0.99 * 2000
    assert large.comparison_count <= 4.1 * small.comparison_count
    assert np.bincount(large.query_indexes).max() <= 3


def test_find_neighbors_skips_uniform_images():
    neighbors = find_neighbors(np.zeros((500, FREQUENCY_COUNT, FREQUENCY_COUNT), np.float32), np.arange(500))

    assert (neighbors.comparison_count, len(neighbors.query_indexes)) == (0, 0)
