"""`golemd init`."""

import shlex
from pathlib import Path
from typing import Annotated, get_args

import typer

from golemd_server.directory.config import EngineName
from golemd_server.directory.scaffold import init_directory


def init(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="Where. It is created if need be.")
    ] = Path(),
    engine: Annotated[
        str, typer.Option(help=f"What writes the replies: {', '.join(get_args(EngineName))}.")
    ] = "local",
    name: Annotated[
        str | None, typer.Option(help="The assistant's name. The default is the directory's.")
    ] = None,
) -> None:
    """Create an assistant directory."""
    advice = init_directory(directory, engine, name)
    print(f"Created {directory / 'golem.yaml'}, with the {engine} engine.", *advice, sep="\n")
    print(f"Serve it with: golemd serve --dir {shlex.quote(str(directory))}")
