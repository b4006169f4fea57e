import json
import logging

import pytest
from aiohttp import web

from golemd_server import SetupError
from golemd_server.gateway import notices
from golemd_server.gateway import telegram as adapter
from tests.gateway.fake_telegram import BOT, GROUP, TOKEN, error, rate_limited, shown
from tests.harness.events import eventually

# The SDK warns about an attribute that it reads itself, on every 429.
pytestmark = pytest.mark.filterwarnings("ignore:.*attribute `retry_after` will be of type")


@pytest.fixture
def start(telegram, launch):
    async def start(*scripts, config={}, **keys):  # noqa: B006
        channels = {"telegram": telegram.config(**config)}
        return await launch(*scripts, chat=None, channels=channels, **keys)

    return start


async def settle(telegram, bot):
    await eventually(lambda: not telegram.updates)
    await bot.finish()


def photo(id, side, **fields):
    return {"file_id": id, "file_unique_id": id, "width": side, "height": side, **fields}


async def test_a_direct_message_is_answered_in_html(telegram, start):
    bot = await start("**a<b** [you](tg://user?id=1)\n```py\nx & y\n```")
    sent = telegram.say("😀 run x", entities=[{"type": "code", "offset": 7, "length": 1}])
    await telegram.shows(
        '<b>a&lt;b</b> you\n\n<pre><code class="language-py">x &amp; y</code></pre>'
    )

    [request], [post] = bot.engine.requests, telegram.posts.values()
    assert (request.message, request.request_id) == ("😀 run `x`", str(sent["message_id"]))
    assert request.session_key == "telegram:777:dm:1:1"
    assert json.loads(post["link_preview_options"]) == {"is_disabled": True}


async def test_it_answers_nobody_until_users_are_allowed(telegram, start, caplog):
    caplog.set_level(logging.INFO)
    keys = telegram.config()
    del keys["allowedUserIds"]
    telegram.config = lambda: keys
    bot = await start()
    telegram.say("hi", user=42)
    await settle(telegram, bot)
    assert (bot.asked, telegram.texts) == ([], [])
    assert "answers nobody until allowedUserIds is set" in caplog.text
    assert "ignored user 42" in caplog.text


async def test_it_answers_only_the_allowed_users(telegram, start):
    bot = await start(config={"allowedUserIds": [1]})
    stranger = telegram.say("stranger", user=2, chat=GROUP)
    telegram.say("@golem_bot friend", chat=GROUP, reply_to_message=stranger)
    await settle(telegram, bot)
    assert telegram.texts == ["friend"]
    assert "stranger" not in bot.engine.requests[0].context


async def test_groups_address_it_by_mention_reply_or_command(telegram, start):
    bot = await start()
    own = {"message_id": 900, "date": 1, "chat": GROUP, "from": BOT, "text": "Earlier"}
    topic = own | {"forum_topic_created": {"name": "t", "icon_color": 1}}
    in_topic = {"chat": GROUP, "message_thread_id": 900, "is_topic_message": True}
    telegram.say("@golem_bot2 not you", chat=GROUP)
    telegram.say("/reset@other_bot", chat=GROUP)
    telegram.say(
        "/reset",
        chat=GROUP,
        forward_origin={"type": "hidden_user", "date": 1, "sender_user_name": "x"},
    )
    telegram.say("only in the topic", reply_to_message=topic, **in_topic)
    asked = telegram.say("😀 @Golem_Bot", chat=GROUP)
    telegram.say("a reply", chat=GROUP, reply_to_message=own, message_thread_id=900)
    await telegram.shows("😀", "a reply")
    telegram.say("/stop@golem_bot", **in_topic)
    await settle(telegram, bot)

    first, _, stop = telegram.posts.values()
    assert {each.session_key for each in bot.engine.requests} == {"telegram:777:group:-100:"}
    assert 'It replies to: "Earlier"' in bot.engine.requests[1].context
    assert json.loads(first["reply_parameters"])["message_id"] == asked["message_id"]
    assert (stop["text"], stop["message_thread_id"]) == ("There is nothing to stop.", "900")


async def test_an_update_that_comes_again_after_a_restart_is_not_answered_again(telegram, start):
    bot = await start()
    sent = telegram.say("once")
    await telegram.shows("once")
    await bot.restart()
    telegram.deliver(sent)
    await settle(telegram, bot)
    assert (bot.asked, telegram.texts) == (["once"], ["once"])


async def test_a_long_reply_is_split_by_utf16_units_and_keeps_its_code_whole(telegram, start):
    lines = [f"print('😀😀😀 <{number}>')" for number in range(400)]
    bot = await start("```python\n" + "\n".join(lines) + "\n```")
    telegram.say("hi")
    await settle(telegram, bot)
    assert len(telegram.texts) == 3
    assert all(text.startswith('<pre><code class="language-python">') for text in telegram.texts)
    assert "\n".join(map(shown, telegram.texts)).split("\n") == lines


async def test_streaming_keeps_to_telegrams_rate(telegram, start, gate):
    telegram.enforces_rates = True
    bot = await start(["Hel", gate, *"lo, world"], streaming={"mode": "streaming"})
    telegram.say("hi")
    await telegram.shows("Hel")
    gate.set()
    await bot.finish()
    assert (telegram.texts, telegram.too_fast) == (["Hello, world"], [])
    assert telegram.called("sendChatAction")


async def test_an_edit_that_changes_nothing_visible_is_no_failure(telegram, start, gate):
    bot = await start(
        ["*a*", gate, "\n\n[unused]: https://example.com"], streaming={"mode": "streaming"}
    )
    telegram.say("hi")
    await telegram.shows("<i>a</i>")
    gate.set()
    await bot.finish()
    assert (telegram.texts, len(telegram.called("editMessageText"))) == (["<i>a</i>"], 1)


async def test_markup_that_telegram_refuses_is_sent_as_text(telegram, start):
    await start("**a** <b>")
    telegram.scripted["sendMessage"].append(error(400, "Bad Request: wrong HTTP URL specified"))
    telegram.say("hi")
    await telegram.shows("**a** &lt;b&gt;")


async def test_failures_are_waited_out_and_no_secret_is_logged(telegram, start, caplog):
    caplog.set_level(logging.DEBUG)
    proxy_page = web.Response(status=502, text=f"cannot reach /bot{TOKEN}/getUpdates")
    telegram.scripted["getUpdates"] += [proxy_page, error(409, "Conflict: terminated")]
    telegram.scripted["sendMessage"].append(rate_limited(1))
    await start()
    telegram.say("private words")
    await telegram.shows("private words")
    assert "rate limit is reached; trying again in 1.0 s" in caplog.text
    assert "another program" in caplog.text
    assert "secret" not in caplog.text
    assert "private" not in caplog.text


async def test_a_wrong_token_or_a_webhook_stops_the_start(telegram, start):
    with pytest.raises(SetupError, match=r"Telegram refused the botToken$"):
        await start(config={"botToken": "1:wrong"})
    telegram.webhook = "https://example.com/hook"
    with pytest.raises(SetupError, match="has a webhook"):
        await start()


async def test_an_album_is_one_message_with_its_largest_pictures(telegram, start, monkeypatch):
    async def read(turn):
        blobs = [await turn.blob(id) for id in turn.request.blob_ids]
        turn.text(" ".join(f"{blob.media_type}:{data.decode()}" for blob, data in blobs))

    monkeypatch.setattr(adapter, "_ALBUM_SECONDS", 0.01)
    bot = await start(read, long := "word " * 20_000)
    telegram.files |= {"a": b"first", "b": b"second"}
    telegram.say(photo=[photo("small", 9), photo("a", 99)], media_group_id="g", caption="look")
    telegram.say(photo=[photo("b", 99)], media_group_id="g")
    await telegram.shows("image/jpeg:first image/jpeg:second")
    telegram.say(sticker=None, new_chat_title="nothing to answer")
    telegram.say("a long one")
    await settle(telegram, bot)
    assert bot.asked == ["look", "a long one"]
    assert telegram.uploads == {"reply.md": long.encode()}


async def test_a_file_that_is_too_large_or_gone_is_told(telegram, start, caplog):
    bot = await start()
    telegram.files["gone"] = error(404, "Not Found")
    telegram.say(document={"file_id": "a", "file_unique_id": "a", "file_size": 21 * 2**20})
    telegram.say(document={"file_id": "gone", "file_unique_id": "b"})
    await telegram.shows(notices.too_large(20 * 2**20), notices.NO_DOWNLOAD)
    assert not bot.asked
    assert "HTTP 404" in caplog.text
    assert "secret" not in caplog.text
