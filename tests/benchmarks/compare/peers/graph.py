"""The one-node graph that LangGraph serves. A custom stream costs less than a message stream."""

import gc
from typing import TypedDict

import model
from langgraph.config import get_stream_writer
from langgraph.graph import START, StateGraph


class State(TypedDict):
    prompt: str
    reply: str


async def answer(state: State):
    write = get_stream_writer()
    reply = []
    async for token in model.tokens(state["prompt"]):
        write(token)
        reply.append(token)
    return {"reply": "".join(reply)}


graph = StateGraph(State).add_node(answer).add_edge(START, "answer").compile()
gc.freeze()
