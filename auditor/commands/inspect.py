"""`onnx-audit inspect`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import numpy as np

from auditor.adapters.graph.analysis import AnalyzedGraph
from auditor.adapters.graph.errors import GraphRewriteError
from auditor.adapters.graph.feature_maps import Layer
from auditor.adapters.onnx_model import AnyModel
from auditor.adapters.recipe import Recipe
from auditor.adapters.recipe_io import format_recipe_toml
from auditor.commands.options import ModelArguments, PathLike, parse_model_options, to_optional_path
from auditor.commands.sources import load_dataset
from auditor.core.assumptions import Assumption
from auditor.core.files import SIGNATURE
from auditor.core.progress import enable_progress
from auditor.identification.identify import identify_model, open_model
from auditor.identification.result import CandidateSummary
from auditor.outputs.output_set import OutputSet
from auditor.outputs.redaction import redact_toml
from auditor.presentation.inspection import describe_model, format_candidates, format_facts, format_layers

_RECIPE_HEADER = f"# {SIGNATURE} Edit it freely, and use it with --recipe.\n"
_GRAY_LEVEL = 128


@dataclass(frozen=True)
class Inspection:
    """A model's type, preprocessing and decoding, and the evidence for them. `str` formats it for reading."""

    recipe: Recipe
    basis: str
    """The selection method: `measured`, `declared` or `unverified`."""
    facts: tuple[tuple[str, str], ...]
    """Pairs of a heading and a description."""
    measure: str
    """The name of the metric by which the candidates were scored."""
    contenders: tuple[CandidateSummary, ...]
    """The candidates, with the selected recipe first."""
    layers: tuple[Layer, ...] = ()
    """Every intermediate tensor that can be explained, if they were requested."""
    assumptions: tuple[Assumption, ...] = ()
    """Each setting with its source, and its alternatives if it is open."""

    def __str__(self) -> str:
        paragraphs = [format_facts(self.facts)]
        if len(self.contenders) > 1:
            paragraphs.append(format_candidates(self.contenders, self.measure, is_measured=self.basis == "measured"))
        if self.layers:
            paragraphs.append(format_layers(self.layers))
        return "\n\n".join(paragraphs)


def inspect(
    model: PathLike,
    data: PathLike | None = None,
    *,
    save_recipe: PathLike | None = None,
    layers: bool = False,
    images: PathLike | None = None,
    split: str | None = None,
    progress: bool = True,
    **model_arguments: Unpack[ModelArguments],
) -> Inspection:
    """Identify a model's type, preprocessing and decoding.

    Args:
        model: An ONNX file.
        data: An annotation file or a directory. If it has labels, the candidate recipes are scored on them.
        save_recipe: A file to which the recipe is written as TOML. A file that has been edited is never overwritten.
        layers: Whether to list every intermediate tensor that can be explained.
        images: The image directory, if it is not beside the labels.
        split: The split of `data` to read. By default, one that is not training data.
        progress: Whether to write progress to standard error.
        **model_arguments: `recipe`, `names`, `class_map`, `decoder` and `device`, as for `audit`.
    """
    options = parse_model_options(model_arguments)
    recipe_path = to_optional_path(save_recipe)
    if recipe_path is not None:
        outputs = OutputSet.for_file(recipe_path, "inspect", [Path(model)])
        outputs.add_inputs((data, *model_arguments.values()))
        outputs.reserve(recipe_path.name)
    runner = open_model(Path(model), options)
    dataset = None if data is None else load_dataset(Path(data), to_optional_path(images), options, split=split)
    with enable_progress(progress):
        identified_model = identify_model(runner, options, dataset)
    graph = _analyze_graph(identified_model.model)
    facts = describe_model(identified_model, graph, dataset.class_names if dataset else (), recipe_path)
    if recipe_path is not None:
        content = _RECIPE_HEADER + redact_toml(format_recipe_toml(identified_model.recipe))
        outputs.commit({recipe_path.name: content.encode()})
    return Inspection(
        recipe=identified_model.recipe,
        basis=identified_model.selection_method,
        facts=facts,
        measure=identified_model.metric_name,
        assumptions=identified_model.assumptions,
        contenders=identified_model.candidates,
        layers=tuple(graph.layers.values()) if layers and isinstance(graph, AnalyzedGraph) else (),
    )


def _analyze_graph(model: AnyModel) -> AnalyzedGraph | GraphRewriteError:
    gray_image = np.full((*model.preprocessor.config.size, 3), _GRAY_LEVEL, np.uint8)
    transform, planes = model.preprocessor.resize_image(gray_image)
    try:
        return AnalyzedGraph.from_model(model, model.preprocessor.normalize_planes(planes, transform), transform)
    except GraphRewriteError as error:
        return error
