import pytest

from golemd_server.directory.load import load_directory
from golemd_server.errors import SetupError


@pytest.fixture
def load(tmp_path):
    """Writes golem.yaml and any other files, and loads the directory."""

    def load(config="", files={}, **overrides):  # noqa: B006
        for name, content in {"golem.yaml": config, **files}.items():
            file = tmp_path / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_directory(tmp_path, overrides)

    return load


@pytest.fixture
def refusal(load):
    """The one line with which such a directory is refused."""

    def refusal(*args, **overrides):
        with pytest.raises(SetupError) as caught:
            load(*args, **overrides)
        assert "\n" not in str(caught.value)
        return str(caught.value)

    return refusal
