import asyncio

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from golemd import v1 as pb
from golemd_server import SetupError, create_assistant, start_server
from golemd_server.directory.load import load_directory
from golemd_server.rpc.address import Address
from golemd_server.rpc.server import check_exposure
from golemd_server.testing import ScriptedEngine
from tests.harness.credentials import bearer
from tests.harness.events import completion, read_until, refused
from tests.harness.servers import read_all

TOKEN = "a-token-of-a-decent-length"
AUTH = {"tokens": [{"token": TOKEN}]}
JWT = {"issuer": "i", "audience": "a", "jwks": "keys.json"}


def chat(server, metadata, session_key="s", **fields):
    request = pb.ChatRequest(message="hi", session_key=session_key, **fields)
    return server.stub.Chat(request, metadata=metadata)


@pytest.mark.parametrize(
    "metadata",
    [
        bearer(TOKEN),
        (("authorization", f"bearer   {TOKEN}"),),
        (("x-api-key", TOKEN),),
        (("authorization", "Basic cHJveHk="), ("x-api-key", TOKEN)),
    ],
)
async def test_a_token_is_taken_from_either_header(serve, metadata):
    server = await serve(auth={"tokens": [{"token": f"{TOKEN}\n"}]})
    assert completion(await read_all(chat(server, metadata))).text == "hi"


@pytest.mark.parametrize("token", ["", TOKEN[:-1], TOKEN + "x", TOKEN.upper(), "a.b.c"])
async def test_a_wrong_token_is_refused_and_not_quoted(serve, token):
    server = await serve(auth=AUTH)
    with refused("UNAUTHENTICATED", "UNAUTHENTICATED") as seen:
        await read_all(chat(server, bearer(token)))
    assert seen.message.startswith("the token is not known" if token else "a token is required")


async def test_a_caller_is_refused_before_its_request_is_read(serve):
    server = await serve(auth=AUTH)
    call = server.channel.stream_stream("/golemd.v1.AssistantService/Chat")()
    with refused("UNAUTHENTICATED", "UNAUTHENTICATED"):
        await call.read()


async def test_a_call_with_no_request_is_refused(serve):
    server = await serve()
    with refused("INVALID_ARGUMENT", "INVALID_FIELD"):
        await server.channel.stream_unary("/golemd.v1.AssistantService/Cancel")([])


async def test_with_authentication_a_forgotten_session_key_is_an_error(serve):
    with refused("INVALID_ARGUMENT", "INVALID_FIELD"):
        await read_all(chat(await serve(auth=AUTH), bearer(TOKEN), ""))
    assert completion(await (await serve(auth="none")).chat("hi")).text == "hi"


async def test_naming_a_tenant_is_not_silently_ignored_without_tokens(serve):
    with refused("PERMISSION_DENIED", "FORBIDDEN"):
        await read_all(chat(await serve(auth="none"), (("golemd-tenant", "acme"),)))


async def test_an_operator_names_any_tenant_percent_encoded_but_none_with_a_line_break(serve):
    tokens = [{"token": "c", "tenant": "Müller"}, {"token": "o", "role": "operator"}]
    server = await serve(auth={"tokens": tokens})
    await read_all(chat(server, bearer("c")))
    request = pb.ListSessionsRequest()
    page = await server.stub.ListSessions(
        request, metadata=bearer("o", golemd_tenant="M%C3%BCller")
    )
    assert len(page.sessions) == 1
    with refused("INVALID_ARGUMENT", "INVALID_FIELD"):
        await server.stub.ListSessions(request, metadata=bearer("o", golemd_tenant="a%0Ab"))


async def test_health_and_reflection_need_no_token(serve):
    server = await serve(auth=AUTH)
    health = await health_pb2_grpc.HealthStub(server.channel).Check(health_pb2.HealthCheckRequest())
    assert health.status == health.SERVING
    listing = [reflection_pb2.ServerReflectionRequest(list_services="")]
    stub = reflection_pb2_grpc.ServerReflectionStub(server.channel)
    [answer] = await read_all(stub.ServerReflectionInfo(listing))
    assert "golemd.v1.AssistantService" in [s.name for s in answer.list_services_response.service]


async def test_no_users_sessions_lie_inside_anothers(serve):
    users = {"a": "ann", "b": "ann/bob", "c": "ann%2Fbob"}
    keys = {"a": "ann/bob/1", "b": "ann%2Fbob/1", "c": "ann%252Fbob/1"}
    server = await serve(auth={"tokens": [{"token": t, "user": u} for t, u in users.items()]})
    for token in users:
        for owner, key in keys.items():
            if owner == token:
                assert completion(await read_all(chat(server, bearer(token), key))).text == "hi"
            else:
                with refused("PERMISSION_DENIED", "FORBIDDEN"):
                    await read_all(chat(server, bearer(token), key))


async def test_a_confined_token_speaks_only_as_its_user(serve):
    engine = ScriptedEngine()
    server = await serve(engine, auth={"tokens": [{"token": "t", "user": "ann"}]})
    with refused("PERMISSION_DENIED", "FORBIDDEN"):
        await read_all(chat(server, bearer("t"), "ann/1", user_id="bob"))
    await read_all(chat(server, bearer("t"), "ann/1"))
    assert [request.user_id for request in engine.requests] == ["ann"]


@pytest.mark.parametrize("may_approve", [False, True])
async def test_an_end_user_approves_a_tool_only_if_the_config_says_so(serve, may_approve):
    asking = pb.ToolCall(id="call", name="pay", actor=pb.ACTOR_APPROVER)
    auth = {"tokens": [{"token": "t", "user": "ann"}], "usersMayApprove": may_approve}
    server = await serve(ScriptedEngine([asking, asyncio.Event()]), auth=auth)
    call = chat(server, bearer("t"), "ann/1")
    await read_until(call, "tool_call")
    answer = pb.AnswerToolCallRequest(session_key="ann/1", tool_call_id="call", approve=True)
    if not may_approve:
        with refused("PERMISSION_DENIED", "FORBIDDEN") as seen:
            await server.stub.AnswerToolCall(answer, metadata=bearer("t"))
        assert "usersMayApprove" in seen.message
        answer.approve = False
    assert (await server.stub.AnswerToolCall(answer, metadata=bearer("t"))).accepted
    assert (await read_until(call, "tool_answer"))[-1].tool_answer.approved == may_approve


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]"])
async def test_an_open_address_is_refused_without_authentication(make_directory, host):
    directory = make_directory(engine="worker", tls={"cert": "c", "key": "k"})
    with pytest.raises(SetupError, match=r"no authentication: add `auth`.*`auth: none`"):
        await start_server(create_assistant(directory), f"{host}:0")
    assert not (directory / ".golem").exists()


@pytest.mark.parametrize(
    ("keys", "warned"),
    [
        ({"auth": "none"}, False),
        ({"auth": AUTH}, True),
        ({"auth": AUTH, "tls": {"cert": "c", "key": "k"}}, False),
        ({"tls": {"cert": "c", "key": "k", "clientCa": "ca"}}, False),
    ],
)
def test_an_open_address_is_allowed_once_callers_are_accounted_for(
    make_directory, caplog, keys, warned
):
    check_exposure(Address.parse("0.0.0.0:1"), load_directory(make_directory(**keys)).config)
    assert ("unencrypted" in caplog.text) == warned


@pytest.mark.parametrize(
    ("auth", "problem"),
    [
        ({"tokens": []}, "give tokens or jwt"),
        ({"tokens": [{"token": ""}]}, "token must be ASCII"),
        ({"tokens": [{"token": f"Bearer {TOKEN}"}]}, "no spaces"),
        ({"tokens": [{"token": TOKEN}, {"token": TOKEN, "tenant": "b"}]}, "the same token"),
        ({"tokens": [{"token": TOKEN, "tenant": "a\nb"}]}, "tenant must be"),
        ({"tokens": [{"token": TOKEN, "user": ""}]}, "user must be"),
        ({"tokens": [{"token": TOKEN, "user": None}]}, "user is empty"),
        ({"tokens": [{"token": TOKEN, "role": "worker", "user": "ann"}]}, "only a client's"),
        ({"jwt": {"issuer": "i", "jwks": "k"}}, "auth.jwt.audience is missing"),
        ({"jwt": {"audience": "a", "jwks": "k"}}, "auth.jwt.issuer is missing"),
        ({"jwt": JWT | {"audience": ""}}, "must not be empty"),
        ({"jwt": JWT | {"userClaim": ""}}, "must not be empty"),
        ({"jwt": JWT | {"tenant": "a", "tenantClaim": "org"}}, "not both"),
    ],
)
def test_unsafe_settings_are_refused_without_quoting_a_token(make_directory, auth, problem):
    with pytest.raises(SetupError, match=problem) as caught:
        load_directory(make_directory(auth=auth))
    assert TOKEN not in str(caught.value)


@pytest.mark.parametrize(
    ("auth", "several"),
    [
        ({"tokens": [{"token": "a"}, {"token": "b", "role": "worker"}]}, False),
        ({"tokens": [{"token": "a", "tenant": "x"}, {"token": "b", "role": "operator"}]}, False),
        ({"tokens": [{"token": "a"}, {"token": "b", "tenant": "x"}]}, True),
        ({"jwt": JWT, "tokens": [{"token": "a"}]}, False),
        ({"jwt": JWT, "tokens": [{"token": "a", "tenant": "x"}]}, True),
        ({"jwt": JWT | {"tenantClaim": "org"}}, True),
    ],
)
def test_the_config_knows_whether_there_are_several_tenants(make_directory, auth, several):
    assert load_directory(make_directory(auth=auth)).config.auth.several_tenants == several


async def test_health_has_a_port_of_its_own_that_serves_nothing_else(open_assistant):
    assistant = await open_assistant(ScriptedEngine(gate := asyncio.Event()))
    server = await start_server(assistant, "127.0.0.1:0", health_listen="127.0.0.1:0")
    async with server, grpc.aio.insecure_channel(server.health_address) as channel:
        stub = health_pb2_grpc.HealthStub(channel)
        with pytest.raises(grpc.aio.AioRpcError, match="UNIMPLEMENTED"):
            await channel.unary_unary("/golemd.v1.AssistantService/GetAssistant")(b"")
        events = assistant.chat("hi")
        await anext(events)
        readiness = stub.Watch(health_pb2.HealthCheckRequest())
        statuses = health_pb2.HealthCheckResponse
        assert (await readiness.read()).status == statuses.SERVING

        stopping = asyncio.create_task(server.stop())
        assert (await readiness.read()).status == statuses.NOT_SERVING
        alive = await stub.Check(health_pb2.HealthCheckRequest(service="liveness"))
        assert alive.status == statuses.SERVING
        gate.set()
        await stopping
        await events.aclose()


@pytest.mark.parametrize("option", ["health_listen", "metrics_listen"])
async def test_a_busy_side_port_stops_the_start_and_frees_the_store(serve, make_directory, option):
    taken = (await serve()).address
    directory = make_directory(engine="worker")
    with pytest.raises(SetupError, match=taken):
        await start_server(create_assistant(directory), "127.0.0.1:0", **{option: taken})
    await (await start_server(create_assistant(directory), "127.0.0.1:0")).stop()
