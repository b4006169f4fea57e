"""The project works once it is installed, in a fresh environment and away from the checkout."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parent.parent

pytestmark = pytest.mark.external


def run(*words, cwd, env=None):
    done = subprocess.run(words, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, cwd=folder)
    return next(folder.glob("golemd-*.whl"))


def git_url(_):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.timeout(300)
@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_golemd_answers(source, tmp_path, provider):
    venv.create(tmp_path / "env", symlinks=True)
    programs = tmp_path / "env" / "bin"
    pip = [sys.executable, "-m", "pip", "--python", programs / "python"]
    run(
        *pip,
        "install",
        "--no-compile",
        "-c",
        ROOT / "constraints.txt",
        source(tmp_path),
        cwd=tmp_path,
    )

    here = {"cwd": tmp_path, "env": {"PATH": f"{programs}{os.pathsep}{os.defpath}"}}
    run("golemd", "init", "desk", **here)
    (tmp_path / "desk" / "golem.yaml").write_text(yaml.safe_dump(provider.config("anthropic")))
    provider.script("Installed.")
    assert run("golemd", "chat", "--dir", "desk", "hi", **here) == "Installed.\n"

    # These load only on a terminal, so the chat above did not need their dependencies.
    imports = (
        "import golemd_server.cli.markdown as m, golemd_server.cli.keyboard; print(m.__file__)"
    )
    assert Path(run("python", "-c", imports, **here)).is_relative_to(tmp_path)
