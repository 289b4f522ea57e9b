"""Writes augmented images and their labels, for the user's own training pipeline."""

import csv
import functools
import io
from collections.abc import Callable, Mapping
from typing import BinaryIO

from PIL import Image

from auditor.core.arrays import Pixels
from auditor.core.files import SIGNATURE
from auditor.datasets import Dataset
from auditor.datasets.output_detection import AUGMENTED_IMAGES_HEADER
from auditor.outputs.output_set import FileContent
from auditor.reports.renderers.escaping import escape_csv_formula

_DIRECTORY_NAME = "blurred"
_LABELS_NAME = f"{_DIRECTORY_NAME}/labels.csv"


def list_augmented_file_names(dataset: Dataset) -> list[str]:
    """Return every file that `build_augmented_files` may return for `dataset` or a subset of it."""
    return [_LABELS_NAME, *(f"{_DIRECTORY_NAME}/{_format_image_name(index)}" for index in range(len(dataset.samples)))]


def build_augmented_files(dataset: Dataset, renderers: Mapping[int, Callable[[], Pixels]]) -> dict[str, FileContent]:
    """Return one JPEG for each renderer, and `labels.csv` with one row for each class of each image.

    Args:
        dataset: The source of the original images.
        renderers: By index into `dataset.samples`, a function that returns the augmented image. It has the size of
            the EXIF-oriented original, so that the original's boxes remain valid.
    """
    files: dict[str, FileContent] = {}
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    for image_index in sorted(renderers):
        file_name = _format_image_name(image_index)
        files[f"{_DIRECTORY_NAME}/{file_name}"] = functools.partial(_write_image, renderers[image_index])
        sample = dataset.samples[image_index]
        for class_index in sorted(sample.present_classes):
            writer.writerow(map(escape_csv_formula, (file_name, dataset.class_names[class_index], sample.name)))
    return files | {_LABELS_NAME: (AUGMENTED_IMAGES_HEADER + buffer.getvalue()).encode()}


def _format_image_name(image_index: int) -> str:
    return f"{image_index + 1:05d}.jpg"


def _write_image(render_image: Callable[[], Pixels], file: BinaryIO) -> None:
    Image.fromarray(render_image()).save(file, "JPEG", quality=95, comment=SIGNATURE)
