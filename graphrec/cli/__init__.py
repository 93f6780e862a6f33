"""The command line: parse, call, print. Heavy imports wait until a command runs."""

import functools
import logging
import sys
from collections.abc import Callable
from typing import Any

from typer import Typer
from typer.main import get_command

from graphrec.cli.inspection import COMMANDS as INSPECTION_COMMANDS
from graphrec.cli.messages import FlagFormatter
from graphrec.cli.process import prepare_process
from graphrec.cli.scoring import COMMANDS as SCORING_COMMANDS
from graphrec.cli.serve import COMMANDS as SERVING_COMMANDS
from graphrec.cli.training import COMMANDS as TRAINING_COMMANDS
from graphrec.console import console, handler
from graphrec.errors import InputError, TrainingError

logger = logging.getLogger(__name__)

TYPER_OPTIONS: dict[str, Any] = {"add_completion": False, "pretty_exceptions_enable": False, "rich_markup_mode": None}
app = Typer(help="Click and interest prediction with graph neural networks.", no_args_is_help=True, **TYPER_OPTIONS)
for function in (*TRAINING_COMMANDS, *SCORING_COMMANDS, *INSPECTION_COMMANDS, *SERVING_COMMANDS):
    app.command()(function)
get_cached_command = functools.cache(get_command)  # Building the parser takes longer than a short command.


def run_command(command: Callable[..., None]) -> None:
    """Run one function as a program, with the process settings and error reporting of graphrec's commands."""
    program = Typer(**TYPER_OPTIONS)
    program.command()(command)
    prepare_process()
    main(program)


def main(program: Typer = app) -> None:
    command = get_cached_command(program)
    handler.setFormatter(FlagFormatter(command))
    try:
        command()
    except (InputError, TrainingError, OSError) as error:
        console.quiet = False
        logger.error(f"Error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        handler.setFormatter(None)
