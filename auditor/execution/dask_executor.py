"""Distributes work items over the workers of a Dask scheduler."""

import contextlib
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import distributed

from auditor.adapters.runtime.runner import Runner
from auditor.core.errors import DeviceError, format_parameter
from auditor.engine.query_engine import QueryEngine
from auditor.execution import dask_worker
from auditor.execution.executor import StreamingExecutor
from auditor.execution.futures import iterate_completed
from auditor.execution.local_executor import execute_items
from auditor.execution.serialization import compute_code_digest
from auditor.execution.work_item import SerializedResult, SerializedResults, WorkItem

_CONNECT_TIMEOUT_SECONDS = 20
_MIN_TASK_QUERY_COUNT = 16
"""Small items are batched into one task, to amortize its scheduling."""


@dataclass(frozen=True)
class DaskExecutor(StreamingExecutor):
    """The scheduler reassigns the tasks of a lost worker."""

    address: str
    client: Any
    device_type: str
    """`cpu` or `cuda`, the same for every worker. Each uses the GPUs that are visible to it."""

    @property
    def cluster_device_type(self) -> str:
        return self.device_type

    def execute(self, engine: QueryEngine, items: Sequence[WorkItem[Any]]) -> SerializedResults:
        """An item whose image is unreadable cannot be pickled, so it runs locally and reports that itself."""
        remote_indexes = [index for index, item in enumerate(items) if item.image.is_readable]
        local_indexes = sorted(set(range(len(items))).difference(remote_indexes))
        for item_indexes, execute in ((remote_indexes, self._execute_remotely), (local_indexes, execute_items)):
            with contextlib.closing(execute(engine, [items[index] for index in item_indexes])) as stream:
                for subset_index, payload in stream:
                    yield SerializedResult(item_indexes[subset_index], payload)

    def _execute_remotely(self, engine: QueryEngine, items: Sequence[WorkItem[Any]]) -> SerializedResults:
        model = engine.model
        model_file = replace(model.file, path=model.file.path.absolute())
        pickled_model = cloudpickle.dumps(replace(model, runner=Runner(model_file, model.runner.device)))
        pool = self.client.get_executor(pure=False)

        def submit_batch(batch: range) -> Future[list[bytes]]:
            pickled_items = cloudpickle.dumps([items[index] for index in batch])
            future: Future[list[bytes]] = pool.submit(
                dask_worker.execute_task, compute_code_digest(), self.device_type, pickled_model, pickled_items
            )
            return future

        with _translate_errors(self.address):
            max_pending_count = max(4 * sum(self.client.nthreads().values()), 64)
            for batch, payloads in iterate_completed(submit_batch, _split_into_batches(items), max_pending_count):
                engine.record_queries(sum(items[index].query_count for index in batch))
                yield from map(SerializedResult, batch, payloads, strict=True)


@contextlib.contextmanager
def connect_cluster(address: str, device: str) -> Iterator[DaskExecutor]:
    """Connect to a scheduler, and verify at once that its workers can run this code.

    Args:
        address: Such as `tcp://HOST:8786`.
        device: The requested device. `auto` selects CUDA if every worker has it.
    """
    with contextlib.ExitStack() as stack:
        with _translate_errors(address):
            try:
                client = distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
                stack.callback(client.close)
                client.wait_for_workers(1, timeout=_CONNECT_TIMEOUT_SECONDS)
                requested_type = device.partition(":")[0]
                device_types = client.run(dask_worker.select_device_type, compute_code_digest(), requested_type)
            except (ValueError, TypeError, ImportError) as error:
                fix = "Pass an address such as tcp://HOST:8786, of a cluster that has onnx-auditor installed."
                raise DeviceError(format_parameter("scheduler", address), f"it cannot be used ({error})", fix) from None
        yield DaskExecutor(address, client, "cuda" if set(device_types.values()) == {"cuda"} else "cpu")


def _split_into_batches(items: Sequence[WorkItem[Any]]) -> Iterator[range]:
    start_index = 0
    query_count = 0
    for stop_index, item in enumerate(items, 1):
        query_count += item.query_count
        if query_count >= _MIN_TASK_QUERY_COUNT or stop_index == len(items):
            yield range(start_index, stop_index)
            start_index = stop_index
            query_count = 0


@contextlib.contextmanager
def _translate_errors(address: str) -> Iterator[None]:
    subject = format_parameter("scheduler", address)
    resume_hint = "The same command will then resume."
    try:
        yield
    except distributed.KilledWorker:
        fix = f"Start them with `--memory-limit 0`, or give them more memory. {resume_hint}"
        raise DeviceError(subject, "one task killed several workers", fix) from None
    except (OSError, CancelledError, distributed.client.ClosedClientError) as error:
        cause = f"the scheduler cannot be reached, or has no worker ({error or 'the connection was lost'})"
        raise DeviceError(
            subject, cause, f"Start `dask scheduler` and `dask worker --memory-limit 0`. {resume_hint}"
        ) from None
