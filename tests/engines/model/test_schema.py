import json

import pytest

from golemd_server.engines.model import schema
from tests.engines.model.reading import completed, failed, system
from tests.harness.events import refused
from tests.provider import Call, Model, Reply

SCHEMA = {
    "type": "object",
    "properties": {
        "age": {"$ref": "#/$defs/age"},
        "tags": {"type": "array", "items": {"type": "string", "maxLength": 3}},
    },
    "required": ["age"],
    "$defs": {"age": {"oneOf": [{"type": "integer", "minimum": 0}, {"type": "null"}]}},
}
OPTIONS = {"output_schema_json": json.dumps(SCHEMA)}


def is_enforced(request):
    return "response_format" in request.body or "format" in request.body["output_config"]


async def test_the_answer_matches_or_the_turn_fails(start, provider, engine):
    server = await start(engine)
    provider.script(['{"age"', ": 3}"], '{"age": -1}', "three", Reply('{"a', stop="max_tokens"))
    assert json.loads(completed(await server.chat(options=OPTIONS)).text) == {"age": 3}
    for problem in "$.age", "not JSON", "max_tokens":
        assert problem in failed(await server.chat(options=OPTIONS), "SCHEMA_MISMATCH").message
    assert provider.refusals == []
    assert is_enforced(provider.requests[0])


async def test_the_providers_own_verdict_fails_the_turn_and_runs_no_tool(start, provider):
    provider.script(Reply('{"age": 3}', Call("f"), stop="schema_enforcement_failed"))
    events = await (await start()).chat(options=OPTIONS)
    failed(events, "SCHEMA_MISMATCH")
    assert not any(event.HasField("tool_call") for event in events)


async def test_a_model_that_cannot_be_held_to_a_schema_is_told_it(start, provider, engine):
    provider.models["scripted"] = Model(schemas=False)
    provider.script('{"age": 3}', "{}")
    server = await start(engine, options={"outputSchemaJson": json.dumps(SCHEMA)})
    completed(await server.chat())
    assert '"minimum": 0' in system(provider.requests[-1])
    failed(await server.chat(), "SCHEMA_MISMATCH")


async def test_a_map_is_not_narrowed_to_an_empty_object(start, provider):
    a_map = {"type": "object", "additionalProperties": {"type": "integer"}}
    provider.script('{"a": 1}')
    completed(await (await start()).chat(options={"output_schema_json": json.dumps(a_map)}))
    assert not is_enforced(provider.requests[0])


async def test_talk_between_tools_stays_out_of_the_answer(start, provider, engine):
    def look_up():
        return "3"

    server = await start(engine, tools=[look_up], skipPermissions=True)
    provider.script(["Let me look.", Call("look_up")], '{"age": 3}')
    assert completed(await server.chat(options=OPTIONS)).text == '{"age": 3}'


async def test_a_reference_is_never_fetched(start, provider, tmp_path):
    server = await start()
    (tmp_path / "schema.json").write_text("{}")
    for address in f"{provider.url}/v1/models/x", (tmp_path / "schema.json").as_uri():
        text = json.dumps({"properties": {"a": {"$ref": address}}})
        with refused("INVALID_ARGUMENT", "INVALID_FIELD") as refusal:
            await server.chat(options={"output_schema_json": text})
        assert "not inside it" in refusal.message
    assert provider.lookups == []


@pytest.mark.parametrize(
    "text",
    ['{"type": "thing"}', "[]", '{"$ref": "#/$defs/gone"}', '{"pattern": "("}', '{"$schema": []}'],
)
async def test_a_wrong_schema_is_refused(start, text):
    server = await start()
    with refused("INVALID_ARGUMENT", "INVALID_FIELD"):
        await server.chat(options={"output_schema_json": text})


async def test_a_schema_that_refers_only_to_itself_fails_the_turn(start, provider):
    provider.script("{}")
    events = await (await start("openai")).chat(options={"output_schema_json": '{"$ref": "#"}'})
    failed(events, "SCHEMA_MISMATCH")


async def test_patterns_are_checked_and_a_slow_one_holds_up_nobody(start, provider, monkeypatch):
    server = await start()
    options = {"output_schema_json": '{"type": "string", "pattern": "^(é+)+$"}'}
    provider.script('"éé"', '"b"', f'"{"é" * 60}b"')
    completed(await server.chat(options=options))
    assert (
        "fails 'pattern'" in failed(await server.chat(options=options), "SCHEMA_MISMATCH").message
    )
    monkeypatch.setattr(schema, "CHECK_SECONDS", 1)
    assert "in 1 s" in failed(await server.chat(options=options), "SCHEMA_MISMATCH").message


async def test_references_that_multiply_are_checked_for_a_bounded_time(
    start, provider, monkeypatch
):
    levels = {f"n{n}": {"allOf": [{"$ref": f"#/$defs/n{n + 1}"}] * 2} for n in range(60)}
    text = json.dumps({"$ref": "#/$defs/n0", "$defs": levels | {"n60": {"type": "object"}}})
    monkeypatch.setattr(schema, "CHECK_SECONDS", 1)
    provider.script("{}")
    events = await (await start("openai")).chat(options={"output_schema_json": text})
    assert "in 1 s" in failed(events, "SCHEMA_MISMATCH").message


async def test_a_schema_of_too_many_parts_is_refused(start):
    text = json.dumps({"anyOf": [{}] * schema.SUBSCHEMAS})
    with refused("INVALID_ARGUMENT", "TOO_LARGE"):
        await (await start()).chat(options={"output_schema_json": text})
