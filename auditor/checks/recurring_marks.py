"""Finds, without the model, a mark that recurs in one class's images and is rare in others. It only guides a search."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from auditor.checks.base import CheckContext
from auditor.checks.subjects import Subject
from auditor.checks.watermarks import Watermark, WatermarkFinder
from auditor.core.arrays import Array, Floats
from auditor.interventions.blobs import BlobItem, Blobs
from auditor.interventions.mark_outline import Color, MarkHint
from auditor.interventions.subject_probe import measure_box_distances

_MAX_SOURCE_COUNT = 3
_MAX_REFERENCE_COUNT = 40
_MIN_REFERENCE_COUNT = 5
_REFERENCE_QUANTILE = 0.25
_NOISE_LEVEL = 4.0
"""The color distance that compression and resizing put between two copies of a mark."""
_MIN_ENRICHMENT = 1.5
"""How many times closer a mark is to the blobs of the class's images than to those of others."""
_MIN_DISTINCT_ENRICHMENT = 4.5
_MAX_RECURRING_SPOT_COUNT = 2
_MAX_COLOR_DEVIATION = 10
_MAX_FLAT_COLOR_RANGE = 40
_MAX_WATERMARK_IMAGE_COUNT = 16
_WATERMARK_REFERENCE_COUNT = 64


class RecurringMark(NamedTuple):
    hints: Mapping[Subject, MarkHint]
    """For each subject whose image may have a copy."""
    is_distinct: bool
    """Whether it recurs too exactly to be ordinary content."""
    is_object_uniform: bool
    """Several spots of the objects recur, as on a production line, so that a recurring one may be an ordinary part."""


def find_recurring_marks(
    context: CheckContext, subjects: Mapping[int, Sequence[Subject]]
) -> dict[int, list[RecurringMark]]:
    """Return, by class index, the class's watermark and its most enriched spot of color, where it has them."""
    samples = context.evaluation.dataset.samples
    class_images = {index: _select_class_images(context, index, entries) for index, entries in subjects.items()}
    shuffled_indexes = np.random.default_rng(context.seed).permutation(len(samples)).tolist()
    image_indexes = sorted(set(shuffled_indexes[:_WATERMARK_REFERENCE_COUNT]).union(*class_images.values()))
    items = [BlobItem(context.require_image(image_index)) for image_index in image_indexes]
    results = context.executor.run(context.require_engine(), items, "Looking for recurring marks")
    blobs = {index: result for index, result in zip(image_indexes, results, strict=True) if len(result.circles)}
    shuffled_indexes = [index for index in shuffled_indexes if index in blobs]
    finder = WatermarkFinder([blobs[index] for index in shuffled_indexes[:_WATERMARK_REFERENCE_COUNT]])

    def find_class_marks(class_index: int) -> list[RecurringMark]:
        class_blobs = {x: blobs[x.image_index] for x in subjects[class_index] if x.image_index in blobs}
        if len(class_blobs) <= _MAX_SOURCE_COUNT:
            return []
        boxes = {
            subject: samples[subject.image_index].annotations.boxes_xyxy[list(subject.annotation_indexes)] * entry.scale
            for subject, entry in class_blobs.items()
        }
        ranks = [rank for rank, i in enumerate(shuffled_indexes) if class_index not in samples[i].present_classes]
        watermark = finder.find_watermark(
            [blobs[index] for index in class_images[class_index] if index in blobs],
            [rank for rank in ranks if rank < _WATERMARK_REFERENCE_COUNT],
        )
        references = [blobs[shuffled_indexes[rank]] for rank in ranks[:_MAX_REFERENCE_COUNT]]
        found = (
            _build_watermark_hints(watermark, class_blobs, boxes) if watermark else None,
            _find_mark(class_blobs, references, boxes),
        )
        return sorted(filter(None, found), key=lambda mark: not mark.is_distinct)

    return dict(zip(subjects, context.require_engine().map_on_idle_cores(find_class_marks, [*subjects]), strict=True))


def _select_class_images(context: CheckContext, class_index: int, subjects: Sequence[Subject]) -> list[int]:
    """Return the images of `subjects`, then other distinct images of the class, in which a watermark shows too."""
    evaluation = context.evaluation
    indexes = [subject.image_index for subject in subjects]
    others = evaluation.clusters.select_distinct(np.flatnonzero(evaluation.class_presence[:, class_index]))
    cluster_indexes = evaluation.clusters.cluster_indexes
    others = others[~np.isin(cluster_indexes[others], cluster_indexes[indexes])]
    return [*indexes, *others[: max(_MAX_WATERMARK_IMAGE_COUNT - len(indexes), 0)].tolist()]


def _build_watermark_hints(
    watermark: Watermark, blobs: Mapping[Subject, Blobs], boxes: Mapping[Subject, Floats]
) -> RecurringMark:
    regions = {subject: watermark.get_region(entry) for subject, entry in blobs.items()}
    # Under a fixed camera, the object's own edges agree too.
    is_on_object = all(
        len(boxes[subject]) and not measure_box_distances(np.reshape(region, (1, 2, 2)).mean(axis=1), boxes[subject])[0]
        for subject, region in regions.items()
    )
    hints = {subject: MarkHint(region) for subject, region in regions.items()}
    return RecurringMark(hints, watermark.is_distinct and not is_on_object, is_object_uniform=False)


def _find_mark(
    blobs: Mapping[Subject, Blobs], references: Sequence[Blobs], boxes: Mapping[Subject, Floats]
) -> RecurringMark | None:
    candidates = []
    for source in list(blobs)[:_MAX_SOURCE_COUNT]:
        descriptors = blobs[source].descriptors
        others = [entry for subject, entry in blobs.items() if subject != source]
        class_distances = _compute_typical_distances(descriptors, others, 0.5)
        # If nearly every image has the class, the image's own blobs show how close unrelated ones come.
        if len(references) >= _MIN_REFERENCE_COUNT:
            reference_distances = _compute_typical_distances(descriptors, references, _REFERENCE_QUANTILE)
        else:
            reference_distances = np.quantile(_compute_distances(descriptors, descriptors), 0.05, axis=1) + _NOISE_LEVEL
        enrichments = reference_distances / class_distances
        index = int(enrichments.argmax())
        max_distance = float(np.sqrt(class_distances[index] * reference_distances[index]))
        spot_count = _count_spots(blobs[source].circles, enrichments, boxes[source])
        candidates.append((float(enrichments[index]), max_distance, spot_count, descriptors[index]))
    enrichment, max_distance, spot_count, descriptor = max(candidates, key=lambda candidate: candidate[0])
    if enrichment < _MIN_ENRICHMENT:
        return None
    circles = {}
    matched_descriptors = []
    for subject, entry in blobs.items():
        distances = _compute_distances(descriptor[None], entry.descriptors)[0] + _NOISE_LEVEL
        matches = entry.circles[distances <= min(max_distance, 2 * distances.min())]
        if len(matches):
            x, y, radius = matches[measure_box_distances(matches, boxes[subject]).argmin()].tolist()
            circles[subject] = (x, y, radius)
            matched_descriptors.append(entry.descriptors[distances.argmin()])
    is_uniform = spot_count > _MAX_RECURRING_SPOT_COUNT
    is_distinct = enrichment >= _MIN_DISTINCT_ENRICHMENT and not is_uniform
    colors = _find_shared_colors(np.array(matched_descriptors)) if circles and not is_uniform else ()
    # The colors of a pattern, such as black and white, can each be common.
    has_rare_colors = bool(is_distinct and colors and np.ptp(colors, axis=0).max() <= _MAX_FLAT_COLOR_RANGE)
    hints = {
        subject: MarkHint(None, circles.get(subject), colors, has_rare_colors)
        for subject in (blobs if has_rare_colors else circles)
    }
    return RecurringMark(hints, is_distinct, is_uniform)


def _find_shared_colors(descriptors: Array) -> tuple[Color, ...]:
    """Return the colors of the descriptor's points that are alike in most copies. The others lie off the mark."""
    samples = descriptors.reshape(len(descriptors), -1, 3)
    colors = np.median(samples, axis=0)
    is_shared = np.median(np.abs(samples - colors).max(axis=2), axis=0) <= _MAX_COLOR_DEVIATION
    return tuple(map(tuple, np.unique(colors[is_shared], axis=0).tolist()))


def _count_spots(circles: Floats, enrichments: Floats, boxes_xyxy: Floats) -> int:
    """Count the enriched blobs on the subject that are far apart. One mark gives several blobs that are close."""
    is_enriched = enrichments >= max(_MIN_ENRICHMENT, float(enrichments.max()) / 2)
    remaining = circles[is_enriched & (measure_box_distances(circles, boxes_xyxy) == 0)]
    subject_side = np.ptp(boxes_xyxy.reshape(-1, 2) if len(boxes_xyxy) else circles[:, :2], axis=0).max()
    spot_count = 0
    while len(remaining):
        largest = remaining[remaining[:, 2].argmax()]
        remaining = remaining[np.hypot(*(remaining[:, :2] - largest[:2]).T) > max(3 * largest[2], 0.3 * subject_side)]
        spot_count += 1
    return spot_count


def _compute_typical_distances(descriptors: Array, images: Sequence[Blobs], quantile: float) -> Floats:
    """Return, for each descriptor, a quantile over `images` of its distance from the nearest blob."""
    # One image's matrix fits the CPU cache, and only its minima need a square root.
    minima = np.stack([_sum_squared_differences(image.descriptors, descriptors).min(axis=0) for image in images])
    return np.asarray(np.quantile(np.sqrt(minima / descriptors.shape[1]), quantile, axis=0) + _NOISE_LEVEL)


def _compute_distances(first: Array, second: Array) -> Floats:
    """Return the root mean square color difference of each pair, with shape `[len(first), len(second)]`."""
    return np.asarray(np.sqrt(_sum_squared_differences(first, second) / first.shape[1]))


def _sum_squared_differences(first: Array, second: Array) -> Floats:
    """Return shape `[len(first), len(second)]` for uint8 descriptors. The sums are exact in float32."""
    first, second = first.astype(np.float32), second.astype(np.float32)
    # Two more columns add the squared norms within the matrix product, which saves two passes over the result.
    left = np.column_stack([-2 * first, np.vecdot(first, first), np.ones(len(first), np.float32)])
    right = np.column_stack([second, np.ones(len(second), np.float32), np.vecdot(second, second)])
    return np.asarray(left @ right.T)
