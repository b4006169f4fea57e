import asyncio
import base64
import gzip
import json
import random

import pytest
from google.rpc import error_details_pb2, status_pb2

from golemd import v1 as pb
from golemd_server import limits
from golemd_server.rpc.catalog import SERVICES
from golemd_server.testing import ScriptedEngine
from golemd_server.web.calls import REQUEST_BYTES
from tests.harness.events import completion, eventually, read_until, refused
from tests.web.doors import frame, frames, info_of, lines_until, token, unpadded

CONNECT = {"content-type": "application/connect+proto"}
GRPC_WEB = {"content-type": "application/grpc-web+proto"}
JSON = {"content-type": "application/json"}
AUTH = {
    "tokens": [
        {"token": "acme", "tenant": "acme"},
        {"token": "other", "tenant": "other"},
        {"token": "worker", "tenant": "acme", "role": "worker"},
    ]
}


async def test_each_protocol_gives_the_events_that_grpc_does(serve_web):
    server = await serve_web(ScriptedEngine([pb.Thinking(content="hm"), "Grüße\n🙂"]))
    request = pb.ChatRequest(message="hi", request_id="once")
    status, lines = await server.call("Chat", {"message": "hi", "requestId": "once"})
    assert (status, lines[-1]["completion"]["text"]) == (200, "Grüße\n🙂")
    events = await server.chat("hi", request_id="once")
    assert [int(line["sequence"]) for line in lines] == [event.sequence for event in events]
    for headers, ending in (CONNECT, (2, b"{}")), (GRPC_WEB, (128, b"grpc-status: 0\r\n")):
        offer = {"connect-accept-encoding": "gzip", "grpc-accept-encoding": "gzip"}
        async with server.post("Chat", frame(request), headers=headers | offer) as response:
            *messages, last = frames(await response.read())
        assert [pb.StreamEvent.FromString(data) for _, data in messages] == events
        assert last == ending


async def test_every_rpc_is_served_and_asks_for_a_token(serve_web):
    server = await serve_web(auth=AUTH)
    for service in SERVICES:
        for method in service.methods:
            refusal = await server.refusal(method.name, service=service.name)
            assert refusal == (401, "unauthenticated", "UNAUTHENTICATED"), method.name


async def test_roles_and_tenants_hold_as_over_grpc(serve_web):
    server = await serve_web(auth=AUTH)
    chat, session = {"message": "hi", "sessionKey": "s"}, {"sessionKey": "s"}
    assert (await server.call("Chat", chat, headers=token("acme")))[0] == 200
    assert (await server.call("GetSession", session, headers={"x-api-key": "acme"}))[0] == 200
    assert (await server.refusal("GetSession", session, headers=token("other")))[0] == 404
    assert (await server.refusal("Chat", chat, headers=token("worker")))[0] == 403
    assert (await server.refusal("Chat", {"message": "hi"}, headers=token("acme")))[0] == 400


async def test_a_caller_is_refused_before_its_request_is_read(serve_web):
    server = await serve_web(auth=AUTH)
    reader, writer = await asyncio.open_connection(*server.origin[7:].split(":"))
    writer.write(
        b"POST /golemd.v1.AssistantService/Cancel HTTP/1.1\r\nHost: localhost\r\n"
        b"Content-Type: application/json\r\nContent-Length: 9999999\r\n\r\n"
    )
    assert await reader.readline() == b"HTTP/1.1 401 Unauthorized\r\n"
    writer.close()


async def test_an_error_has_the_status_message_and_info_that_grpc_gives(serve_web):
    server = await serve_web()
    request = pb.WatchRequest(after_sequence=7)
    with refused("OUT_OF_RANGE", "CURSOR_OUT_OF_RANGE") as expected:
        await server.stub.Watch(request).read()

    status, [plain] = await server.call("Watch", {"afterSequence": 7})
    async with server.post("Watch", frame(request), headers=CONNECT) as response:
        [(_, end)] = frames(await response.read())
    assert (status, plain) == (400, json.loads(end)["error"])
    assert (plain["code"], plain["message"]) == ("out_of_range", expected.message)
    info = info_of(plain)
    assert (info.reason, info.metadata) == ("CURSOR_OUT_OF_RANGE", expected.metadata)

    async with server.post("Watch", frame(request), headers=GRPC_WEB) as response:
        [(_, end)] = frames(await response.read())
    trailers = dict(line.split(": ") for line in end.decode().splitlines())
    details = status_pb2.Status.FromString(unpadded(trailers["grpc-status-details-bin"])).details
    assert trailers["grpc-status"] == "11"
    assert error_details_pb2.ErrorInfo.FromString(details[0].value) == info


async def test_an_unexpected_exception_shows_the_caller_nothing(serve_web):
    class Broken(ScriptedEngine):
        async def complete(self, request):
            raise RuntimeError("a secret")

    server = await serve_web(Broken())
    status, [error] = await server.call("Complete", {"messages": [{"body": "hi"}]})
    assert (status, info_of(error).reason) == (500, "INTERNAL")
    assert "secret" not in error["message"]


async def test_a_request_that_cannot_be_read_names_the_cause(serve_web, caplog):
    server = await serve_web()
    causes = {
        b'{"sesionKey": "s"}': 'no field named "sesionKey"',
        b'{"sessionKey": 5}': "sessionKey",
        b'{"sessionKey": "\\ud800"}': "surrogate",
        b"{'sessionKey': 's'}": "double quotes",
        b'"text"': "a JSON object",
        b'{"sessionKey": "\xff"}': "utf-8",
        b"[" * 100_000: "recursion",
    }
    for method in "Cancel", "Watch":
        for body, cause in causes.items():
            status, [error] = await server.call(method, body, headers=JSON)
            assert (status, info_of(error).reason) == (400, "INVALID_FIELD")
            assert cause in error["message"]
    binary = {"content-type": "application/proto"}
    assert (await server.refusal("Cancel", b"\xff", headers=binary))[2] == "INVALID_FIELD"
    assert caplog.records == []


async def test_requests_are_taken_as_people_and_programs_send_them(serve_web):
    server = await serve_web()
    saved = '\ufeff{\r\n  "session_key": "s",\r\n  "message": "hé"\r\n}\r\n'.encode()
    headers = {"Content-Type": "Application/JSON; charset=utf-8"}
    _, lines = await server.call("Chat", saved, headers=headers)
    assert lines[-1]["completion"]["text"] == "hé"
    assert (await server.call("GetAssistant", b"", headers=JSON))[1][0]["name"] == "test"
    zipped, headers = gzip.compress(b'{"sessionKey": "s"}'), JSON | {"content-encoding": "gzip"}
    assert (await server.call("GetSession", zipped, headers=headers))[0] == 200
    assert (await server.call("Chat", gzip.compress(saved), headers=headers))[0] == 200


async def test_what_is_no_call_says_how_to_make_one(serve_web, http, caplog):
    server = await serve_web()
    for media_type in "application/x-www-form-urlencoded", "text/plain", "application/grpc":
        status, [error] = await server.call("Chat", b"{}", headers={"content-type": media_type})
        assert (status, "application/json" in error["message"]) == (415, True)
    assert (await server.call("Chatter"))[0] == 404
    assert (await server.call("Chat", chunked=True))[0] == 411
    async with http.get(f"{server.url}golemd.v1.AssistantService/GetAssistant") as response:
        assert response.status == 405
    async with http.get(f"{server.url}%2e%2e/door.py") as response:
        assert response.status == 404
    assert caplog.records == []


@pytest.mark.filterwarnings("ignore:Sending a large body")
async def test_an_upload_takes_pieces_or_one_json_object(serve_web):
    server = await serve_web()
    data = random.Random(1).randbytes(limits.MIB + 5)
    pieces = pb.UploadBlobRequest(name="a.png", data=data[:9]), pb.UploadBlobRequest(data=data[9:])
    async with server.post("UploadBlob", b"".join(map(frame, pieces)), headers=CONNECT) as response:
        (_, answer), _ = frames(await response.read())
    _, [other] = await server.call("UploadBlob", {"data": base64.b64encode(data).decode()})
    for blob_id in pb.UploadBlobResponse.FromString(answer).blob.id, other["blob"]["id"]:
        _, lines = await server.call("DownloadBlob", {"blobId": blob_id})
        assert b"".join(base64.b64decode(line["data"]) for line in lines) == data


async def test_a_request_past_the_limit_is_refused_from_its_first_bytes(serve_web):
    server = await serve_web()
    prefix = b"\0" + (REQUEST_BYTES + 1).to_bytes(4)
    async with server.post("UploadBlob", prefix, headers=CONNECT) as response:
        [(_, end)] = frames(await response.read())
    assert info_of(json.loads(end)["error"]).reason == "TOO_LARGE"


async def test_both_doors_share_a_limit_and_a_caller_who_leaves_frees_its_part(serve_web, http):
    server = await serve_web(maxStreamsPerTenant=1, metrics_listen="127.0.0.1:0")
    await server.chat()

    async def counted(line):
        async with http.get(f"http://{server.server.metrics_address}/metrics") as response:
            return line in await response.text()

    async with server.post("Watch") as watching:
        await lines_until(watching, "completion")
        with refused("RESOURCE_EXHAUSTED", "TOO_MANY_CALLS"):
            await server.chat()
        assert await server.refusal("Watch") == (429, "resource_exhausted", "TOO_MANY_CALLS")
    await eventually(lambda: counted('code="CANCELLED",method="Watch"} 1.0'))
    assert completion(await server.chat()).text == "hi"


@pytest.mark.parametrize("cancels", [False, True])
async def test_a_lost_connection_cancels_only_if_asked_to(serve_web, cancels):
    gate = asyncio.Event()
    server = await serve_web(ScriptedEngine(["a", gate, "b"]))
    async with server.post("Chat", {"message": "hi", "cancelOnDisconnect": cancels}) as response:
        await lines_until(response, "text")
    if not cancels:
        await server.call("GetAssistant")
        gate.set()
    events = await read_until(server.watch(), "completion")
    assert completion(events).text == ("a" if cancels else "ab")


async def test_a_deadline_ends_a_stream(serve_web):
    server = await serve_web()
    status, [error] = await server.call("Watch", headers={"connect-timeout-ms": "20"})
    assert (status, error["code"]) == (504, "deadline_exceeded")


async def test_a_drain_finishes_running_turns_and_ends_idle_streams(serve_web, http, caplog):
    gate = asyncio.Event()
    server = await serve_web(ScriptedEngine("done", ["a", gate, "b"]))
    await server.chat(session_key="idle")

    async def health(service=""):
        url = f"{server.url}grpc.health.v1.Health/Check"
        async with http.post(url, json={"service": service}) as response:
            return await response.json()

    assert await health() == {"status": "SERVING"}
    assert (await health("nothing"))["code"] == "not_found"
    async with (
        server.post("Watch", {"sessionKey": "idle"}) as idle,
        server.post("Chat", {"message": "hi"}) as running,
    ):
        await lines_until(running, "text")
        stopping = asyncio.create_task(server.server.stop())
        ending = (await lines_until(idle, "callError"))[-1]["callError"]
        assert info_of(ending).reason == "SHUTTING_DOWN"
        assert await health() == {"status": "NOT_SERVING"}
        assert (await server.refusal("Chat", {"message": "late"}))[0] == 503
        gate.set()
        assert (await lines_until(running, "completion"))[-1]["completion"]["text"] == "ab"
    await stopping
    assert caplog.records == []


async def test_a_stalled_caller_does_not_hold_up_the_stop(serve_web, caplog):
    server = await serve_web()
    reader, writer = await asyncio.open_connection(*server.origin[7:].split(":"))
    writer.write(
        b"POST /golemd.v1.AssistantService/UploadBlob HTTP/1.1\r\nHost: localhost\r\n"
        b"Cookie: other=\xff\r\nExpect: 100-continue\r\n"
        b"Content-Type: application/json\r\nContent-Length: 99\r\n\r\n"
    )
    assert await reader.readuntil(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
    await server.server.stop(0)
    assert await reader.read() == b""
    writer.close()
    assert caplog.records == []
