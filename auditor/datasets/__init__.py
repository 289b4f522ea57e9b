"""Reads annotated images in any supported format into one type, `Dataset`."""

from auditor.datasets.accounting import Account, ExclusionReason, InputType
from auditor.datasets.class_lists import read_class_names
from auditor.datasets.coco_results import CocoResults, read_coco_results
from auditor.datasets.dataset import Annotations, Dataset, ImageId, PartAnnotations, Problem, ProblemType, Sample
from auditor.datasets.label_shapes import build_label_shapes
from auditor.datasets.loading import read_dataset
from auditor.datasets.masks import build_object_mask
from auditor.datasets.training_images import list_training_images

__all__ = [
    "Account",
    "Annotations",
    "CocoResults",
    "Dataset",
    "ExclusionReason",
    "ImageId",
    "InputType",
    "PartAnnotations",
    "Problem",
    "ProblemType",
    "Sample",
    "build_label_shapes",
    "build_object_mask",
    "list_training_images",
    "read_class_names",
    "read_coco_results",
    "read_dataset",
]
