"""The options that several commands have."""

from pathlib import Path

import click

PATH = click.Path(path_type=Path)
FILE = click.Path(path_type=Path, exists=True, dir_okay=False)

directory_option = click.option(
    "--dir",
    "-d",
    "directory",
    type=PATH,
    default=".",
    metavar="DIR",
    help="The assistant directory.",
)
