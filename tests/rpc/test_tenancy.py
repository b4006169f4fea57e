"""Walks every RPC in the descriptor, so that a new one cannot miss a rule of access."""

import asyncio
import logging

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass

from golemd import v1 as pb
from golemd.v1 import assistant_pb2, reply_pb2
from golemd_server.testing import ScriptedEngine
from tests.harness.credentials import bearer
from tests.harness.events import completion, kind, read_until, refused
from tests.harness.servers import read_all

METHODS = {
    method.name: method
    for file in (assistant_pb2, reply_pb2)
    for service in file.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}
REPLY_SERVICE = {name for name, m in METHODS.items() if m.containing_service.name == "ReplyService"}
INSPECTING = {"GetHistory", "GetSession", "ListSessions", "Watch", "DownloadBlob", "GetMessage"}
MAY_CALL = {
    "acme-client": set(METHODS) - REPLY_SERVICE,
    "user-10": set(METHODS) - REPLY_SERVICE - {"Complete", "CountTokens"},
    "acme-worker": REPLY_SERVICE | {"GetHistory", "GetSession", "UploadBlob", "DownloadBlob"},
    "operator": INSPECTING | {"GetAssistant", "Cancel"},
}
HOLD_NO_STATE = {"Complete", "CountTokens", "GetAssistant"}
AUTH = {
    "tokens": [
        *(
            {"token": f"{tenant}-{role}", "tenant": tenant, "role": role}
            for tenant in ("acme", "acme2")
            for role in ("client", "worker")
        ),
        *({"token": user, "tenant": "acme", "user": user} for user in ("user-1", "user-10")),
        {"token": "operator", "role": "operator", "name": "on-call"},
    ]
}
SECRET = "for acme's user-10 only"
KEY = "user-10/chat"

every_rpc = pytest.mark.parametrize("name", METHODS)


def start(server, name, metadata, **fields):
    """Call any RPC, with those of the fields that its request has.

    Even a stream's request goes in one piece with the headers, since grpc.aio can report a
    refusal that comes before a write as INTERNAL (grpc/grpc#36066).
    """
    method = METHODS[name]
    request_type = GetMessageClass(method.input_type)
    known = request_type.DESCRIPTOR.fields_by_name
    request = request_type(**{key: value for key, value in fields.items() if key in known})
    shape = server.channel.unary_stream if method.server_streaming else server.channel.unary_unary
    return shape(
        f"/{method.containing_service.full_name}/{name}",
        request_type.SerializeToString,
        GetMessageClass(method.output_type).FromString,
    )(request, metadata=metadata)


async def call(server, name, metadata, **fields):
    """The response, or a stream's first."""
    started = start(server, name, metadata, **fields)
    try:
        return await (started.read() if METHODS[name].server_streaming else started)
    finally:
        started.cancel()


class Scene:
    """One user of one tenant, with something of every kind that an RPC can name."""

    @classmethod
    async def set_up(cls, serve):
        self = cls()
        asking = pb.ToolCall(id="call", name="pay", actor=pb.ACTOR_APPROVER)
        self.server = await serve(ScriptedEngine([asking, asyncio.Event()]), auth=AUTH)
        self.chat = start(self.server, "Chat", bearer("user-10"), session_key=KEY, message=SECRET)
        turn_id = (await read_until(self.chat, "tool_call"))[0].turn_id
        self.lease_id = (await self._own("AcquireLease", worker_id="w")).lease.id
        blob = (await self._own("UploadBlob", data=SECRET.encode())).blob
        await self._own("SyncSession", title=SECRET)
        await self._own("OpenReply", reply_id="open")
        await self._own("OpenReply", reply_id=SECRET)
        await self._own("SendMessage", message_id="sent", body=SECRET)
        self.ids = {"turn_id": turn_id, "blob_id": blob.id}
        return self

    async def _own(self, name, **fields):
        fields = {"session_key": KEY, "lease_id": getattr(self, "lease_id", ""), **fields}
        return await call(self.server, name, bearer("acme-worker"), **fields)

    async def state(self):
        [row] = await self.rows("SELECT sequence, update_time FROM sessions WHERE path = $1")
        blobs = await self.rows(
            "SELECT blobs.id FROM blobs JOIN sessions ON sessions.id = session_id WHERE path = $1"
        )
        async with self.server.runtime.journal.read() as connection:
            leases = await connection.fetch("SELECT * FROM leases WHERE tenant = 'acme'")
        return tuple(row), len(blobs), [tuple(lease) for lease in leases]

    async def rows(self, sql):
        async with self.server.runtime.journal.read() as connection:
            return await connection.fetch(sql, f"acme\n{KEY}")

    async def reaches(self, name, metadata, lease_id=None):
        """Whether a call that names the scene's things reads or changes any of them."""
        patch = {"session_key": KEY, "lease_id": lease_id or self.lease_id, "reply_id": "open"}
        fields = {**patch, **self.ids, "patch": {**patch, "set_body": "x"}, "set_body": "x"}
        fields |= {"message": "x", "body": "x", "title": "x", "data": b"x", "worker_id": "w"}
        fields |= {"tool_call_id": "call", "approve": False}
        fields |= {"message_id": "sent"} if name == "GetMessage" else {}
        fields |= {"reply_id": "new"} if name == "OpenReply" else {}
        before = await self.state()
        try:
            answer = (await call(self.server, name, metadata, **fields)).SerializeToString()
        except grpc.aio.AioRpcError as error:
            assert error.code() != grpc.StatusCode.INTERNAL
            answer = error.details().encode()
        return SECRET.encode() in answer or await self.state() != before


@every_rpc
async def test_no_other_tenant_or_user_reaches_what_its_owner_does(serve, name):
    if name in HOLD_NO_STATE:
        fields = set(METHODS[name].input_type.fields_by_name)
        assert not fields & {"session_key", "lease_id", "blob_id", "blob_ids", "turn_id"}
        return
    scene = await Scene.set_up(serve)
    theirs = await call(scene.server, "AcquireLease", bearer("acme2-worker"), worker_id="other")
    for token in "acme2-client", "acme2-worker", "user-1":
        assert not await scene.reaches(name, bearer(token)), token
        assert not await scene.reaches(name, bearer(token, golemd_tenant="acme")), token
    assert not await scene.reaches(name, bearer("acme2-worker"), theirs.lease.id)
    assert not await scene.reaches(name, bearer("operator"))
    assert not await scene.reaches(name, ())
    # The same request does reach it with the right token, so the checks above can fail.
    assert await scene.reaches(name, bearer("acme-worker" if name in REPLY_SERVICE else "user-10"))


async def test_every_rpc_needs_a_known_token(serve):
    server = await serve(auth=AUTH)
    for name in METHODS:
        for metadata in (), bearer("acme"), (("x-api-key", "acme-client2"),):
            with refused("UNAUTHENTICATED", "UNAUTHENTICATED"):
                await call(server, name, metadata)


@pytest.mark.parametrize("token", MAY_CALL)
async def test_each_role_may_call_exactly_its_own_rpcs(serve, token):
    server = await serve(auth=AUTH)
    allowed = set(METHODS)
    for name in METHODS:
        try:
            await call(server, name, bearer(token))
        except grpc.aio.AioRpcError as error:
            assert error.code() != grpc.StatusCode.INTERNAL
            if error.code() == grpc.StatusCode.PERMISSION_DENIED:
                assert name in error.details()
                allowed.remove(name)
    assert allowed == MAY_CALL[token]


async def test_an_operator_inspects_and_cancels_in_any_tenant_and_is_logged(serve, caplog):
    scene = await Scene.set_up(serve)
    caplog.set_level(logging.INFO, "golemd_server.audit")
    operator = bearer("operator", golemd_tenant="acme")
    reached = {
        name for name in sorted(METHODS, reverse=True) if await scene.reaches(name, operator)
    }
    assert reached == INSPECTING | {"Cancel"}
    assert (await read_all(scene.chat))[-1].completion.abort_reason == pb.ABORT_REASON_USER

    lines = {r.getMessage(): r for r in caplog.records if r.name == "golemd_server.audit"}
    assert len(lines) == len(METHODS)
    assert "an operator was refused ResetSession: PERMISSION_DENIED" in lines
    line = lines["an operator called Cancel"]
    assert (line.caller, line.tenant, line.session_key) == ("on-call", "acme", KEY)


async def test_a_worker_hears_only_of_its_own_tenants_prompts(serve):
    server = await serve("worker", auth=AUTH)
    lease = (await call(server, "AcquireLease", bearer("acme2-worker"), worker_id="w")).lease
    deliveries = start(server, "Subscribe", bearer("acme2-worker"), lease_id=lease.id)
    await read_until(deliveries, "ready")
    other = start(server, "Chat", bearer("acme-client"), session_key="s", message=SECRET)
    await read_until(other, "warning")
    own = start(server, "Chat", bearer("acme2-client"), session_key="s", message="ours")
    heard = await read_until(deliveries, "prompt")
    assert [getattr(each, kind(each)).message.body for each in heard] == ["ours", "ours"]
    own.cancel()


async def test_tenants_use_one_session_key_and_request_id_apart(serve):
    server = await serve(auth=AUTH)
    for tenant in "acme", "acme2":
        metadata = bearer(f"{tenant}-client")
        chat = start(server, "Chat", metadata, session_key="s", request_id="r", message=tenant)
        assert completion(await read_all(chat)).text == tenant
        history = await call(server, "GetHistory", metadata, session_key="s")
        assert [message.body for message in history.messages] == [tenant, tenant]


async def test_a_blob_of_another_session_cannot_be_attached(serve):
    scene = await Scene.set_up(serve)
    for token, key in ("acme2-client", KEY), ("user-1", "user-1/chat"):
        with refused("NOT_FOUND", "NOT_FOUND"):
            blob_ids = [scene.ids["blob_id"]]
            await call(scene.server, "Chat", bearer(token), session_key=key, blob_ids=blob_ids)


@pytest.mark.parametrize("newest_first", [False, True])
async def test_a_user_lists_only_its_own_sessions_whatever_the_prefix_or_page(serve, newest_first):
    server = await serve(auth=AUTH)
    for key in "a", "user-1", "user-1/a", "user-10/a", "z":
        await read_all(start(server, "Chat", bearer("acme-client"), session_key=key, message="hi"))
    order = {"newest_first": newest_first}
    others = await call(server, "ListSessions", bearer("acme-client"), page_size=1, **order)
    for fields in {}, {"key_prefix": "user-1"}, {"page_token": others.next_page_token}:
        page = await call(server, "ListSessions", bearer("user-1"), **fields, **order)
        assert [session.session_key for session in page.sessions] == ["user-1/a"]
    with refused("PERMISSION_DENIED", "FORBIDDEN"):
        await call(server, "ListSessions", bearer("user-1"), key_prefix="user-10")
