"""The project works once it is installed, in a fresh environment and away from the checkout."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parent.parent
# These load only on a terminal, so a piped chat does not need their dependencies.
TERMINAL_IMPORTS = (
    "import golemd_server.cli.markdown as m, golemd_server.cli.keyboard; print(m.__file__)"
)

pytestmark = pytest.mark.external


def run(*words, cwd, env=None):
    done = subprocess.run(words, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.timeout(300)
def test_golemd_installs_from_a_wheel_and_from_git_and_answers(tmp_path, provider):
    """The two share an environment, since installing the dependencies is most of the time."""
    venv.create(tmp_path / "env", symlinks=True)
    programs = tmp_path / "env" / "bin"
    pip = [sys.executable, "-m", "pip", "--python", programs / "python"]
    here = {"cwd": tmp_path, "env": {"PATH": f"{programs}{os.pathsep}{os.defpath}"}}
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, cwd=tmp_path)
    sources = {"wheel": next(tmp_path.glob("golemd-*.whl")), "git": f"git+{ROOT.as_uri()}"}

    for name, source in sources.items():
        run(*pip, "install", "--no-compile", "-c", ROOT / "constraints.txt", source, cwd=tmp_path)
        run("golemd", "init", name, **here)
        (tmp_path / name / "golem.yaml").write_text(yaml.safe_dump(provider.config("anthropic")))
        provider.script("Installed.")
        assert run("golemd", "chat", "--dir", name, "hi", **here) == "Installed.\n"
        assert Path(run("python", "-c", TERMINAL_IMPORTS, **here)).is_relative_to(tmp_path)
        run(*pip, "uninstall", "--yes", "golemd", cwd=tmp_path)
