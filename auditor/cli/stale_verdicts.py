"""Withdraws an earlier policy result before the command line is validated, since a usage error is a failed run too."""

from collections.abc import Sequence
from pathlib import Path

from auditor.cli.commands import audit, compare

_COMMANDS_WITH_POLICY = {"audit": audit, "compare": compare}


def withdraw_stale_verdict(arguments: Sequence[str]) -> None:
    """Apply `OutputDirectory.withdraw_verdict` to the `--out` of a command line, which may be invalid."""
    if not arguments or arguments[0] not in _COMMANDS_WITH_POLICY or {"-h", "--help"} & set(arguments):
        return
    name, *command_arguments = arguments
    context = _COMMANDS_WITH_POLICY[name].make_context(
        name, command_arguments, resilient_parsing=True, ignore_unknown_options=True, allow_extra_args=True
    )
    output_path = context.params.get("out")
    if not isinstance(output_path, str):
        return
    from auditor.outputs.directory import OutputDirectory

    models = context.params.get("models")
    candidates = models if isinstance(models, tuple) else [context.params.get("model")]
    model_paths = [Path(model) for model in candidates if isinstance(model, str)]
    OutputDirectory(Path(output_path), name, model_paths, context.params.values()).withdraw_verdict()
