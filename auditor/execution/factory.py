"""Composes the executor of a command."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from auditor.core.errors import DeviceError, format_parameter
from auditor.core.progress import logger
from auditor.execution.cache import CACHE_FILE_NAME, ResultCache
from auditor.execution.executor import CachingExecutor, LocalExecutor, StreamingExecutor


@contextlib.contextmanager
def open_executor(
    output_directory: Path, scheduler: str | None = None, device: str = "auto"
) -> Iterator[CachingExecutor]:
    """Open an executor that caches its results, and close its cache and connection on exit.

    Args:
        output_directory: Holds the cache file.
        scheduler: The address of a Dask scheduler, or None to run in this process.
        device: The device that the scheduler's workers are to use.
    """
    with contextlib.closing(ResultCache(output_directory)) as cache, _open_delegate(scheduler, device) as delegate:
        yield CachingExecutor(delegate, cache)
    if cache.hit_count:
        logger.info(f"{cache.hit_count:,} results came from {CACHE_FILE_NAME}. Delete it to recompute them.")


def _open_delegate(scheduler: str | None, device: str) -> contextlib.AbstractContextManager[StreamingExecutor]:
    if scheduler is None:
        return contextlib.nullcontext(LocalExecutor())
    try:
        from auditor.execution.dask_executor import connect_cluster
    except ImportError:
        fix = "Install it with `pip install distributed`."
        raise DeviceError(format_parameter("scheduler"), "dask.distributed is not installed", fix) from None
    return connect_cluster(scheduler, device)
