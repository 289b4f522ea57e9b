"""The links of a page into its error explorer."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlencode

import numpy as np

from auditor.core.arrays import Ints
from auditor.reports.records.blocks import ErrorSubset, ImageReference, Panel, PanelBox
from auditor.reports.records.entry_index import EntryIndex
from auditor.reports.records.explorer import NO_INDEX
from auditor.reports.records.record import Finding
from auditor.reports.renderers.cropping import compute_crop_xyxy, shift_box

_THUMBNAIL_COUNT = 4


class LinkedSubset(NamedTuple):
    title: str
    rows: Ints
    """Its errors, as rows of the explorer's entries."""
    cited_names: Sequence[str] = ()
    """The images that a finding names."""
    shows_cited_images: bool = False
    """Whether those are shown whole. Otherwise their errors come first."""
    class_names: Sequence[str] = ()


class FindingLink(NamedTuple):
    query: str
    error_count: int
    cited_image_count: int
    """0 unless the explorer shows them whole."""
    is_specific: bool
    """False if the finding names no subset, class or image, so that the link opens every error."""
    thumbnails: list[Panel]


class ExplorerLinks:
    """Builds the query of each link, and collects the subsets that the explorer's menus cannot express."""

    def __init__(self, index: EntryIndex) -> None:
        self.index = index
        self.subsets: dict[str, LinkedSubset] = {}
        self._subset_ids: dict[ErrorSubset, str] = {}

    def link_class(self, name: object) -> str | None:
        """Return None if `name` is not a class."""
        class_indexes = self.index.find_classes([name]) if isinstance(name, str) else []
        return _format_query({"class": class_indexes[0]}) if class_indexes else None

    def link_cell(self, true_class_index: int, predicted_class_index: int) -> str:
        return _format_query({"cell": f"{true_class_index}_{predicted_class_index}"})

    def link_subset(self, subset: ErrorSubset) -> str:
        class_indexes = self.index.find_classes([subset.class_name])
        confused_indexes = self.index.find_classes([subset.confused_class_name])
        kind_indexes = self.index.find_kinds(subset.kinds)
        if len(class_indexes) == 1 and subset == ErrorSubset(subset.title, subset.class_name):
            return _format_query({"class": class_indexes[0]})
        if len(kind_indexes) == 1 and subset == ErrorSubset(subset.title, kinds=subset.kinds):
            return _format_query({"kind": kind_indexes[0]})
        is_cell = subset == ErrorSubset(subset.title, subset.class_name, subset.confused_class_name)
        if len(class_indexes) == len(confused_indexes) == 1 and is_cell:
            return self.link_cell(class_indexes[0], confused_indexes[0])
        subset_id = self._subset_ids.setdefault(subset, str(len(self._subset_ids) + 1))
        if subset_id not in self.subsets:
            self.subsets[subset_id] = LinkedSubset(subset.title or "Selection", self.index.select_errors(subset))
        return _format_query({"subset": subset_id})

    def link_finding(self, finding: Finding) -> FindingLink:
        evidence = finding.evidence
        rows = self.index.select_finding_errors(finding)
        has_classes = bool(self.index.find_classes(evidence.classes))
        if evidence.errors is None and not has_classes and not evidence.images:
            return FindingLink("", len(rows), 0, is_specific=False, thumbnails=[])
        shows_images = evidence.errors is None or not len(rows)
        cited_names = tuple(dict.fromkeys(evidence.images))
        self.subsets[finding.id] = LinkedSubset(
            f"Finding {finding.id}: {finding.title}", rows, cited_names, shows_images, evidence.classes
        )
        focus_rows = rows if has_classes or evidence.errors else rows[:0]
        return FindingLink(
            _format_query({"subset": finding.id}),
            len(rows),
            len(cited_names) if shows_images else 0,
            is_specific=True,
            thumbnails=self._build_thumbnails(finding, focus_rows),
        )

    def find_class_indexes(self, names: Sequence[str]) -> list[int | None]:
        """Return the explorer's index of each class. Classes with one name are matched in order."""
        count_by_name = Counter[str]()
        class_indexes = []
        for name in names:
            class_indexes.append(next(iter(self.index.find_classes([name])[count_by_name[name] :]), None))
            count_by_name[name] += 1
        return class_indexes

    def _build_thumbnails(self, finding: Finding, rows: Ints) -> list[Panel]:
        """Show the cited images, or else those of `rows`. Each is cropped to its first error among `rows`."""
        index = self.index
        row_images = index.image_indexes[rows]
        candidates = index.find_images(finding.evidence.images) or dict.fromkeys(row_images.tolist())
        image_indexes = [image_index for image_index in candidates if image_index in index.explorer.images.tiles]
        return [
            self._build_thumbnail(image_index, rows[row_images == image_index][:1].tolist())
            for image_index in image_indexes[:_THUMBNAIL_COUNT]
        ]

    def _build_thumbnail(self, image_index: int, rows: Sequence[int]) -> Panel:
        explorer = self.index.explorer
        boxes = [box for row in rows for box in self._list_boxes(row)]
        boxes_xyxy = np.reshape([box.box_xyxy for box in boxes], (-1, 4))
        tile, *details = explorer.images.tiles[image_index]
        for detail in details if boxes else ():
            if (boxes_xyxy[:, :2] >= detail.box_xyxy[:2]).all() and (boxes_xyxy[:, 2:] <= detail.box_xyxy[2:]).all():
                tile = detail
        left, top, right, bottom = tile.box_xyxy
        photo = ImageReference(tile.path, right - left, bottom - top)
        boxes_xyxy -= (left, top, left, top)
        return Panel(
            explorer.images.names[image_index],
            photo,
            tuple(shift_box(box, left, top) for box in boxes),
            view_xyxy=compute_crop_xyxy(boxes_xyxy, photo.width, photo.height) if boxes else None,
        )

    def _list_boxes(self, row: int) -> list[PanelBox]:
        entries = self.index.explorer.entries
        shapes = self.index.explorer.shapes
        boxes = []
        for is_truth, shape in ((True, entries.true_shape_indexes[row]), (False, entries.predicted_shape_indexes[row])):
            if shape != NO_INDEX:
                x1, y1, x2, y2 = shapes.boxes_xyxy[4 * shape : 4 * shape + 4]
                polygons = shapes.polygons.get(shape, ())
                label = self.index.explorer.class_names[shapes.class_indexes[shape]]
                boxes.append(PanelBox((x1, y1, x2, y2), "truth" if is_truth else "prediction", label, polygons))
        return boxes


def _format_query(parameters: dict[str, int | str]) -> str:
    return urlencode({f"explorer.{name}": value for name, value in parameters.items()})
