"""Builds the edit that gives one item the value that an attribute has in other items."""

import enum

import numpy as np

from auditor.core.arrays import Floats, Ints
from auditor.slicing.attributes import SHARPNESS_SIDE, Color, Measure, Region
from auditor.slicing.edits import ColorTransfer, DetailGain, DirectionalDetail, Edit, LightingRamp, Triple, Warp
from auditor.slicing.items import DescribedItems


class Property(enum.Enum):
    """What an edit changes. Several statistics measure one property."""

    HUE = enum.auto()
    SATURATION = enum.auto()
    LIGHTNESS = enum.auto()
    CONTRAST = enum.auto()
    SHARPNESS = enum.auto()
    TEXTURE = enum.auto()
    EDGE_ORIENTATION = enum.auto()
    LIGHTING = enum.auto()
    ASPECT_RATIO = enum.auto()


PROPERTIES: dict[Color | Measure, Property] = {
    **dict.fromkeys((*(color for color in Color if color is not Color.GRAY), Measure.REDNESS), Property.HUE),
    **dict.fromkeys((Color.BLACK, Color.WHITE, Measure.BRIGHTNESS), Property.LIGHTNESS),
    Measure.YELLOWNESS: Property.HUE,
    Measure.SATURATION: Property.SATURATION,
    Measure.CONTRAST: Property.CONTRAST,
    Measure.SHARPNESS: Property.SHARPNESS,
    Measure.TEXTURE: Property.TEXTURE,
    Measure.VERTICAL_EDGES: Property.EDGE_ORIENTATION,
    Measure.TOP_LIGHTING: Property.LIGHTING,
    Measure.ASPECT_RATIO: Property.ASPECT_RATIO,
}
"""The statistics that an edit can change."""

_LAB = (Measure.BRIGHTNESS, Measure.REDNESS, Measure.YELLOWNESS)
_RESIDUAL_CHROMA_GAIN = 0.3
"""Of a region's own variation in color, under a change of hue."""
_MIN_INSERTED_CHROMA = 20
"""In CIELAB. A mean color understates a hue that only a part of each member has."""
_GAIN_RANGE = (0.05, 4.0)
_SHARPENING_GAIN = 3.5
_BLUR_MARGIN = 1.4
"""A photo is not only step edges, so a blur widens its measured edges by less than its sigma."""
_MAX_BLUR_SIGMA = 8
_TEXTURE_SIGMA_FRACTION = 0.03
"""Of the side of the region."""
_DIRECTIONAL_SIGMA = 3.5
_DIRECTIONAL_GAIN = 3.0
_MAX_STRETCH = 2.2
_MAX_ZOOMED_LENGTH = 0.7
"""Of an object's longer side, as a fraction of the geometric mean of the image's sides."""


def build_transfer_edit(
    items: DescribedItems,
    region: Region,
    edited_property: Property,
    row: int,
    donor_rows: Ints,
    neutral_rows: Ints | None = None,
) -> Edit:
    """Return the edit that moves `edited_property` of the item `row` to its mean over `donor_rows`.

    With `neutral_rows`, a hue is moved at least `_MIN_INSERTED_CHROMA` away from their mean.
    """

    def get_values(measure: Measure) -> tuple[float, float]:
        values = items.get_attribute(region, measure)
        return float(values[row]), float(values[donor_rows].mean())

    def compute_gain(measure: Measure) -> float:
        source, target = get_values(measure)
        return float(np.clip(target / max(source, 1e-6), *_GAIN_RANGE))

    side = SHARPNESS_SIDE * (1 if region is Region.IMAGE else float(np.exp(items.log_sizes[row] / 2)))
    texture_sigma = min(_TEXTURE_SIGMA_FRACTION * side, _MAX_BLUR_SIGMA / 2)
    match edited_property:
        case Property.SHARPNESS:
            source, target = (1 / max(value, 1e-3) for value in get_values(Measure.SHARPNESS))
            sigma = float(np.clip(_BLUR_MARGIN * abs(target**2 - source**2) ** 0.5, 0.8, _MAX_BLUR_SIGMA))
            return DetailGain(region, (sigma, sigma), 0 if target > source else _SHARPENING_GAIN)
        case Property.TEXTURE:
            return DetailGain(region, (texture_sigma,) * 2, min(compute_gain(Measure.TEXTURE) ** 2, _SHARPENING_GAIN))
        case Property.EDGE_ORIENTATION:
            source, target = get_values(Measure.VERTICAL_EDGES)
            return DirectionalDetail(region, _DIRECTIONAL_SIGMA, _DIRECTIONAL_GAIN, is_vertical=target > source)
        case Property.LIGHTING:
            source, target = get_values(Measure.TOP_LIGHTING)
            return LightingRamp(region, 255 * (target - source))
        case Property.ASPECT_RATIO:
            stretch = float(np.clip(compute_gain(Measure.ASPECT_RATIO), 1 / _MAX_STRETCH, _MAX_STRETCH))
            # A small object keeps its area, since shrinking alone would lower its score.
            aspect_ratio = get_values(Measure.ASPECT_RATIO)[0]
            length = float(np.sqrt(np.exp(items.log_sizes[row]) * max(aspect_ratio, 1 / aspect_ratio)))
            zoom = round(max(min(max(stretch, 1 / stretch) ** 0.5, _MAX_ZOOMED_LENGTH / length), 1), 2)
            return Warp((zoom * min(stretch, 1), zoom * min(1 / stretch, 1)))
    # The attributes' units are those of `measure_attributes`.
    lab = np.array([get_values(name) for name in _LAB])
    sources, targets = lab.T * (255, 100, 100) + (0, 128, 128)
    contrast_gain = compute_gain(Measure.CONTRAST)
    match edited_property:
        case Property.HUE:
            chroma_gain = _RESIDUAL_CHROMA_GAIN
            if neutral_rows is not None:
                neutral = [100 * items.get_attribute(region, name)[neutral_rows].mean() + 128 for name in _LAB[1:]]
                offset = targets[1:] - neutral
                amplification = max(_MIN_INSERTED_CHROMA / max(float(np.hypot(*offset)), 1e-6), 1)
                targets[1:] = neutral + amplification * offset
                chroma_gain = min(chroma_gain * amplification, 1)
            # A black or white region can hold no hue, so its lightness moves too.
            fractions, gains = (0.5, 1, 1), (1.0, chroma_gain, chroma_gain)
        case Property.SATURATION:
            chroma_gain = compute_gain(Measure.SATURATION)
            targets[1:] = 128 + chroma_gain * (sources[1:] - 128)
            fractions, gains = (0, 1, 1), (1, chroma_gain, chroma_gain)
        case Property.LIGHTNESS:
            chroma_gain = min(compute_gain(Measure.BRIGHTNESS), 1)
            targets[1:] = 128 + chroma_gain * (sources[1:] - 128)
            fractions, gains = (1, 1, 1), (contrast_gain, chroma_gain, chroma_gain)
        case _:
            fractions, gains = (0, 0, 0), (contrast_gain, 1, 1)
    return ColorTransfer(
        region,
        _to_triple(sources),
        _to_triple(sources + (targets - sources) * fractions),
        _to_triple(np.array(gains)),
        is_chromatic=edited_property in (Property.HUE, Property.SATURATION),
    )


def _to_triple(values: Floats) -> Triple:
    first, second, third = values.astype(float).round(2).tolist()
    return first, second, third
