import asyncio
import io
import logging
import subprocess
import sys

import grpc
import pytest

from golemd import CallError, Client, EventGroup, TurnError
from golemd import v1 as pb
from golemd_server.errors import EngineError
from golemd_server.testing import ScriptedEngine
from tests.clients.python.reading import collect, until
from tests.harness.events import completion, eventually, kind, kinds, text


async def test_a_client_chats_cancels_resets_and_checks_health(serve, connect):
    client = connect(await serve(ScriptedEngine("Hello", ["So", asyncio.Event()])))
    assert await client.is_serving()
    assert await client.ask("Hi", "s") == "Hello"

    chat = client.chat("More", "s")
    events = await until(chat, "text")
    assert (await client.get_session("s")).running_turn.turn_id == events[0].turn_id
    assert await client.cancel("s")
    assert completion(events + await collect(chat)).abort_reason == pb.ABORT_REASON_USER
    assert not await client.cancel("s", turn_id=events[0].turn_id)
    assert [m.body for m in (await client.history("s")).messages] == ["Hi", "Hello", "More", "So"]
    assert [s.session_key for s in (await client.list_sessions()).sessions] == ["s"]

    await client.reset_session("s")
    assert not (await client.full_history("s")).messages


async def test_one_off_calls_reach_the_model(serve, connect, provider):
    client = connect(await serve(**provider.config("anthropic")))
    provider.script("Four")
    question = [pb.Message(body="Two and two?")]

    assert (await client.complete(messages=question)).text == "Four"
    assert (await client.count_tokens(messages=question)).input_tokens > 0
    assert (await client.get_assistant()).engine == "anthropic"


async def test_keywords_and_the_transform_shape_the_request(serve, connect):
    def transform(request):
        request.user_id = "ada"
        request.request_id = ""

    engine = ScriptedEngine()
    client = connect(await serve(engine), transform=transform)
    await client.ask(
        "a\ud83d\ude00\ud83d\0",
        payload=lambda: {"big": 2**70, "odd": "\udc00"},
        task=pb.TASK_COMPLEX,
        options={"max_tokens": 9},
    )

    [request] = engine.requests
    assert request.message == "a😀\ufffd\0"
    assert request.payload_json == '{"big": 1180591620717411303424, "odd": "\ufffd"}'
    assert (request.user_id, request.task) == ("ada", pb.TASK_COMPLEX)
    assert request.options.max_tokens == 9
    assert request.request_id


async def test_a_refused_call_raises_its_status_and_error_info(serve, connect):
    client, calls = connect(await serve()), []
    with pytest.raises(CallError, match="INVALID_ARGUMENT: session_key") as caught:
        await client.ask("Hi", "k" * 600, on_error=calls.append, on_end=lambda: calls.append("end"))

    error = caught.value
    assert (error.status, error.reason) == (grpc.StatusCode.INVALID_ARGUMENT, "TOO_LARGE")
    assert error.info.domain == "golemd"
    assert error.metadata == {"field": "session_key", "limit": "512"}
    assert calls == [error, "end"]


async def test_ask_raises_when_the_turn_fails(serve, connect):
    failure = EngineError(pb.ERROR_CODE_PROVIDER_OVERLOADED, "too busy")
    client = connect(await serve(ScriptedEngine(["So", failure])))
    with pytest.raises(TurnError, match="FAILED: too busy") as caught:
        await client.ask("Hi")
    assert caught.value.completion.text == "So"


async def test_a_request_that_a_limit_refuses_ends_like_any_turn(serve, connect):
    client = connect(await serve(ScriptedEngine(asyncio.Event())))
    running = client.chat("one")
    await until(running, "started")

    events = await collect(client.chat("two", on_busy=pb.ON_BUSY_REJECT))
    assert kinds(events) == ["error", "completion"]
    await running.aclose()


async def test_listeners_hear_their_kinds_and_one_that_raises_disturbs_nothing(
    serve, connect, caplog
):
    script = [
        pb.Process(id="p", name="step"),
        pb.Process(id="p", name="step", ended=True),
        pb.ToolCall(id="c", name="look"),
        pb.ToolResult(tool_call_id="c"),
        "Hi",
        EngineError(pb.ERROR_CODE_INTERNAL, "no"),
    ]
    heard = {f"on_{group.name.lower()}": [] for group in EventGroup}
    listeners = {name: events.append for name, events in heard.items()}
    client = connect(await serve(ScriptedEngine(script)), **listeners)
    texts, calls = asyncio.Queue(), []
    client.on("text", lambda event: 1 / 0)
    client.on("text", texts.put)
    client.on("text", calls.append)()

    events = await collect(
        client.chat(
            "Go",
            on_start=lambda: calls.append("start"),
            on_event=calls.append,
            on_end=lambda: calls.append("end"),
        )
    )

    assert calls == ["start", *events, "end"]
    assert (await texts.get()).text.content == "Hi"
    assert "ZeroDivisionError" in caplog.text
    assert {name: list(map(kind, events)) for name, events in heard.items()} == {
        "on_run_init": ["accepted"],
        "on_message": ["started", "text", "completion"],
        "on_tool_call": ["tool_call", "tool_result"],
        "on_process": ["process", "process"],
        "on_run_done": ["completion"],
        "on_run_error": ["error"],
    }


class FakeClock:
    time = 0.0

    def now(self):
        return self.time

    async def sleep(self, seconds):
        self.time += seconds


async def test_paced_text_comes_a_word_at_a_time_with_true_cursors(serve, connect):
    clock = FakeClock()
    client = connect(await serve(ScriptedEngine("one  twö\nthree ")), clock=clock)
    timed = [(event, clock.time) async for event in client.chat("Hi", pace=2)]
    words = [(event, time) for event, time in timed if kind(event) == "text"]

    assert [(event.text.content, time) for event, time in words] == [
        ("one", 0),
        ("  twö", 2),
        ("\nthree", 4),
        (" ", 6),
    ]
    second = words[1][0]
    rest = client.watch(after_sequence=second.sequence, turn_id=second.turn_id)
    assert text(await collect(rest)) == "\nthree "


async def test_leaving_the_loop_ends_the_call(serve, connect):
    server = await serve(ScriptedEngine(["So", asyncio.Event()]))
    async for event in connect(server).chat("Hi", cancel_on_disconnect=True):
        if event.HasField("text"):
            break

    async def is_cancelled():
        return (await server.history())[-1].state == pb.MESSAGE_STATE_CANCELLED

    await eventually(is_cancelled)


async def test_closing_the_client_ends_its_streams_with_an_error(serve, connect):
    client = connect(await serve(ScriptedEngine(asyncio.Event())))
    chat = client.chat("Hi")
    await until(chat, "started")
    reader = asyncio.create_task(collect(chat))
    await client.get_assistant()

    await client.close()
    with pytest.raises(CallError, match="the client is closed"):
        await reader
    with pytest.raises(CallError, match="the client is closed"):
        await client.cancel()


async def test_files_go_up_and_come_down_whole(serve, connect, tmp_path):
    client = connect(await serve())
    data = bytes(range(256)) * 20_000
    (tmp_path / "photo.png").write_bytes(data)

    blob = await client.upload_file(tmp_path / "photo.png", "s")
    assert (blob.name, blob.media_type, blob.size) == ("photo.png", "image/png", len(data))
    assert await client.download_file(blob.id, "s") == (blob, data)

    note = await client.upload_file(io.BytesIO(b"note"), "s", name="a.txt")
    await client.ask("See", "s", blob_ids=[note.id], reset=True)
    assert await client.download_file(note.id, "s") == (note, b"note")


async def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(2**36)
    with pytest.raises(CallError, match="over its limit of 33,554,432 bytes"):
        await Client(f"unix:{tmp_path}/none").upload_file(tmp_path / "huge")


async def test_the_debug_log_has_events_but_no_text_or_key(serve, connect, caplog):
    caplog.set_level(logging.WARNING, "golemd")  # Restores the level afterwards.
    caplog.handler.setLevel(logging.DEBUG)
    await connect(await serve(), debug=True, api_key="sesame").ask("private words")
    assert "completion at" in caplog.text
    assert "private" not in caplog.text and "sesame" not in caplog.text


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Client("http://127.0.0.1:1"), "HOST:PORT"),
        (lambda: Client(api_key="two\nlines"), "authorization header must be printable"),
        (lambda: Client(metadata={"a b": "c"}), "not a valid name"),
        (lambda: Client().on("txet", print), "'txet' is not one of accepted"),
        (lambda: Client().chat("Hi", sesion="s"), "'sesion'"),
        (lambda: Client().chat("Hi", payload=float("nan")), "not JSON compliant"),
    ],
)
def test_a_mistake_is_named_at_once(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


def test_the_message_types_load_no_grpc():
    code = "import sys, golemd.v1; from golemd import Conversation; print('grpc' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
