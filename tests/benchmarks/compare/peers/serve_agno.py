"""Agno's AgentOS, with sessions in SQLite."""

import gc
import sys

import model
import uvicorn
from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.anthropic import Claude
from agno.os import AgentOS

agent = Agent(
    id="bench",
    model=Claude(id=model.MODEL, async_client=model.client),
    db=SqliteDb(db_file="agno.db"),
    telemetry=False,
)
app = AgentOS(agents=[agent], telemetry=False).get_app()
gc.freeze()
uvicorn.run(app, port=int(sys.argv[1]), loop="uvloop", http="httptools", log_level="warning")
