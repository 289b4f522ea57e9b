"""A sweep-line search for overlapping boxes, over all images at once."""

from typing import NamedTuple

import numpy as np

from auditor.core.arrays import Array, Bools, Floats, Ints
from auditor.core.geometry import compute_box_overlap
from auditor.core.jit import compile_kernel
from auditor.metrics.instance_tables import InstanceTable

CONTAINMENT_IOA = 0.9
"""A box is inside another if more than this fraction of its area is: the asymmetric IoU of Niitani et al. (2019)."""


class BoxOverlaps(NamedTuple):
    """Pairs of row indexes into two tables, as parallel arrays."""

    first_indexes: Ints
    second_indexes: Ints
    overlaps: Floats

    def select_pairs(self, selection: Bools | Ints) -> BoxOverlaps:
        """Return the pairs that a mask or an array of indexes selects."""
        return BoxOverlaps(self.first_indexes[selection], self.second_indexes[selection], self.overlaps[selection])

    def swap_tables(self) -> BoxOverlaps:
        return BoxOverlaps(self.second_indexes, self.first_indexes, self.overlaps)

    def compute_max_overlaps(self, row_count: int) -> Floats:
        """Return the maximum overlap of each of the `row_count` rows of the first table, or 0 if it has no pair."""
        max_overlaps = np.zeros(row_count)
        np.maximum.at(max_overlaps, self.first_indexes, self.overlaps)
        return max_overlaps


def find_overlaps(
    first: InstanceTable, second: InstanceTable, threshold: float, *, use_ioa: bool = False, is_same_class: bool = False
) -> BoxOverlaps:
    """Return the overlapping boxes of each image, sorted by the row in `first` and then by the row in `second`.

    Args:
        first: A table of boxes.
        second: A table of the same images, which may be `first`.
        threshold: The overlap must exceed this.
        use_ioa: Measure the fraction of the first box that lies in the second, in place of the IoU.
        is_same_class: Return only the pairs of one class.
    """
    first_groups, second_groups = first.image_indexes, second.image_indexes
    first_offsets, second_offsets = first.image_offsets, second.image_offsets
    if is_same_class:
        labels = np.concatenate([first.labels, second.labels])
        keys = np.concatenate([first_groups, second_groups], dtype=np.int64) * (int(labels.max(initial=0)) + 1) + labels
        unique_keys, groups = np.unique(keys, return_inverse=True)
        first_groups, second_groups = np.split(groups, [len(first)])
        first_offsets, second_offsets = (
            np.cumulative_sum(np.bincount(part, minlength=len(unique_keys)), include_initial=True)
            for part in (first_groups, second_groups)
        )
    first_order = np.lexsort((first.boxes_xyxy[:, 0], first_groups))
    second_order = np.lexsort((second.boxes_xyxy[:, 0], second_groups))
    first_boxes = first.boxes_xyxy[first_order]
    second_boxes = second.boxes_xyxy[second_order]
    inputs = (first_offsets, first_boxes, second_offsets, second_boxes, threshold, use_ioa)

    pair_count = _sweep_boxes(*inputs, np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
    first_indexes = np.empty(pair_count, np.int64)
    second_indexes = np.empty(pair_count, np.int64)
    overlaps = np.empty(pair_count)
    _sweep_boxes(*inputs, first_indexes, second_indexes, overlaps)

    pairs = BoxOverlaps(first_order[first_indexes], second_order[second_indexes], overlaps)
    return pairs.select_pairs(np.argsort(pairs.first_indexes * len(second) + pairs.second_indexes, kind="stable"))


@compile_kernel()
def _sweep_boxes(
    first_offsets: Array,
    first_boxes: Array,
    second_offsets: Array,
    second_boxes: Array,
    threshold: float,
    use_ioa: bool,
    first_indexes: Array,
    second_indexes: Array,
    overlaps: Array,
) -> int:
    """Return the number of pairs, and write as many as fit in the last three arguments.

    The offsets delimit groups, such as images, in which the boxes are sorted by their left edge. Only boxes whose x
    ranges intersect are compared, because an aerial image can have tens of thousands.
    """
    pair_count = 0
    for group_index in range(len(first_offsets) - 1):
        first_start = first_offsets[group_index]
        first_stop = first_offsets[group_index + 1]
        second_start = second_offsets[group_index]
        second_stop = second_offsets[group_index + 1]
        while first_start < first_stop and second_start < second_stop:
            # Compare the leftmost remaining box with the boxes of the other table that start before its right edge.
            if first_boxes[first_start, 0] <= second_boxes[second_start, 0]:
                right_edge = first_boxes[first_start, 2]
                first_step = 0
            else:
                right_edge = second_boxes[second_start, 2]
                first_step = 1
            second_step = 1 - first_step
            first_index = first_start
            second_index = second_start
            while (
                first_index < first_stop
                and second_index < second_stop
                and max(first_boxes[first_index, 0], second_boxes[second_index, 0]) < right_edge
            ):
                overlap = compute_box_overlap(first_boxes[first_index], second_boxes[second_index], use_ioa)
                if overlap > threshold:
                    if pair_count < len(overlaps):
                        first_indexes[pair_count] = first_index
                        second_indexes[pair_count] = second_index
                        overlaps[pair_count] = overlap
                    pair_count += 1
                first_index += first_step
                second_index += second_step
            # The table that the inner loop did not advance holds the leftmost box.
            first_start += second_step
            second_start += first_step
    return pair_count
