"""Settles a model's recipe from another model of the comparison, where the labels cannot."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import get_args

from auditor.adapters.graph.network import Network
from auditor.adapters.recipe import Interpolation
from auditor.adapters.runtime.runner import Runner
from auditor.checks.base import CheckContext
from auditor.checks.budgets import EFFORTS
from auditor.checks.model_variants import apply_model_changes
from auditor.commands.options import CommandOptions
from auditor.commands.sources import PredictionSource
from auditor.comparison.parity.layers import Relation, find_relation
from auditor.comparison.parity.predictions import compare_predictions
from auditor.core.assumptions import Alternative, Aspect, Assumption, Source
from auditor.core.errors import DataError
from auditor.core.model import TaskType
from auditor.core.progress import enable_progress, logger
from auditor.evaluation.base import Evaluation
from auditor.evaluation.scenarios import enumerate_choices
from auditor.execution.executor import Executor
from auditor.identification.deployment_settings import get_setting
from auditor.identification.result import IdentifiedModel

_CROP_FRACTIONS = (0.875, 0.9, 0.95, 224 / 232, 1.0)
"""Those of most timm and torchvision classifiers."""
_PROBE_IMAGE_COUNTS = (1, 8)


def find_original(runner: Runner, models: Mapping[str, IdentifiedModel]) -> str | None:
    """Return the name of a well-identified model that has the weights and the input shapes of `runner`."""
    for name, model in models.items():
        files = (model.model.file, runner.file)
        if not all(file.has_graph for file in files) or model.is_preprocessing_suspect:
            continue
        shapes = [[spec.shape and spec.shape[1:] for spec in file.inputs] for file in files]
        if shapes[0] == shapes[1] and find_relation(*map(Network.from_file, files)) is Relation.SAME_WEIGHTS:
            return name
    return None


def predict_as_copy(
    original_name: str,
    original: IdentifiedModel,
    options: CommandOptions,
    predict: Callable[[CommandOptions], PredictionSource],
) -> PredictionSource:
    """Run a copy that is too inaccurate to identify, such as a damaged one, with the settings of its original.

    Args:
        original_name: For display.
        original: Supplies the class names and, unless `options` has one, the recipe.
        options: What the user specified about the copy.
        predict: Runs the copy without validating its recipe.
    """
    borrowed = "class names" if options.recipe else "recipe"
    logger.info(f"The labels cannot identify this model. It takes the {borrowed} of {original_name}, its original.")
    if options.recipe:
        return predict(replace(options, names=options.names or original.recipe.names))
    source = predict(replace(options, recipe=original.recipe))
    assert source.identified_model is not None
    identified_model = replace(
        source.identified_model,
        selection_method="unverified",
        signature_evidence=(f"it has the weights of {original_name}",),
        assumptions=original.assumptions,
        validation_failure=None,
        low_accuracy=None,
    )
    return replace(source, origin=identified_model)


def match_function_preprocessing(
    source: PredictionSource, function_source: PredictionSource, executor: Executor
) -> PredictionSource:
    """Give an export the open settings under which it predicts exactly what a Python function does, if there are any.

    The function contains its preprocessing, so it states what the export's file leaves open.
    """
    identified_model = source.identified_model
    assert identified_model is not None
    context = CheckContext(source.build_evaluation(0), EFFORTS["quick"], identified_model, source.engine, executor)
    reference = function_source.build_evaluation(0)
    sample_ids = [[sample.id for sample in entry.dataset.samples] for entry in (context.evaluation, reference)]
    if context.evaluation.task_type is not reference.task_type or sample_ids[0] != sample_ids[1]:
        return source
    differences = compare_predictions(reference, context.evaluation)
    image_indexes = differences.rank_images()
    if not len(image_indexes):
        return source
    for choices in enumerate_choices(_widen_alternatives(item, reference) for item in identified_model.assumptions)[1:]:
        changes = {name: value for choice in choices for name, value in choice.alternative.changes.items()}
        if all(_is_equal(context, reference, changes, image_indexes[:count].tolist()) for count in _PROBE_IMAGE_COUNTS):
            return _adopt_changes(apply_model_changes(context, changes))
    return source


def _widen_alternatives(assumption: Assumption, reference: Evaluation) -> Assumption:
    """An exact match cannot arise by chance, so more values can be tried than an audit's range covers."""
    changes: list[dict[str, object]] = []
    if assumption.alternatives and assumption.aspect is Aspect.INTERPOLATION:
        changes = [{"interpolation": name} for name in get_args(Interpolation)]
    elif assumption.alternatives and assumption.aspect is Aspect.RESIZE:
        fractions = () if reference.task_type is TaskType.DETECTION else _CROP_FRACTIONS
        changes = [{"resize": "crop", "crop_share": fraction} for fraction in fractions]
    known_changes = [alternative.changes for alternative in assumption.alternatives]
    additions = (Alternative("", entry) for entry in changes if entry not in known_changes)
    return replace(assumption, alternatives=(*assumption.alternatives, *additions))


def _is_equal(
    context: CheckContext, reference: Evaluation, changes: dict[str, object], image_indexes: Sequence[int]
) -> bool:
    evaluation, reference = (
        entry.with_predictions(entry.predictions.select_images(image_indexes))
        for entry in (context.evaluation, reference)
    )
    try:
        with enable_progress(False):
            changed = apply_model_changes(replace(context, evaluation=evaluation), changes)
    except DataError:  # the graph fails on every image under these settings
        return False
    return not len(compare_predictions(reference, changed.evaluation).rank_images())


def _adopt_changes(context: CheckContext) -> PredictionSource:
    """Settings that the match does not depend on, such as NMS on sparse images, stay open."""
    identified_model = context.identified_model
    assert identified_model is not None
    model = identified_model.model
    logger.info(f"The export equals the function with this preprocessing, which is used: {model.recipe.input}.")
    assumptions = []
    for assumption in identified_model.assumptions:
        value = get_setting(model, assumption.aspect).value
        is_settled = assumption.alternatives and (assumption.aspect is not Aspect.NMS or value != assumption.value)
        assumptions.append(Assumption(assumption.aspect, Source.USER, value) if is_settled else assumption)
    identified_model = replace(identified_model, assumptions=tuple(assumptions), retained_outputs={})
    return PredictionSource(context.evaluation.predictions, identified_model, context.engine)
