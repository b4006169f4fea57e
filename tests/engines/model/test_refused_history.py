"""A provider that keeps refusing something stored must not break the session."""

import pytest

from golemd import v1 as pb
from tests.engines.model.reading import completed, failed, prompt_bytes, results, said, warnings
from tests.harness.events import completion
from tests.provider import Call, HttpError, Reply, Thinking

REFUSALS = [HttpError(400, "Flagged by our usage policy"), Reply(stop="refusal")]


def refuse_poison(provider, refusal=REFUSALS[0]):
    provider.respond = lambda request: refusal if b"poison" in request.raw else None


def texts(provider):
    return [text for _, text in said(provider.requests[-1])]


@pytest.mark.parametrize("refusal", REFUSALS)
async def test_a_refused_tool_result_is_withheld_for_good(start, provider, engine, refusal):
    ran = []

    def fetch():
        ran.append(1)
        return "poison"

    keys = {"tools": [fetch], "skipPermissions": True}
    server = await start(engine, **keys)
    refuse_poison(provider, refusal)
    provider.script([Thinking("hm"), "Fetching.", Call("fetch")], [Thinking("so"), "Fine."])
    assert completion(await server.chat("go")).status != pb.COMPLETION_STATUS_COMPLETED
    events = await server.chat("next")
    assert completed(events).text == "Fine."
    assert warnings(events)[0].endswith("without an earlier message")
    recovered = provider.requests[-1]
    assert texts(provider) == ["go", "Fetching.", "next"]
    assert "Left out" in results(recovered)[0]

    await server.server.stop()
    provider.requests.clear()
    completed(await (await start(engine, dir=server.dir, **keys)).chat("cold"))
    (sent,) = provider.requests
    assert sent.raw.startswith(prompt_bytes(recovered))
    assert (ran, provider.refusals) == ([1], [])


@pytest.mark.parametrize(("later", "kept"), [(0, 12), (3, 4), (11, 0)])
async def test_an_old_message_that_is_now_refused_costs_one_turn(start, provider, later, kept):
    server = await start()
    for message in [*"abcdef", "poison", *"x" * later]:
        await server.chat(message)
    refuse_poison(provider)
    provider.requests.clear()
    failed(await server.chat("one"), "PROVIDER_REJECTED")
    assert len(provider.requests) == 1
    assert completed(await server.chat("two")).text == "two"
    assert texts(provider)[:-1] == list("aabbccddeeff")[:kept]


async def test_a_refusal_for_another_reason_costs_no_message(start, provider, engine):
    server = await start(engine)
    await server.chat("first")
    provider.respond = lambda request: HttpError(400, "Your credit balance is too low")
    for message in "I am Ada", "hello?":
        failed(await server.chat(message), "PROVIDER_REJECTED")
    provider.respond = lambda request: "ok"
    assert not warnings(await server.chat("again"))
    assert texts(provider) == ["first", "first", "I am Ada\n\nhello?\n\nagain"]


async def test_a_summary_that_is_refused_gives_way_to_excerpts(start, provider):
    server, budget = await start(), {"token_budget": 1500}
    for turn in range(8):
        await server.chat(f"fact {turn}. " + "word " * 150)
    provider.respond = lambda request: REFUSALS[0]
    failed(await server.chat("now", options=budget), "PROVIDER_REJECTED")
    provider.respond = lambda r: REFUSALS[0] if "<conversation>\nUser" in r.prompt else "ok"
    events = await server.chat("again", options=budget)
    completed(events)
    assert "excerpts" in warnings(events)[0]
    assert "fact 0." in texts(provider)[0]
