import asyncio
import re

import pytest
from playwright.async_api import expect

from golemd import v1 as pb
from golemd_server import EngineError
from golemd_server.testing import ScriptedEngine
from tests.harness.events import eventually, read_until
from tests.harness.proxy import Proxy

pytestmark = pytest.mark.external

HOSTILE = """\
<img src="URL/a" onerror="window.ran = 1"><script>window.ran = 1</script><b>bold?</b>

![secret](URL/b) [click](javascript:window.ran=1) [data](data:text/html,x) [here](#session=x)
"""
HOLDS_A_SLOT = "navigator.locks.query().then(({ held }) => held.length > 0)"
# How many parts a reply has gained at each change of the page.
COUNT_GAINS = """
window.gains = [];
let had = 0;
new MutationObserver(() => {
  const has = document.querySelectorAll(".reply details").length;
  gains.push(has - had);
  had = has;
}).observe(document, { childList: true, subtree: true });
"""
COPY = "node => { getSelection().selectAllChildren(node); return getSelection().toString() }"
# Headless Chromium never hides a tab.
SET_HIDDEN = """(value) => {
  Object.defineProperty(document, "hidden", { value, configurable: true });
  document.dispatchEvent(new Event("visibilitychange"));
}"""


def asks(name, arguments="{}"):
    return pb.ToolCall(id=name, name=name, arguments_json=arguments, actor=pb.ACTOR_APPROVER)


async def test_a_reply_streams_as_markdown_and_outlasts_a_reload_in_two_tabs(serve_web, tabs):
    gate = asyncio.Event()
    tool = pb.ToolCall(id="1", name="lookup"), pb.ToolResult(tool_call_id="1", content="found")
    rest = ["**two**\n\n| a |\n|--:|\n| 1 &amp; 2 |\n\n```\n<x>\n```"]
    script = [pb.Thinking(content="pondering"), "é🙂 *one*", *tool, "then ", gate, *rest]
    server = await serve_web(ScriptedEngine(script))
    first, second = await tabs.open(server.url), await tabs.open(server.url)
    await first.send("Hello")
    await expect(first.texts).to_have_text(["é🙂 one", "then"])
    await first.box.fill("a draft")
    await first.page.reload()
    await expect(first.spoken).to_have_text("test is replying.")
    gate.set()
    for tab in first, second:
        await expect(tab.texts).to_have_text(["é🙂 one", "then twoa1 & 2<x>"])
        await expect(tab.texts.locator("em, strong, td.right, pre")).to_have_count(4)
        await expect(tab.messages.locator(".user p")).to_have_text(["Hello"])
        await expect(tab.spoken).to_contain_text("test: é🙂 *one*then **two**")
    await expect(first.box).to_have_value("a draft")
    for summary, content in ("Thinking", "pondering"), ("lookup", "found"):
        await first.messages.get_by_text(summary).click()
        await expect(first.messages.get_by_text(content)).to_be_visible()


@pytest.mark.one_store
async def test_markdown_drawn_piece_by_piece_ends_as_if_drawn_whole(serve_web, tabs):
    steps = {
        "# Top\r\n\r\nsee [link]\n\n- a\n\n": "Topsee [link]a",
        "- b\n\n```\nx\n\ny\n\n": "Topsee [link]abx y",
        "z\n```\nhead\n| c |\n|-": "Topsee [link]abx y z headc",
        "x\n\none\ntwo\nthree": "Topsee [link]abx y z head| c ||-xonetwothree",
        "\n\n[link]: http://127.0.0.1/\n": "Topsee linkabx y z head| c ||-xonetwothree",
    }
    gates = [asyncio.Event() for _ in steps]
    script = [each for pair in zip(steps, gates, strict=True) for each in pair]
    server = await serve_web(ScriptedEngine(script))
    following, loading = await tabs.open(server.url), await tabs.open(server.url)
    await following.send("Hello")
    for gate, text in zip(gates, steps.values(), strict=True):
        await expect(following.texts).to_have_text([text])
        await loading.page.reload()
        assert await following.texts.inner_html() == await loading.texts.inner_html()
        gate.set()


@pytest.mark.one_store
async def test_a_reply_of_many_parts_is_drawn_a_little_at_a_time_to_its_end(serve_web, tabs):
    words = [f"é🙂{number}" for number in range(600)]

    async def write(turn):
        for word in words:
            turn.text(word)
            turn.thinking(f"about {word}")

    server = await serve_web(ScriptedEngine([write, "The end"]))
    await tabs.context.add_init_script(COUNT_GAINS)
    # Steps grow when frames are slow, as they are on a busy machine.
    await tabs.context.add_init_script("performance.now = () => 0")
    tab = await tabs.open(server.url)
    await tab.send("Hello")
    await expect(tab.spoken).to_contain_text("test: é🙂0")
    expected = "".join(f"{word}Thinkingabout {word}" for word in words)
    for _ in "streamed", "loaded":
        reply = tab.messages.locator(".reply[aria-busy=false]")
        assert await reply.text_content() == f"test{expected}The end"
        await expect(tab.texts.last).to_be_in_viewport()
        assert max(await tab.page.evaluate("gains")) < 100
        await tab.page.reload()


@pytest.mark.parametrize("word", ["語😀é ", "日本語", "Go on. ", "a **b** c ", "line\n"])
@pytest.mark.one_store
async def test_a_very_long_paragraph_is_drawn_in_boxes_and_copied_whole(serve_web, tabs, word):
    text = word * (30_000 // len(word)) + "end"
    server = await serve_web(ScriptedEngine(text))
    tab = await tabs.open(server.url)
    await tab.send("Hello")
    await expect(tab.spoken).to_contain_text("test: ")
    paragraph = tab.texts.locator("p")
    assert await paragraph.evaluate(COPY) == text.replace("**", "")
    lengths = list(map(len, await paragraph.locator(".run").all_text_contents()))
    assert max(lengths) < 5000


@pytest.mark.one_store
async def test_more_tabs_than_connections_all_follow_and_can_still_stop(serve_web, tabs):
    gate = asyncio.Event()
    server = await serve_web(ScriptedEngine(["one", gate, " two", asyncio.Event()]))
    opened = [await tabs.open(server.url) for _ in range(7)]
    await opened[-1].send("Hello")
    for text in "one", "one two":
        for tab in opened:
            await expect(tab.texts).to_have_text([text])
        gate.set()
    await opened[0].button("Stop").click()
    for tab in opened:
        await expect(tab.messages.get_by_text("Stopped.", exact=True)).to_be_visible()


async def test_a_hidden_tab_holds_no_stream_and_catches_up_when_shown(serve_web, tabs):
    server = await serve_web(maxStreamsPerTenant=1)
    for number in range(50):
        await server.chat(str(number))
    tab = await tabs.open(server.url)
    await expect(tab.texts).to_have_count(50)
    await eventually(lambda: tab.page.evaluate(HOLDS_A_SLOT))
    await tab.page.evaluate(SET_HIDDEN, True)

    async def chat_is_admitted():
        return (await server.call("Chat", {"message": "meanwhile"}))[0] == 200

    async def slot_is_free():
        return not await tab.page.evaluate(HOLDS_A_SLOT)

    await eventually(slot_is_free)
    await eventually(chat_is_admitted)
    await tab.page.evaluate(SET_HIDDEN, False)
    await expect(tab.texts).to_have_text([*map(str, range(1, 50)), "meanwhile"])
    await expect(tab.texts.last).to_be_in_viewport()
    await tab.button("Show earlier messages").click()
    await expect(tab.texts).to_have_count(51)


async def test_tool_calls_are_approved_and_denied_from_the_keyboard(serve_web, tabs):
    exact = '{"amount":12345678901234567890,"to":"a\u202eb, c"}'
    server = await serve_web(ScriptedEngine([asks("pay", exact), asks("erase"), "Done"]))
    tab = await tabs.open(server.url)
    keys = tab.page.keyboard
    await expect(tab.box).to_be_focused()
    await keys.type("Go\n")
    await expect(tab.spoken).to_have_text("test asks to run pay.")
    shown = await tab.messages.locator("pre").inner_text()
    assert shown == '{\n  "amount": 12345678901234567890,\n  "to": "a\\u{202e}b, c"\n}'
    for key in "Shift+Tab", "Shift+Tab", "Enter":
        await keys.press(key)
    await expect(tab.spoken).to_have_text("test asks to run erase.")
    await expect(tab.box).to_be_focused()
    await tab.page.get_by_label("Reason").fill("too risky")
    for key in "Tab", "Enter":
        await keys.press(key)
    events = await read_until(server.watch(), "completion")
    answers = [each.tool_answer for each in events if each.HasField("tool_answer")]
    assert [(each.approved, each.reason) for each in answers] == [(True, ""), (False, "too risky")]
    await expect(tab.button("Approve")).to_have_count(0)


async def test_text_is_never_markup_and_loads_nothing(serve_web, tabs):
    engine = ScriptedEngine()
    server = await serve_web(engine, name="<i>bot</i>")
    # The console's own origin, which its content policy would allow.
    text = HOSTILE.replace("URL", f"{server.origin}/bait")
    result = pb.ToolResult(tool_call_id="1", content=text)
    deep = "*a " * 5000 + "b" + " a*" * 5000
    parts = pb.Thinking(content=text), pb.ToolCall(id="1", name="<b>t</b>"), result
    engine.scripts.append([text, *parts, deep, EngineError(pb.ERROR_CODE_INTERNAL, text)])
    requested = []
    tabs.context.on("request", lambda request: requested.append(request.url))
    tab = await tabs.open(f"{server.url}#session=%3Cb%3Ekey%3C/b%3E")
    await tab.send(text)
    await expect(tab.messages.locator(".problem")).to_contain_text("<script>")
    await expect(tab.messages.locator(".user p")).to_have_text(text)
    await expect(tab.texts.first).to_contain_text("<b>bold?</b>")
    await expect(tab.page.get_by_role("heading", level=1)).to_have_text("<b>key</b>")
    await expect(tab.page.locator("body script, b, i, main img")).to_have_count(0)
    links = await tab.messages.get_by_role("link").evaluate_all("all => all.map(a => a.href)")
    assert f"{server.origin}/bait/b" in links
    assert all(link.startswith(f"{server.origin}/bait/") for link in links)
    assert await tab.page.evaluate("window.ran") is None
    assert not [url for url in requested if "bait" in url]


async def test_a_file_is_attached_named_and_saved_again(serve_web, tabs, tmp_path):
    engine = ScriptedEngine("Got it")
    server = await serve_web(engine)
    files = [tmp_path / "résumé.html", tmp_path / "other.txt"]
    for file in files:
        file.write_bytes(bytes(range(256)) * 9000)
    tab = await tabs.open(server.url)
    async with tab.page.expect_file_chooser() as choosing:
        await tab.button("Attach files").click()
    await (await choosing.value).set_files(files)
    await tab.button("Remove other.txt").click()
    await tab.button("Send").click()
    await expect(tab.texts).to_have_text(["Got it"])
    assert len(engine.requests[0].blob_ids) == 1
    await tab.page.reload()
    async with tab.page.expect_download() as downloading:
        await tab.button("Save résumé.html").click()
    saved = await (await downloading.value).path()
    assert saved.read_bytes() == files[0].read_bytes()


async def test_sessions_are_listed_found_started_and_reset(serve_web, tabs):
    server = await serve_web()
    await server.chat("from elsewhere", session_key="a/b #1&é")
    tab = await tabs.open(server.url)
    await tab.button("New session").click()
    await expect(tab.page).to_have_url(re.compile("#session=chat-"))
    await tab.send("in a new one")
    await expect(tab.texts).to_have_text(["in a new one"])
    await tab.sessions.get_by_role("searchbox").fill("a/")
    await expect(tab.sessions.get_by_role("listitem")).to_have_count(1)
    await tab.sessions.get_by_role("link", name="a/b #1&é").click()
    await expect(tab.texts).to_have_text(["from elsewhere"])
    await tab.button("Reset").click()
    await tab.page.keyboard.press("Enter")
    await expect(tab.page.get_by_role("dialog")).to_be_hidden()
    assert len(await server.history(session_key="a/b #1&é")) == 2
    await tab.button("Reset").click()
    await tab.button("Erase").click()
    await expect(tab.messages).to_contain_text("Talk to test")
    assert await server.history(session_key="a/b #1&é") == []
    await tab.page.go_back()
    await expect(tab.texts).to_have_text(["in a new one"])


async def test_a_refused_message_stays_in_the_box_and_an_outage_heals(serve_web, tabs, cleanup):
    gate = asyncio.Event()
    server = await serve_web(ScriptedEngine(["one", gate, " two"]), maxQueuePerSession=0)
    proxy = await cleanup.enter_async_context(Proxy(server.origin.removeprefix("http://")))
    tab = await tabs.open(f"http://{proxy.address}/")
    await tab.send("first")
    await tab.box.fill("second")
    await tab.box.press("Enter")
    await expect(tab.alert).to_contain_text("maxQueuePerSession")
    await expect(tab.texts).to_have_text(["one"])
    proxy.cut()
    gate.set()
    await expect(tab.texts).to_have_text(["one two"])
    await tab.box.press("Enter")
    await expect(tab.texts).to_have_text(["one two", "second"])
    await expect(tab.alert).to_have_text("")


async def test_a_token_is_asked_for_and_a_user_gets_their_own_sessions(serve_web, tabs):
    server = await serve_web(auth={"tokens": [{"token": "right", "user": "ann"}]})
    tab = await tabs.open(server.url)
    await tab.sign_in("wrong")
    await expect(tab.alert).to_have_text("The token is not known.")
    assert await tab.accessibility_faults() == []
    await tab.sign_in(" right ")
    await expect(tab.page.get_by_role("heading", level=1)).to_have_text("ann/default")
    await tab.send("Hello")
    await tab.page.reload()
    await expect(tab.texts).to_have_text(["Hello"])
    await tab.button("Sign out").click()
    await expect(tab.page.get_by_label("Token")).to_be_focused()


@pytest.mark.one_store
async def test_it_is_accessible_in_light_and_dark_and_fits_a_phone(serve_web, tabs):
    wide = f"# Title\n\n{'w' * 300}\n\n```\n{'c' * 300}\n```\n\n{'|head' * 30}\n{'|-' * 30}\n"
    server = await serve_web(ScriptedEngine([pb.Thinking(content="hm"), wide, asks("pay")]))
    tab = await tabs.open(f"{server.url}#session={'k' * 200}")
    await tab.send("u" * 300)
    await expect(tab.button("Approve")).to_be_in_viewport()
    for scheme in "light", "dark":
        await tab.page.emulate_media(color_scheme=scheme)
        assert await tab.accessibility_faults() == []
    await tab.page.set_viewport_size({"width": 320, "height": 640})
    for part in tab.page.locator("html"), tab.messages:
        assert await part.evaluate("box => box.scrollWidth") == 320
    await expect(tab.sessions).to_be_hidden()
    await tab.button("Sessions").click()
    await tab.button("New session").click()
    await expect(tab.sessions).to_be_hidden()
    await expect(tab.messages).to_contain_text("Talk to test")
