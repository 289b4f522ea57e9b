"""Computes the descriptors of an image's boxes, once for each image."""

from dataclasses import dataclass

from auditor.core.arrays import Floats
from auditor.core.errors import DataError
from auditor.engine.query_engine import QueryEngine
from auditor.execution.work_item import WorkItem
from auditor.slicing.attributes import measure_attributes
from auditor.slicing.features import extract_features


@dataclass(frozen=True, eq=False)
class BoxDescriptors:
    """One row for each box."""

    attributes: Floats | None = None
    """From `measure_attributes`. None if the image cannot be decoded."""
    features: Floats | None = None
    """From `extract_features`."""


@dataclass(frozen=True, eq=False)
class DescriptorItem(WorkItem[BoxDescriptors]):
    boxes_xyxy: Floats
    """In fractions of the image's width and height."""
    include_features: bool

    def run(self, engine: QueryEngine | None) -> BoxDescriptors:
        try:
            pixels = self.image.read_draft()
        except DataError:
            return BoxDescriptors()
        features = None
        if engine and self.include_features:
            features = extract_features(engine, pixels, self.boxes_xyxy)
        elif engine:
            engine.record_queries(1)  # advances the progress bar, and allows cancellation
        return BoxDescriptors(measure_attributes(pixels, self.boxes_xyxy), features)

    def is_cacheable(self, result: BoxDescriptors) -> bool:
        return result.attributes is not None
