import pytest

from tests.engines.agents.observing import SMALL_AGENT


@pytest.fixture
def state(tmp_path):
    return tmp_path.resolve() / "state"


@pytest.fixture
def small(state):
    """The keys of golem.yaml for the small agent. Takes its flags and more of `agent`."""

    def keys(*flags, **agent):
        own = {"args": [*SMALL_AGENT["args"], *flags], "stateDir": str(state)}
        return {"engine": "acp", "agent": SMALL_AGENT | own | agent}

    return keys
