"""Describes how a model is run, for the `setup` check and for `inspect`."""

from collections.abc import Iterator, Sequence

from auditor.adapters.image_level import ImageLevelDetector
from auditor.core.assumptions import Aspect, Basis, Source
from auditor.core.model import TaskType
from auditor.core.text import format_list
from auditor.identification.errors import format_validation_failure
from auditor.identification.result import IdentifiedModel

_MAX_LISTED_CLASS_COUNT = 12


def describe_identified_model(identified_model: IdentifiedModel) -> Iterator[tuple[str, str]]:
    """Yield a key and a value for the recipe, its preprocessing, the evidence for it and the class names."""
    model = identified_model.model
    if model.file.has_graph:
        yield "Recipe", f"{model.recipe.name}: {model.recipe.description}".removesuffix(": ")
        yield "Preprocessing", str(model.preprocessor.config)
        size_source = "" if model.preprocessor.fixed_size else ", from the recipe: the graph takes any"
        yield "Input size", format_input_size(identified_model) + size_source
    yield "Why" if model.file.has_graph else "Preprocessing", describe_selection(identified_model)
    if isinstance(model, ImageLevelDetector):
        yield "Image-level labels", describe_image_level_rule(identified_model)
    if identified_model.signature_evidence:
        yield "Family signature", "; ".join(identified_model.signature_evidence)
    names_source = identified_model.class_names_source
    if identified_model.get_assumption(Aspect.CLASS_ORDER).source is Source.LABELS:
        names_source += ", which the labels confirm"
    yield "Class names", names_source[0].upper() + names_source[1:]


def describe_selection(identified_model: IdentifiedModel) -> str:
    """Return one sentence on why the recipe was selected."""
    recipe = identified_model.model.recipe
    image_count = identified_model.candidates[0].images if identified_model.candidates else 0
    if not identified_model.model.file.has_graph:
        return "The function receives each image unchanged, and does its own preprocessing."
    if identified_model.selection_method == "measured":
        return f"`{recipe.name}` ({recipe.input}) was chosen by measuring on {image_count} labelled images."
    if identified_model.selection_method == "unverified":
        evidence = "; ".join(identified_model.signature_evidence)
        return f"`{recipe.name}` was chosen from the file alone ({evidence}), and is unverified."
    if image_count:
        return f"`{recipe.name}` was declared by the user, and tested on {image_count} labelled images."
    return f"`{recipe.name}` was declared by the user, and not tested."


def describe_image_level_rule(identified_model: IdentifiedModel) -> str:
    """State which detections make an image positive, for a detector whose labels have no boxes."""
    model = identified_model.model
    assert isinstance(model, ImageLevelDetector)
    if model.ignored_classes is None:
        return "The labels have no boxes, so an image is predicted to have each class that is detected in it."
    detector = model.detector
    subject = "anything"
    if model.ignored_classes:
        indexes = sorted(
            set(range(len(detector.class_names) or detector.class_count or 0)) - set(model.ignored_classes)
        )
        subject = f"a counted class ({format_list(map(detector.get_class_name, indexes), _MAX_LISTED_CLASS_COUNT)})"
    negative_name, positive_name = model.class_names
    return (
        f"The labels have no boxes, so an image is predicted as {positive_name} if {subject} is detected in it, and "
        f"otherwise as {negative_name}."
    )


def describe_assumptions(identified_model: IdentifiedModel) -> Iterator[tuple[str, str]]:
    """Yield the settings of each basis, and then the alternatives of each open one."""
    for basis in Basis:
        settings = [
            f"{assumption.aspect} ({assumption.source})"
            for assumption in identified_model.assumptions
            if assumption.source.basis is basis and not assumption.alternatives
        ]
        if settings:
            yield basis.capitalize(), ", ".join(settings)
    for assumption in identified_model.assumptions:
        if alternatives := "; ".join(alternative.value for alternative in assumption.alternatives):
            yield "Open", f"{assumption.aspect}: {assumption.value} is used. Also plausible: {alternatives}"


def list_warnings(identified_model: IdentifiedModel, dataset_class_names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield a heading and a text for each warning that commands without findings print."""
    unmatched = identified_model.find_unmatched_classes(dataset_class_names)
    if names := format_list(unmatched.only_in_dataset, _MAX_LISTED_CLASS_COUNT):
        yield "Only in the data", names
    if names := format_list(unmatched.only_in_model, _MAX_LISTED_CLASS_COUNT):
        yield "Only in the model", names
    if identified_model.permuted_classes:
        pairs = format_list(
            f"{identified_model.model.get_class_name(model_index)} matches {dataset_class_names[dataset_index]}"
            for model_index, dataset_index, _ in identified_model.permuted_classes
        )
        yield "Warning", f"the names seem out of order, or the model confuses these classes: {pairs}"
    elif failure := identified_model.validation_failure:
        yield "Warning", f"the best recipe gives only {format_validation_failure(failure)}"
    elif low_accuracy := identified_model.low_accuracy:
        score = f"{get_accuracy_name(identified_model)} is only {low_accuracy.accuracy.value:.3f}"
        yield "Warning", f"the best {score}, so the preprocessing may be wrong"
    for assumption in identified_model.assumptions:
        if assumption.aspect in (Aspect.CHANNEL_ORDER, Aspect.NORMALIZATION) and assumption.alternatives:
            alternatives = "; ".join(alternative.value for alternative in assumption.alternatives)
            yield "Not excluded", f"the {assumption.aspect} may be {alternatives}, and not {assumption.value}"
    if identified_model.better_recipe:
        yield "Warning", f"scores significantly lower than {identified_model.better_recipe.summary.feed}"
    if identified_model.is_nondeterministic:
        yield "Warning", "the model gives different outputs for the same image"
    if score_floor := identified_model.score_floor:
        yield "Score floor", f"the graph discards scores below {score_floor:.3g}"


def get_accuracy_name(identified_model: IdentifiedModel) -> str:
    """Return the name of the metric in `BetterRecipe` and `LowAccuracy`."""
    return "pooled AP" if identified_model.model.task_type is TaskType.DETECTION else "top-1 accuracy"


def format_input_size(identified_model: IdentifiedModel) -> str:
    height, width = identified_model.model.preprocessor.config.size
    return f"{width} × {height}"
