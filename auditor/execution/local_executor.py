"""Executes work items in this process."""

import contextlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from auditor.engine.query_engine import QueryEngine, limit_blas_threads
from auditor.execution.futures import iterate_completed
from auditor.execution.serialization import serialize
from auditor.execution.work_item import SerializedResult, SerializedResults, WorkItem

_MAX_PARALLEL_QUERY_COUNT = 64


def execute_items(engine: QueryEngine, items: Sequence[WorkItem[Any]]) -> SerializedResults:
    """Run the items on a thread pool or, if one of them can use the whole device, one at a time."""

    def run_item(item_index: int) -> SerializedResult:
        result = items[item_index].run(engine)
        items[item_index].image.require_unchanged()
        return SerializedResult(item_index, serialize(result))

    item_indexes = range(len(items))
    has_long_jobs = any(item.query_count > _MAX_PARALLEL_QUERY_COUNT for item in items)
    if len(items) < 2 or (has_long_jobs and not engine.backend.prefers_concurrent_jobs):
        yield from map(run_item, item_indexes)
        return
    pool = ThreadPoolExecutor(engine.parallel_config.worker_count, initializer=engine.mark_worker_thread)
    try:
        with limit_blas_threads() if has_long_jobs else contextlib.nullcontext():
            completed = iterate_completed(
                lambda index: pool.submit(run_item, index), item_indexes, 4 * engine.parallel_config.worker_count
            )
            yield from (result for _, result in completed)
    finally:
        engine.is_cancelled = True
        pool.shutdown(cancel_futures=True)
        engine.is_cancelled = False
