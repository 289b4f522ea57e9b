"""Joins a COCO results file to a dataset, so that its detections can be evaluated without a model."""

from auditor.datasets.coco_results.reading import CocoResults, read_coco_results

__all__ = ["CocoResults", "read_coco_results"]
