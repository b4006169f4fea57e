"""`golemd init`."""

import shlex
from pathlib import Path
from typing import get_args

import click

from golemd_server.cli.options import PATH
from golemd_server.directory.config import EngineName
from golemd_server.directory.scaffold import init_directory


@click.command()
@click.argument(
    "directory",
    type=PATH,
    default=".",
    metavar="[DIR]",
    help="Where. It is created if need be. The default is this one.",
)
@click.option(
    "--engine", default="local", help=f"What writes the replies: {', '.join(get_args(EngineName))}."
)
@click.option("--name", help="The assistant's name. The default is the directory's.")
def init(directory: Path, engine: str, name: str | None) -> None:
    """Create an assistant directory."""
    advice = init_directory(directory, engine, name)
    print(f"Created {directory / 'golem.yaml'}, with the {engine} engine.", *advice, sep="\n")
    print(f"Serve it with: golemd serve --dir {shlex.quote(str(directory))}")
