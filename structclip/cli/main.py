"""The structclip command."""

from __future__ import annotations

import logging
import os
import re
import sys
from collections.abc import Sequence

import click

from structclip import __version__
from structclip.cli.ablate import ablate
from structclip.cli.download import download
from structclip.cli.embed import embed
from structclip.cli.evaluate import evaluate_command
from structclip.cli.export import export
from structclip.cli.inspect import inspect
from structclip.cli.negatives import negatives
from structclip.cli.parse import parse
from structclip.cli.pipeline import demo, prepare_command, run, train
from structclip.cli.score import score
from structclip.cli.search import search
from structclip.cli.serve import serve
from structclip.credentials import redact_message
from structclip.distributed.process_state import IO_THREAD_ENVIRONMENT
from structclip.errors import StructclipError, WorkerError, replace_control_characters
from structclip.progress import ConsoleHandler


@click.group(
    commands=[
        run,
        demo,
        inspect,
        prepare_command,
        train,
        ablate,
        evaluate_command,
        parse,
        negatives,
        score,
        embed,
        search,
        serve,
        export,
        download,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="structclip")
def structclip() -> None:
    """Teach CLIP the structure of captions, on your own images."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. An error that the user can fix is one line on stderr; any other keeps its traceback."""
    os.environ.update(IO_THREAD_ENVIRONMENT | os.environ)
    logger, console = logging.getLogger("structclip"), ConsoleHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(console)
    logger.propagate = False
    try:
        error_message, exit_status = _run_command(arguments)
    finally:
        logger.propagate = True
        logger.removeHandler(console)
        console.close()
    if exit_status:
        given = sys.argv if arguments is None else arguments
        uris = [match[0] for argument in given if (match := re.search(r"[\w+]+://.*", argument, re.DOTALL))]
        click.echo(f"error: {redact_message(error_message, uris)}", err=True)
        sys.exit(exit_status)


def _run_command(arguments: Sequence[str] | None) -> tuple[str, int]:
    """Return the error message and the exit status."""
    try:
        structclip.main(arguments, "structclip", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.ClickException as error:
        return replace_control_characters(error.format_message()), error.exit_code
    except (StructclipError, OSError) as error:
        return replace_control_characters(str(error)), 1
    except WorkerError as error:
        return "\n".join(map(replace_control_characters, str(error).splitlines())), 1
    except click.Abort:
        return "interrupted; the same command resumes a run", 130
    return "", 0
