"""`onnx-audit demo`."""

from pathlib import Path

from auditor.checks.budgets import EffortName
from auditor.commands.audit import audit
from auditor.commands.options import PathLike, validate_effort, validate_seed
from auditor.core.progress import enable_progress, track_progress
from auditor.demo_data import DETECTOR_PATH
from auditor.demo_data.scenes import generate_coco_files
from auditor.outputs.directory import OutputDirectory
from auditor.outputs.exports import list_export_names
from auditor.outputs.output_set import OutputSet
from auditor.reports.records.audit import AuditRecord

_SCENE_COUNT = 200
_LABELS_NAME = "scenes/labels.json"
_INTENDED_USE = "An example only: finding people, vehicles, dogs and hydrants in drawn street scenes."


def demo(
    out: PathLike, *, effort: EffortName = "standard", seed: int = 0, device: str = "auto", progress: bool = True
) -> AuditRecord:
    """Generate labeled street scenes, and audit the small detector that ships with the package on them.

    Args:
        out: The output directory. The scenes are written to its subdirectory `scenes`.
        effort: The query budget: `quick`, `standard` or `thorough`.
        seed: The seed of the scenes and of the audit.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        progress: Whether to write progress to standard error.
    """
    validate_seed(seed)
    validate_effort(effort)
    output_path = Path(out)
    OutputDirectory(output_path, "audit", [DETECTOR_PATH]).reserve(*list_export_names(has_policy=False))
    scene_outputs = OutputSet.for_directory(output_path, "demo", [])
    scene_outputs.reserve(_LABELS_NAME)
    scene_files = {}
    with enable_progress(progress), track_progress("Drawing scenes", _SCENE_COUNT + 1) as advance:
        for relative_path, content in generate_coco_files(_SCENE_COUNT, seed):
            scene_files[f"scenes/{relative_path}"] = content
            advance(1)
    scene_outputs.commit(scene_files)
    return audit(
        DETECTOR_PATH,
        output_path / _LABELS_NAME,
        out,
        effort=effort,
        intended_use=_INTENDED_USE,
        seed=seed,
        device=device,
        progress=progress,
    )
