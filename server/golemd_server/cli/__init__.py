"""The `golemd` command."""

import io
import os
import sys
from importlib import import_module
from pathlib import Path

import click

from golemd_server.errors import GolemError

# Each names a module of this package, and in it the command.
COMMANDS = ("init", "serve", "chat", "gateway", "doctor", "backup", "copy")


def main() -> None:
    # Where standard input is closed, a socket would take its number, and uvloop aborts on that.
    sys.stdin = sys.stdin or Path(os.devnull).open()  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Only the command that runs is imported, so that none pays for another's libraries.
    for name in [word for word in sys.argv[1:2] if word in COMMANDS] or COMMANDS:
        _golemd.add_command(getattr(import_module(f"{__name__}.{name}"), name))
    try:
        _golemd(prog_name="golemd")
    except GolemError as error:
        sys.exit(f"golemd: {error}")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="golemd", message="%(prog)s %(version)s")
def _golemd() -> None:
    """An AI assistant behind a gRPC API."""
