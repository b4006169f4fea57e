"""A virtual environment of pinned versions for each outside program."""

import subprocess
import sys
from pathlib import Path

TOOLS = Path(__file__).parents[3] / ".tools"
PEERS = Path(__file__).parent / "peers"


def install(name):
    """Install peers/NAME.txt unless that is done, and return the folder of its programs."""
    pins = PEERS / f"{name}.txt"
    home = TOOLS / "peers" / name
    installed = home / "installed.txt"
    if not installed.exists() or installed.read_text() != pins.read_text():
        print(f"Installing {name} in {home}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        subprocess.run([home / "bin/pip", "install", "-q", "--no-deps", "-r", pins], check=True)
        installed.write_text(pins.read_text())
    return home / "bin"
