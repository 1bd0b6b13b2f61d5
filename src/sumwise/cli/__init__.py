"""The `sumwise` command. Each command imports torch only when it runs."""

import atexit
import gc
import io
import re
import sys
from pathlib import Path

import typer

from sumwise.cli.anomalies import anomalies
from sumwise.cli.demo import demo
from sumwise.cli.fit import fit
from sumwise.cli.impute import impute
from sumwise.cli.info import info
from sumwise.cli.inpaint import inpaint
from sumwise.cli.query import query
from sumwise.cli.sample import sample
from sumwise.cli.score import score
from sumwise.cli.study import study


def main(arguments: list[str] | None = None) -> None:
    app = typer.Typer(
        help="Probabilistic models that answer questions exactly.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for command in (demo, fit, score, sample, inpaint, impute, anomalies, query, study, info):
        app.command()(command)
    if arguments is None:  # the process is ours, and its imports make a million lasting objects
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # Given no words, typer on Windows would expand every * and % in them.
        words = sys.argv[1:] if arguments is None else arguments
        app([_with_home(word) for word in words], prog_name="sumwise")
    except (ValueError, TypeError, OSError, MemoryError) as error:
        print(f"Error: {str(error) or 'out of memory'}", file=sys.stderr)
        sys.exit(1)
    except RuntimeError as error:
        if type(error).__name__ != "OutOfMemoryError":  # torch's, which is not imported here
            raise
        print("Error: the card is out of memory; use fewer units, or --device cpu", file=sys.stderr)
        sys.exit(1)


def _with_home(word: str) -> str:
    """A shell leaves the ~ of --output=~/file, and on Windows every one."""
    return re.sub(r"^(--[\w-]+=)?~(?=[/\\])", lambda start: f"{start[1] or ''}{Path.home()}", word)
