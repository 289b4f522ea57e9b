"""Every remedy, with the task types and parameters that it accepts."""

from collections.abc import Callable
from dataclasses import dataclass

from auditor.adapters.onnx_model import AnyModel, OnnxClassifier
from auditor.core.errors import ModelError, ParameterError, format_parameter
from auditor.core.model import TaskType
from auditor.core.text import format_list
from auditor.remedies.base import RemedyInputs, RemedyResult
from auditor.remedies.methods.cam_overlap import train_cam_overlap
from auditor.remedies.methods.counterfactual import train_counterfactual
from auditor.remedies.methods.feature_split import train_feature_split
from auditor.remedies.methods.group_cam_augment import train_group_cam_augment
from auditor.remedies.methods.part_aware import train_part_aware
from auditor.remedies.methods.pseudo_label import train_pseudo_label

_MODEL_DESCRIPTIONS = {
    TaskType.DETECTION: "a detector",
    TaskType.SINGLE_LABEL: "a single-label classifier",
    TaskType.MULTI_LABEL: "a multi-label classifier",
}


@dataclass(frozen=True)
class Remedy:
    name: str
    train: Callable[[RemedyInputs], RemedyResult]
    task_types: tuple[TaskType, ...]
    parameter_names: tuple[str, ...] = ()
    """The parameters of `auditor.remedy` that only some remedies accept."""
    is_refit_cross_validated: bool = False
    """Whether a refit validates by cross-validation, so that its few exclusive images all serve for both."""

    def validate_model(self, model: AnyModel) -> None:
        """Raise `ModelError` if this remedy does not apply to `model`."""
        if isinstance(model, OnnxClassifier) and model.is_multi_label and not model.has_sigmoid_activation:
            raise ModelError(
                model.file.path, "its softmax has classes that the labels lack", "Label each image's class."
            )
        if model.task_type in self.task_types:
            return
        alternatives = (remedy.name for remedy in REMEDIES if model.task_type in remedy.task_types)
        fix = f"The remedies for it: {format_list(alternatives)}."
        if model.task_type is TaskType.SINGLE_LABEL and TaskType.MULTI_LABEL in self.task_types:
            fix += f" If its scores are independent, give {format_parameter('recipe', 'imagenet-multilabel')}."
        expected = " or ".join(_MODEL_DESCRIPTIONS[task_type] for task_type in self.task_types)
        cause = f"this is {_MODEL_DESCRIPTIONS[model.task_type]}, and {self.name} is for {expected}"
        raise ModelError(model.file.path, cause, fix)


REMEDIES = (
    Remedy("feature-split", train_feature_split, (TaskType.MULTI_LABEL,), ("pairs",), is_refit_cross_validated=True),
    Remedy("cam-overlap", train_cam_overlap, (TaskType.MULTI_LABEL,), ("pairs",), is_refit_cross_validated=True),
    Remedy(
        "group-cam-augment",
        train_group_cam_augment,
        (TaskType.SINGLE_LABEL, TaskType.MULTI_LABEL),
        ("augment", "write_images"),
    ),
    Remedy("part-aware", train_part_aware, (TaskType.DETECTION,), ("parts",)),
    Remedy("pseudo-label", train_pseudo_label, (TaskType.DETECTION,)),
    Remedy("counterfactual", train_counterfactual, tuple(_MODEL_DESCRIPTIONS), ("audit", "finding")),
)


def get_remedy(name: str) -> Remedy:
    """Return the remedy called `name`, ignoring case, and with `_` for `-`."""
    for remedy in REMEDIES:
        if remedy.name == name.strip().lower().replace("_", "-"):
            return remedy
    fix = f"The remedies are {format_list(remedy.name for remedy in REMEDIES)}."
    raise ParameterError(name, "there is no such remedy", fix)
