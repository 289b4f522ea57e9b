"""The context of the same model under other preprocessing or decoding settings."""

from collections.abc import Mapping
from dataclasses import replace

from auditor.checks.base import CheckContext
from auditor.engine.query_engine import QueryEngine
from auditor.evaluation.predictions import predict_dataset
from auditor.identification.deployment_settings import apply_changes


def apply_model_changes(context: CheckContext, changes: Mapping[str, object]) -> CheckContext:
    """Run the model of `context` on all its images, with new values for fields of its recipe."""
    assert context.identified_model is not None
    model = apply_changes(context.identified_model.model, changes)
    engine = QueryEngine(model)
    evaluation = context.evaluation
    predictions = predict_dataset(engine, evaluation.dataset, evaluation.model_class_map, context.executor)
    return replace(
        context,
        evaluation=replace(evaluation, model=model).with_predictions(predictions),
        identified_model=replace(context.identified_model, model=model),
        engine=engine,
    )
