"""Writes the ignore regions and the review queue, with the dataset's image and category ids."""

import functools
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import msgspec
import numpy as np

from auditor.core.arrays import Floats
from auditor.core.files import SIGNATURE
from auditor.datasets import Dataset
from auditor.datasets.dataset import Sample
from auditor.engine.target import to_box
from auditor.missing_labels.analysis import MissingLabelAnalysis
from auditor.missing_labels.ignore_regions import IgnoreRegions
from auditor.outputs.output_set import FileContent
from auditor.reports.records.labels import QueueEntry

REGIONS_FILE_NAME = "ignore_regions.json"
QUEUE_FILE_NAME = "review_queue.json"

_CHUNK_ROW_COUNT = 100_000
_ROW_SEPARATOR = b",\n\t"


class _RegionRow(msgspec.Struct, gc=False):
    rule: str
    image_id: int | str
    category_id: int
    bbox: tuple[float, ...]


def build_label_files(
    dataset: Dataset, analysis: MissingLabelAnalysis, entries: Sequence[QueueEntry]
) -> dict[str, FileContent]:
    """Return the ignore regions and the review queue by file name. `entries` are from `build_queue_entries`."""
    return {
        REGIONS_FILE_NAME: functools.partial(_write_ignore_regions, dataset, analysis),
        QUEUE_FILE_NAME: _encode_review_queue(dataset, analysis, entries),
    }


def _write_ignore_regions(dataset: Dataset, analysis: MissingLabelAnalysis, file: BinaryIO) -> None:
    """Write the ignore regions of `analysis` as a JSON array. It is streamed, because it can have millions of rows."""
    regions_by_rule = {"part-aware": analysis.part_regions, "pseudo-label": analysis.pseudo_label_regions}
    chunks = (
        chunk
        for rule, regions in regions_by_rule.items()
        if regions
        for chunk in _encode_region_chunks(rule, regions, dataset, analysis)
    )
    file.write(b"[\n\t" + next(chunks, b""))
    file.writelines(_ROW_SEPARATOR + chunk for chunk in chunks)
    file.write(b"\n]\n")


def build_queue_entries(dataset: Dataset, analysis: MissingLabelAnalysis) -> tuple[QueueEntry, ...]:
    """Convert the review queue of `analysis` to record entries, in the same order."""
    queue = analysis.review_queue
    label_index = analysis.label_index
    entries = []
    for row_index, box_xywh in enumerate(_convert_to_coco_boxes(queue.boxes_xyxy, dataset)):
        score = queue.scores[row_index]
        subject_index = queue.subject_indexes[row_index]
        entry = QueueEntry(
            image_id=dataset.samples[queue.image_indexes[row_index]].id,
            category_id=label_index.category_ids[queue.labels[row_index]],
            bbox=to_box(box_xywh),
            priority=round(float(queue.priorities[row_index]), 6),
            score=None if np.isnan(score) else round(float(score), 6),
            subject=label_index.class_names[label_index.annotations.labels[subject_index]]
            if subject_index >= 0
            else None,
        )
        entries.append(entry)
    return tuple(entries)


def _encode_review_queue(dataset: Dataset, analysis: MissingLabelAnalysis, entries: Sequence[QueueEntry]) -> bytes:
    """Encode `entries` as a COCO dataset with images and annotations in rank order."""
    image_indexes = dict.fromkeys(analysis.review_queue.image_indexes.tolist())
    coco_dataset = {
        "info": {"description": f"{SIGNATURE} Suggestions to review, not labels."},
        "images": [_build_coco_image(dataset.samples[image_index]) for image_index in image_indexes],
        "annotations": [_build_coco_annotation(entry, rank) for rank, entry in enumerate(entries, 1)],
        "categories": [
            {"id": category_id, "name": name}
            for category_id, name in zip(
                analysis.label_index.category_ids, analysis.label_index.class_names, strict=True
            )
        ],
    }
    return msgspec.json.encode(coco_dataset) + b"\n"


def _build_coco_image(sample: Sample) -> dict[str, object]:
    image: dict[str, object] = {"id": sample.id, "file_name": sample.name}
    if sample.size:
        image["width"], image["height"] = sample.size
    return image


def _build_coco_annotation(entry: QueueEntry, rank: int) -> dict[str, object]:
    return {
        "id": rank,
        "image_id": entry.image_id,
        "category_id": entry.category_id,
        "bbox": entry.bbox,
        "area": round(entry.bbox[2] * entry.bbox[3], 6),
        "iscrowd": 0,
        "segmentation": [],
        "score": entry.priority,
        "attributes": {"rank": rank, "box_of": "subject" if entry.score is None else "detection"},
    }


def _encode_region_chunks(
    rule: str, regions: IgnoreRegions, dataset: Dataset, analysis: MissingLabelAnalysis
) -> Iterator[bytes]:
    image_ids = np.array([sample.id for sample in dataset.samples], object)
    category_ids = np.array(analysis.label_index.category_ids, object)
    encode_row = msgspec.json.Encoder().encode
    for start_index in range(0, len(regions), _CHUNK_ROW_COUNT):
        chunk = slice(start_index, start_index + _CHUNK_ROW_COUNT)
        boxes_xywh = zip(*_convert_to_coco_boxes(regions.boxes_xyxy[chunk], dataset).T.tolist(), strict=True)
        rows = zip(
            image_ids[regions.image_indexes[chunk]], category_ids[regions.labels[chunk]], boxes_xywh, strict=True
        )
        yield _ROW_SEPARATOR.join(encode_row(_RegionRow(rule, *row)) for row in rows)


def _convert_to_coco_boxes(boxes_xyxy: Floats, dataset: Dataset) -> Floats:
    origins_xy = boxes_xyxy[:, :2]
    decimal_count = 3 if dataset.has_pixel_coordinates else 7
    return np.hstack([origins_xy, boxes_xyxy[:, 2:] - origins_xy]).round(decimal_count)
