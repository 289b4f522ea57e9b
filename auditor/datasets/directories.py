"""Directory listings, in natural order and within limits. Hidden files and `__MACOSX` are skipped."""

import os
import re
from collections.abc import Container, Iterable
from pathlib import Path, PurePath

from auditor.core.errors import DataError
from auditor.datasets.accounting import ExclusionReason

MAX_DIRECTORY_DEPTH = 12
MAX_FILE_COUNT = 2_000_000
IMAGE_DIRECTORY_NAMES = frozenset({"images", "image", "imgs", "img", "jpegimages"})
LABEL_DIRECTORY_NAMES = frozenset({"labels", "annotations", "labeltxt", "annfiles"})

_SUBDIRECTORY_FIX = "Specify one of its subdirectories."


def list_files_recursively(directory: Path, skipped_paths: dict[Path, ExclusionReason] | None = None) -> list[Path]:
    """Return every file under `directory`, breadth first. Symlinks are followed, and each directory is listed once.

    Args:
        directory: The root of the listing.
        skipped_paths: Receives each entry that is hidden, and each subdirectory that is unreadable.

    Raises:
        DataError: If `directory` is unreadable, or exceeds `MAX_DIRECTORY_DEPTH` or `MAX_FILE_COUNT`.
    """
    file_paths: list[Path] = []
    visited_directories: set[Path] = set()
    current_level = [directory]
    for _ in range(MAX_DIRECTORY_DEPTH + 1):
        next_level = []
        for parent in current_level:
            resolved_parent = parent.resolve()
            if resolved_parent in visited_directories:
                continue
            visited_directories.add(resolved_parent)
            for entry in _scan_directory(parent, skipped_paths, is_required=parent == directory):
                if entry.is_dir():
                    next_level.append(parent / entry.name)
                elif entry.is_file() or _is_broken_symlink(entry):
                    file_paths.append(parent / entry.name)
            if len(file_paths) > MAX_FILE_COUNT:
                raise DataError(directory, f"the directory has more than {MAX_FILE_COUNT:,} files", _SUBDIRECTORY_FIX)
        current_level = next_level
    if current_level:
        cause = f"subdirectories are nested more than {MAX_DIRECTORY_DEPTH} levels deep"
        raise DataError(directory, cause, _SUBDIRECTORY_FIX)
    return file_paths


def list_files(directory: Path) -> list[Path]:
    """Return the files directly in `directory`, or none if it is unreadable."""
    return [directory / entry.name for entry in _scan_directory(directory) if entry.is_file()]


def list_subdirectories(directory: Path) -> list[Path]:
    """Return the directories directly in `directory`, or none if it is unreadable."""
    return [directory / entry.name for entry in _scan_directory(directory) if entry.is_dir()]


def find_subdirectories(directory: Path, names: Container[str]) -> list[Path]:
    """Return the directories directly in `directory` whose lowercase name is one of `names`."""
    return [subdirectory for subdirectory in list_subdirectories(directory) if subdirectory.name.lower() in names]


def find_parallel_directories(directory: Path, old_names: frozenset[str], new_names: frozenset[str]) -> list[Path]:
    """Return the existing directories that differ from `directory` in one component.

    The innermost component in `old_names` is replaced by one in `new_names`: `labels/val` gives `images/val`.
    """
    for ancestor in (directory, *directory.parents):
        if ancestor.name.lower() in old_names:
            siblings = find_subdirectories(ancestor.parent, new_names)
            return [path for sibling in siblings if (path := sibling / directory.relative_to(ancestor)).is_dir()]
    return []


def find_common_directory(file_paths: Iterable[Path]) -> Path:
    """Return the innermost directory that contains all of `file_paths`."""
    return Path(os.path.commonpath({path.parent for path in file_paths}))


def normalize_path(path: Path) -> Path:
    """Make `path` absolute and remove `..`. Symlinks stay, because a linked file's siblings are beside the link."""
    return Path(os.path.normpath(path.absolute()))


def get_natural_sort_key(path: PurePath | str) -> list[tuple[str, int]]:
    """Return a key that sorts `2.jpg` before `10.jpg`, identically on every platform."""
    text = str(path).replace("\\", "/")
    return [*((prefix, int(digits or -1)) for prefix, digits in re.findall(r"(\D*)(\d{0,18})", text)), (text, 0)]


def _is_broken_symlink(entry: os.DirEntry[str]) -> bool:
    """Such a link is listed as a file, so that reading it reports the fault."""
    return entry.is_symlink() and not Path(entry).exists()


def _scan_directory(
    directory: Path, skipped_paths: dict[Path, ExclusionReason] | None = None, *, is_required: bool = False
) -> list[os.DirEntry[str]]:
    skipped_paths = {} if skipped_paths is None else skipped_paths
    visible_entries = []
    try:
        with os.scandir(directory) as entries:
            for entry in entries:
                if entry.name.startswith((".", "__MACOSX")):
                    skipped_paths[directory / entry.name] = ExclusionReason.HIDDEN_FILE
                else:
                    visible_entries.append(entry)
    except OSError as error:
        if is_required:
            raise DataError(directory, f"the directory cannot be read: {error.strerror}", "Check the path.") from error
        skipped_paths[directory] = ExclusionReason.UNREADABLE_FILE
    return sorted(visible_entries, key=lambda entry: get_natural_sort_key(entry.name))
