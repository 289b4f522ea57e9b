import sqlite3
from contextlib import closing

import numpy as np
import pytest
from support.execution import count_cached_results

import auditor
from auditor.core.errors import DataError
from auditor.execution.cache import CACHE_FILE_NAME, RETAINED_RUN_COUNT, ResultCache
from auditor.execution.serialization import serialize


def test_get_does_not_construct_object_array(tmp_path):
    with closing(ResultCache(tmp_path)) as cache:
        cache.put("objects", serialize(("|O", (1,), bytes(8))))
        cache.put("numbers", serialize(np.arange(3)))
        cache.flush()

        assert cache.get("objects", np.ndarray) is None
        assert cache.get("numbers", np.ndarray).tolist() == [0, 1, 2]


def test_flush_on_full_disk_raises_and_preserves_earlier_entries(tmp_path):
    with closing(ResultCache(tmp_path)) as cache:
        cache.put("first", serialize(1))
        cache.flush()
        cache._connect().execute("PRAGMA max_page_count = 4")
        with pytest.raises(DataError, match="disk is full"):
            cache.put("second", serialize(bytes(100_000)))
            cache.flush()

    with closing(ResultCache(tmp_path)) as cache:
        assert cache.get("first", int) == 1
        assert cache.get("second", bytes) is None


def test_flush_evicts_entries_that_later_runs_do_not_read(tmp_path):
    for run_index in range(3 * RETAINED_RUN_COUNT):
        with closing(ResultCache(tmp_path)) as cache:
            assert cache.get("always read", int) == (7 if run_index else None)
            cache.put(str(run_index) if run_index else "always read", serialize(7))

    assert count_cached_results(tmp_path) == RETAINED_RUN_COUNT + 1


def test_result_cache_does_not_overwrite_unrelated_database(tmp_path):
    database_path = tmp_path / CACHE_FILE_NAME
    with closing(sqlite3.connect(database_path)) as database:
        database.execute("CREATE TABLE user_table (x)")
    original_content = database_path.read_bytes()

    with pytest.raises(auditor.InputError) as error_info:
        ResultCache(tmp_path)

    assert error_info.value.subject == str(database_path)
    assert database_path.read_bytes() == original_content


@pytest.mark.parametrize("edited_result", [serialize(2), "2", 2, None])
def test_cache_ignores_edited_entry(tmp_path, edited_result):
    with closing(ResultCache(tmp_path)) as cache:
        cache.put("key", serialize(1))
    with closing(sqlite3.connect(tmp_path / CACHE_FILE_NAME)) as database, database:
        database.execute("UPDATE work SET result = ?", [edited_result])

    with closing(ResultCache(tmp_path)) as cache:
        assert cache.get("key", int) is None
