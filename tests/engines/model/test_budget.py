import pytest

from tests.engines.model.reading import (
    all_of,
    completed,
    failed,
    max_tokens,
    prompt_bytes,
    said,
    warnings,
)
from tests.harness.events import read_until
from tests.harness.servers import read_all
from tests.provider import Call, Gate, HttpError, Model, Thinking
from tests.provider.dialect import count_tokens

WORDS = "lorem ipsum dolor " * 40


def is_summary(request):
    return request.prompt.startswith("<conversation>")


def summarise(request):
    return "SUMMARY" if is_summary(request) else [Thinking("hm"), "A reply."]


async def test_an_ordinary_turn_makes_no_counting_call(start, provider):
    server = await start(options={"tokenBudget": 5000})
    for _ in range(3):
        completed(await server.chat())
    assert [lookup.path for lookup in provider.lookups] == ["/v1/models/scripted"]


@pytest.mark.parametrize("limit", ["window", "budget"])
async def test_old_history_is_summarised_by_the_compact_model(start, provider, engine, limit):
    provider.models = {"scripted": Model(window=2048), "small": Model(window=2048)}
    provider.respond = summarise
    keys = {"window": 2048} if limit == "window" else {"options": {"tokenBudget": 2048}}
    server, steps = await start(engine, models={"compact": "small"}, **keys), []
    for turn in range(24):
        events = await server.chat(f"fact {turn}. {WORDS}")
        assert completed(events).text == "A reply."
        steps += all_of(events, "process")
        assert (completed(events).usage.model_calls > 1) == bool(all_of(events, "process"))
    assert provider.refusals == []
    assert 2 <= len(steps) <= 8
    assert [(step.name, step.ended) for step in steps[:2]] == [("compaction", e) for e in (0, 1)]
    summaries = [sent for sent in provider.requests if is_summary(sent)]
    assert {sent.body["model"] for sent in summaries} == {"small"}
    last = provider.requests[-1]
    assert "SUMMARY" in said(last)[0][1]
    assert "SUMMARY" in summaries[-1].prompt
    for turn in range(24):
        assert any(f"fact {turn}.".encode() in sent.raw for sent in [*summaries, last])
    assert len(await server.history()) == 48

    await server.server.stop()
    server = await start(engine, dir=server.dir, models={"compact": "small"}, **keys)
    completed(await server.chat("cold", options={"max_tokens": 10}))
    assert provider.requests[-1].raw.startswith(prompt_bytes(last))


@pytest.mark.parametrize("configured", [None, 0, 0.5])
async def test_a_summary_has_the_configured_temperature_and_never_a_requests(
    start, provider, configured
):
    provider.models["scripted"] = Model(sampling=True)
    provider.respond = summarise
    server = await start("openai", window=2048, options={"temperature": configured})
    for _ in range(12):
        completed(await server.chat(WORDS, options={"temperature": 2}))
    sent = {(is_summary(each), each.body.get("temperature")) for each in provider.requests}
    assert sent == {(True, configured), (False, 2)}


async def test_a_long_tool_loop_is_summarised_without_parting_a_call_from_its_result(
    start, provider, engine
):
    def read():
        return WORDS * 2

    provider.models["scripted"] = Model(window=2048)
    provider.respond = lambda request: "SUMMARY" if is_summary(request) else None
    provider.script(*([Thinking("hm"), Call("read")] for _ in range(12)), "Done.", "Next.")
    server = await start(engine, window=2048, tools=[read], skipPermissions=True)
    events = await server.chat()
    assert completed(events).text == "Done."
    assert all_of(events, "process")
    completed(await server.chat(options={"max_tokens": 10}))
    assert provider.refusals == []
    assert provider.requests[-1].raw.startswith(prompt_bytes(provider.requests[-2]))


async def test_a_cancelled_summary_keeps_the_parts_that_were_done(start, provider):
    server, gate = await start(), Gate()
    for turn in range(12):
        await server.chat(f"fact {turn}. {WORDS}")
    provider.script("PART ONE", gate)
    call = server.start_chat("now", options={"token_budget": 1500})
    events = await read_until(call, "process")
    await gate.reached
    await server.cancel()
    assert all_of(events + await read_all(call), "process")[-1].ended
    provider.requests.clear()
    provider.respond = summarise
    completed(await server.chat("again", options={"token_budget": 1500}))
    assert "PART ONE" in provider.requests[0].prompt
    assert not any(b"fact 0." in sent.raw for sent in provider.requests)


async def test_what_cannot_fit_fails_with_the_figures_and_leaves_an_excerpt(
    start, provider, engine
):
    server = await start(engine)
    completed(await server.chat("before"))
    error = failed(await server.chat(WORDS * 5, options={"token_budget": 300}), "BUDGET_EXCEEDED")
    assert int(error.metadata["estimate"]) > int(error.metadata["budget"]) == 300
    assert len(provider.requests) == 1
    completed(await server.chat("after", options={"token_budget": 400}))
    sent = provider.requests[-1]
    *earlier, last = (text for _, text in said(sent))
    assert earlier == ["before", "before"]
    assert (last[:11], last[-7:], "[truncated: " in last) == ("lorem ipsum", "\n\nafter", True)
    used = count_tokens([sent.body["messages"], sent.body.get("system")])
    assert 100 < max_tokens(sent) <= 400 - used + len(sent.body["messages"]) * 3


async def test_an_oversize_message_is_truncated_for_the_model_alone(start, provider, engine):
    provider.models["scripted"] = Model(window=2048)
    provider.respond = summarise
    server, message = await start(engine, window=2048), f"START {'世界 ' * 100_000} END"
    for _ in range(3):
        events = await server.chat(message)
        completed(events)
        assert "truncated" in warnings(events)[0]
    seen = provider.requests[0].prompt
    assert (seen[:5], seen[-3:], "[truncated: " in seen) == ("START", "END", True)
    assert (await server.history())[0].body == message
    assert provider.refusals == []


async def test_a_window_that_nobody_configured_is_learnt_from_the_refusal(start, provider, engine):
    provider.models_api = False
    provider.models["scripted"] = Model(window=2048)
    provider.respond = summarise
    server = await start(engine)
    for _ in range(24):
        completed(await server.chat(WORDS))
    assert len(provider.refusals) == 1


async def test_an_estimate_that_proves_too_low_ends_in_a_summary(start, provider, engine):
    server = await start(engine, window=100_000)
    for _ in range(3):
        await server.chat(WORDS)
    provider.respond = lambda request: "SUMMARY" if is_summary(request) else None
    provider.script(HttpError(400, "the request exceeds the available context size"), "Fits.")
    events = await server.chat("last")
    assert completed(events).text == "Fits."
    assert said(provider.requests[-1])[0][1].endswith("SUMMARY\n\nlast")
