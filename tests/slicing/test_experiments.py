import itertools

import numpy as np
import pytest

from auditor.slicing.experiments import compute_permutation_p_value


@pytest.mark.parametrize("image_count", [0, 1, 5])
def test_compute_permutation_p_value_agrees_with_enumeration(image_count):
    steps = np.random.default_rng(0).integers(0, 10, (image_count, 4))

    sums = np.array([sum(choice) for choice in itertools.product(*steps)])

    assert compute_permutation_p_value(steps / 10) == pytest.approx(np.mean(sums >= steps[:, 0].sum()))
