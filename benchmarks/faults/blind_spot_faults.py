"""Draws the blind spots of a seed. Everything is chosen from the data and the untouched model, before any audit."""

import functools
from dataclasses import dataclass, replace

import numpy as np
import onnx
from PIL import Image

from auditor.core.images import read_image

from . import blind_spot_photos as photos
from .blind_spot_gate import BoxGate, BoxStatisticMeter, PixelStatistic, compute_hue_weights

CONFIGURATIONS = (
    ("color", "edited", photos.draw_object_edit),
    ("background", "natural", None),
    ("pose", "ungated", photos.draw_rotation),
    ("photo", "edited", photos.draw_photo_edit),
    ("color", "natural", None),
    ("background", "edited", photos.draw_background_edit),
    ("pose", "natural", None),
    ("photo", "ungated", functools.partial(photos.draw_photo_edit, is_severe=True)),
)
"""Type, source and photo edit. A `natural` fault gates untouched photos, an `edited` one gates edited photos, and an
`ungated` one edits photos until the untouched model fails."""
_REGIONS = {"color": "object", "pose": "object", "background": "background", "photo": "photo"}
_MIN_FOUND_IMAGE_COUNT = 8
_MIN_LOST_IMAGE_COUNT = 3
_MIN_UNGATED_LOSS = 0.6
"""An ungated fault must cost this fraction of the members that were found, as the weakest gate does of their scores."""
_CLASS_FRACTIONS = (0.25, 0.5)
_DATASET_FRACTIONS = (0.05, 0.25)
_STRENGTHS = (0.05, 0.4)
_ATTEMPT_COUNT = 6


@dataclass
class BlindSpot:
    type: str
    source: str
    class_index: int | None
    statistic: PixelStatistic
    is_member: np.ndarray
    """For each item of the evaluation."""
    edited_samples: dict
    """By image index."""
    strength: float | None = None
    ramp: tuple | None = None


class BlindSpotGenerator:
    """`predict_items(samples)` returns the untouched model's `item_outcomes` for those samples."""

    def __init__(self, evaluation, predict_items, image_directory, seed):
        self._evaluation = evaluation
        self._items = evaluation.item_outcomes
        self._predict_items = predict_items
        self._image_directory = image_directory
        self._rng = np.random.default_rng(seed)
        self._read_resized = functools.cache(lambda path: evaluation.model.preprocessor.resize_image(read_image(path)))
        self.samples = list(evaluation.dataset.samples)
        self.faults = []

    def add_fault(self, configuration, is_within_class):
        """Redraw the fault, and then its class, until it costs enough images. Add none if no class allows that."""
        items = self._items
        classes = [
            index
            for index in self._rng.permutation(np.unique(items.class_indexes)).tolist()
            if self._count_images(items.is_correct & (items.class_indexes == index)) >= _MIN_FOUND_IMAGE_COUNT
            and index not in {fault.class_index for fault in self.faults}
        ]
        for class_index in np.repeat(classes if is_within_class else [None] * 3, _ATTEMPT_COUNT).tolist():
            if fault := self._draw_fault(*configuration, class_index):
                self.faults.append(fault)
                for image_index, sample in fault.edited_samples.items():
                    self.samples[image_index] = sample
                return

    def write_model(self, model_path, output_path):
        """A classifier's fault across classes spares one class, which receives the lost probability."""
        model, class_map = self._evaluation.model, self._evaluation.class_map
        proto = onnx.load(model_path)
        gate = BoxGate(proto, model.preprocessor.config, model.recipe.output)
        for fault in (fault for fault in self.faults if fault.ramp):
            if fault.class_index is None:
                indexes = np.arange(not self._evaluation.uses_threshold, model.class_count)
            else:
                indexes = class_map.get_model_class_indexes(fault.class_index)
            gate.scale_classes(indexes, fault.statistic, _REGIONS[fault.type], fault.ramp, fault.strength)
        gate.connect_output()
        onnx.save(proto, output_path)

    def _draw_fault(self, fault_type, source, draw_edit, class_index):
        items, rng = self._items, self._rng
        is_in_scope = np.full(len(items.scores), True) if class_index is None else items.class_indexes == class_index
        fraction = np.exp(rng.uniform(*np.log(_DATASET_FRACTIONS if class_index is None else _CLASS_FRACTIONS)))
        strength = round(rng.uniform(*_STRENGTHS), 2)
        edited_samples = {}
        if draw_edit:
            edit_image, statistic = draw_edit(rng)
            image_indexes = self._draw_images(is_in_scope, fraction)
            is_member = is_in_scope & np.isin(items.image_indexes, image_indexes)
            if self._count_images(is_member & items.is_correct) < _MIN_LOST_IMAGE_COUNT:
                return None
            edited_samples = {index: self._write_photo(index, edit_image, class_index) for index in image_indexes}
        else:
            statistic = self._draw_statistic(fault_type)
        if source == "ungated":
            is_edited = np.isin(items.image_indexes, image_indexes)
            is_lost = is_member & items.is_correct
            is_lost[is_edited] &= ~self._predict_items(tuple(edited_samples.values())).is_correct
            if (
                self._count_images(is_lost) < _MIN_LOST_IMAGE_COUNT
                or is_lost.sum() < _MIN_UNGATED_LOSS * (is_member & items.is_correct).sum()
            ):
                return None
            return BlindSpot(fault_type, source, class_index, statistic, is_member, edited_samples)
        values = self._measure_items(statistic, _REGIONS[fault_type], is_in_scope, edited_samples)
        if draw_edit:
            ramp = (np.quantile(values[is_in_scope & ~is_member], 0.85), np.quantile(values[is_member], 0.25))
            ramp = np.interp((0.3, 0.5), (0, 1), ramp)
        else:
            ramp = np.quantile(values[is_in_scope], (1 - 1.1 * fraction, 1 - 0.9 * fraction))
        is_member = values > ramp[0]
        if not ramp[1] > ramp[0] or self._count_images((values >= ramp[1]) & items.is_correct) < _MIN_LOST_IMAGE_COUNT:
            return None
        return BlindSpot(
            fault_type, source, class_index, statistic, is_member, edited_samples, strength, tuple(ramp.tolist())
        )

    def _draw_images(self, is_in_scope, fraction):
        """No photo is edited for two faults, nor after an earlier fault's members were measured in it."""
        image_indexes = self._items.image_indexes
        is_taken = np.any([np.zeros_like(is_in_scope), *(fault.is_member for fault in self.faults)], axis=0)
        taken_indexes = [*image_indexes[is_taken], *(index for fault in self.faults for index in fault.edited_samples)]
        candidates = self._rng.permutation(np.setdiff1d(image_indexes[is_in_scope], taken_indexes))
        return sorted(candidates[: round(fraction * self._count_images(is_in_scope))].tolist())

    def _draw_statistic(self, fault_type):
        sign = int(self._rng.choice((-1, 1)))
        if fault_type == "pose":
            has_boxes = self._items.annotation_indexes is not None
            return PixelStatistic("aspect ratio" if has_boxes else "edge orientation", sign=sign)
        name = str(self._rng.choice(("color", "color fraction", "brightness")))
        if name == "brightness":
            return PixelStatistic(name, sign=sign)
        return PixelStatistic(name, compute_hue_weights(self._rng.uniform(0, 360)))

    def _write_photo(self, image_index, edit_image, class_index):
        sample = self.samples[image_index]
        pixels, sample = edit_image(read_image(sample.path), sample, class_index)
        path = self._image_directory / f"{image_index}-{self._rng.integers(1 << 32)}.jpg"
        Image.fromarray(pixels).save(path, quality=95)
        return replace(sample, path=path)

    def _measure_items(self, statistic, region, is_in_scope, edited_samples):
        """Return the gate's statistic on the ground-truth box of each item in scope, and otherwise NaN."""
        meter = BoxStatisticMeter(self._evaluation.model.preprocessor, statistic, region)
        image_indexes = self._items.image_indexes
        values = np.full(len(image_indexes), np.nan)
        for image_index in np.unique(image_indexes[is_in_scope]).tolist():
            sample = edited_samples.get(image_index, self.samples[image_index])
            boxes_xyxy = photos.get_boxes(sample)[sample.annotations.is_evaluated if len(sample.annotations) else [0]]
            values[image_indexes == image_index] = meter.measure_boxes(self._read_resized(sample.path), boxes_xyxy)
        return np.where(is_in_scope, values, np.nan)

    def _count_images(self, is_selected):
        return len(np.unique(self._items.image_indexes[is_selected]))
