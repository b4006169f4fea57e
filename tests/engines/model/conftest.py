import pytest

from golemd_server.engines.model import client


@pytest.fixture(params=["anthropic", "openai"])
def engine(request):
    return request.param


@pytest.fixture
def start(serve, provider):
    """A server on one of the model engines, pointed at the scripted provider."""

    async def start(engine="anthropic", window=None, **keys):
        limits = {"contextWindow": window} if window else {}
        return await serve(**provider.config(engine, **limits) | keys)

    return start


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(client, "FIRST_BACKOFF_SECONDS", 0.001)
