"""The model's own features of a box and of its background.

They come from the first half of the network. Later layers encode whether the model recognizes the object, so they would
predict its failures without describing a coherent group.
"""

import threading
import weakref
from dataclasses import dataclass

import cv2
import numpy as np

from auditor.adapters.graph.analysis import AnalyzedGraph
from auditor.adapters.graph.feature_maps import Layer
from auditor.adapters.graph.split import GraphSplit
from auditor.adapters.graph.subgraph import SubgraphRunner, build_tensor_specs
from auditor.adapters.onnx_model import AnyModel
from auditor.adapters.resizing import ResizeTransform
from auditor.adapters.runtime.runner import Runner
from auditor.core.arrays import Floats, Pixels
from auditor.core.errors import ModelError
from auditor.engine.query_engine import QueryEngine

_LAYER_DEPTHS = (0.2, 0.45)
"""As fractions of the graph's feature maps in topological order."""
_BACKGROUND_MARGIN = 0.5


@dataclass(frozen=True, eq=False)
class _FeatureExtractor:
    graph: AnalyzedGraph
    layers: list[Layer]
    runner: SubgraphRunner


_lock = threading.Lock()
_extractors = weakref.WeakKeyDictionary[Runner, dict[tuple[int, int], _FeatureExtractor | None]]()


def extract_features(engine: QueryEngine, pixels: Pixels, boxes_xyxy: Floats) -> Floats | None:
    """Average the feature maps over each box and over its background.

    Args:
        engine: Runs the model.
        pixels: An RGB image. It is stretched to the model's input size, so that one graph serves every image.
        boxes_xyxy: In fractions of the image's width and height.

    Returns:
        Shape `[len(boxes_xyxy), 2, channels]`, or None if the graph cannot be split or fails on the image.
    """
    preprocessor = engine.model.preprocessor
    height, width = preprocessor.config.size
    stretched = np.asarray(cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA), np.uint8)
    transform, resized = preprocessor.resize_image(stretched)
    planes = preprocessor.normalize_planes(resized, transform)
    engine.record_queries(1)
    with _lock:
        extractors = _extractors.setdefault(engine.model.runner, {})
        if transform.input_size not in extractors:
            extractors[transform.input_size] = _build_extractor(engine.model, planes, transform)
        extractor = extractors[transform.input_size]
    if extractor is None:
        return None
    try:
        tensors = extractor.runner.run(extractor.graph.build_inputs(planes, transform), engine.serial_thread_count)
    except ModelError:
        return None
    (top, bottom), (left, right) = extractor.graph.input_crop
    input_boxes_xyxy = transform.map_boxes_to_input(boxes_xyxy * ([width, height] * 2))
    grid_boxes_xyxy = (input_boxes_xyxy - [left, top] * 2) / ([right - left, bottom - top] * 2)
    feature_maps = [layer.get_feature_map(tensors[layer.name]) for layer in extractor.layers]
    features = np.concatenate([pool_features(feature_map, grid_boxes_xyxy) for feature_map in feature_maps], axis=2)
    return features.astype(np.float32) if np.isfinite(features).all() else None


def pool_features(feature_map: Floats, boxes_xyxy: Floats) -> Floats:
    """Return `[boxes, 2, channels]` for a `[channels, height, width]` map and boxes in fractions of its sides."""
    sizes = np.maximum(boxes_xyxy[:, 2:] - boxes_xyxy[:, :2], 0)
    margins = _BACKGROUND_MARGIN * np.sqrt(sizes.prod(axis=1, keepdims=True)) + 1 / min(feature_map.shape[1:])
    box_weights = _compute_cell_coverage(boxes_xyxy, feature_map.shape[1:])
    window_weights = _compute_cell_coverage(boxes_xyxy + margins * [-1, -1, 1, 1], feature_map.shape[1:])
    # A box that fills the map keeps a background, which is then the box itself.
    weights = np.stack([box_weights, window_weights - 0.99 * box_weights], axis=1)
    weights /= np.maximum(weights.sum(axis=2, keepdims=True), 1e-9)
    return np.asarray(np.einsum("nrp,cp->nrc", weights, feature_map.reshape(len(feature_map), -1)))


def _compute_cell_coverage(boxes_xyxy: Floats, grid_size: tuple[int, ...]) -> Floats:
    """Return `[boxes, cells]`: the fraction of each cell that is inside each box."""
    coverages: list[Floats] = []
    for axis, count in zip((1, 0), grid_size, strict=True):
        edges: Floats = np.arange(count + 1.0).clip(count * boxes_xyxy[:, [axis]], count * boxes_xyxy[:, [axis + 2]])
        coverages.append(edges[:, 1:] - edges[:, :-1])
    return np.asarray(np.einsum("nh,nw->nhw", *coverages).reshape(len(boxes_xyxy), -1), np.float32)


def _build_extractor(model: AnyModel, planes: Floats, transform: ResizeTransform) -> _FeatureExtractor | None:
    """Return None unless the graph, split at the selected layers, reproduces the original's outputs for `planes`."""
    try:
        graph = AnalyzedGraph.from_model(model, planes, transform)
        all_layers = list(graph.layers.values())
        if not all_layers:
            return None
        layers = list(dict.fromkeys(all_layers[int(depth * len(all_layers))] for depth in _LAYER_DEPTHS))
        GraphSplit(graph, layers[-1:]).run_prefix(
            planes, transform, lambda: model.run_batch(planes[None], transform)[0]
        )
        input_specs = build_tensor_specs(graph.build_inputs(planes, transform))
        runner = SubgraphRunner(graph.network, input_specs, [layer.name for layer in layers], graph.device)
    except ModelError:
        return None
    return _FeatureExtractor(graph, layers, runner)
