"""Output signatures, content hashes, write errors and display names."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from auditor.core.errors import DataError

MANIFEST_SUFFIX = ".onnx-audit-manifest"
"""The name of a directory's manifest. That of a single file is `.FILE_NAME` with this suffix."""

SIGNATURE = "Written by onnx-audit."
"""Appears near the start or end of an output file, to tell people and dataset readers its origin."""
CONTENT_HASH_LENGTH = 20
"""In hexadecimal digits."""


def require_writable_parent(path: Path) -> None:
    """Raise `DataError` unless the innermost existing parent of `path` is a writable directory."""
    with translate_write_errors(path):
        directory = next(parent for parent in path.absolute().parents if parent.exists())
        if not directory.is_dir() or not os.access(directory, os.W_OK | os.X_OK):
            cause = "expected a directory, got a file" if directory.is_file() else "the directory is read-only"
            raise DataError(directory, cause, "Choose another output path.")


def compute_content_hash(content: bytes) -> str:
    """Return a truncated SHA-256. It names an image file of a record."""
    return hashlib.sha256(content).hexdigest()[:CONTENT_HASH_LENGTH]


def get_display_name(path: Path) -> str:
    """Return the last component of `path` as valid Unicode. The parent directories may be confidential."""
    absolute_path = Path(os.path.abspath(path))  # noqa: PTH100 (`resolve` would replace a symlink's name)
    return os.fsencode(absolute_path.name).decode(errors="replace")


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Translate an `OSError` within the context to a `DataError` about `path`."""
    try:
        yield
    except OSError as error:
        cause = f"cannot write the file ({error.strerror})"
        raise DataError(path, cause, "Free some disk space, or choose another output path.") from None
