"""`onnx-audit explain`."""

import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Unpack

import numpy as np

from auditor.commands.explain_targets import select_targets
from auditor.commands.options import (
    ModelArguments,
    ModelSource,
    PathLike,
    get_model_path,
    parse_model_options,
    to_model_source,
    validate_threshold,
)
from auditor.commands.run import start_run
from auditor.core.image_file import ImageFile
from auditor.core.white_levels import assign_white_level_from_directory
from auditor.engine.prepared_image import PreparedImage
from auditor.engine.query_engine import QueryEngine
from auditor.identification.identify import identify_model, open_model
from auditor.outputs.saliency_archive import ARCHIVE_FILE_NAME, write_saliency_archive
from auditor.presentation.explanation import build_explain_record, build_explain_settings, build_image_provenance
from auditor.reports.records.explain import ExplainRecord
from auditor.saliency.config import SaliencyConfig
from auditor.saliency.method_results import MethodResult, explain_targets
from auditor.saliency.registry import SaliencyMethod, select_method
from auditor.saliency.saliency_map import SaliencyMap


def explain(
    model: ModelSource,
    image: PathLike,
    out: PathLike,
    *,
    method: str | Sequence[str] | None = None,
    queries: int | None = None,
    boxes: Iterable[Sequence[float]] = (),
    labels: str | int | Iterable[str | int] = (),
    threshold: float | None = None,
    measure: bool = False,
    grid: int | None = None,
    keep: float | None = None,
    fill: tuple[int, int, int] | None = None,
    layer: str | Sequence[str] | None = None,
    groups: int | None = None,
    percentile: float | None = None,
    clusterer: str | None = None,
    prune: bool = True,
    focus: bool = True,
    photos: bool = True,
    seed: int = 0,
    progress: bool = True,
    **model_arguments: Unpack[ModelArguments],
) -> ExplainRecord:
    """Compute saliency maps for one image, and write `report.html`, `explain.json` and `saliency.npz`.

    By default the targets are a detector's detections, or a classifier's top class. A method's parameter that is None
    takes that method's default.

    Args:
        model: An ONNX file, or a Python function.
        image: An image file.
        out: The output directory.
        method: `sparse-rise` (the default for detectors), `drise`, `rise`, `grad-cam` (the default for classifiers),
            `score-cam`, `group-cam`, `ablation-cam` or `ablation-cam++`. Several are compared by their faithfulness.
        queries: The number of random masks. By default, Sparse RISE stops when the map is stable.
        boxes: Boxes to explain, as `x1, y1, x2, y2` in the pixels of the EXIF-oriented image. For a model with
            oriented boxes, a box may be the eight coordinates of its corners.
        labels: Class names or indexes: one for each of `boxes`, or without boxes the classes to explain.
        threshold: The minimum score of the predictions to explain.
        measure: Computes faithfulness even for one method, and adds the weight randomization test.
        grid: The number of cells along each side of a random mask.
        keep: The probability that a mask shows a cell.
        fill: The RGB color of masked pixels.
        layer: The tensor or tensors that a CAM is computed from, as `inspect` lists them.
        groups: The number of groups in Group-CAM, or of clusters in Ablation-CAM++.
        percentile: Group-CAM zeroes each mask up to this percentile.
        clusterer: How Ablation-CAM++ clusters channels: `ward`, `k-means` or `birch`.
        prune: Whether Ablation-CAM++ skips clusters that lower the score.
        focus: Whether a CAM is restricted to the region that its detection needs.
        photos: If False, the image is written to no output. Boxes and maps remain.
        seed: The seed for masks.
        progress: Whether to write progress to standard error.
        **model_arguments: `recipe`, `names`, `class_map`, `decoder` and `device`, as for `audit`.
    """
    options = parse_model_options(model_arguments)
    validate_threshold(threshold)
    box_list = list(boxes)
    label_list = [labels] if isinstance(labels, str | int) else list(labels)
    with start_run(
        "explain",
        out,
        models=[get_model_path(model)],
        inputs=(image, *model_arguments.values()),
        file_names=[ARCHIVE_FILE_NAME],
        seed=seed,
        show_progress=progress,
        include_images=photos,
    ) as run:
        image_file = ImageFile(assign_white_level_from_directory(Path(image)))
        pixels = image_file.read()
        config = SaliencyConfig(
            seed=image_file.derive_seed(seed),
            queries=queries,
            grid=grid,
            keep=keep,
            fill=fill,
            layers=_to_tuple(layer),
            groups=groups,
            percentile=percentile,
            clusterer=clusterer,
            prune=prune,
            focus=focus,
        )
        identified_model = identify_model(open_model(to_model_source(model), options), options, example_images=[pixels])
        prepared_image = PreparedImage(QueryEngine(identified_model.model), pixels)
        image_size = prepared_image.transform.image_size
        targets = select_targets(prepared_image, box_list, label_list, threshold)
        note_by_method = _select_methods(_to_tuple(method), prepared_image, config)
        methods = list(note_by_method)
        result = explain_targets(prepared_image, targets, methods, config, should_measure=measure)
        settings = build_explain_settings(methods, config, threshold)
        record = build_explain_record(
            result,
            prepared_image,
            run.figures,
            run.build_provenance([identified_model], build_image_provenance(image_file), settings),
            selection_notes=[note for note in note_by_method.values() if note],
            has_user_boxes=bool(box_list),
        )
        arrays = _collect_archive_arrays(result.method_results)
        run.save_record(record, {ARCHIVE_FILE_NAME: functools.partial(write_saliency_archive, arrays, image_size)})
    return record


def _to_tuple(names: str | Sequence[str] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names or ())


def _select_methods(names: Sequence[str], image: PreparedImage, config: SaliencyConfig) -> dict[SaliencyMethod, str]:
    """Return the distinct methods, each with the note on its selection. A name may be a comma-separated list."""
    split_names = ",".join(names).split(",") if names else ["default"]
    return dict(select_method(name, image, config) for name in split_names)


def _collect_archive_arrays(results: Sequence[MethodResult]) -> dict[str, Sequence[SaliencyMap]]:
    """Return the arrays of `saliency.npz` by name. After the first method, a name ends in the method's name."""
    arrays: dict[str, Sequence[SaliencyMap]] = {}
    for index, result in enumerate(results):
        suffix = f"_{result.method.name}" if index else ""
        arrays[f"maps{suffix}"] = result.explanation.maps
        if not result.method.needs_layers:
            arrays[f"errors{suffix}"] = [
                SaliencyMap(
                    np.zeros_like(saliency_map.values)
                    if saliency_map.standard_errors is None
                    else saliency_map.standard_errors
                )
                for saliency_map in result.explanation.maps
            ]
    return arrays
