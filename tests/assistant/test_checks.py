"""A request that is itself wrong gets a status that names the cause, and changes nothing."""

import pytest

from golemd import v1 as pb
from golemd_server import limits
from tests.harness.events import completion, refused

TOO_LARGE = {
    "message": {"message": "é" * (limits.MIB // 2 + 1)},
    "session_key": {"session_key": "é" * 257},
    "request_id": {"request_id": "r" * 257},
    "user_id": {"user_id": "u" * 257},
    "context": {"context": "c" * 20_000_000},
    "payload_json": {"payload_json": "[" * 101 + "]" * 101},
    "blob_ids": {"blob_ids": ["b"] * 33},
    "tools": {"tools": [{"name": f"t{number}"} for number in range(129)]},
    "options.output_schema_json": {"options": {"output_schema_json": "[" * 100_000}},
}
INVALID = {
    "message": {"message": " \n"},
    "payload_json": {"payload_json": "{'a': 1}"},
    "on_busy": {"on_busy": 9},
    "task": {"task": 99},
    "options.max_tokens": {"options": {"max_tokens": 0}},
    "options.temperature": {"options": {"temperature": float("nan")}},
    "tools": {"tools": [{"name": "same"}, {"name": "same"}]},
    "tools.name": {"tools": [{"name": "two words"}]},
    "tools.input_schema_json": {"tools": [{"name": "t", "input_schema_json": "[]"}]},
}


@pytest.mark.parametrize(
    ("reason", "cases"), [("TOO_LARGE", TOO_LARGE), ("INVALID_FIELD", INVALID)]
)
async def test_a_wrong_chat_is_refused_by_field(serve, reason, cases):
    server = await serve()
    for field, fields in cases.items():
        with refused("INVALID_ARGUMENT", reason) as error:
            await server.chat(**fields)
        assert error.metadata["field"] == field
        assert error.message.startswith(field)
    assert not (await server.stub.ListSessions(pb.ListSessionsRequest())).sessions


async def test_a_chat_at_every_limit_is_accepted(serve):
    events = await (await serve()).chat(
        "m" * limits.MIB,
        session_key="é" * 256,
        request_id="r" * 256,
        payload_json="[" * 100 + '"[[[\\"[[["' + "]" * 100,
        context="c" * limits.CONTEXT_BYTES,
    )
    assert len(completion(events).text) == limits.MIB


async def test_other_calls_check_their_fields_too(serve):
    server = await serve()
    for wrong in (
        lambda: server.watch(after_sequence=-1).read(),
        lambda: server.history(page_size=-1),
        lambda: server.cancel(turn_id="t", include_queued=True),
        lambda: server.stub.ListSessions(pb.ListSessionsRequest(page_token="é")),
        lambda: server.stub.Complete(pb.CompleteRequest()),
        lambda: server.stub.UploadBlob(iter([])),
        lambda: server.replies.AcquireLease(pb.AcquireLeaseRequest()),
        lambda: server.channel.unary_unary("/golemd.v1.AssistantService/Cancel")(b"\n\x01\xff"),
    ):
        with refused("INVALID_ARGUMENT", "INVALID_FIELD"):
            await wrong()
    with refused("FAILED_PRECONDITION", "UNSUPPORTED"):
        await server.stub.Complete(pb.CompleteRequest(messages=[{"body": "hi"}]))
