import re
from typing import get_args

import pytest

from golemd_server.directory.config import EngineName
from golemd_server.directory.load import load_directory
from golemd_server.directory.scaffold import init_directory
from golemd_server.errors import SetupError

NAMES = ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "DATABASE_URL", "CLIENT_TOKEN"]


@pytest.mark.parametrize("engine", get_args(EngineName))
def test_a_new_directory_loads_and_so_do_its_commented_examples(tmp_path, engine):
    path = tmp_path / "new" / "desk"
    assert init_directory(path, engine) == []
    (path / ".env").write_text("".join(f"{name}=postgresql://made-up-value\n" for name in NAMES))
    directory = load_directory(path)
    assert (directory.config.name, directory.config.engine) == ("desk", engine)
    assert (path / ".gitignore").read_text().split() == [".env", ".golem/"]

    file = path / "golem.yaml"
    file.write_text(re.sub(r"(?m)^( *)# (?=[a-z ])", r"\1", file.read_text()))
    directory = load_directory(path)
    assert (directory.config.retention_days, directory.warnings) == (90, ())


@pytest.mark.parametrize("name", ["no", "a: b # c", "${HOME}", "{x}", "two\nlines", "助手"])
def test_any_name_comes_back_as_it_was_given(tmp_path, name):
    init_directory(tmp_path, name=name)
    assert load_directory(tmp_path).config.name == name


def test_no_file_that_exists_is_changed(tmp_path):
    (tmp_path / ".gitignore").write_text(".golem\n")
    (advice,) = init_directory(tmp_path)
    assert advice.startswith("Add .env to ")
    assert (tmp_path / ".gitignore").read_text() == ".golem\n"

    before = (tmp_path / "golem.yaml").read_text()
    with pytest.raises(SetupError, match=r"golem.yaml already exists"):
        init_directory(tmp_path, "worker")
    assert (tmp_path / "golem.yaml").read_text() == before


def test_an_unknown_engine_creates_nothing(tmp_path):
    with pytest.raises(SetupError, match="choose one of anthropic, openai"):
        init_directory(tmp_path / "new", "gpt")
    assert not (tmp_path / "new").exists()


def test_a_file_in_the_way_is_named(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(SetupError, match=r"cannot create .*taken"):
        init_directory(tmp_path / "taken")
