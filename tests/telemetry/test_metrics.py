import asyncio

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

from golemd import v1 as pb
from golemd_server import EngineError, start_server
from golemd_server.telemetry import metrics
from golemd_server.testing import ScriptedEngine
from tests.harness.credentials import bearer
from tests.harness.events import eventually, read_until, refused
from tests.harness.servers import LocalServer, read_all


@pytest.fixture
def measured(open_assistant, cleanup):
    async def start(engine=None, **keys):
        assistant = await open_assistant(engine, **keys)
        server = await start_server(assistant, "127.0.0.1:0", metrics_listen="127.0.0.1:0")
        local = LocalServer(assistant, server)
        cleanup.push_async_callback(server.stop, 0)
        cleanup.push_async_callback(local.disconnect)
        await local.connect(server.address)
        return local

    return start


async def value(local, name, **labels):
    """The sum of a metric's samples that have these labels."""
    url = f"http://{local.server.metrics_address}/metrics"
    async with aiohttp.request("GET", url, raise_for_status=True) as response:
        families = text_string_to_metric_families(await response.text())
    samples = [s for family in families for s in family.samples if s.name == f"golemd_{name}"]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


async def test_turns_are_counted_once_by_outcome_with_their_tokens(measured):
    usage = pb.Usage(input_tokens=7, output_tokens=3, cache_read_tokens=100)
    server = await measured(
        ScriptedEngine(
            [pb.Thinking(content="hm"), "one ", "two ", "three", usage],
            EngineError(pb.ERROR_CODE_PROVIDER_OVERLOADED, "busy"),
            ["cut ", usage, asyncio.Event()],
        )
    )
    await server.chat(request_id="r")
    await server.chat(request_id="r")
    await server.chat()
    call = server.start_chat()
    await read_until(call, "text")
    await server.cancel()
    await read_all(call)

    assert await value(server, "turns_total", tenant="default") == 3
    assert await value(server, "turns_total", status="completed", reason="") == 1
    assert await value(server, "turns_total", status="failed", reason="provider_overloaded") == 1
    assert await value(server, "turns_total", status="aborted", reason="user") == 1
    assert await value(server, "tokens_total", kind="input") == 14
    assert await value(server, "tokens_total", kind="output") == 6
    assert await value(server, "tokens_total", kind="cache_read") == 200
    assert await value(server, "time_to_first_token_seconds_count") == 2
    assert await value(server, "turn_duration_seconds_count") == 3
    assert await value(server, "commit_seconds_count") >= 6
    await eventually(lambda: value(server, "loop_lag_seconds_count"))


async def test_levels_rise_with_the_load_and_return_to_zero(measured):
    server = await measured(ScriptedEngine(gate := asyncio.Event()), maxQueuePerSession=2)
    calls = []
    for _ in range(3):
        calls.append(server.start_chat())
        await read_until(calls[-1], "accepted")
    await server.chat()
    watching = server.watch()
    await watching.read()

    assert await value(server, "running_turns") == 1
    assert await value(server, "queued_turns") == 2
    assert await value(server, "open_streams", method="Chat") == 3
    assert await value(server, "open_streams", method="Watch") == 1
    assert await value(server, "refused_turns_total", reason="queue_full") == 1
    assert await value(server, "database_up") == 1

    gate.set()
    await asyncio.gather(*map(read_all, calls))
    watching.cancel()
    await eventually(lambda: value(server, "calls_total", method="Watch", code="CANCELLED"))
    for name in "running_turns", "queued_turns", "open_streams":
        assert await value(server, name) == 0


async def test_refused_callers_and_one_off_tokens_are_counted(measured, provider):
    auth = {"tokens": [{"token": "t", "tenant": "acme"}]}
    server = await measured(**provider.config("anthropic"), auth=auth)
    with refused("UNAUTHENTICATED", "UNAUTHENTICATED"):
        await server.chat()
    request = pb.CompleteRequest(messages=[pb.Message(body="hi")])
    usage = (await server.stub.Complete(request, metadata=bearer("t"))).usage
    assert await value(server, "calls_total", method="Chat", code="UNAUTHENTICATED") == 1
    assert await value(server, "calls_total", method="Complete", code="OK") == 1
    assert await value(server, "tokens_total", tenant="acme", kind="output") == usage.output_tokens


async def test_any_number_of_tenants_makes_a_bounded_number_of_series(measured, monkeypatch):
    monkeypatch.setattr(metrics, "NAMED_TENANTS", 2)
    tenants = {"a": 'a "b" \\c', "b": "b", "c": "c", "d": "d"}
    server = await measured(
        auth={"tokens": [{"token": k, "tenant": v} for k, v in tenants.items()]}
    )
    for token in "abcda":
        request = pb.ChatRequest(message="hi", session_key="s")
        await read_all(server.stub.Chat(request, metadata=bearer(token)))
    for tenant, count in (tenants["a"], 2), ("b", 1), ("(other)", 2):
        assert await value(server, "turns_total", tenant=tenant) == count
