"""Builds a record's provenance: hashes, versions, settings and the command line."""

import hashlib
import platform
import shlex
import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

import cv2
import onnxruntime

from auditor.adapters.recipe_io import format_recipe_toml
from auditor.adapters.runtime.device import Device
from auditor.adapters.runtime.runner import Runner
from auditor.core.files import get_display_name
from auditor.core.hashing import compute_file_sha256
from auditor.core.image_file import ImageFile
from auditor.datasets import Dataset
from auditor.identification.identify import ModelOptions
from auditor.identification.result import IdentifiedModel
from auditor.presentation.identification import describe_selection
from auditor.presentation.image_conversions import describe_image_conversions
from auditor.presentation.model_metadata import (
    AUTHOR_KEYS,
    DATE_KEYS,
    LICENSE_KEYS,
    describe_exporter,
    find_metadata_value,
)
from auditor.reports.records.provenance import DatasetProvenance, ModelProvenance, Provenance

type Setting = str | float | bool

CPU_FALLBACK_HEADING = "Operators on the CPU"
_DISTRIBUTION_NAMES = ("onnx-auditor", "onnx", "numpy", "numba", "pillow")


def build_provenance(
    models: Sequence[IdentifiedModel | Path],
    data: DatasetProvenance,
    seed: int,
    settings: dict[str, Setting],
    start_time: float,
) -> Provenance:
    """Describe a run that has just ended.

    Args:
        models: The identified models. A path is a results file.
        data: The dataset that they ran on.
        seed: The seed of the run.
        settings: The command's options, by name.
        start_time: From `time.perf_counter`.
    """
    return Provenance(
        models=tuple(map(_build_model_provenance, models)),
        data=data,
        seed=seed,
        settings=settings,
        device=_describe_runners([model.model.runner for model in models if isinstance(model, IdentifiedModel)]),
        versions=_collect_versions(),
        created=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        seconds=round(time.perf_counter() - start_time, 1),
    )


def build_dataset_provenance(dataset: Dataset, images: Sequence[ImageFile | None]) -> DatasetProvenance:
    """Describe and hash a dataset.

    Args:
        dataset: Supplies the name, the format and the label files.
        images: The image files to hash. None stands for a sample without one.
    """
    return DatasetProvenance(
        name=get_display_name(dataset.source),
        format=dataset.format_name + (f", {dataset.split} split" if dataset.split else ""),
        images=len(dataset.samples),
        labels_sha256=_combine_hashes(map(compute_file_sha256, dataset.annotation_paths)),
        images_sha256=_combine_hashes(image.sha256 for image in images if image),
        image_conversions=describe_image_conversions(image.path for image in images if image),
    )


def describe_device(device: Device) -> str:
    """Name `device`, and the reason why it was selected."""
    return f"{device} ({device.reason})"


def build_audit_settings(arguments: Mapping[str, object], options: ModelOptions) -> dict[str, Setting]:
    """Return the settings of an audit's record. A file is represented by its name and hash.

    Args:
        arguments: By flag, without the leading hyphens. None and False mean that the flag is absent.
        options: What the user specified about the model.
    """
    settings: dict[str, Setting] = {}
    for name, value in _merge_arguments(arguments, options).items():
        if isinstance(value, Path):
            checksum = f", SHA-256 {compute_file_sha256(value)}" if value.is_file() else ""
            settings[name] = get_display_name(value) + checksum
        elif isinstance(value, str | int | float):
            settings[name] = value
        elif isinstance(value, list | tuple):
            settings[name] = ", ".join(value)
    for model_class, dataset_class in options.class_map.items():
        settings[f"map {model_class}"] = dataset_class
    return settings


def build_audit_command_line(
    model_path: Path,
    data_path: Path,
    arguments: Mapping[str, object],
    options: ModelOptions,
    class_pairs: Iterable[tuple[str, str]],
    seed: int,
) -> str:
    """Return the command that repeats an audit in a directory that contains its input files.

    Args:
        model_path: The model or results file.
        data_path: The annotation file or directory.
        arguments: As for `build_audit_settings`. Values that only Python can express are omitted.
        options: What the user specified about the model.
        class_pairs: The values of `--map`.
        seed: The seed of the run.
    """
    merged_arguments = _merge_arguments(arguments, options)
    thresholds = merged_arguments.get("threshold")
    flags = [
        *merged_arguments.items(),
        *(("threshold", value) for value in (thresholds if isinstance(thresholds, list) else ())),
        *(("map", f"{model_class}={dataset_class}") for model_class, dataset_class in class_pairs),
    ]
    return format_command_line("audit", map(get_display_name, (model_path, data_path)), flags, seed)


def format_command_line(command: str, file_names: Iterable[str], flags: Iterable[tuple[str, object]], seed: int) -> str:
    """Join a command line that writes to the directory `repeat`.

    Args:
        command: Such as `audit`.
        file_names: The positional arguments.
        flags: Pairs of a flag, without the leading hyphens, and its value. None and False omit the flag.
        seed: The seed of the run.
    """
    tokens = ["onnx-audit", command, *map(_format_file_argument, file_names), "--out", "repeat", "--seed", str(seed)]
    for name, value in flags:
        if isinstance(value, bool):
            tokens += [f"--{name}"] if value else []
        elif isinstance(value, Path):
            tokens += [f"--{name}", _format_file_argument(get_display_name(value))]
        elif isinstance(value, str | int | float):
            tokens += [f"--{name}", str(value)]
    return shlex.join(tokens)


def _merge_arguments(arguments: Mapping[str, object], options: ModelOptions) -> dict[str, object]:
    recipe = options.recipe
    if isinstance(recipe, str) and Path(recipe).is_file():
        recipe = Path(recipe)
    merged_arguments = {**arguments, "recipe": recipe, "names": options.names}
    return {name: value for name, value in merged_arguments.items() if value is not None and value is not False}


def _format_file_argument(name: str) -> str:
    return f"./{name}" if name.startswith("-") else name


def _describe_runners(runners: Sequence[Runner]) -> str:
    if not runners:
        return "none (no model was run)"
    runners = [runner for runner in runners if runner.file.has_graph]
    if not runners:
        return "selected by the function"
    sentences = [describe_device(runners[0].device)]
    for runner in runners:
        if cpu_operators := runner.describe_cpu_fallback():
            qualifier = f", for {get_display_name(runner.file.path)}" if len(runners) > 1 else ""
            sentences.append(f"{CPU_FALLBACK_HEADING}{qualifier}: {cpu_operators}")
    return ". ".join(sentences)


def _collect_versions() -> dict[str, str]:
    return {
        **{name: metadata.version(name) for name in _DISTRIBUTION_NAMES},
        "onnxruntime": onnxruntime.__version__,
        "opencv": cv2.__version__,
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
    }


def _build_model_provenance(model: IdentifiedModel | Path) -> ModelProvenance:
    if isinstance(model, Path):
        return ModelProvenance(get_display_name(model), compute_file_sha256(model), model.stat().st_size)
    file = model.model.file
    if not file.has_graph:
        return ModelProvenance(get_display_name(file.path), "", 0, recipe_basis=describe_selection(model))
    return ModelProvenance(
        name=get_display_name(file.path),
        sha256=file.sha256,
        size_bytes=file.size_bytes,
        producer=describe_exporter(file.producer, file.metadata, file.opset),
        inputs=tuple(map(str, file.inputs)),
        outputs=tuple(map(str, file.outputs)),
        recipe=format_recipe_toml(model.recipe),
        recipe_basis=describe_selection(model),
        license=find_metadata_value(file.metadata, LICENSE_KEYS),
        author=find_metadata_value(file.metadata, AUTHOR_KEYS),
        export_date=find_metadata_value(file.metadata, DATE_KEYS),
    )


def _combine_hashes(hashes: Iterable[str]) -> str | None:
    hash_list = list(hashes)
    if not hash_list:
        return None
    return hash_list[0] if len(hash_list) == 1 else hashlib.sha256("".join(hash_list).encode()).hexdigest()
