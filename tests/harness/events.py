"""Reads streams of events, and checks what every turn's stream must look like."""

import asyncio
import inspect
from contextlib import contextmanager
from types import SimpleNamespace

import grpc
import pytest
from google.rpc import error_details_pb2, status_pb2

from golemd.fold import fold_reply


def kind(event):
    return event.WhichOneof("event" if hasattr(event, "turn_id") else "delivery")


def kinds(events):
    """The kinds in order, with a run of text or thinking counted once."""
    found = []
    for name in map(kind, events):
        if name not in ("text", "thinking") or found[-1:] != [name]:
            found.append(name)
    return found


def text(events):
    return "".join(event.text.content for event in events)


def completion(events):
    """A whole turn's completion, after checking the promises about its stream."""
    assert [kind(event) for event in events].count("completion") == 1
    assert kind(events[-1]) == "completion"
    sequences = [event.sequence for event in events if event.sequence]
    assert sequences == sorted(set(sequences))
    assert fold_reply(events).body == events[-1].completion.text
    return events[-1].completion


async def read_until(call, wanted):
    """Read up to and including the first event of a kind."""
    events = []
    while not events or kind(events[-1]) != wanted:
        event = await call.read()
        assert event is not grpc.aio.EOF, f"the stream ended with no {wanted}: {kinds(events)}"
        events.append(event)
    return events


async def eventually(condition, seconds=30):
    """Wait until a function, sync or async, returns something true."""
    async with asyncio.timeout(seconds):
        while True:
            result = condition()
            if result := (await result if inspect.isawaitable(result) else result):
                return result
            await asyncio.sleep(0.02)


@contextmanager
def refused(code, reason):
    """Expect a status with its ErrorInfo. Afterwards the value has `message` and `metadata`."""
    seen = SimpleNamespace()
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        yield seen
    assert caught.value.code() == grpc.StatusCode[code], caught.value
    status = status_pb2.Status.FromString(
        caught.value.trailing_metadata()["grpc-status-details-bin"]
    )
    info = error_details_pb2.ErrorInfo()
    assert status.details[0].Unpack(info)
    assert (info.domain, info.reason) == ("golemd", reason)
    seen.message, seen.metadata = caught.value.details(), dict(info.metadata)
