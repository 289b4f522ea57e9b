"""The command group, and the exit status of each outcome."""

import enum
import io
import sys
import traceback
from typing import NoReturn

import click

from auditor.cli.commands import COMMANDS
from auditor.cli.error_formatting import format_error
from auditor.cli.process_tuning import tune_process
from auditor.cli.stale_verdicts import withdraw_stale_verdict
from auditor.core.errors import InputError


class ExitStatus(enum.IntEnum):
    SUCCESS = 0
    CHECK_FAILED = 1
    """The model violates the policy, or the GPU disagrees with the CPU."""
    INVALID_INPUT = 2
    INTERNAL_ERROR = 3
    INTERRUPTED = 130


@click.group(commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="onnx-auditor")
def group() -> None:
    """Audit an ONNX detector or classifier: how accurate it is, and where and why it fails."""


@group.result_callback()
def _get_exit_status(has_passed: bool | None) -> ExitStatus:
    return ExitStatus.CHECK_FAILED if has_passed is False else ExitStatus.SUCCESS


def main() -> NoReturn:
    """Run the command in `sys.argv`, and exit with an `ExitStatus`."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows pipe's code page lacks some characters of the output
        sys.stdout.reconfigure(encoding="utf-8")
    tune_process()
    sys.exit(int(_run_command()))


def _run_command() -> ExitStatus:
    try:
        withdraw_stale_verdict(sys.argv[1:])
        return ExitStatus(group.main(prog_name="onnx-audit", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        return ExitStatus.INVALID_INPUT
    except InputError as error:
        click.echo(f"Error: {format_error(error, COMMANDS, sys.argv[1:])}", err=True)
        return ExitStatus.INVALID_INPUT
    except click.Abort, KeyboardInterrupt:
        return ExitStatus.INTERRUPTED
    except Exception:
        traceback.print_exc()
        click.echo("This is a bug in onnx-audit, not in your files. Please report it with the lines above.", err=True)
        return ExitStatus.INTERNAL_ERROR
