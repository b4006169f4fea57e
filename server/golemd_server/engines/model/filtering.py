"""Passes a user's message through the pluggable filter."""

import inspect
from functools import partial

from golemd import v1 as pb
from golemd_server.directory.imports import import_object
from golemd_server.engines.contract import EngineSetup, Filter
from golemd_server.engines.tools.threads import run_in_thread
from golemd_server.unicode import mend


def filter_of(setup: EngineSetup) -> Filter | None:
    name = setup.directory.config.filter
    if setup.filter or not name:
        return setup.filter
    return import_object(setup.directory, name)


def text_of(request: pb.ChatRequest) -> str:
    """A payload is for hooks and tools. The model gets it only if it is all that was sent."""
    return request.message if request.message.strip() or request.blob_ids else request.payload_json


async def filtered(text_filter: Filter | None, text: str) -> str:
    """Raises RefusedError if the filter does."""
    if text_filter is None:
        return text
    result: object
    if inspect.iscoroutinefunction(text_filter):
        result = text_filter(text)
    else:
        result = await run_in_thread(partial(text_filter, text))
    result = await result if inspect.isawaitable(result) else result
    if not isinstance(result, str):
        raise TypeError(f"the filter must return the text to use, not {type(result).__name__}")
    return mend(result)
