"""The `golemd` command."""

import io
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from golemd_server.errors import GolemError

# Each names a module of this package, and in it the function that is the command.
COMMANDS = ("init", "serve", "chat", "gateway", "doctor", "backup", "copy")


def main() -> None:
    # Where standard input is closed, a socket would take its number, and uvloop aborts on that.
    sys.stdin = sys.stdin or Path(os.devnull).open()  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    app = typer.Typer(
        add_completion=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        no_args_is_help=True,
        # Rich's tracebacks would print local variables, and those hold secrets.
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_golemd)
    # Only the command that runs is imported, so that none pays for another's libraries.
    for name in [word for word in sys.argv[1:2] if word in COMMANDS] or COMMANDS:
        app.command(name)(getattr(import_module(f"{__name__}.{name}"), name))
    try:
        app(prog_name="golemd")
    except GolemError as error:
        sys.exit(f"golemd: {error}")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"golemd {version('golemd')}")
        raise typer.Exit


def _golemd(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """An AI assistant behind a gRPC API."""
