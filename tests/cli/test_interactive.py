import pytest

from golemd import v1 as pb
from tests.cli.engines import ESCAPE, Obedient

QUESTION = "Run erase? [y/N/reason]"


@pytest.fixture
def engine():
    return Obedient()


@pytest.fixture
async def server(serve, engine):
    return await serve(engine=engine)


@pytest.fixture
async def screen(terminal, server):
    screen = await terminal("chat", "-a", server.address)
    await screen.expect("Ctrl-D leaves")
    return screen


async def say(screen, keys, reply):
    await screen.expect(">")
    screen.type(f"{keys}\r")
    await screen.expect(reply)


async def test_a_conversation_with_markdown_files_a_paste_and_a_reset(
    screen, server, engine, tmp_path
):
    await say(screen, "work", r"It is here.\x1b]0;owned")
    assert b"\x1b[1mhere" in screen.raw
    assert ESCAPE.encode() not in screen.raw

    (tmp_path / "a b.txt").write_text("alpha")
    await say(screen, "/attach nothing", "cannot attach nothing")
    await say(screen, "/attach 'a b.txt'", "goes with the next message")
    await say(screen, "\x1b[200~one\ntwo\x1b[201~", "two a b.txt=alpha")
    await say(screen, "/rest", "/attach FILE")
    assert engine.messages == ["work", "one\ntwo"]

    await say(screen, "/reset", "erased")
    assert not (await server.stub.GetHistory(pb.GetHistoryRequest())).messages
    await screen.expect(">")
    screen.type("\x04")
    assert await screen.process.wait() == 0


async def test_ctrl_c_cancels_a_reply_or_a_question_and_the_conversation_goes_on(screen):
    for message, shown in [("hang", "waiting"), ("erase", QUESTION), ("hang", "waiting")]:
        await say(screen, message, shown)
        screen.type("\x03")
        await screen.expect("the turn was cancelled")
    await say(screen, "dropped\x03again", "heard again")
    assert "kept" not in screen.text
    assert "^C" not in screen.text


async def test_the_user_approves_denies_or_is_beaten_to_it(screen, server, engine):
    for answer, reply in [("y", "erased"), ("", "kept"), ("not today", "kept")]:
        await say(screen, "erase", 'approval: erase {"all": true}')
        await screen.expect(QUESTION)
        screen.type(f"{answer}\r")
        await screen.expect(reply)
    await screen.expect("not today")

    await say(screen, "erase later", "soon")
    screen.type("y\r")
    engine.go.set()
    await screen.expect(QUESTION)
    denial = pb.AnswerToolCallRequest(tool_call_id="1", approve=False, reason="from elsewhere")
    assert (await server.stub.AnswerToolCall(denial)).accepted
    await screen.expect("kept")
    await say(screen, "still there", "heard still there")
