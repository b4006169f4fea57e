"""`golemd backup`."""

from pathlib import Path

import click

from golemd_server.cli.options import PATH, directory_option
from golemd_server.journal.transfer import back_up


@click.command()
@click.argument("target", type=PATH, metavar="FILE", help="The file to create.")
@directory_option
def backup(target: Path, directory: Path) -> None:
    """Back up a SQLite store. The copy is consistent, even while it is being served."""
    back_up(directory / ".golem", target)
    print(f"Wrote {target} ({target.stat().st_size:,} bytes).")
