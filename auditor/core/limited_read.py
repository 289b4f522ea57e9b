"""Reads a whole input file, after checking that it is a regular file within a size limit."""

from pathlib import Path

from auditor.core.errors import DataError

MAX_TEXT_MB = 256

_GIT_LFS_POINTER_PREFIX = b"version https://git-lfs"


def read_file(path: Path, max_size_mb: int, fix: str | None = None) -> bytes:
    """Return the content of a regular file of limited size.

    Args:
        path: The file.
        max_size_mb: The size limit, in units of 2**20 bytes.
        fix: Replaces the default advice for a missing, unreadable or oversized file.

    Raises:
        DataError: If the file is missing, unreadable, too large or a Git LFS pointer.
    """
    try:
        if not path.is_file():
            raise DataError(path, "there is no such file", fix or "Check the path.")
        size_bytes = path.stat().st_size
        if size_bytes > max_size_mb << 20:
            cause = f"the file has {size_bytes:,} bytes, which exceeds the limit of {max_size_mb} MB"
            raise DataError(path, cause, fix or "Use a subset of it.")
        content = path.read_bytes()
    except OSError as error:
        raise DataError(path, f"the file cannot be read: {error.strerror}", fix or "Check its permissions.") from error
    if content.startswith(_GIT_LFS_POINTER_PREFIX):
        raise DataError(path, "this is a Git LFS pointer and not the file itself", "Run `git lfs pull`.")
    return content


def read_text_file(path: Path, max_size_mb: int = MAX_TEXT_MB, fix: str | None = None) -> str:
    """Decode the result of `read_file` as UTF-8. A byte order mark is dropped, and line endings are unchanged.

    Raises:
        DataError: If `read_file` fails, or the content is not UTF-8.
    """
    try:
        text = read_file(path, max_size_mb, fix).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(path, f"byte {error.start} is not valid UTF-8", "Save the file as UTF-8.") from error
    if "\0" in text:
        raise DataError(path, "the file contains NUL bytes, as UTF-16 and binary files do", "Save the file as UTF-8.")
    return text
