"""Checkpoints of fine-tuning in the output directory, named by a hash of everything that the run depends on."""

import pickle
from pathlib import Path
from typing import Any

import msgspec

from auditor.core.files import CONTENT_HASH_LENGTH, compute_content_hash, translate_write_errors
from auditor.core.progress import logger

_NAME_PREFIX = "onnx-audit-checkpoint-"
_SUFFIX = ".pt"
_PARTIAL_SUFFIX = ".partial"


class CheckpointStore:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._run_key = b""

    def set_run_key(self, *values: object) -> None:
        """Identify the run by JSON-serializable `values`, which differ between runs that would train differently."""
        self._run_key = msgspec.json.encode(values)

    def load_state(self, stage_name: str) -> dict[str, Any] | None:
        """Return the stage's last state, or None if there is none or it is unreadable."""
        import torch

        path = self._get_path(stage_name)
        if not path.is_file():
            return None
        try:
            return dict(torch.load(path, "cpu", weights_only=True))
        except EOFError, OSError, RuntimeError, pickle.UnpicklingError:
            logger.info(f"{path.name} is corrupt, so its training starts again.")
            return None

    def save_state(self, stage_name: str, state: dict[str, Any]) -> None:
        """Replace the stage's checkpoint atomically."""
        import torch

        path = self._get_path(stage_name)
        partial_path = path.with_suffix(_PARTIAL_SUFFIX)
        with translate_write_errors(path):
            self.directory.mkdir(parents=True, exist_ok=True)
            partial_path.unlink(missing_ok=True)
            with partial_path.open("xb") as file:
                torch.save(state, file)
            partial_path.replace(path)

    def _get_path(self, stage_name: str) -> Path:
        digest = compute_content_hash(self._run_key + stage_name.encode())
        return self.directory / f"{_NAME_PREFIX}{digest}{_SUFFIX}"


def delete_checkpoints(directory: Path) -> None:
    """Delete the checkpoints of every run in `directory`."""
    for suffix in (_SUFFIX, _PARTIAL_SUFFIX):
        for path in directory.glob(f"{_NAME_PREFIX}{'[0-9a-f]' * CONTENT_HASH_LENGTH}{suffix}"):
            path.unlink(missing_ok=True)
