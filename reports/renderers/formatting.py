"""Number formats and axis limits."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from auditor.core.estimate import Estimate
from auditor.reports.records.blocks import BarChart, NumberFormat, PanelBox

_FORMAT_SPECS = {"score": "z.3f", "share": "z.1%", "count": "z,.0f", "change": "+z.3f", "number": "z#.3g"}
_MIN_FOUR_DIGIT_VALUE = 999.5
"""From here on, three significant digits would need an exponent."""
_AXIS_MANTISSAS = (1, 1.2, 1.5, 2, 3, 4, 6, 8, 10, 20)


class AxisLimits(NamedTuple):
    minimum: float
    maximum: float


def format_number(value: float, number_format: NumberFormat = "score") -> str:
    """Format `value` for display, with a Unicode minus sign."""
    is_large_number = number_format == "number" and abs(value) >= _MIN_FOUR_DIGIT_VALUE
    format_spec = ",.0f" if is_large_number else _FORMAT_SPECS[number_format]
    return format(value, format_spec).removesuffix(".").replace("-", "−")


def format_interval(estimate: Estimate, number_format: NumberFormat = "score") -> str:
    """Format a confidence interval as "0.250 to 0.310". The result is empty if `estimate` has none."""
    if estimate.low is None or estimate.high is None:
        return ""
    return f"{format_number(estimate.low, number_format)} to {format_number(estimate.high, number_format)}"


def format_outline_path(box: PanelBox) -> str:
    """Return the SVG path data of `box.polygons` or, without any, of `box.box_xyxy`."""
    left, top, right, bottom = box.box_xyxy
    polygons = box.polygons or [((left, top), (right, top), (right, bottom), (left, bottom))]
    return "".join(f"M{' '.join(f'{round(x, 1):g},{round(y, 1):g}' for x, y in polygon)}Z" for polygon in polygons)


def compute_axis_limits(chart: BarChart) -> AxisLimits:
    """Return round limits that include zero and every bar with its interval, unless `chart.top` sets the maximum."""
    limits = compute_estimate_limits(bar.estimate for bar in chart.bars)
    return limits._replace(maximum=chart.top or limits.maximum)


def compute_estimate_limits(estimates: Iterable[Estimate]) -> AxisLimits:
    """Return round limits that include zero and every estimate with its interval. They are never equal."""
    values = [0.0]
    for estimate in estimates:
        values += [value for value in (estimate.value, estimate.low, estimate.high) if value and math.isfinite(value)]
    minimum = -_round_up(-min(values))
    return AxisLimits(minimum, _round_up(max(values)) or _round_up(-minimum / 4) or 1.0)


def _round_up(value: float) -> float:
    if value <= 0:
        return 0.0
    magnitude = 10.0 ** math.floor(math.log10(value))
    return next(mantissa * magnitude for mantissa in _AXIS_MANTISSAS if mantissa * magnitude >= value)
