"""Pastes another image's instance of the context class, against an unrelated patch in the same rectangle."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from auditor.core.arrays import Bools, Floats, Pixels
from auditor.core.image_file import ImageFile
from auditor.core.raster import resize_image
from auditor.engine.query_engine import QueryEngine
from auditor.engine.target import Box
from auditor.interventions.annotated_image import AnnotatedImage
from auditor.interventions.context_removal import ERASED_BOX_MARGIN, Fill, SubjectItem, fill_region, find_context_region
from auditor.interventions.pair_scorer import PairScorer


class Crop(NamedTuple):
    image: ImageFile
    box_xyxy: Box
    """As fractions of the image's width and height."""
    hidden_boxes_xyxy: tuple[Box, ...] = ()
    """In the same units. They are filled with the crop's mean color."""

    def read_pixels(self) -> Pixels:
        pixels = self.image.read_draft()
        scale = np.tile(pixels.shape[1::-1], 2)
        crop = pixels[_to_slices(scale * self.box_xyxy, pixels)]
        for box in self.hidden_boxes_xyxy:
            pixels[_to_slices(scale * box, pixels)] = cv2.mean(crop)[:3]
        return crop


class Insertion(NamedTuple):
    box_xyxy: Box
    """Where to paste, in the original image's pixels."""
    instance: Crop
    control: Crop | None
    """None if no image has an unrelated patch. The control is then the image with the context erased."""


class InsertionScores(NamedTuple):
    """The subject's score with the instance and with the control, and then the context class's with each."""

    with_instance: float
    with_control: float
    context_with_instance: float
    context_with_control: float


@dataclass(frozen=True, eq=False)
class ContextInsertionItem(SubjectItem[list[InsertionScores]]):
    """Erases the context, then scores each insertion."""

    context_indexes: tuple[int, ...]
    fill: Fill
    insertions: tuple[Insertion, ...]
    is_behind_subject: bool
    """Whether only erased pixels are pasted over, so that the subject stays in front."""

    @property
    def query_count(self) -> int:
        return 2 * len(self.insertions)

    def build_edits(self, image: AnnotatedImage) -> list[Pixels]:
        """Return, for each insertion, the image with its instance and then the image with its control."""
        region = find_context_region(image, self.subject_indexes, self.context_indexes, self.fill)
        erased = fill_region(image, region, self.fill)
        writable = region if self.is_behind_subject else np.ones_like(region)
        return [
            _paste_crop(erased, crop, np.multiply(insertion.box_xyxy, image.scale), writable) if crop else erased
            for insertion in self.insertions
            for crop in (insertion.instance, insertion.control)
        ]

    def run(self, engine: QueryEngine) -> list[InsertionScores]:
        image = AnnotatedImage(engine.model, self.image, self.annotations)
        scorer = PairScorer(engine, image, self.class_map)
        scores = scorer.score_pair(self.build_edits(image), self.subject_indexes[0], self.context_indexes[0])
        return [InsertionScores(*row) for row in scores.reshape(-1, 2, 2).transpose(0, 2, 1).reshape(-1, 4).tolist()]


def _paste_crop(pixels: Pixels, crop: Crop, box_xyxy: Floats, writable: Bools) -> Pixels:
    edited = pixels.copy()
    slices = _to_slices(box_xyxy, pixels)
    patch = resize_image(crop.read_pixels(), edited[slices].shape[1::-1])
    edited[slices] = cv2.copyTo(patch, writable[slices].view(np.uint8), edited[slices].copy())
    return edited


def _to_slices(box_xyxy: Floats, pixels: Pixels) -> tuple[slice, slice]:
    """Return the rows and columns of a box with its margin. They hold at least one pixel of the image."""
    size = np.array(pixels.shape[1::-1])
    margin = ERASED_BOX_MARGIN * (box_xyxy[2:] - box_xyxy[:2])
    start = np.clip(np.floor(box_xyxy[:2] - margin), 0, size - 1).astype(int)
    stop = np.clip(np.ceil(box_xyxy[2:] + margin), start + 1, size).astype(int)
    return slice(start[1], stop[1]), slice(start[0], stop[0])
