"""Distribution-free intervals for quantiles."""

import numpy as np

from auditor.core.arrays import Floats
from auditor.core.estimate import Estimate
from auditor.stats.bounds import TAIL_PROBABILITY


def estimate_median(values: Floats) -> Estimate:
    """Return the median with the 95% interval between two order statistics. Under six values there is none."""
    from scipy.special import bdtr

    median = float(np.median(values))
    rank = np.count_nonzero(bdtr(np.arange(len(values)), len(values), 0.5) <= TAIL_PROBABILITY)
    if not rank:
        return Estimate(round(median, 6))
    sorted_values = np.sort(values)
    return Estimate.from_interval(median, sorted_values[rank - 1], sorted_values[-rank])
