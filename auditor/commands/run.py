"""The setup that every command with an output directory shares."""

import contextlib
import functools
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from auditor.commands.options import PathLike, validate_seed
from auditor.core.progress import enable_progress
from auditor.execution.executor import CachingExecutor
from auditor.execution.factory import open_executor
from auditor.identification.result import IdentifiedModel
from auditor.outputs.directory import OutputDirectory
from auditor.outputs.output_set import FileContent
from auditor.presentation.execution import build_executor_settings
from auditor.presentation.figures import FigureBuilder
from auditor.presentation.provenance import Setting, build_provenance
from auditor.reports.records.provenance import DatasetProvenance, Provenance
from auditor.reports.records.record import Record


@dataclass(frozen=True, eq=False)
class CommandRun:
    """The resources of one command, from `start_run`."""

    output_directory: OutputDirectory
    figures: FigureBuilder
    seed: int
    _scheduler: str | None
    _device: str
    _start_time: float
    _resources: contextlib.ExitStack

    @functools.cached_property
    def executor(self) -> CachingExecutor:
        """Opened on first use, so that a command validates its inputs before it connects to a cluster."""
        return self._resources.enter_context(open_executor(self.output_directory.path, self._scheduler, self._device))

    def build_provenance(
        self, models: Sequence[IdentifiedModel | Path], data: DatasetProvenance, settings: Mapping[str, Setting]
    ) -> Provenance:
        """Call it last, since it records the elapsed time.

        Args:
            models: The identified models. A path is a results file.
            data: The dataset that they ran on.
            settings: The command's own settings. The cluster's are appended.
        """
        cluster_settings = {} if self._scheduler is None else build_executor_settings(self.executor)
        return build_provenance(models, data, self.seed, {**settings, **cluster_settings}, self._start_time)

    def save_record(self, record: Record, files: Mapping[str, FileContent] | None = None) -> None:
        """Replace the earlier result, as a whole and under the output lock. Call it once.

        Args:
            record: It is written with its images and its page.
            files: The command's other files, by POSIX path relative to the output directory.
        """
        if "executor" in vars(self):
            self.executor.cache.flush()  # a full disk must fail the run before its result appears
        self.output_directory.save(record, self.figures.files, files or {})


@contextlib.contextmanager
def start_run(
    record_type: str,
    output_path: PathLike,
    *,
    models: Sequence[PathLike] = (),
    inputs: Iterable[object] = (),
    file_names: Iterable[str] = (),
    seed: int,
    show_progress: bool,
    include_images: bool = True,
    scheduler: str | None = None,
    device: str = "auto",
) -> Iterator[CommandRun]:
    """Withdraw an earlier verdict, validate the output directory and the seed, and release the executor on exit.

    A command that has a verdict validates its arguments inside the context, so that no error leaves an earlier pass.

    Args:
        record_type: Such as `audit`. It names the record's file and image directory.
        output_path: The output directory, which is created on the first write.
        models: The models or results files. Only a result for the same paths is replaced.
        inputs: The other arguments that may be input paths, which are never replaced. Other values are ignored.
        file_names: The files that the command passes to `save_record`.
        seed: The seed of the run.
        show_progress: Whether to write progress to standard error.
        include_images: Whether the outputs may contain the dataset's images.
        scheduler: The address of a Dask scheduler, or None to run in this process.
        device: The device that the scheduler's workers are to use.
    """
    start_time = time.perf_counter()
    output_directory = OutputDirectory(Path(output_path), record_type, list(map(Path, models)), inputs)
    output_directory.withdraw_verdict()
    validate_seed(seed)
    output_directory.reserve(*file_names, *(() if include_images else output_directory.list_photo_names()))
    figures = FigureBuilder(output_directory.image_directory_name, include_images=include_images)
    try:
        with enable_progress(show_progress), contextlib.ExitStack() as resources:
            yield CommandRun(output_directory, figures, seed, scheduler, device, start_time, resources)
    except BaseException:
        if output_directory.outputs.is_committed:
            output_directory.withdraw_verdict()
        raise
