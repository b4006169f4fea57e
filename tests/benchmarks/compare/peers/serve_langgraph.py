"""LangGraph's development server, in memory. Its production server needs a licence key."""

import sys

from langgraph_api.cli import run_server

run_server(
    port=int(sys.argv[1]),
    graphs={"bench": "graph:graph"},
    n_jobs_per_worker=1000,
    disable_persistence=True,
    allow_blocking=True,  # Otherwise it checks every call for blocking.
    loop="uvloop",
)
