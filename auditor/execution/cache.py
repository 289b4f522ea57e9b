"""Results of work items, cached in one SQLite file in the output directory."""

import contextlib
import sqlite3
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from auditor.core.errors import DataError
from auditor.core.files import require_writable_parent, translate_write_errors
from auditor.core.progress import logger
from auditor.execution.serialization import deserialize
from auditor.execution.signing import sign_entry

CACHE_FILE_NAME = "onnx-audit-work.sqlite"
RETAINED_RUN_COUNT = 5
"""A result is evicted after this many later runs have cached new results without reading it."""
_FLUSH_INTERVAL_SECONDS = 0.5
_LOCK_TIMEOUT_SECONDS = 120
_APPLICATION_ID = b"OxAu"
_APPLICATION_ID_OFFSET = 68
"""In the SQLite file header."""
_SCHEMA = "CREATE TABLE work (key TEXT PRIMARY KEY, run INTEGER, checksum TEXT, result BLOB)"
_CORRUPTION_CODES = (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_CORRUPT_INDEX, sqlite3.SQLITE_NOTADB)


class ResultCache:
    """A key-value store that threads and processes may share. Its file is created on the first write.

    Raises:
        DataError: If `output_directory` holds an unrelated file named `CACHE_FILE_NAME`.
    """

    def __init__(self, output_directory: Path) -> None:
        self.path = output_directory / CACHE_FILE_NAME
        _require_cache_path(self.path)
        self.hit_count = 0
        self._connection: sqlite3.Connection | None = None
        self._run_id: int | None = None
        self._pending_payloads: dict[str, bytes] = {}
        self._hit_keys: list[str] = []
        self._last_flush_time = time.monotonic()
        self._thread_lock = threading.RLock()

    def get[Value](self, key: str, value_type: type[Value]) -> Value | None:
        """Return None if the entry is absent, not signed by this user, or not a `value_type`."""
        with self._guard_database(), contextlib.suppress(msgspec.DecodeError):
            if self._connection or self.path.exists():
                query = "SELECT checksum, result FROM work WHERE key = ?"
                for checksum, payload in self._connect().execute(query, [key]).fetchall():
                    if isinstance(payload, bytes) and checksum == sign_entry(key, payload):
                        value = deserialize(payload, value_type)
                        self._hit_keys.append(key)
                        self.hit_count += 1
                        return value
        return None

    def put(self, key: str, payload: bytes) -> None:
        """Buffer an output of `serialize`, and flush if the last flush is old enough."""
        with self._thread_lock:
            self._pending_payloads[key] = payload
            if time.monotonic() - self._last_flush_time > _FLUSH_INTERVAL_SECONDS:
                self.flush()

    def flush(self) -> None:
        """Write the buffered entries in one transaction. The first flush of a run also evicts stale entries."""
        with self._guard_database():
            payloads = self._pending_payloads
            self._pending_payloads = {}
            if not payloads:
                return
            with _begin_transaction(self._connect()) as database:
                run_id = self._run_id or database.execute("SELECT coalesce(max(run), 0) + 1 FROM work").fetchone()[0]
                database.executemany("UPDATE work SET run = ? WHERE key = ?", ((run_id, key) for key in self._hit_keys))
                rows = ((key, run_id, sign_entry(key, payload), payload) for key, payload in payloads.items())
                database.executemany("REPLACE INTO work VALUES (?, ?, ?, ?)", rows)
                if self._run_id is None:
                    database.execute("DELETE FROM work WHERE run <= ?", [run_id - RETAINED_RUN_COUNT])
            self._run_id = run_id
            self._hit_keys = []
            self._last_flush_time = time.monotonic()

    def close(self) -> None:
        try:
            self.flush()
        finally:
            self._disconnect()

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(
                self.path, timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
            )
            # Without fsync, only a power failure can corrupt the file, and the signatures detect that.
            self._connection.execute("PRAGMA synchronous = OFF")
            with _begin_transaction(self._connection) as database:
                schema = database.execute("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL").fetchall()
                if not schema:
                    database.execute(f"PRAGMA application_id = {int.from_bytes(_APPLICATION_ID)}")
                    database.execute(_SCHEMA)
                elif schema != [(_SCHEMA,)]:  # triggers and views from an untrusted file must never run
                    raise sqlite3.DatabaseError("unexpected schema")
        return self._connection

    @contextlib.contextmanager
    def _guard_database(self) -> Iterator[None]:
        """Serialize access, delete the file if it is corrupt, and translate other failures to `DataError`."""
        with self._thread_lock:
            try:
                yield
            except (sqlite3.DatabaseError, OSError) as error:
                self._disconnect()
                error_code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR)
                if isinstance(error, OSError) or error_code not in _CORRUPTION_CODES:
                    fix = "Free disk space or repair the directory, and the same command will resume."
                    raise DataError(self.path, f"cannot cache results ({error})", fix) from None
                logger.info(f"{CACHE_FILE_NAME} is corrupt ({error}), so its results will be recomputed.")
                self.path.unlink(missing_ok=True)


def _require_cache_path(path: Path) -> None:
    require_writable_parent(path)
    with translate_write_errors(path):
        if path.is_symlink() or (path.exists() and not _is_cache_file(path)):
            raise DataError(
                path, "expected a result cache, got another file", "Move it, or choose another output path."
            )


def _is_cache_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        header = file.read(_APPLICATION_ID_OFFSET + len(_APPLICATION_ID))
    return not header or header[_APPLICATION_ID_OFFSET:] == _APPLICATION_ID


@contextlib.contextmanager
def _begin_transaction(connection: sqlite3.Connection) -> Iterator[sqlite3.Connection]:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        yield connection
