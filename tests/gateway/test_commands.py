import re

import pytest

from golemd import v1 as pb
from golemd_server.gateway import notices
from tests.harness.events import eventually

KEY = "mem::dm:c:ann"
FORGOTTEN = "I have forgotten this conversation."
APPROVERS = {"mem": {"approverUserIds": ["ann", "boss"]}}


def call(id="1", arguments='{"path": "a"}'):
    return pb.ToolCall(id=id, name="erase", arguments_json=arguments, actor=pb.ACTOR_APPROVER)


async def answers(bot, key):
    turn = (await bot.server.history(session_key=key))[0].turn_id
    events = [event async for event in bot.server.watch(session_key=key, turn_id=turn)]
    return [
        (e.tool_answer.approved, e.tool_answer.reason) for e in events if e.HasField("tool_answer")
    ]


async def codes(chat, count):
    def found():
        return re.findall(r"/approve\\_(\w+)", " ".join(chat.texts))

    await eventually(lambda: len(found()) == count)
    return found()


async def test_stop_ends_the_reply_and_the_queue_and_keeps_the_text(launch, gate):
    bot = await launch(["So far", gate])
    await bot.chat.say("1")
    await eventually(lambda: bot.asked)
    await bot.chat.say("2")
    for text in ("/stop", "/STOP", "3"):
        await bot.chat.say(text)
    await bot.chat.shows("So far", "Stopped.", "There is nothing to stop.", "3")
    assert bot.asked == ["1", "3"]


async def test_a_stop_from_elsewhere_is_told(launch, gate):
    bot = await launch(gate)
    await bot.chat.say("1")
    await eventually(lambda: bot.asked)
    await bot.server.cancel(session_key=KEY)
    await bot.chat.shows(notices.STOPPED)


async def test_reset_erases_the_session_and_stops_its_turn(launch, gate):
    bot = await launch(["Secret", gate])
    await bot.chat.say("1")
    await eventually(lambda: bot.asked)
    await bot.chat.say("/reset")
    await bot.chat.say("2")
    await bot.chat.shows(FORGOTTEN, "2")
    assert [each.body for each in await bot.server.history(session_key=KEY)] == ["2", "2"]


async def test_in_a_group_only_admins_reset_and_that_drops_what_was_overheard(launch):
    bot = await launch(channels={"mem": {"adminUserIds": "boss, chief"}})
    await bot.chat.say_in_group("overheard")
    await bot.chat.say_in_group("/reset")
    await bot.chat.shows(refusal := "Only an admin of this bot may reset a group's conversation.")
    await bot.chat.say_in_group("@other /reset", sender_id="boss")
    await bot.chat.say_in_group("/reset", sender_id="boss", from_bot=True)
    await bot.chat.say_in_group("@test !reset", sender_id="chief")
    await bot.chat.say_in_group("@test hi")
    await bot.chat.shows(refusal, FORGOTTEN, "hi")
    assert "overheard" not in bot.engine.requests[0].context


async def test_other_text_with_a_slash_goes_to_the_assistant(launch):
    bot = await launch()
    for text in ("/start", "/etc/hosts", "/reset my password"):
        await bot.chat.say(text)
    await bot.finish()
    assert bot.asked == ["/etc/hosts", "/reset my password"]
    assert "/stop stops a reply" in " ".join(bot.chat.texts)


@pytest.mark.parametrize(
    ("channels", "arguments", "why"),
    [
        ({}, "{}", "may not approve"),
        ({"mem": {"approverUserIds": "boss"}}, "{}", "may not approve"),
        (APPROVERS, '{"a": "%s"}' % ("x" * 10_000), "too long"),
    ],
    ids=["nobody is named", "another is named", "too long to show"],
)
async def test_a_call_that_nobody_here_can_approve_is_denied_at_once(
    launch, channels, arguments, why
):
    bot = await launch([call(arguments=arguments), "Done"], channels=channels)
    await bot.chat.say("hi")
    await bot.chat.shows("Done")
    [(approved, reason)] = await answers(bot, KEY)
    assert not approved
    assert why in reason


async def test_named_users_answer_each_call_by_its_code(launch):
    bot = await launch([call("1", '{"a": "\u202e```"}'), call("2"), "Done"], channels=APPROVERS)
    await bot.chat.say_in_group("@test go")
    [first] = await codes(bot.chat, 1)
    assert '````\nerase {"a": "\\u202e```"}\n````' in bot.chat.texts[0]

    await bot.restart()
    await bot.chat.say_in_group(f"/approve_{first}", sender_id="eve")
    await bot.chat.say_in_group(f"/approve_{first}", sender_id="boss", from_bot=True)
    await eventually(lambda: "You may not approve or deny tool calls." in bot.chat.texts)
    assert (await bot.server.session(session_key="mem::group:c:")).state == pb.SESSION_STATE_WAITING

    await bot.chat.say_in_group(f"/approve_{first}", sender_id="boss")
    _, second = await codes(bot.chat, 2)
    await bot.chat.say_in_group(f"/approve {first}")
    await bot.chat.say("/approve")
    await eventually(
        lambda: bot.chat.texts.count("No tool call with that code is waiting here.") == 2
    )
    await bot.chat.say_in_group(f"!deny {second} not that one")
    await bot.finish()
    assert await answers(bot, "mem::group:c:") == [(True, ""), (False, "not that one")]
    assert {"Approved.", "Denied.", "Done"} <= set(bot.chat.texts)
