"""The interface between `read_dataset` and the reader of one annotation format."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from auditor.datasets.raw import RawDataset


@dataclass(frozen=True)
class PerImageReader:
    """Reads a format that has one annotation file for each image."""

    find_files: Callable[[list[Path]], list[Path]]
    """Selects the format's files from all non-image files under a directory."""
    read_files: Callable[[list[Path], Path | None, str | None, str | None], RawDataset]
    """Takes the files of one annotation set, the user's image directory, the split that the files' directories name,
    and the user's split. Each but the first may be None."""
    is_fallback: bool = False
    """Whether the format is read only if no other is found. Its files often remain beside their converted copies."""


@dataclass(frozen=True)
class FormatReader:
    """Detects and reads one annotation format.

    A reader fills a `RawDataset`, tallies its inputs in the ledger, and calls `resolve_image_paths`.
    `validate_dataset` does the rest, and fails if the tallies do not add up.
    """

    format_name: str
    try_read_file: Callable[[Path, Path | None, str | None], RawDataset | None] = lambda *_arguments: None
    """Takes a file, and the user's image directory and split if any. Returns None if the file is in another format.

    A file that holds several splits passes the user's to `select_split`. Any other file ignores it.
    """
    find_dataset_files: Callable[[list[Path]], list[Path]] = lambda _file_paths: []
    """Selects the files that each describe a whole dataset, from all non-image files under a directory.

    It should include a corrupt file that has a conventional name, so that reading it raises an error.
    """
    per_image: PerImageReader | None = None
    """Used for a directory in which `find_dataset_files` finds nothing."""
    read_found_file: Callable[[Path, Path | None, str | None], RawDataset] | None = None
    """Replaces `try_read_file` for a file that `find_dataset_files` selected in the user's directory."""
