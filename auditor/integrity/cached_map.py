"""Runs pure functions of image files in parallel, and caches their results by the files' content."""

from collections.abc import Callable, Sequence

from auditor.core.image_file import ImageFile
from auditor.core.progress import track_progress
from auditor.engine.parallel import count_cores, map_parallel
from auditor.execution.cache import ResultCache
from auditor.execution.serialization import compute_code_digest, compute_digest, serialize

_MAX_WORKER_COUNT = 16


def map_with_progress[Item, Result](
    description: str, function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """Return the results in the order of `items`."""
    results = []
    with track_progress(description, len(items)) as advance_progress:
        for result in map_parallel(function, items, min(count_cores(), _MAX_WORKER_COUNT)):
            results.append(result)
            advance_progress(1)
    return results


def call_cached[Result](
    cache: ResultCache | None, result_type: type[Result], function: Callable[..., Result], *images: ImageFile
) -> Result:
    """Return `function(*images)`, from `cache` if it holds the result. The caller flushes `cache`."""
    if cache is None:
        return function(*images)
    key = compute_digest(compute_code_digest(), result_type.__name__, images)
    result = cache.get(key, result_type)
    if result is None:
        result = function(*images)
        cache.put(key, serialize(result))
    return result
