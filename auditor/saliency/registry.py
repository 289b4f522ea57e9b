"""The saliency methods by name."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from auditor.adapters.graph.errors import GraphRewriteError
from auditor.adapters.onnx_model import OnnxDetector
from auditor.core.errors import ParameterError, format_parameter
from auditor.engine.prepared_image import PreparedImage
from auditor.engine.split_cache import get_analyzed_graph, run_prefix
from auditor.engine.target import Target
from auditor.saliency.cam.ablation_cam import compute_ablation_cam
from auditor.saliency.cam.ablation_cam_plus import compute_ablation_cam_plus
from auditor.saliency.cam.base import CamFunction, explain_with_cam
from auditor.saliency.cam.grad_cam import compute_grad_cam
from auditor.saliency.cam.group_cam import compute_group_cam
from auditor.saliency.cam.score_cam import compute_score_cam
from auditor.saliency.config import SaliencyConfig
from auditor.saliency.rise.rise import compute_rise
from auditor.saliency.rise.sparse_rise import ROUND_QUERY_COUNTS, compute_sparse_rise
from auditor.saliency.saliency_map import Explanation

_MASKING_SUMMARY = "It hides random parts of the image many times, and marks those that the result needs."
_MIN_LAYER_DEPTH = 0.5


@dataclass(frozen=True)
class SaliencyMethod:
    name: str
    title: str
    summary: str
    explain: Callable[[PreparedImage, Sequence[Target], SaliencyConfig], Explanation]
    typical_query_count: int
    """For the progress bar, if the config gives no count."""
    parameter_names: tuple[str, ...] = ("queries", "grid", "keep", "fill")
    """The fields of `SaliencyConfig` that it reads."""

    @property
    def needs_layers(self) -> bool:
        return "layers" in self.parameter_names


class MethodSelection(NamedTuple):
    method: SaliencyMethod
    note: str = ""
    """Why this is not the default method, if one was expected."""


def _define_cam(
    name: str, title: str, weighting: str, function: CamFunction, typical_query_count: int, *parameter_names: str
) -> SaliencyMethod:
    summary = f"It adds up an inner layer’s channels, each weighed by {weighting}."
    explain = functools.partial(explain_with_cam, function)
    return SaliencyMethod(name, title, summary, explain, typical_query_count, ("layers", "focus", *parameter_names))


METHODS = {
    method.name: method
    for method in (
        SaliencyMethod("sparse-rise", "Sparse RISE", _MASKING_SUMMARY, compute_sparse_rise, ROUND_QUERY_COUNTS[-1]),
        SaliencyMethod("drise", "D-RISE", _MASKING_SUMMARY, compute_rise, 5000),
        SaliencyMethod("rise", "RISE", _MASKING_SUMMARY, compute_rise, 4000),
        _define_cam("grad-cam", "Grad-CAM", "how fast the score rises with it", compute_grad_cam, 1024),
        _define_cam("score-cam", "Score-CAM", "the score of the image seen through it", compute_score_cam, 512, "fill"),
        _define_cam(
            "group-cam",
            "Group-CAM",
            "its gradient and its group’s score",
            compute_group_cam,
            1060,
            "groups",
            "percentile",
        ),
        _define_cam("ablation-cam", "Ablation-CAM", "how far the score falls without it", compute_ablation_cam, 512),
        _define_cam(
            "ablation-cam++",
            "Ablation-CAM++",
            "a drop inferred from clusters of channels",
            compute_ablation_cam_plus,
            400,
            "groups",
            "clusterer",
            "prune",
        ),
    )
}
BLACK_BOX_DEFAULT = METHODS["sparse-rise"]
CLASSIFIER_DEFAULT = METHODS["grad-cam"]


def select_method(name: str, image: PreparedImage, config: SaliencyConfig) -> MethodSelection:
    """Return the method called `name`, ignoring case and hyphens. The name `default` selects one for the model."""
    key = _normalize_name(name)
    if key == "default":
        return select_default_method(image, config)
    if key in ("drise", "rise"):  # one method, whose name follows the task type
        key = "drise" if isinstance(image.model, OnnxDetector) else "rise"
    for method in METHODS.values():
        if _normalize_name(method.name) == key:
            return MethodSelection(method)
    raise ParameterError(
        format_parameter("method", name), "there is no such method", f"Use one of {', '.join(METHODS)}."
    )


def select_default_method(image: PreparedImage, config: SaliencyConfig) -> MethodSelection:
    """Select a CAM for a classifier whose graph can be split, unless `config` sets a black-box method's parameter."""
    is_detector = isinstance(image.model, OnnxDetector)
    if config.layers:
        return MethodSelection(METHODS["ablation-cam"] if is_detector else CLASSIFIER_DEFAULT)
    if is_detector or not config.get_overrides().keys().isdisjoint(BLACK_BOX_DEFAULT.parameter_names):
        return MethodSelection(BLACK_BOX_DEFAULT)
    try:
        graph = get_analyzed_graph(image)
        if graph.compute_relative_depth(graph.select_layers(())[0]) >= _MIN_LAYER_DEPTH:
            run_prefix(image)
            return MethodSelection(CLASSIFIER_DEFAULT)
        cause = "only an early layer could be followed"
    except GraphRewriteError as error:
        cause = error.cause
    return MethodSelection(BLACK_BOX_DEFAULT, f"{CLASSIFIER_DEFAULT.title} was not used, because {cause}.")


def run_method(
    method: SaliencyMethod, image: PreparedImage, targets: Sequence[Target], config: SaliencyConfig
) -> Explanation:
    """Explain `targets` with a progress bar. If the graph makes `method` impossible, the error names one that works."""
    query_count = method.typical_query_count if method.needs_layers else config.queries or method.typical_query_count
    try:
        with image.engine.track_progress(f"Explaining by {method.title}", query_count):
            return method.explain(image, targets, config) if targets else Explanation((), 0)
    except GraphRewriteError as error:
        fix = f"Use {format_parameter('method', BLACK_BOX_DEFAULT.name)}, which needs only the model’s outputs."
        raise GraphRewriteError(error.subject, f"{method.title} is impossible here: {error.cause}", fix) from None


def _normalize_name(name: str) -> str:
    return re.sub(r"[-_\s]", "", name.lower())
