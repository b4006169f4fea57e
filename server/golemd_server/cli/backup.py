"""`golemd backup`."""

from pathlib import Path
from typing import Annotated

import typer

from golemd_server.journal.transfer import back_up


def backup(
    target: Annotated[Path, typer.Argument(metavar="FILE", help="The file to create.")],
    directory: Annotated[
        Path, typer.Option("--dir", "-d", metavar="DIR", help="The assistant directory.")
    ] = Path(),
) -> None:
    """Take a consistent backup of a SQLite store, even while it is being served."""
    back_up(directory / ".golem", target)
    print(f"Wrote {target} ({target.stat().st_size:,} bytes).")
