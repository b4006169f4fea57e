import pytest

from golemd import v1 as pb
from tests.engines.model.reading import blocks, completed, effort, max_tokens, said, system
from tests.harness.events import read_until, refused
from tests.harness.servers import read_all
from tests.provider import Call, Gate, HttpError, Model, Thinking

MODELS = {"compact": "small", "routine": "usual", "complex": "large"}


async def test_the_task_picks_the_model_and_the_effort(start, provider, engine):
    server = await start(engine, models=MODELS)
    for task, options, expected in [
        (pb.TASK_UNSPECIFIED, {}, ("scripted", "medium")),
        (pb.TASK_QUICK_ANSWER, {}, ("usual", "low")),
        (pb.TASK_ROUTINE, {}, ("usual", "medium")),
        (pb.TASK_COMPLEX, {}, ("large", "medium")),
        (pb.TASK_REFACTOR, {}, ("large", "high")),
        (pb.TASK_COMPACT, {}, ("small", "medium")),
        (pb.TASK_REFACTOR, {"model": "small", "effort": pb.EFFORT_MAX}, ("small", "max")),
    ]:
        provider.script([Thinking("hm"), "ok"])
        completed(await server.chat(task=task, options=options))
        assert (provider.requests[-1].body["model"], effort(provider.requests[-1])) == expected
    assert provider.refusals == []
    listed = (await server.stub.GetAssistant(pb.GetAssistantRequest())).models
    assert list(listed) == ["scripted", "usual", "large", "small"]


async def test_a_request_overrides_golem_yaml(start, provider, engine):
    usual = {"maxTokens": 500, "stopSequences": ["A"], "effort": "high", "mode": "plan"}
    server = await start(engine, options=usual)
    own = {"max_tokens": 60, "stop_sequences": ["B"], "effort": pb.EFFORT_LOW, "mode": "review"}
    for options, expected in (
        ({}, (500, ["A"], "high", "plan")),
        (own, (60, ["B"], "low", "review")),
    ):
        completed(await server.chat(options=options, task=pb.TASK_ROUTINE))
        sent = provider.requests[-1]
        stops = sent.body.get("stop") or sent.body["stop_sequences"]
        assert (max_tokens(sent), stops, effort(sent)) == expected[:3]
        assert f"You are in {expected[3]} mode." in system(sent)
        assert sent.body["model"] == "scripted"


async def test_wrong_options_are_refused_before_anything_is_stored(start, provider):
    def own(): ...

    server = await start(tools=[own])
    for field, request in [
        ("options.model", {"options": {"model": "other"}}),
        ("options.max_tokens", {"options": {"max_tokens": 0}}),
        ("options.token_budget", {"options": {"token_budget": -1}}),
        ("options.temperature", {"options": {"temperature": float("nan")}}),
        ("options.stop_sequences", {"options": {"stop_sequences": [""]}}),
        ("tools[0].name", {"tools": [{"name": "own"}]}),
        (
            "tools[0].input_schema_json",
            {"tools": [{"name": "f", "input_schema_json": '{"type":"array"}'}]},
        ),
    ]:
        with refused("INVALID_ARGUMENT", "INVALID_FIELD") as refusal:
            await server.chat(**request)
        assert refusal.metadata["field"] == field
    assert (await server.history(), provider.requests) == ([], [])


@pytest.mark.parametrize(
    ("model", "options", "thinking", "level"),
    [
        (Model(), {}, {"type": "adaptive", "display": "summarized"}, "medium"),
        (Model(), {"thinking": False, "effort": pb.EFFORT_MAX}, {"type": "disabled"}, "high"),
        (
            Model(thinking=("between_tools",)),
            {"thinking": False},
            {"type": "between_tools"},
            "medium",
        ),
        (Model(thinking=(), efforts=("low", "high")), {"effort": pb.EFFORT_MAX}, None, "high"),
        (
            Model(thinking=("enabled",), efforts=(), max_tokens=8192),
            {"max_tokens": 99_999, "temperature": 0},
            {"type": "enabled", "budget_tokens": 4096, "display": "summarized"},
            None,
        ),
        (Model(thinking=("enabled",), efforts=()), {"max_tokens": 1024}, None, None),
    ],
)
async def test_anthropic_is_sent_only_what_its_models_api_allows(
    start, provider, model, options, thinking, level
):
    provider.models["scripted"] = model
    server = await start()
    for _ in range(2):
        completed(await server.chat(options=options))
    assert (provider.refusals, len(provider.lookups)) == ([], 1)
    sent = provider.requests[-1]
    assert (sent.body.get("thinking"), effort(sent)) == (thinking, level)


async def test_a_tool_loop_that_began_without_thinking_goes_on_without_a_budget(start, provider):
    provider.models["scripted"] = Model(thinking=("enabled",))
    server = await start()
    provider.script(Call("f"), "one", [Thinking("hm"), Call("f")], Call("f"), "two")
    for _ in range(2):
        completed(await server.chat())
    assert ["thinking" in sent.body for sent in provider.requests] == [
        True,
        False,
        True,
        True,
        True,
    ]
    assert len(blocks(provider.requests[-1], "thinking")) == 1


async def test_a_setting_that_a_model_refuses_is_left_out_from_then_on(start, provider, engine):
    provider.models_api = False
    provider.models["scripted"] = Model(thinking=("enabled",), efforts=())
    server = await start(engine, options={"temperature": 0.2})
    completed(await server.chat())
    assert provider.refusals
    provider.requests.clear()
    completed(await server.chat())
    (sent,) = provider.requests
    assert (effort(sent), sent.body.get("temperature")) == (None, None)
    assert engine == "openai" or sent.body["thinking"]["type"] == "enabled"


async def test_openai_gets_temperature_and_the_nearest_effort(start, provider):
    provider.models["scripted"] = Model(sampling=True, efforts=("low", "medium", "high"))
    server = await start("openai")
    completed(await server.chat(options={"temperature": 0, "effort": pb.EFFORT_MAX}))
    assert (provider.requests[-1].body["temperature"], effort(provider.requests[-1])) == (0, "high")
    completed(await server.chat(options={"thinking": False}))
    assert effort(provider.requests[-1]) == "none"


async def test_the_system_prompt_has_its_sections_in_order(start, provider, engine, tmp_path):
    (tmp_path / "skills/refunds").mkdir(parents=True)
    skill = "---\nname: refunds\ndescription: How to refund.\n---\nAsk for the receipt."
    (tmp_path / "skills/refunds/SKILL.md").write_text(skill)
    (tmp_path / "notes.md").write_text("The shop shuts at six.")
    (tmp_path / "AGENTS.md").write_text("Be kind.")
    persona = {"displayName": "Ada", "role": "Support", "tone": "dry", "boundaries": ["No prices"]}
    server = await start(engine, dir=tmp_path, persona=persona, systemPrompt="Be brief.")
    events = await server.chat(options={"mode": "plan"})
    today = events[0].create_time.ToDatetime().date().isoformat()
    prompt = system(provider.requests[0])
    sections = ["Ada", "Support", "dry", "No prices", str(tmp_path), "Environment", "shuts at six"]
    sections += ["tools: read_skill", "refunds: How to", "plan mode", "Be brief", "Be kind", today]
    places = [prompt.index(section) for section in sections]
    assert places == sorted(places)
    assert "receipt" not in prompt


async def test_the_model_gets_the_context_but_not_the_user_or_the_payload(start, provider, engine):
    server = await start(engine)
    provider.script("ok")
    await server.chat("hi", context="On page 7", user_id="user-4711", payload_json='{"pin":9876}')
    (sent,) = provider.requests
    assert said(sent) == [("user", "<context>\nOn page 7\n</context>\n\nhi")]
    assert b"user-4711" not in sent.raw
    assert b"pin" not in sent.raw
    assert len(sent.body.get("safety_identifier") or sent.body["metadata"]["user_id"]) == 64
    assert "page 7" not in str(await server.history())
    assert completed(await server.chat("", payload_json='{"button":2}')).text == '{"button":2}'


async def test_openai_reasons_unless_that_rules_out_tools(start, provider):
    refusal = HttpError(400, "Function tools with reasoning_effort are not supported for scripted")
    provider.respond = lambda r: refusal if "tools" in r.body and effort(r) != "none" else None
    server = await start("openai")
    for _ in range(2):
        completed(await server.chat(tools=[{"name": "f"}]))
        completed(await server.chat())
    sent = [effort(request) for request in provider.requests]
    assert sent == ["medium", None, "none", "medium", "none", "medium"]


async def test_stop_sequences_hold_for_a_model_that_refuses_them(start, provider):
    refusal = HttpError(400, "Unsupported parameter: 'stop' is not supported with this model.")
    provider.respond = lambda request: refusal if "stop" in request.body else None
    server, gate = await start("openai", options={"stopSequences": ["</a>", "USER:"]}), Gate()
    provider.script(
        ["one two three<", gate, "/a> four", Gate()], "no USER", ["xUSER: y", Thinking("hm")]
    )
    call = server.start_chat()
    events = await read_until(call, "text")
    gate.release()
    end = completed(events + await read_all(call))
    assert (end.text, end.stop_reason) == ("one two three", "stop_sequence")
    await provider.requests[-1].closed
    assert completed(await server.chat()).text == "no USER"
    assert (await server.assistant.complete("hi")).text == "x"
