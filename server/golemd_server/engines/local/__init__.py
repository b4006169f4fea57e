"""Runs a model inside this process, with llama.cpp."""

from importlib.util import find_spec

from golemd_server.engines.contract import Engine, EngineSetup
from golemd_server.errors import SetupError

_EXTRA = ("gguf", "huggingface_hub", "xllamacpp")


def create_engine(setup: EngineSetup) -> Engine:
    if not all(map(find_spec, _EXTRA)):
        raise SetupError(
            "the local engine needs an extra: in your clone of golemd, run pip install '.[local]'"
        )
    from golemd_server.engines.local.engine import LocalEngine

    return LocalEngine(setup)
