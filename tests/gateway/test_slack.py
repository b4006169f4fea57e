import logging

import pytest
from aiohttp import web

from golemd import v1 as pb
from golemd_server import SetupError
from golemd_server.gateway import notices
from golemd_server.gateway import slack as adapter
from tests.gateway.fake_slack import FakeSlack, error, rate_limited
from tests.harness.events import eventually


@pytest.fixture
def start(slack, launch):
    async def start(*scripts, config={}, **keys):  # noqa: B006
        return await launch(*scripts, chat=None, channels={"slack": slack.config(**config)}, **keys)

    return start


def file(id, **fields):
    return {"id": id, "name": f"{id}.txt", "mimetype": "text/plain", **fields}


async def test_a_direct_message_is_answered_in_mrkdwn_that_pings_nobody(slack, start):
    bot = await start("**Hi** <!channel> <@UANN> [x](https://example.com)")
    sent = await slack.say("a &lt; b &amp;amp; <mailto:a@example.com|a@example.com> <#C1|news>")
    await slack.shows("*Hi* &lt;!channel&gt; &lt;@UANN&gt; <https://example.com|x>")
    await bot.finish()

    [request], [post] = bot.engine.requests, slack.posts.values()
    assert request.message == "a < b &amp; a@example.com #news"
    assert (request.session_key, request.request_id) == ("slack:T1.UBOT:dm:D1:UANN", sent["ts"])
    assert '"Ann"' in request.context
    assert (post["channel"], post["parse"]) == ("D1", "none")
    assert not any(post[key] for key in ("link_names", "unfurl_links", "unfurl_media"))


async def test_a_mention_is_answered_once_and_a_thread_in_its_thread(slack, start):
    bot = await start("In the channel", "In the thread")
    await slack.say("overheard", "C1", "UBOB")
    await slack.say("<@UBOT> has joined", "C1", subtype="channel_join")
    sent = await slack.say("<@UBOT> hi <@UBOB>", "C1")
    await slack.event(sent, retry_attempt=1, retry_reason="timeout")
    await slack.shows("In the channel")
    await slack.say("<@UBOT>", "C1", thread_ts=(parent := next(iter(slack.posts))))
    await bot.finish()

    top, threaded = bot.engine.requests
    assert bot.asked == ["hi @UBOB", "@golem"]
    assert '"Bob": "overheard"' in top.context
    assert 'It replies to: "In the channel"' in threaded.context
    assert threaded.session_key == f"slack:T1.UBOT:group:C1:{parent}"
    assert [post.get("thread_ts") for post in slack.posts.values()] == [None, parent]


async def test_it_never_answers_itself_and_answers_other_bots_only_so_often(slack, start):
    bot = await start(groupChat={"groupPolicy": "always", "maxTurns": 3})
    await slack.say("person", "C1")
    await slack.shows("person")
    for number in range(4):
        await slack.say(f"bot {number}", "C1", None, bot_id="BOTHER", subtype="bot_message")
    await bot.finish()
    assert slack.texts == ["person", "bot 0", "bot 1"]


async def test_a_slash_command_works(slack, start):
    await start()
    command = {"command": "/reset", "text": "", "channel_id": "D1", "user_id": "UANN"}
    await slack.envelope("slash_commands", command | {"trigger_id": "1.2.abc"})
    await slack.shows("I have forgotten this conversation.")


async def test_a_streamed_reply_is_split_within_the_byte_limit_of_an_update(slack, start, gate):
    bot = await start(["語", gate, "語&" * 600], streaming={"mode": "streaming"})
    await slack.say("hi")
    await slack.shows("語")
    slack.scripted["chat.update"].append(rate_limited())
    gate.set()
    await bot.finish()
    assert "".join(slack.texts) == "語" + "語&amp;" * 600
    assert len(slack.texts) == 2
    assert slack.called("chat.update")[-1]["parse"] == "none"


async def test_writes_keep_to_slacks_rates(slack, start, gate):
    slack.enforces_rates = True
    bot = await start(["a", gate, "b"], ["c", gate, "d"], "e", streaming={"mode": "streaming"})
    await slack.say("1", "D1")
    await slack.shows("a")
    await slack.say("2", "D2", "UBOB")
    await slack.shows("a", "c")
    await slack.say("3", "D1")
    gate.set()
    await bot.finish()
    assert (slack.texts, slack.too_fast) == (["ab", "cd", "e"], [])


async def test_rate_limits_and_outages_are_waited_out(slack, start, caplog):
    for method in ("auth.test", "apps.connections.open", "users.info"):
        slack.scripted[method].append(rate_limited())
    bot = await start()
    slack.scripted["chat.postMessage"] += [rate_limited(1), web.Response(status=502, text="down")]
    await slack.say("hi")
    await bot.finish()
    assert slack.texts == ["hi"]
    assert "chat.postMessage: ratelimited; trying again in 1.0 s" in caplog.text


async def test_a_post_that_slack_refuses_is_logged_with_the_cause(slack, start, caplog):
    bot = await start()
    slack.scripted["chat.postMessage"].append(error("not_in_channel"))
    await slack.say("hi")
    await bot.finish()
    assert len(slack.called("chat.postMessage")) == 1
    assert "not_in_channel" in caplog.text


async def test_it_reconnects_and_logs_no_secret(slack, start, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    await start()
    await slack.socket.send_json({"type": "disconnect", "reason": "refresh_requested"})
    await eventually(lambda: slack.connections == 2)
    await slack.say("private words")
    await slack.shows("private words")

    monkeypatch.setattr(adapter, "_CONNECT_SECONDS", 2)
    expired = {"ok": True, "url": f"{slack.url}/link?ticket=expired-secret"}
    slack.scripted["apps.connections.open"].append(web.json_response(expired))
    await slack.socket.close()
    await eventually(lambda: slack.connections >= 3)
    await slack.say("again")
    await slack.shows("private words", "again")
    assert "Slack: Failed to connect" in caplog.text
    assert "secret" not in caplog.text
    assert "private" not in caplog.text


@pytest.mark.parametrize(("key", "token"), [("botToken", "xoxb-2"), ("appToken", "xapp-2")])
async def test_a_wrong_token_stops_the_start(start, key, token):
    with pytest.raises(SetupError, match=f"channels.slack cannot start: .*{key}: invalid_auth$"):
        await start(config={key: token})


async def test_files_pass_through_both_ways(slack, start):
    async def read(turn):
        blob, data = await turn.blob(*turn.request.blob_ids)
        turn.text(f"{blob.name} {data.decode()}")

    bot = await start(read, long := "word " * 20_000)
    slack.files["F1"] = b"content"
    slack.scripted["files.info"].append(rate_limited())
    await slack.say("", subtype="file_share", files=[file("F1"), file("F2", is_external=True)])
    await slack.shows("F1.txt content")
    await slack.say("a long one")
    await bot.finish()
    assert slack.uploads == {"reply.md": long.encode()}
    assert slack.called("files.completeUploadExternal")[0]["channel_id"] == "D1"


async def test_a_file_is_fetched_only_from_slack_and_within_the_limit(slack, start, cleanup):
    bot = await start()
    other = await cleanup.enter_async_context(FakeSlack())
    other.files["F"] = b"would be served to anyone with the token"
    slack.file_urls["elsewhere"] = f"{other.url}/files-pri/F"
    slack.files["moved"] = web.Response(
        status=302, headers={"Location": f"{slack.url}/files-pri/F"}
    )
    slack.files["F"] = b"x"
    slack.files["huge"] = bytes(2**25 + 1)
    for id in ("elsewhere", "moved", "huge"):
        await slack.say("look", files=[file(id, size=1)])
    await slack.shows(notices.NO_DOWNLOAD, notices.NO_DOWNLOAD, notices.too_large(2**25))
    assert not bot.asked


async def test_an_approval_is_asked_for_in_words_that_slack_lets_through(slack, start):
    call = pb.ToolCall(id="1", name="erase", arguments_json="{}", actor=pb.ACTOR_APPROVER)
    await start([call, "Done"], config={"approverUserIds": ["UANN"]})
    await slack.say("go")
    [question] = await eventually(lambda: slack.texts)
    assert question.startswith("May I run this?\n\n```\nerase {}\n```\n\nReply !approve_")
    await slack.say(question.split()[-3])
    await eventually(lambda: {"Approved.", "Done"} <= set(slack.texts))
