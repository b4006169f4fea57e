"""The `anthropic` and `openai` engines.

How a model is called: client.py, over endpoint.py (HTTP) and one dialect for each API.
When it is called: loop.py for a turn, one_off.py for Complete.
What it is shown: transcript.py folds the journal, and encoding.py turns that into bytes.
"""

from golemd_server.engines.contract import Engine, EngineSetup
from golemd_server.engines.model.anthropic import Anthropic
from golemd_server.engines.model.engine import ModelEngine
from golemd_server.engines.model.openai import OpenAI


def create_engine(setup: EngineSetup) -> Engine:
    dialect = Anthropic() if setup.directory.config.engine == "anthropic" else OpenAI()
    return ModelEngine(setup, dialect)
