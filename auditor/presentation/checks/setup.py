"""Presents the `setup` check."""

import functools
from collections.abc import Iterator, Sequence

from auditor.adapters.recipe import BoxDecoderConfig
from auditor.adapters.recipe_io import format_recipe_toml
from auditor.checks.base import CheckContext
from auditor.checks.not_assessed import NotAssessedReason
from auditor.checks.setup import (
    BatchStatistics,
    ChanceLevelAccuracy,
    FittedNormalization,
    FrozenDetectionLimit,
    FrozenScoreFloor,
    InferenceFailures,
    NondeterministicOutputs,
    PermutedClassNames,
    SetupProblem,
    SetupReason,
    SetupResult,
    SmallIdentificationSample,
    SuboptimalRecipe,
    SuspectPreprocessing,
    TrainingModeDropout,
    UnmatchedDatasetClasses,
    UnspecifiedInputSize,
    UnverifiedRecipe,
)
from auditor.core.assumptions import Aspect
from auditor.core.estimate import Estimate
from auditor.core.text import format_count, format_list, pluralize_noun
from auditor.datasets import Dataset
from auditor.identification.errors import format_validation_failure
from auditor.identification.result import IdentifiedModel
from auditor.presentation.checks.base import CheckReport, Presenter
from auditor.presentation.figures import FigureBuilder
from auditor.presentation.identification import (
    describe_identified_model,
    describe_selection,
    format_input_size,
    get_accuracy_name,
)
from auditor.reports.records.blocks import AnyBlock, CodeBlock, Column, KeyValueList, Table
from auditor.reports.records.record import Evidence, Finding

_MAX_LISTED_CLASS_COUNT = 40
_MAX_EXAMPLE_COUNT = 12
_EVALUATION_MODE_ADVICE = "Ask the vendor for an export in evaluation mode (`model.eval()`, or `training=False`)."


class SetupPresenter(Presenter[CheckContext, SetupResult]):
    title = "Preprocessing"

    def present(self, result: SetupResult, context: CheckContext, figures: FigureBuilder) -> CheckReport:
        identified_model = result.identified_model
        dataset = context.evaluation.dataset
        entries = (*describe_identified_model(identified_model), *_describe_class_matching(identified_model, dataset))
        blocks: list[AnyBlock] = [KeyValueList(title="What was used", facts=entries)]
        if len(identified_model.candidates) > 1:
            blocks.append(_build_candidate_table(identified_model))
        if identified_model.better_recipe:
            blocks.append(
                CodeBlock(title="The better recipe", text=format_recipe_toml(identified_model.better_recipe.recipe))
            )
        return CheckReport(
            introduction="An ONNX file rarely says how images must be resized and normalized for it, and a wrong "
            "guess makes a good model look bad.",
            blocks=blocks,
            findings=[_build_finding(problem, identified_model, dataset) for problem in result.problems],
        )

    def describe_reason(self, reason: NotAssessedReason) -> str:
        if reason is SetupReason.RESULTS_FILE:
            return "A results file does not show the model’s preprocessing."
        return super().describe_reason(reason)


def _describe_class_matching(identified_model: IdentifiedModel, dataset: Dataset) -> Iterator[tuple[str, str]]:
    if identified_model.class_map:
        yield (
            "Classes matched",
            f"{len(identified_model.class_map.shared_class_indexes):,} of the data’s {len(dataset.class_names):,}",
        )
    unmatched = identified_model.find_unmatched_classes(dataset.class_names)
    if unmatched.only_in_dataset:
        yield "Only in the data", format_list(unmatched.only_in_dataset, _MAX_LISTED_CLASS_COUNT)
    if unmatched.only_in_model:
        yield "Only in the model", format_list(unmatched.only_in_model, _MAX_LISTED_CLASS_COUNT)


def _build_candidate_table(identified_model: IdentifiedModel) -> Table:
    return Table(
        id="what-was-tried",
        title="What was tried",
        note="The first was used. Each is shown beside it on the same images, and losers were dropped early.",
        columns=(
            Column("Recipe"),
            Column("Preprocessing"),
            Column("Images", "count"),
            Column(f"Its {identified_model.metric_name}", "score"),
            Column("The first’s", "score"),
        ),
        rows=tuple(
            (candidate.recipe, candidate.feed, candidate.images, candidate.score, candidate.chosen_score)
            for candidate in identified_model.candidates
        ),
    )


def _list_image_names(dataset: Dataset, image_indexes: Sequence[int]) -> tuple[str, ...]:
    return tuple(dataset.samples[image_index].name for image_index in image_indexes[:_MAX_EXAMPLE_COUNT])


def _build_finding(problem: SetupProblem, identified_model: IdentifiedModel, dataset: Dataset) -> Finding:
    model = identified_model.model
    image_count = len(dataset.samples)
    build_finding = functools.partial(Finding, check="setup", severity=problem.severity.value)
    match problem:
        case SuboptimalRecipe(better_recipe=better_recipe):
            candidate = better_recipe.summary
            metric_name = get_accuracy_name(identified_model)
            return build_finding(
                code="suboptimal_recipe",
                title="Another recipe scores significantly higher than the declared one",
                detail=f"The audit uses `{model.recipe.name}` as declared ({model.preprocessor.config}). On the same "
                "images, "
                f"`{candidate.recipe}` ({candidate.feed}) lifts {metric_name} from {candidate.chosen_score:.3f} to "
                f"{candidate.score:.3f}. So the figures here understate the model, or the deployment’s is wrong.",
                evidence=Evidence(f"gain in {metric_name}", better_recipe.gain, candidate.images, "images", "change"),
                advice="Check the deployed preprocessing against the better recipe, then audit again without --recipe.",
            )
        case ChanceLevelAccuracy():
            quantization_note = (
                " It is quantised, which can round all scores to zero." if model.file.is_quantized else ""
            )
            return build_finding(
                code="chance_level_accuracy",
                title="The model’s accuracy is at chance level",
                detail=f"The best preprocessing that was tried gives {format_validation_failure(problem.failure)}. "
                "Either the model does not work on such images, or its preprocessing or class names are not what was "
                "assumed." + quantization_note,
                evidence=Evidence("recipes that work", Estimate(0), image_count, "images", "count"),
                advice="Ask the vendor for one image with its expected output, and compare it with "
                "`onnx-audit predict`.",
            )
        case SuspectPreprocessing(low_accuracy=low_accuracy):
            metric_name = get_accuracy_name(identified_model)
            return build_finding(
                code="suspect_preprocessing",
                title="The preprocessing may be wrong: none that was tried fits the labels well",
                detail=f"The file does not state its normalization. The best that was found ({model.recipe.input}) "
                f"gives a {metric_name} of {low_accuracy.accuracy.value:.3f}. Either the model needs another "
                "preprocessing, and every figure here understates it, or it is weak on these images.",
                evidence=Evidence(metric_name, low_accuracy.accuracy, low_accuracy.image_count, "images"),
                advice="Ask the vendor for the preprocessing, and state it with --recipe.",
            )
        case FittedNormalization():
            normalization = identified_model.get_assumption(Aspect.NORMALIZATION).value
            return build_finding(
                code="fitted_normalization",
                title="The normalization was derived from these images",
                detail=f"The model is more accurate with {normalization} than with any common normalization. The "
                "figures hold for a deployment that uses about the same.",
                evidence=Evidence("normalizations that the file states", Estimate(0), image_count, "images", "count"),
                advice="Confirm the mean and standard deviation with the vendor, and state them with --recipe.",
            )
        case NondeterministicOutputs(operator_types=operator_types):
            cause = f", because the graph has an active {format_list(operator_types)}" if operator_types else ""
            return build_finding(
                code="nondeterministic_model",
                title="The model is nondeterministic",
                detail=f"Two runs on the same image gave different outputs{cause}. Each figure here is one random "
                "draw, and so is each prediction in deployment.",
                evidence=Evidence("types of random operator", Estimate(len(operator_types)), 2, "runs", "count"),
                advice=_EVALUATION_MODE_ADVICE,
            )
        case TrainingModeDropout():
            return build_finding(
                code="training_mode_dropout",
                title="Dropout was exported in training mode",
                detail="onnxruntime’s optimizer removed it, so the figures here are reproducible. A runtime that "
                "executes it, as the ONNX specification requires, gives random outputs.",
                evidence=Evidence("of the images", Estimate(1), image_count, "images", "share"),
                advice=_EVALUATION_MODE_ADVICE,
            )
        case BatchStatistics():
            return build_finding(
                code="training_mode_batch_normalization",
                title="Batch normalization was exported in training mode",
                detail="It uses the statistics of the current batch, and not those learned in training, so an image’s "
                "prediction depends on the other images in its batch.",
                evidence=Evidence("of the images", Estimate(1), image_count, "images", "share"),
                advice=_EVALUATION_MODE_ADVICE,
            )
        case FrozenScoreFloor(score_floor=score_floor):
            return build_finding(
                code="frozen_score_floor",
                title=f"The graph discards scores below {score_floor:.3g}",
                detail=f"The export froze a score threshold of {score_floor:.3g} into its NMS. "
                f"{problem.undetected_count:,} of {format_count(problem.object_count, 'object')} have no detection "
                "above it. The weights may find them at a lower score, but no threshold outside the graph can recover "
                "them, and AP is lower than an evaluation of the same weights would report.",
                evidence=Evidence(
                    "of the objects have no detection",
                    Estimate(problem.undetected_count / problem.object_count),
                    problem.object_count,
                    "objects",
                    "share",
                    _list_image_names(dataset, problem.image_indexes),
                ),
                advice="Before any retraining, ask for an export with a lower floor (in Ultralytics, `conf=0.001`) or "
                "without NMS, and audit that.",
            )
        case FrozenDetectionLimit(detection_limit=detection_limit, image_indexes=image_indexes):
            return build_finding(
                code="frozen_detection_limit",
                title=f"The graph outputs at most {format_count(detection_limit, 'detection')} for an image",
                detail=f"The limit caps the recall on {format_count(len(image_indexes), 'image')} with more objects.",
                evidence=Evidence(
                    "of the images",
                    Estimate(len(image_indexes) / image_count),
                    image_count,
                    "images",
                    "share",
                    _list_image_names(dataset, image_indexes),
                ),
                advice="Ask for an export with a higher limit (in Ultralytics, `max_det`), or tile the images.",
            )
        case UnverifiedRecipe():
            label_type = "box labels" if isinstance(model.recipe.output, BoxDecoderConfig) else "labels"
            return build_finding(
                code="unverified_recipe",
                title="The preprocessing is unverified",
                detail=f"{describe_selection(identified_model)} Without {label_type}, nothing can verify it.",
                evidence=Evidence(f"images with {label_type}", Estimate(0), image_count, "images", "count"),
                advice=f"Give about 30 images {label_type} and audit again, or state the preprocessing with --recipe.",
            )
        case SmallIdentificationSample():
            return build_finding(
                code="small_identification_sample",
                title=f"The preprocessing was selected on only {format_count(problem.image_count, 'image')}",
                detail=f"{describe_selection(identified_model)} So few can hide a wrong normalization, or a "
                "wrong index for a rare class.",
                evidence=Evidence("labelled images", Estimate(problem.image_count), image_count, "images", "count"),
                advice="Label about 30 images and audit again, or confirm the recipe with the vendor.",
            )
        case UnspecifiedInputSize():
            return build_finding(
                code="unspecified_input_size",
                title="The file does not say what size of input it expects",
                detail=f"The graph takes any size. It ran at {format_input_size(identified_model)}, and the figures "
                "hold for that size only.",
                evidence=Evidence("sizes that the file records", Estimate(0), image_count, "images", "count"),
                advice="Save the recipe with `onnx-audit inspect --save-recipe`, and set `size` to the deployment’s.",
            )
        case PermutedClassNames(classes=permuted_classes):
            mismatches = format_list(
                f"what it calls “{model.get_class_name(model_index)}” is labelled "
                f"“{dataset.class_names[dataset_index]}”"
                for model_index, dataset_index, _ in permuted_classes
            )
            vote_count = sum(permuted_class.vote_count for permuted_class in permuted_classes)
            return build_finding(
                code="permuted_class_names",
                title="The class names are in the wrong order, or the model exchanges these classes",
                detail=f"Nearly always, {mismatches}. The names come from {identified_model.class_names_source}. "
                "The labels cannot tell a wrong list from a model that was trained with exchanged classes.",
                evidence=Evidence(
                    "classes exchanged",
                    Estimate(len(permuted_classes)),
                    vote_count,
                    "predictions",
                    "count",
                    classes=tuple(dataset.class_names[entry.dataset_class_index] for entry in permuted_classes),
                ),
                advice="Check the order of the model’s list and of the labels’, and pass the right one with --names. "
                "If the list is the deployed one, the deployment makes these errors.",
            )
        case UnmatchedDatasetClasses():
            class_names = tuple(dataset.class_names[class_index] for class_index in problem.class_indexes)
            return build_finding(
                code="unmatched_dataset_classes",
                title=f"The model lacks {format_count(len(class_names), 'class')} that the data have",
                detail=f"No class of the model matches {format_list(class_names)}. The headline figures count them "
                "as false negatives.",
                evidence=Evidence(
                    pluralize_noun(len(class_names), "class"),
                    Estimate(len(class_names)),
                    problem.image_count,
                    "images",
                    "count",
                    classes=class_names,
                ),
                advice="If the model has them under other names, pair them with --map MODEL_CLASS=DATA_CLASS.",
            )
        case InferenceFailures(failures=failures):
            image_names = tuple(failure.sample.name for failure in failures[:_MAX_EXAMPLE_COUNT])
            failure_rate = Estimate(len(failures) / image_count)
            return build_finding(
                code="inference_failures",
                title=f"The model fails on {format_count(len(failures), 'image')}",
                detail=f"On {format_list(image_names, 3)}, {failures[0].cause}. They count as images in which it "
                "reported nothing.",
                evidence=Evidence("of the images", failure_rate, image_count, "images", "share", image_names),
                advice="Send one of them to the vendor. Graphs with NMS inside often fail when they find nothing.",
            )


PRESENTER = SetupPresenter()
