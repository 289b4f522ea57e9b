"""The text of `inspect`."""

from collections.abc import Sequence
from pathlib import Path

from auditor.adapters.graph.analysis import AnalyzedGraph
from auditor.adapters.graph.errors import GraphRewriteError
from auditor.adapters.graph.feature_maps import Layer
from auditor.adapters.onnx_model import AnyModel, OnnxClassifier
from auditor.core.shapes import Geometry
from auditor.core.text import format_list
from auditor.identification.result import CandidateSummary, IdentifiedModel
from auditor.presentation.identification import describe_assumptions, describe_identified_model, list_warnings
from auditor.presentation.provenance import CPU_FALLBACK_HEADING, describe_device

_DETECTOR_DESCRIPTIONS = {
    Geometry.BOX: "Detector",
    Geometry.ORIENTED: "Detector with oriented boxes",
    Geometry.MASK: "Detector with instance masks",
}


def describe_model(
    identified_model: IdentifiedModel,
    graph: AnalyzedGraph | GraphRewriteError,
    dataset_class_names: Sequence[str],
    recipe_path: Path | None,
) -> tuple[tuple[str, str], ...]:
    """Return pairs of a heading and a description. Those with an empty description are omitted.

    Args:
        identified_model: The model.
        graph: Its analyzed graph, or the reason why the analysis failed.
        dataset_class_names: Empty without a dataset.
        recipe_path: Where the recipe is saved, if it is.
    """
    model = identified_model.model
    file = model.file
    precision = ", quantised" if file.is_quantized else ""
    facts = (
        ("Model", f"{_describe_task_type(model)}, {file.size_bytes / 1e6:.1f} MB, opset {file.opset}{precision}"),
        ("Exported by", file.producer),
        ("SHA-256", file.sha256),
        *(("Input", str(tensor)) for tensor in file.inputs),
        *(("Output", str(tensor)) for tensor in file.outputs),
        ("Device", describe_device(model.runner.device)),
        (CPU_FALLBACK_HEADING, model.runner.describe_cpu_fallback()),
        *describe_identified_model(identified_model),
        ("Classes", format_list(filter(None, model.class_names)) or str(model.class_count or "")),
        *describe_assumptions(identified_model),
        *_describe_layers(graph),
        *list_warnings(identified_model, dataset_class_names),
        ("Recipe saved as", str(recipe_path or "")),
    )
    return tuple((heading, description) for heading, description in facts if description)


def format_facts(facts: Sequence[tuple[str, str]]) -> str:
    """Align pairs of a heading and a description in two columns."""
    heading_width = max(len(heading) for heading, _ in facts)
    return "\n".join(f"{heading:<{heading_width}}  {description}" for heading, description in facts)


def format_candidates(candidates: Sequence[CandidateSummary], metric_name: str, *, is_measured: bool) -> str:
    """List the candidates of the recipe search.

    Args:
        candidates: The selected one comes first.
        metric_name: The metric of their scores.
        is_measured: Whether the scores selected the recipe, and not the user.
    """
    lines = [f"Tried, by {metric_name}. The first is used, and its score on the same images is in brackets."]
    lines += [
        f"  {candidate.score:7.3f} ({candidate.chosen_score:.3f}) on {candidate.images:3} images"
        f"  {candidate.recipe}: {candidate.feed}"
        for candidate in candidates
    ]
    if is_measured and any(candidate.score > candidate.chosen_score for candidate in candidates):
        lines.append("A higher score is within chance, or is due to a deployment setting, which no score selects.")
    return "\n".join(lines)


def format_layers(layers: Sequence[Layer]) -> str:
    lines = ["Tensors that `explain --layer` takes, in the graph's order:", *(f"  {layer}" for layer in layers)]
    return "\n".join(lines)


def _describe_task_type(model: AnyModel) -> str:
    if not isinstance(model, OnnxClassifier):
        return _DETECTOR_DESCRIPTIONS[model.geometry]
    return "Multi-label classifier" if model.is_multi_label else "Classifier"


def _describe_layers(graph: AnalyzedGraph | GraphRewriteError) -> list[tuple[str, str]]:
    if isinstance(graph, GraphRewriteError):
        return [("Layers", f"none can be explained, because {graph.cause}")]
    summary = f"{len(graph.layers):,} can be explained; --layers lists them" if graph.layers else "none is a grid"
    return [("Layers", summary), *(("Default layer", str(layer)) for layer in graph.default_layers)]
