"""Trains a remedy, anchors both retrained models to the original, writes them, and evaluates the written files."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from auditor.adapters.onnx_model import AnyModel
from auditor.checks.base import CheckContext
from auditor.core.files import SIGNATURE
from auditor.remedies.anchoring import MIXINGS, select_mixing
from auditor.remedies.base import MetricsByMixing, ModelVariant, RemedyInputs, RemedyResult, with_predictions
from auditor.remedies.holdout import split_validation_set
from auditor.remedies.methods.counterfactual import CounterfactualResult, Retest
from auditor.remedies.registry import Remedy
from auditor.remedies.verdict import RemedyEvaluation, evaluate_remedy

BASELINE_NAME = "plain-refit"


@dataclass(frozen=True, eq=False)
class RemedyRun:
    remedy: Remedy
    inputs: RemedyInputs
    """Its training set excludes the validation images."""
    holdout: CheckContext
    """The original model on the holdout images."""
    result: RemedyResult
    validation_metrics: Mapping[ModelVariant, MetricsByMixing]
    """Empty if the user set the mixing coefficient."""
    validation_image_count: int
    """0 if `validation_metrics` is empty or comes from cross-validation."""
    mixings: Mapping[ModelVariant, float]
    """Those of the written files."""
    models: Mapping[ModelVariant, AnyModel]
    """The baseline and the remedy, loaded from the written files."""
    evaluation: RemedyEvaluation
    rejected_evaluation: RemedyEvaluation | None
    """That of the remedy that validation selected, if the holdout images rejected it."""
    retest: Retest | None
    """The test that made the audit's finding, repeated on the holdout images."""

    @property
    def keeps_original(self) -> bool:
        return not self.mixings[ModelVariant.REMEDY]

    @property
    def unmatched_class_count(self) -> int:
        """The classes of the training images that the model lacks."""
        training = self.inputs.evaluation
        return len(np.setdiff1d(np.nonzero(training.class_presence)[1], training.class_map.shared_class_indexes))

    @property
    def untested_class_count(self) -> int:
        """The classes of the model that no holdout image has."""
        holdout = self.holdout.evaluation
        tested_indexes = np.nonzero(holdout.class_presence)[1]
        return int(np.isin(holdout.class_map.dataset_class_indexes, tested_indexes, invert=True).sum())


def run_remedy(
    remedy: Remedy, inputs: RemedyInputs, holdout: CheckContext, metadata: Mapping[str, str], mixing: float | None
) -> RemedyRun:
    """Train, anchor, write and evaluate.

    The holdout images select nothing but the original's weights, so they cannot make a gain significant.

    Args:
        remedy: The method.
        inputs: The training set and the user's parameters.
        holdout: The original model on the holdout images.
        metadata: Stored in each model, under keys that start with `onnx_audit.`.
        mixing: The coefficient of both models, or None to select each on validation data.
    """
    validation = None
    if mixing is None and not (remedy.is_refit_cross_validated and inputs.fine_tuner is None):
        training, validation = (
            with_predictions(inputs.training, subset) for subset in split_validation_set(inputs.evaluation)
        )
        inputs = inputs.with_training(training)
    result = remedy.train(inputs)
    validation_metrics: Mapping[ModelVariant, MetricsByMixing] = {}
    if validation is not None:
        validation_metrics = _validate_updates(result, inputs, validation)
    elif mixing is None and result.cross_validation:
        validation_metrics = result.cross_validation
    mixings = {
        variant: select_mixing(validation_metrics[variant]) if mixing is None else mixing for variant in result.updates
    }

    def write_model(variant: ModelVariant) -> AnyModel:
        name = remedy.name if variant is ModelVariant.REMEDY else BASELINE_NAME
        entries = {"remedy": name, "layers": "all" if inputs.fine_tuner else "last", "mixing": f"{mixings[variant]:g}"}
        change = "It was fine-tuned" if inputs.fine_tuner else "Its head was refitted"
        return result.updates[variant].write_model(
            mixings[variant],
            inputs.work_directory / f"{name}-{mixings[variant]}.onnx",
            f"{SIGNATURE} {change if mixings[variant] else 'It keeps the original weights'} ({name}).",
            {f"onnx_audit.{key}": value for key, value in {**entries, **metadata}.items()},
        )

    models = {variant: write_model(variant) for variant in result.updates}
    original_metrics = result.measure_model(inputs.model, holdout)
    metrics = {ModelVariant.ORIGINAL: original_metrics} | {
        variant: result.measure_model(model, holdout) if mixings[variant] else original_metrics
        for variant, model in models.items()
    }
    selected_evaluation = evaluate_remedy(metrics)
    rejected_variants = [
        variant
        for variant in models
        if mixing is None and mixings[variant] and selected_evaluation.is_rejected(variant)
    ]
    for variant in rejected_variants:
        mixings[variant] = 0.0
        models[variant] = write_model(variant)
        metrics[variant] = original_metrics
    retest = None
    if isinstance(result, CounterfactualResult):
        retest = result.repeat_test(models[ModelVariant.REMEDY] if mixings[ModelVariant.REMEDY] else None, holdout)
    return RemedyRun(
        remedy,
        inputs,
        holdout,
        result,
        validation_metrics,
        len(validation.evaluation.dataset.samples) if validation else 0,
        mixings,
        models,
        evaluate_remedy(metrics),
        selected_evaluation if ModelVariant.REMEDY in rejected_variants else None,
        retest,
    )


def _validate_updates(
    result: RemedyResult, inputs: RemedyInputs, validation: CheckContext
) -> dict[ModelVariant, MetricsByMixing]:
    """Write a file for each mixing coefficient and run it, so that the rounding of its weights counts too."""
    original_metrics = result.measure_on_validation_set(inputs.model, validation)
    metrics = {variant: {0.0: original_metrics} for variant in result.updates}
    for variant, update in result.updates.items():
        for mixing in MIXINGS:
            path = inputs.work_directory / f"validation-{variant.name}-{mixing}.onnx"
            metrics[variant][mixing] = result.measure_on_validation_set(
                update.write_model(mixing, path, "", {}), validation
            )
            path.unlink()
    return dict(metrics)
