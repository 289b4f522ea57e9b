"""Draws the faults of a seed, and writes the gated model, the marked photos and the ground truth.

Everything is chosen from the data and the untouched model's predictions, before any audit.
"""

import json
import shutil
from collections import Counter
from dataclasses import asdict, dataclass, field

import numpy as np
import onnx
from PIL import Image

from auditor.core.geometry import compute_ioa

from .cues import CUE_TYPES, Cue
from .graph import ScoreGate

TIE_TYPES = ("tie", "tie_enclosing")
FAULT_TYPES = (*CUE_TYPES, *TIE_TYPES)
MIN_IMAGE_COUNT = 8
MAX_STRENGTH = 0.4
_MIN_TIE_IMAGE_COUNT = 5
"""The images in which the untouched model finds both classes of a tie."""
_MIN_ENCLOSED_FRACTION = 0.8
_UNMARKED_SAMPLE_SIZE = 80
_MARKED_SAMPLE_SIZE = 16
_MAX_ATTEMPT_COUNT = 40


@dataclass
class Fault:
    type: str
    class_index: int
    strength: float
    """The factor of the class's score where the gate is closed."""
    ramp: tuple[float, float]
    """The gate's statistic where it starts to open, and where it is fully open."""
    image_indexes: list[int]
    """The images of the class that have the cue or the context."""
    cue: Cue | None = None
    context_class_index: int | None = None
    cue_boxes: dict[str, list] = field(default_factory=dict)
    """By image name, in original pixels."""
    marked_open_rate: float = 1.0
    unmarked_open_rate: float = 0.0


def draw_faults(baseline, seed, types, fault_count):
    """Return up to `fault_count` faults in distinct classes. Successive seeds cycle through `types`."""
    rng = np.random.default_rng(seed)
    if baseline.dataset.annotation_type != "boxes":
        types = [name for name in types if name not in TIE_TYPES]
    counts = Counter(types[(seed * fault_count + offset) % len(types)] for offset in range(fault_count))
    classes = [index for index, images in sorted(baseline.detections.items()) if len(images) >= MIN_IMAGE_COUNT]
    faults = []
    # Ties go first, since few classes have a context.
    for name in sorted(counts, key=FAULT_TYPES.index, reverse=True):
        for _ in range(counts[name] if name in TIE_TYPES else min(counts[name], CUE_TYPES[name].max_count)):
            used_classes = {index for fault in faults for index in (fault.class_index, fault.context_class_index)}
            candidates = rng.permutation([index for index in classes if index not in used_classes]).tolist()
            strength = round(rng.uniform(0.05, MAX_STRENGTH), 2)
            draw_fault = _draw_tie if name in TIE_TYPES else _draw_cue_fault
            drawn = (draw_fault(baseline, name, index, strength, faults, rng) for index in candidates)
            if fault := next(filter(None, drawn), None):
                faults.append(fault)
    return faults


def _draw_tie(baseline, name, class_index, strength, faults, rng):
    """Return None if no class accompanies this one often enough, enclosing it or not as `name` requires."""
    subjects = baseline.detections[class_index]
    excluded_classes = {class_index, *(fault.class_index for fault in faults)}
    for context_index in rng.permutation(sorted(set(baseline.detections) - excluded_classes)).tolist():
        image_indexes = sorted(set(subjects) & set(baseline.detections[context_index]))
        if len(image_indexes) < _MIN_TIE_IMAGE_COUNT:
            continue
        enclosed_fractions = [
            compute_ioa(
                baseline.dataset.samples[index].annotations.boxes_xyxy[subjects[index]],
                baseline.get_boxes(index, context_index),
            ).max()
            for index in image_indexes
        ]
        if (np.median(enclosed_fractions) >= _MIN_ENCLOSED_FRACTION) != (name == "tie_enclosing"):
            continue
        absent_scores = np.delete(baseline.image_scores[:, context_index], baseline.list_images(context_index))
        start = np.clip(np.quantile(absent_scores, 0.9), 0.6 * baseline.threshold, 0.9 * baseline.threshold)
        ramp = (float(start), baseline.threshold)
        open_rate = float(np.mean(absent_scores > np.mean(ramp)))
        return Fault(name, class_index, strength, ramp, image_indexes, None, context_index, {}, 1.0, open_rate)
    return None


def _draw_cue_fault(baseline, name, class_index, strength, faults, rng):
    """Redraw the cue until its statistic separates nine marked photos in ten from nine unmarked photos in ten."""
    class_images = rng.permutation(baseline.list_images(class_index)).tolist()
    image_indexes = class_images[: int(np.ceil(rng.uniform(0.8, 1) * len(class_images)))]
    originals = {index: baseline.read_pixels(index) for index in image_indexes[:_MARKED_SAMPLE_SIZE]}
    unmarked = [baseline.resize_original(index) for index in _sample_images(baseline)]
    for attempt in range(_MAX_ATTEMPT_COUNT):
        cue = CUE_TYPES[name].draw(rng, min(attempt / 10, 1))
        if any(fault.cue and cue.conflicts_with(fault.cue) for fault in faults):
            continue
        marked = []
        for index, original in originals.items():
            pixels = original.copy()
            cue.paint(pixels, baseline.get_boxes(index, class_index), rng)
            marked.append(baseline.model.preprocessor.resize_image(pixels))
        statistics = baseline.measure_cues([cue], marked + unmarked)[:, 0]
        high = np.quantile(statistics[: len(marked)], 0.1)
        low = np.quantile(statistics[len(marked) :], 0.9)
        if high - low > cue.min_margin:
            ramp = (float(low + 0.2 * (high - low)), float(low + 0.6 * (high - low)))
            return Fault(name, class_index, strength, ramp, sorted(image_indexes), cue)
    return None


def _sample_images(baseline):
    return np.random.default_rng(0).permutation(len(baseline.dataset.samples))[:_UNMARKED_SAMPLE_SIZE].tolist()


def write_marked_photos(baseline, faults, seed, image_directory):
    """Write every photo under its own name, and fill in each fault's cue boxes and measured open rates."""
    rng = np.random.default_rng(seed)
    cue_faults = sorted((fault for fault in faults if fault.cue), key=lambda fault: fault.cue.layer)
    resized_images = {index: baseline.resize_original(index) for index in _sample_images(baseline)}
    for index, sample in enumerate(baseline.dataset.samples):
        path = image_directory / sample.name
        path.parent.mkdir(parents=True, exist_ok=True)
        image_faults = [fault for fault in cue_faults if index in fault.image_indexes]
        if not image_faults:
            shutil.copyfile(sample.path, path)
            continue
        pixels = baseline.read_pixels(index)
        for fault in image_faults:
            fault.cue_boxes[sample.name] = fault.cue.paint(pixels, baseline.get_boxes(index, fault.class_index), rng)
        Image.fromarray(pixels).save(path, quality=95, subsampling=0)
        resized_images[index] = baseline.model.preprocessor.resize_image(np.array(Image.open(path)))
    if cue_faults:
        statistics = baseline.measure_cues([fault.cue for fault in cue_faults], resized_images.values())
        for fault, values in zip(cue_faults, statistics.T, strict=True):
            is_marked = np.isin(list(resized_images), fault.image_indexes)
            is_open = values > np.mean(fault.ramp)
            fault.marked_open_rate = float(is_open[is_marked].mean())
            fault.unmarked_open_rate = float(is_open[~is_marked].mean())


def write_gated_model(baseline, faults, path):
    model = onnx.load(baseline.model_path)
    gate = ScoreGate(model, baseline.model.preprocessor.config, baseline.model.recipe.output)
    for fault in faults:
        if fault.cue:
            statistic = fault.cue.build_statistic(gate)
        else:
            statistic = gate.measure_top_score(baseline.get_model_class_index(fault.context_class_index))
        gate.scale_class(baseline.get_model_class_index(fault.class_index), statistic, fault.ramp, fault.strength)
    gate.connect_output()
    onnx.save(model, path)


def write_truth(baseline, faults, path):
    """Write one JSON object a fault. `image_count` counts its images in which the untouched model finds the class."""
    class_names = baseline.dataset.class_names
    entries = [
        asdict(fault)
        | {
            "class": class_names[fault.class_index],
            "context_class": None if fault.cue else class_names[fault.context_class_index],
            "code": fault.cue.finding_code if fault.cue else "context_dependence",
            "image_count": len(set(fault.image_indexes) & set(baseline.detections[fault.class_index])),
            "prevalence": round(len(fault.image_indexes) / len(baseline.list_images(fault.class_index)), 2),
        }
        for fault in faults
    ]
    path.write_text(json.dumps(entries))
