"""The scorers' formulas in plain NumPy, on one image's decoded outputs."""

import numpy as np

from auditor.adapters.decoders.postprocessing import DetectorOutput
from auditor.core.instances import Detections


def compute_reference_iou(first_xyxy, second_xyxy):
    first, second = first_xyxy[:, None], second_xyxy[None]
    sides = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(first[..., :2], second[..., :2])
    intersections = sides.clip(0).prod(axis=2)
    first_areas, second_areas = ((boxes[..., 2:] - boxes[..., :2]).prod(axis=2) for boxes in (first, second))
    return intersections / np.maximum(first_areas + second_areas - intersections, 1e-30)


def compute_proposal_ious(proposals, transform, box_xyxy, shape):
    """Each proposal's IoU with `shape`, from the shape that it would have as a detection, or else with `box_xyxy`."""
    if shape is None:
        return compute_reference_iou(transform.map_boxes_to_image(proposals.boxes_xyxy), np.array([box_xyxy]))[:, 0]
    output = DetectorOutput(transform, proposals, Detections(), np.arange(len(proposals)))
    return shape.compute_iou(output.with_shapes().detections.shapes)[0]


def compute_reference_similarity(proposals, transform, target):
    """IoU x cosine x objectness, maximized over the proposals."""
    width = max(proposals.class_scores.shape[1], len(target.class_vector))
    scores = np.pad(proposals.class_scores.astype(float), ((0, 0), (0, width - proposals.class_scores.shape[1])))
    dots = (
        scores
        @ np.pad(target.class_vector, (0, width - len(target.class_vector)))
        / np.linalg.norm(target.class_vector)
    )
    class_terms = dots / np.maximum(np.linalg.norm(scores, axis=1), 1e-30) if target.use_cosine else np.minimum(dots, 1)
    ious = compute_proposal_ious(proposals, transform, target.box_xyxy, target.shape)
    return (ious * class_terms * proposals.objectness).max(initial=0)


def compute_reference_object_score(proposals, transform, box_xyxy, class_indexes, shape=None):
    """The best score of the classes among the proposals with an IoU of 0.5 or more."""
    ious = compute_proposal_ious(proposals, transform, box_xyxy, shape)
    objectness_exponent, class_exponent = proposals.score_powers
    scores = proposals.objectness[:, None] ** objectness_exponent * proposals.class_scores**class_exponent
    return scores[ious >= 0.5][:, np.isin(np.arange(scores.shape[1]), class_indexes)].max(initial=0)


def draw_random_boxes(generator, count):
    corners = generator.uniform(-10, 80, (count, 2))
    return np.hstack([corners, corners + generator.uniform(0, 50, (count, 2))]).astype(np.float32)
