"""The `cumulant` command. Its modules import the library only once a command runs, so that `--help` is quick."""

import atexit
import gc
import sys
from typing import Annotated, Any, cast

import typer

from cumulant_service.cli import files, questions, serving
from cumulant_service.cli.exits import reporting_errors
from cumulant_service.cli.groups import with_groups
from cumulant_service.cli.session import with_session

_OBJECTS_PER_COLLECTION = 200_000  # fewer searches for cycles, against garbage that is held longer

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("cumulant", version("cumulant"))
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Proved bounds on log Z, and beliefs, for discrete graphical models.

    Try: cumulant infer model.bif --evidence smoke=yes
    """


for _command in (*map(with_session, questions.COMMANDS), *files.COMMANDS, *serving.COMMANDS):
    app.command()(reporting_errors(with_groups(cast(Any, _command))))


def main() -> None:
    if not {"serve", "worker"} & set(sys.argv[1:2]):
        # Collecting among Numba's many objects, as they are imported and again at exit, is a third of a small run.
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        atexit.register(gc.freeze)
    app(prog_name="cumulant")
