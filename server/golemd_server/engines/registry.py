"""Finds a built-in engine by name. Only the one that is configured gets imported."""

from importlib import import_module

from golemd_server.engines.contract import Engine, EngineSetup

_PACKAGES = {"anthropic": "model", "openai": "model", "local": "local"}


def create_engine(setup: EngineSetup) -> Engine:
    package = _PACKAGES.get(setup.directory.config.engine, "agents")
    engine: Engine = import_module(f"golemd_server.engines.{package}").create_engine(setup)
    return engine
