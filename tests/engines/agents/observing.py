"""What the tests of agent engines look at: events, processes and folders."""

import json
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from golemd import v1 as pb
from tests.harness.events import completion, eventually, text

SMALL_AGENT = {
    "command": sys.executable,
    "args": ["-S", str(Path(__file__).with_name("small_agent.py"))],
}


async def chat(assistant, message="hi", *, approve=None, reason="", **fields):
    """A turn's events. A list is the small agent's steps."""
    message = message if isinstance(message, str) else json.dumps(message)
    events = []
    async for event in assistant.chat(message, **fields):
        events.append(event)
        if event.tool_call.pending:
            assert approve is not None, f"unexpected request: {event.tool_call}"
            await assistant.answer_tool_call(event.tool_call.id, approve=approve, reason=reason)
    return events


async def facts(assistant, message="hi", **fields):
    """What the small agent knows, and the turn's warnings."""
    events = await chat(assistant, message, **fields)
    known = json.loads(reply(events))
    told = "\n".join(block.get("text", "") for block in known["prompt"])
    return known | {"warnings": warnings(events), "told": told}


def reply(events):
    assert completion(events).status == pb.COMPLETION_STATUS_COMPLETED, events[-2]
    return text(events)


def failure(events):
    assert completion(events).status == pb.COMPLETION_STATUS_FAILED, events[-1]
    return events[-2].error


def warnings(events):
    return [event.warning.message for event in events if event.HasField("warning")]


def calls(events):
    return [event.tool_call for event in events if event.HasField("tool_call")]


def results(events):
    return [event.tool_result for event in events if event.HasField("tool_result")]


def folders(state):
    return sorted(state.glob("agents-*/*"))


def processes(state):
    """Everything that runs with a HOME under this folder."""
    found = []
    for process in psutil.process_iter(["name", "ppid"]):
        with suppress(psutil.Error):
            if process.environ().get("HOME", "").startswith(f"{state}/"):
                found.append(process)
    return found


async def none_left(state):
    await eventually(lambda: not processes(state))
