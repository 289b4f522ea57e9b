import numpy as np
import pytest

from auditor.adapters.decoders.output_selection import is_in_unit_range


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (1, True),
        (-0.0, True),
        (-1e-4, True),
        (1.005, True),
        (1.1, False),
        (-0.1, False),
        (np.inf, False),
        (np.nan, False),
    ],
)
def test_is_in_unit_range_judges_one_value_of_a_column_view(value, expected, dtype):
    table = np.full((6, 5), 0.5, dtype)
    table[:, 0] = 400
    table[3, 2] = value

    assert is_in_unit_range(table[:, 1:]) is expected
