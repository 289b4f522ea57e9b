"""The shapes of objects: axis-aligned boxes, oriented boxes and instance masks, behind one interface."""

from typing import TYPE_CHECKING

from auditor.core.shapes.base import Geometry, Shapes
from auditor.core.shapes.boxes import AxisAlignedBoxes, OrientedBoxes
from auditor.core.shapes.masks import Masks

if TYPE_CHECKING:
    AnyShapes = Shapes
else:
    # The type of a field that is serialized: msgspec decodes a union by its tag, but not a base class.
    AnyShapes = AxisAlignedBoxes | OrientedBoxes | Masks

__all__ = ["AnyShapes", "AxisAlignedBoxes", "Geometry", "Masks", "OrientedBoxes", "Shapes"]
