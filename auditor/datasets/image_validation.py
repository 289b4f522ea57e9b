"""Reads the header of each image, and excludes the samples whose image is unusable."""

from pathlib import Path
from typing import NamedTuple

from auditor.core.errors import DataError
from auditor.core.images import MAX_PIXEL_COUNT, read_image_header
from auditor.datasets.accounting import ExclusionReason, InputType
from auditor.datasets.box_validation import BoxFormat
from auditor.datasets.class_validation import ClassList
from auditor.datasets.coordinate_transform import CoordinateTransform, find_coordinate_transform, format_size
from auditor.datasets.dataset import ImageId, Problem, ProblemType
from auditor.datasets.image_lookup import IMAGE_DIRECTORY_FIX, format_image_name
from auditor.datasets.parsing import has_image_suffix
from auditor.datasets.raw import Exclusion, RawDataset, RawSample

_PROBLEM_TYPES = {
    ExclusionReason.MISSING_IMAGE: ProblemType.MISSING_IMAGE,
    ExclusionReason.AMBIGUOUS_IMAGE: ProblemType.MISSING_IMAGE,
    ExclusionReason.UNREADABLE_IMAGE: ProblemType.UNREADABLE_IMAGE,
}
"""For an excluded image. Any other reason is `ProblemType.UNUSABLE_LABEL`."""


class RetainedImage(NamedTuple):
    """A raw sample that stays in the dataset, with the values from its file's header."""

    raw: RawSample
    id: ImageId
    name: str
    path: Path | None
    size: tuple[int, int] | None
    transform: CoordinateTransform | None = None


def validate_images(
    raw_dataset: RawDataset, source: Path, class_list: ClassList, problems: list[Problem], *, require_images: bool
) -> list[RetainedImage]:
    is_normalized = raw_dataset.box_format is BoxFormat.NORMALIZED
    images = []
    image_problems = []
    ledger = raw_dataset.ledger
    excluded_files = {}
    for sample in raw_dataset.samples:
        assert sample.id is not None
        name = format_image_name(sample.name)
        if sample.path and not has_image_suffix(name) and not name.endswith(sample.path.name):
            name += sample.path.suffix
        has_valid_size = all(1 <= side <= MAX_PIXEL_COUNT for side in sample.size)
        declared_size = (round(sample.size[0]), round(sample.size[1])) if has_valid_size else None
        declared_image = RetainedImage(sample, sample.id, name, None, declared_size)
        result = sample.exclusion or _apply_header(declared_image, is_normalized=is_normalized)
        if isinstance(result, Exclusion):
            is_excluded = require_images or sample.exclusion is not None
            if is_excluded or sample.path:
                problem_type = _PROBLEM_TYPES.get(result.reason, ProblemType.UNUSABLE_LABEL)
                image_problems.append(Problem(problem_type, name, result.detail))
            if sample.path:
                excluded_files[sample.path] = result.reason
            if is_excluded:
                ledger.add_excluded(InputType.IMAGE, result.reason)
                for label in sample.list_positive_labels():
                    ledger.add_excluded(InputType.LABEL, result.reason, class_name=class_list.get_name(label))
            else:
                images.append(declared_image)
        else:
            images.append(result)
            if result.transform and sample.boxes and not is_normalized:
                problems.append(Problem(ProblemType.ADJUSTED_LABELS, name, result.transform.format_description()))
    if not images:
        example = next(
            (problem for problem in image_problems if problem.problem_type != ProblemType.MISSING_IMAGE),
            image_problems[0],
        )
        cause = f"none of the {len(image_problems)} image(s) is usable ({example.file_name}: {example.detail})"
        has_labels = any(sample.exclusion is None for sample in raw_dataset.samples)
        raise DataError(source, cause, IMAGE_DIRECTORY_FIX if has_labels else "Add the labels, or export them again.")
    for path in excluded_files.keys() - {image.path for image in images} - set(raw_dataset.annotation_paths):
        ledger.add_excluded(InputType.FILE, excluded_files[path])
    problems.extend(image_problems)
    return images


def _apply_header(image: RetainedImage, *, is_normalized: bool) -> RetainedImage | Exclusion:
    """Set `path`, `size` and `transform` from the image file, or return the reason that it is unusable."""
    path = image.raw.path
    if path is None:
        if image.raw.is_name_ambiguous:
            return Exclusion(ExclusionReason.AMBIGUOUS_IMAGE, "the name does not single out one image")
        return Exclusion(ExclusionReason.MISSING_IMAGE, "no such image was found")
    try:
        header = read_image_header(path)
    except DataError as error:
        return Exclusion(ExclusionReason.UNREADABLE_IMAGE, error.cause)
    actual_size = (header.width, header.height)
    transform = None
    if is_normalized:
        transform = CoordinateTransform((1, 1), actual_size)
    elif image.size and image.size != actual_size and image.raw.boxes:
        transform = find_coordinate_transform(image.size, actual_size, header.orientation)
        if transform is None:
            detail = (
                f"the labels are for {format_size(image.size)} pixels, but the image has {format_size(actual_size)}"
            )
            return Exclusion(ExclusionReason.SIZE_MISMATCH, detail)
    return image._replace(path=path, size=actual_size, transform=transform)
