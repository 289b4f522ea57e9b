"""Gives each file in and beside a dataset a reason why it is not used."""

from collections.abc import Iterable
from pathlib import Path

from auditor.datasets.accounting import ExclusionReason, InputType
from auditor.datasets.directories import list_files
from auditor.datasets.parsing import has_image_suffix
from auditor.datasets.raw import RawDataset
from auditor.datasets.splits import detect_path_split


def count_files(raw_dataset: RawDataset, root: Path, listed_paths: Iterable[Path]) -> None:
    """Add the total of files, and those that the reader did not use, to the ledger of `raw_dataset`.

    Args:
        raw_dataset: A reader's output. Validation accounts for the files of its samples.
        root: The directory that the user specified, or else the file.
        listed_paths: Every file under `root`.
    """
    image_paths = {sample.path for sample in raw_dataset.samples if sample.path}
    read_paths = {*raw_dataset.annotation_paths, *image_paths}
    found_paths = {*listed_paths, *read_paths, *raw_dataset.excluded_files}
    if root not in image_paths:
        directories = {path.parent for path in image_paths}
        found_paths.update(path for parent in directories for path in list_files(parent) if has_image_suffix(path.name))
    raw_dataset.ledger.add_found(InputType.FILE, len(found_paths))
    audited_split = raw_dataset.split
    for path in found_paths - read_paths:
        reason = raw_dataset.excluded_files.get(path) or _find_exclusion_reason(path, root, audited_split)
        raw_dataset.ledger.add_excluded(InputType.FILE, reason)


def _find_exclusion_reason(path: Path, root: Path, audited_split: str | None) -> ExclusionReason:
    is_image = has_image_suffix(path.name)
    if path.is_relative_to(root):
        relative_path = path.relative_to(root)
        if detect_path_split(relative_path.parent if is_image else relative_path) not in (None, audited_split):
            return ExclusionReason.OTHER_SPLIT
    return ExclusionReason.UNLISTED_IMAGE if is_image else ExclusionReason.UNRELATED_FILE
