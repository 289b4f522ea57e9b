"""The manifest: which run wrote each output file, and the file's SHA-256. It is also the lock of those files.

It is a SQLite database, whose lock works on every platform and ends if the process is killed.
"""

import contextlib
import hashlib
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from auditor.core.errors import DataError

_LOCK_TIMEOUT_SECONDS = 600
_SCHEMA = (
    "CREATE TABLE outputs "
    "(name BLOB, sha256 TEXT, has_verdict INTEGER, command TEXT, absolute_key TEXT, relative_key TEXT)"
)
_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]


class Owner(NamedTuple):
    """A command and its model paths. The paths are stored as hashes, since directory names may be confidential."""

    command: str
    absolute_key: str
    """Empty if the command ran without a model."""
    relative_key: str
    """From the paths relative to the output directory, which survive when both are moved together."""

    @classmethod
    def from_paths(cls, command: str, model_paths: Sequence[Path], output_directory: Path) -> Self:
        """A model's own name is not resolved, so a symlink that is pointed at a new version keeps its identity."""
        paths = [Path(os.path.realpath(path.parent), path.name) for path in model_paths]
        start = os.path.realpath(output_directory)
        return cls(
            command,
            _hash_paths(
                path.relative_to(_PACKAGE_DIRECTORY) if path.is_relative_to(_PACKAGE_DIRECTORY) else path
                for path in paths
            ),
            _hash_paths(os.path.relpath(path, start) if path.drive == Path(start).drive else path for path in paths),
        )

    def is_same(self, other: Self) -> bool:
        """A run without a model, as of `labels`, matches every run of its command."""
        return self.command == other.command and (
            not (self.absolute_key and other.absolute_key)
            or self.absolute_key == other.absolute_key
            or self.relative_key == other.relative_key
        )


class ManifestEntry(NamedTuple):
    """One version of an output file. While the file is being replaced, the manifest lists both versions."""

    name: str
    """The POSIX path relative to the manifest's directory."""
    sha256: str
    has_verdict: bool
    """Whether the file belongs to a result that a policy passed or failed."""
    owner: Owner


class Manifest:
    """The entries of a manifest whose lock is held, from `lock_manifest`."""

    def __init__(self, connection: sqlite3.Connection | None) -> None:
        self._connection = connection
        rows = connection.execute("SELECT * FROM outputs").fetchall() if connection else []
        self.entries = [
            ManifestEntry(os.fsdecode(name), sha256, bool(has_verdict), Owner(*owner))
            for name, sha256, has_verdict, *owner in rows
        ]

    def replace_entries(self, entries: Iterable[ManifestEntry]) -> None:
        """Store `entries` in one transaction, and keep the lock."""
        assert self._connection is not None, "the manifest was opened without `create`"
        self.entries = list(entries)
        rows = ((os.fsencode(name), sha256, has_verdict, *owner) for name, sha256, has_verdict, owner in self.entries)
        with self._connection as database:
            database.execute("DELETE FROM outputs")
            database.executemany("INSERT INTO outputs VALUES (?, ?, ?, ?, ?, ?)", rows)


@contextlib.contextmanager
def lock_manifest(path: Path, *, create: bool = False) -> Iterator[Manifest]:
    """Wait for the lock of the manifest at `path`, and read it. Without `create`, an absent manifest is empty.

    Raises:
        DataError: If the manifest is corrupt, or cannot be read or written.
    """
    if not create and not (path.is_file() and path.stat().st_size):
        yield Manifest(None)
        return
    try:
        if path.is_symlink():
            raise sqlite3.DatabaseError("it is a symlink")
        with contextlib.closing(sqlite3.connect(path, timeout=_LOCK_TIMEOUT_SECONDS)) as connection:
            with connection:
                connection.execute("BEGIN EXCLUSIVE")
                # Set after the lock is acquired: two waiting connections in this mode would block each other.
                connection.execute("PRAGMA locking_mode = EXCLUSIVE")
                schema = connection.execute("SELECT sql FROM sqlite_master").fetchall()
                if not schema:
                    connection.execute(_SCHEMA)
                elif schema != [(_SCHEMA,)]:  # triggers and views from an untrusted file must never run
                    raise sqlite3.DatabaseError("unexpected schema")
            yield Manifest(connection)
    except sqlite3.OperationalError as error:
        fix = "Free some disk space, or choose another output path."
        raise DataError(path, f"cannot update the manifest of the output files ({error})", fix) from None
    except sqlite3.DatabaseError as error:
        fix = "Delete it with the earlier output files, or choose another output path."
        raise DataError(path, f"the manifest of the output files is corrupt ({error})", fix) from None


def _hash_paths(paths: Iterable[Path | str]) -> str:
    encoded_paths = b"\0".join(os.fsencode(os.path.normcase(path)) for path in paths)
    return hashlib.sha256(encoded_paths).hexdigest() if encoded_paths else ""
