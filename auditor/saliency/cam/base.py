"""What the class activation maps share: from a grid at each layer to one map over the image."""

from collections.abc import Callable, Sequence

import numpy as np

from auditor.adapters.graph.channel_edits import ChannelEdits
from auditor.adapters.graph.errors import GraphRewriteError
from auditor.adapters.onnx_model import OnnxDetector
from auditor.core.arrays import Bools, Floats
from auditor.engine.layer_activations import LayerActivations
from auditor.engine.prepared_image import PixelCoordinates, PreparedImage
from auditor.engine.split_cache import run_prefix
from auditor.engine.target import Target
from auditor.saliency.cam.instance_window import compute_instance_windows
from auditor.saliency.config import SaliencyConfig
from auditor.saliency.rise.rise import MIN_SCORE_RANGE
from auditor.saliency.saliency_map import Explanation, SaliencyMap

CamFunction = Callable[[LayerActivations, SaliencyConfig], Floats]
"""Returns shape `[target_count, grid_height, grid_width]`."""

_SCORE_TOLERANCE = 1e-5
_MAX_SCORE_DIFFERENCE = 0.15
"""Between the original graph and its split copy."""


def relu(values: Floats) -> Floats:
    return np.maximum(values, 0)


def explain_with_cam(
    cam_function: CamFunction, image: PreparedImage, targets: Sequence[Target], config: SaliencyConfig
) -> Explanation:
    """Upsample and sum the grids of the layers that each target depends on."""
    initial_query_count = image.query_count
    initial_suffix_query_count = image.suffix_query_count
    all_suffix_inputs = run_prefix(image, config.layers)
    coordinates = PixelCoordinates(*((np.arange(side) + 0.5) / side for side in image.map_size))
    sums = np.zeros((len(targets), *image.map_size), np.float32)
    has_response = np.zeros(len(targets), bool)
    for suffix_inputs in all_suffix_inputs:
        target_indexes = np.flatnonzero(_depends_on_layer(LayerActivations(image, suffix_inputs, targets))).tolist()
        if not target_indexes:
            continue
        has_response[target_indexes] = True
        layer = LayerActivations(image, suffix_inputs, [targets[index] for index in target_indexes])
        interpolation = layer.get_interpolation(coordinates)
        for target_index, grid in zip(target_indexes, cam_function(layer, config).astype(np.float32), strict=True):
            sums[target_index] += relu(interpolation.upsample(grid))
    sums *= LayerActivations(image, all_suffix_inputs[0], targets).get_coverage(coordinates)
    notes = []
    if isinstance(image.model, OnnxDetector) and config.focus and has_response.any():
        for values, window in zip(sums, compute_instance_windows(image, targets), strict=True):
            values *= window
        notes.append("Each CAM is restricted to the part of the image that its detection was measured to need.")
    if precision := all_suffix_inputs[0].suffix.graph.reduced_precision:
        notes.append(f"The layers were read from a copy of the graph without its {precision} rounding.")
    return Explanation(
        tuple(map(_build_map, sums, has_response, strict=True)),
        image.query_count - initial_query_count,
        image.suffix_query_count - initial_suffix_query_count,
        tuple(suffix_inputs.layer.name for suffix_inputs in all_suffix_inputs),
        " ".join(notes),
    )


def _depends_on_layer(layer: LayerActivations) -> Bools:
    """Test whether zeroing all or half of the channels changes each score. A detection comes from one pyramid level."""
    groups = [group for group in (layer.nonzero_channels, layer.nonzero_channels[::2]) if len(group)]
    drops = layer.unedited_scores - layer.score_edits(ChannelEdits(groups, gain=0))
    if not isinstance(layer.image.model, OnnxDetector):
        return np.asarray((np.abs(drops) > _SCORE_TOLERANCE).any(axis=0))
    original_scores = layer.image.score_unperturbed(layer.targets)
    if np.abs(original_scores - layer.unedited_scores).max() > _MAX_SCORE_DIFFERENCE:
        raise GraphRewriteError(
            layer.image.model.file.path, "the split copy of its graph scores this detection differently"
        )
    # Zeroing another level can only add competing proposals, which raises the maximum.
    return np.asarray((drops > _SCORE_TOLERANCE).any(axis=0) & (original_scores >= MIN_SCORE_RANGE))


def _build_map(values: Floats, has_response: bool) -> SaliencyMap:
    if not has_response or not np.isfinite(values).all():
        return SaliencyMap(np.zeros_like(values), 0.0, "no response")
    return SaliencyMap(values, 0.0, "evidence" if values.any() else "nothing in favour")
