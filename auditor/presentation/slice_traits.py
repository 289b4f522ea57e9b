"""Names the image statistics that distinguish a discovered slice."""

from auditor.slicing.attributes import Color, Measure, Region
from auditor.slicing.candidates import Orientation
from auditor.slicing.summary import Trait

_COLOR_NAMES = {color: color.name.lower() for color in Color} | {Color.ORANGE: "orange or brown", Color.GRAY: "grey"}
_MEASURE_NAMES = {
    Measure.BRIGHTNESS: ("lower brightness", "higher brightness", "lightness"),
    Measure.SATURATION: ("lower saturation", "higher saturation", "chroma"),
    Measure.CONTRAST: ("lower contrast", "higher contrast", "deviation of lightness"),
    Measure.TEXTURE: ("less texture", "more texture", "gradient"),
    Measure.SHARPNESS: ("more blur", "more noise or fine detail", "sharpness"),
    Measure.REDNESS: ("a greener hue", "a redder hue", "a*"),
    Measure.YELLOWNESS: ("a bluer hue", "a yellower hue", "b*"),
    Measure.VERTICAL_EDGES: ("more horizontal edges", "more vertical edges", "edge orientation"),
    Measure.DIAGONAL_EDGES: ("fewer diagonal edges", "more diagonal edges", "edge tilt"),
    Measure.TOP_LIGHTING: ("a brighter lower half", "a brighter upper half", "difference in lightness"),
    Measure.ASPECT_RATIO: ("a narrower shape", "a wider shape", "width over height"),
    Measure.SEPARATION: ("a colour close to the background’s", "a colour far from the background’s", "colour distance"),
}
"""The low tail, the high tail, and the quantity."""
_REGION_SUFFIXES = {Region.OBJECT: "", Region.BACKGROUND: " in the background", Region.IMAGE: " in the whole image"}
_COLOR_TEMPLATES = {
    Region.OBJECT: "{} colouring",
    Region.BACKGROUND: "{} backgrounds",
    Region.IMAGE: "much {} in the whole image",
}


def name_trait(trait: Trait) -> str:
    """Return a noun phrase that follows "objects with"."""
    region, statistic = trait.attribute
    if isinstance(statistic, Color):
        return _COLOR_TEMPLATES[region].format(_COLOR_NAMES[statistic])
    return _MEASURE_NAMES[statistic][trait.is_high] + _REGION_SUFFIXES[region]


def name_orientation(orientation: Orientation) -> str:
    """Return an adjective phrase that follows "objects that are"."""
    return {0: "upside down", 90: "sideways"}.get(orientation.degrees % 180, "tilted")


def describe_trait(trait: Trait) -> str:
    """Add the medians of the slice and of the other items to `name_trait`."""
    statistic = trait.attribute.statistic
    if isinstance(statistic, Color):
        medians = f"{trait.member_median:.0%} of the pixels, against {trait.other_median:.0%}"
    else:
        medians = f"{_MEASURE_NAMES[statistic][2]} {trait.member_median:.2g}, against {trait.other_median:.2g}"
    return f"{name_trait(trait)} ({medians})"
