"""xaitk-saliency's D-RISE, on the same model, device, preprocessing and threads as ours.

These are the steps of its `DRISEStack`, in two parts, so that several models can share one set of masked images.
"""

import numpy as np
from smqtk_detection import DetectImageObjects
from smqtk_image_io.bbox import AxisAlignedBoundingBox
from xaitk_saliency.impls.gen_detector_prop_sal.drise_scoring import DRISEScoring
from xaitk_saliency.impls.gen_object_detector_blackbox_sal.occlusion_based import _dets_to_formatted_mat
from xaitk_saliency.impls.perturb_image.rise import RISEGrid
from xaitk_saliency.utils.detection import format_detection
from xaitk_saliency.utils.masking import occlude_image_batch

from auditor.engine.parallel import count_cores, map_parallel

MAX_DETECTION_COUNT = 20
"""xaitk processes each detection in Python, so it gets only the strongest."""


class BlackBoxDetector(DetectImageObjects):
    def __init__(self, engine):
        self.engine = engine

    def detect_image(self, pixels):
        return self.engine.model.postprocess_outputs(*self.engine.run_image(pixels)).detections[:MAX_DETECTION_COUNT]

    def detect_objects(self, img_iter):
        zero_scores = dict.fromkeys(range(self.engine.model.class_count), 0.0)
        for detections in map_parallel(self.detect_image, img_iter, self.engine.parallel_config.worker_count):
            yield [
                (AxisAlignedBoundingBox(box[:2], box[2:]), zero_scores | {int(label): float(score)})
                for box, label, score in zip(detections.boxes_xyxy, detections.labels, detections.scores, strict=True)
            ]

    def get_config(self):
        return {}


class Float32Scoring(DRISEScoring):
    """With float64 scores, xaitk copies all masks to float64, which is slower and needs 12 GB more."""

    def iou(self, box_a, box_b):
        return super().iou(box_a, box_b).astype(np.float32)


def generate_masked_images(pixels, mask_count):
    """Return the masks and the masked images."""
    masks = RISEGrid(n=mask_count, s=16, p1=0.5, seed=0, threads=count_cores()).perturb(pixels)
    return masks, occlude_image_batch(pixels, masks, threads=count_cores())


def score_masked_images(engine, targets, masks, images):
    """Return shape `[target_count, height, width]`."""
    class_vectors = np.eye(engine.model.class_count)[[target.label for target in targets]]
    references = format_detection(np.array([target.box_xyxy for target in targets]), class_vectors)
    detections = _dets_to_formatted_mat(BlackBoxDetector(engine).detect_objects(images))
    return Float32Scoring().generate(references.astype(np.float32), detections.astype(np.float32), masks)


def compute_xaitk_maps(engine, pixels, targets, mask_count):
    return score_masked_images(engine, targets, *generate_masked_images(pixels, mask_count))
