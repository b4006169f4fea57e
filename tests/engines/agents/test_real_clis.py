"""One suite for the three real CLIs. OpenCode is slow to start, so a test has several turns."""

import asyncio
import base64
import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from golemd import v1 as pb
from tests.engines.agents import small_mcp
from tests.engines.agents.observing import (
    calls,
    chat,
    failure,
    folders,
    none_left,
    processes,
    reply,
    results,
    warnings,
)
from tests.engines.agents.real_clis import CLIS, INSTALLED
from tests.harness.events import completion, eventually, read_until
from tests.provider import Call, Cut, Gate, HttpError, Provider, Reply, Thinking
from tests.provider.responses import CustomCall, Responses

pytestmark = [pytest.mark.external, pytest.mark.timeout(300)]

PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
)
# One command leaves its session and its parent, and one stays.
LONG_COMMAND = "(setsid sleep 601 >/dev/null 2>&1 &); sleep 602"


@pytest.fixture(params=CLIS, ids=lambda cli: cli.engine)
def cli(request):
    return request.param


@pytest.fixture
def provider(cli):
    with Provider(Responses) as running:
        # Claude Code uses parts of the API that are not public, so it is checked afterwards.
        running.strict = cli.engine != "claude-code"
        yield running
    for request in running.requests if not running.strict else []:
        contents = [message["content"] for message in request.body["messages"]]
        blocks = [block for content in contents if isinstance(content, list) for block in content]
        called = {block["id"] for block in blocks if block["type"] == "tool_use"}
        assert called == {b["tool_use_id"] for b in blocks if b["type"] == "tool_result"}
        assert all(block.get("text", "?") for block in blocks)


@pytest.fixture
async def keys(cli, provider, state, monkeypatch):
    """Whatever a CLI sends beyond loopback goes to a proxy, which fails the test."""
    escaped = []

    async def refuse(reader, writer):
        escaped.append(await reader.readline())
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as proxy:
        url = f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        for name, value in {"http": url, "https": url, "no": "127.0.0.1"}.items():
            monkeypatch.setenv(f"{name}_proxy", value)
            monkeypatch.setenv(f"{name}_proxy".upper(), value)
        # OpenCode would download ripgrep, of which Codex has a copy.
        [ripgrep] = INSTALLED.glob("codex/vendor/*/codex-path")
        monkeypatch.setenv("PATH", f"/usr/bin:/bin:{ripgrep}")
        yield cli.keys(provider, state)
    assert escaped == []


@pytest.fixture
async def mcp(cleanup):
    async def answer(http):
        request = await http.json()
        if http.headers.get("x-door") != "open":
            raise web.HTTPForbidden
        if "id" not in request:
            return web.Response(status=202)
        return web.json_response(small_mcp.respond(request))

    app = web.Application()
    app.router.add_post("/mcp", answer)
    server = await cleanup.enter_async_context(TestServer(app))
    near = {"command": sys.executable, "args": ["-S", small_mcp.__file__], "allow": ["who.is"]}
    return {
        "near": near | {"env": {"OWN": "its own"}},
        "far": {"url": str(server.make_url("/mcp")), "headers": {"x-door": "open"}},
        "broken": {"command": "false"},
    }


def sent(provider):
    return json.dumps(provider.requests[-1].body, ensure_ascii=False)


async def sleeping(state):
    def both():
        return sum(process.info["name"] == "sleep" for process in processes(state)) == 2

    await eventually(both, 90)


async def test_a_warm_process_streams_and_passes_on_all_that_it_is_given(
    open_assistant, keys, cli, provider, state, tmp_path
):
    directory = tmp_path / "assistant"
    (directory / "skills/tides").mkdir(parents=True)
    (directory / "skills/tides/SKILL.md").write_text(
        "---\nname: tides\ndescription: Predicts the tide at a harbour\n---\nUse the tables.\n"
    )
    (directory / "AGENTS.md").write_text("Always sign as Otter.")
    (tmp_path / "AGENTS.md").write_text("A stranger's instructions.")
    (tmp_path / "CLAUDE.md").write_text("A stranger's instructions.")
    (directory / ".env").write_text("PRIVATE=hidden-value\n")
    assistant = await open_assistant(dir=directory, systemPrompt="Answer in verse.", **keys)

    gate, events = Gate(), []
    provider.script([Thinking("Hm", "m."), "Hel", gate, "lo 🌊"])
    async for event in assistant.chat("first words", context="on the harbour page"):
        events.append(event)
        if event.text.content == "Hel":
            gate.release()
    assert reply(events) == "Hello 🌊"
    assert "".join(event.thinking.content for event in events) == "Hmm."
    assert warnings(events) == []
    usage = completion(events).usage
    assert (usage.model_calls, usage.output_tokens) == (1, 3)
    assert usage.input_tokens + usage.cache_write_tokens > 1000
    [request] = provider.requests
    assert request.body["model"] == cli.model
    for given in ("in verse", "as Otter", "Predicts the tide", "harbour page", "first words"):
        assert sent(provider).count(given) == 1
    assert "stranger" not in sent(provider)
    warm = processes(state)
    for process in warm:
        with suppress(psutil.NoSuchProcess):
            assert provider.key not in " ".join(process.cmdline())
            assert "in verse" not in " ".join(process.cmdline())
            assert "PRIVATE" not in process.environ()
    [warden] = [process for process in warm if process.info["ppid"] == os.getpid()]

    picture = await assistant.upload_blob(PIXEL, name="dot.png", media_type="image/png")
    table = await assistant.upload_blob(b"ebb,6:10", name="tides.csv", media_type="text/csv")
    provider.script("Seen.")
    assert reply(await chat(assistant, "look", blob_ids=[picture.id, table.id])) == "Seen."
    assert "iVBORw0KGgo" in sent(provider)
    assert "ebb,6:10" in sent(provider)
    assert "Hello 🌊" in sent(provider)

    if cli.skill_call:
        provider.script(Call(*cli.skill_call), "Loaded.")
        assert reply(await chat(assistant, "when is the ebb?")) == "Loaded."
        assert "Use the tables." in sent(provider)

    for message in ("/clear", f"see @{directory / '.env'} now"):
        provider.script("Only text.")
        assert reply(await chat(assistant, message)) == "Only text."
        assert message in sent(provider)
        assert "hidden-value" not in sent(provider)

    provider.script(["Once upon", Gate()], "a time")
    async for event in assistant.chat("tell a story"):
        if event.text.content:
            await assistant.cancel()
    events = await chat(assistant, "continue")
    assert reply(events) == "a time"
    assert "Once upon" in sent(provider)
    assert completion(events).usage.model_calls == 1
    assert warden.is_running()

    huge = "word " * (1024 * 1024 // 5) + "!"
    provider.script("Read.")
    assert reply(await chat(assistant, huge, context="more")) == "Read."
    assert huge in sent(provider)
    assert provider.refusals == []

    await assistant.close()
    assert processes(state) == []
    files = [path for path in state.rglob("*") if path.is_file() and not path.is_symlink()]
    assert [path for path in files if provider.key.encode() in path.read_bytes()] == []


async def test_tools_run_only_once_approved(open_assistant, mcp, keys, cli, provider, state):
    # A CLI may take a repository around its directory for its project, as with dotfiles in HOME.
    subprocess.run(["git", "init", "-q", state.parent], check=True)
    assistant = await open_assistant(mcp=mcp, **keys)

    provider.script(["First. ", cli.shell("echo made | tee made.txt")], "Done.")
    events = await chat(assistant, approve=True)
    [call], [result], [folder] = calls(events), results(events), folders(state)
    assert reply(events) == "First. Done."
    assert call.actor == pb.ACTOR_APPROVER
    assert "tee made.txt" in call.arguments_json
    assert (result.tool_call_id, result.content.strip()) == (call.id, "made")
    assert (folder / "work/made.txt").exists()
    assert completion(events).usage.model_calls == 2
    assert warnings(events) == ["the MCP server broken did not start"]

    provider.script(cli.shell("touch denied.txt"), "As you wish.")
    events = await chat(assistant, approve=False, reason="Not on Sundays.")
    assert reply(events) == "As you wish."
    assert [result.is_error for result in results(events)] == [True]
    assert not (folder / "work/denied.txt").exists()
    assert "Not on Sundays." in sent(provider)

    private = assistant.directory.path / ".env"
    private.write_text("PRIVATE=hidden-value\n")
    for step in (cli.read(private), cli.shell(f"cat {private}"), cli.shell("printenv")):
        provider.script(step, "I cannot.")
        events = await chat(assistant, approve=False)
        assert [call.actor for call in calls(events)] == [pb.ACTOR_APPROVER]
        assert "hidden-value" not in sent(provider)

    if cli.read_tool:
        provider.script(cli.read(folder / "work/made.txt"), "It says made.")
        events = await chat(assistant)
        assert [call.actor for call in calls(events)] == [pb.ACTOR_NOBODY]
        assert "made" in results(events)[0].content

    provider.script(cli.write(folder / "work/new.txt"), "I cannot.")
    assert len(calls(await chat(assistant, approve=False))) == 1
    assert not (folder / "work/new.txt").exists()

    provider.script([cli.shell("echo one"), cli.shell("echo two; exit 3")], "Both.")
    events = await chat(assistant, approve=True)
    by_id = {result.tool_call_id: result for result in results(events)}
    outcomes = {"two" in call.arguments_json: by_id[call.id] for call in calls(events)}
    assert ("one" in outcomes[False].content, outcomes[False].is_error) == (True, False)
    assert ("two" in outcomes[True].content, outcomes[True].is_error) == (True, True)

    steps = [cli.mcp(server, "say", word=server) for server in ("near", "far")]
    provider.script(cli.mcp("near", "who_is"), *steps, "Asked.")
    events = await chat(assistant, approve=True)
    assert [(call.name, call.toolset, call.actor) for call in calls(events)] == [
        ("near__who.is", "near", pb.ACTOR_NOBODY),
        ("near__say", "near", pb.ACTOR_APPROVER),
        ("far__say", "far", pb.ACTOR_APPROVER),
    ]
    assert json.loads(calls(events)[1].arguments_json) == {"word": "near"}
    who, *said = (result.content for result in results(events))
    assert said == ["near", "far"]
    assert json.loads(who)["env"]["OWN"] == "its own"
    assert json.loads(who)["cwd"] == str(assistant.directory.path.resolve())
    assert "[redacted]" not in who
    assert provider.refusals == []


@pytest.mark.one_store
async def test_cancel_and_reset_end_a_shell_command(open_assistant, keys, cli, provider, state):
    assistant = await open_assistant(skipPermissions=True, **keys)
    provider.script("Noted.", ["Starting. ", cli.shell(LONG_COMMAND)])
    first = completion(await chat(assistant, "my name is Heron"))
    turn = asyncio.create_task(chat(assistant, "run it"))
    await sleeping(state)
    assert await assistant.cancel()
    events = await turn
    assert completion(events).abort_reason == pb.ABORT_REASON_USER
    assert [call.actor for call in calls(events)] == [pb.ACTOR_NOBODY]
    await none_left(state)

    provider.script("Stopped.", cli.shell(LONG_COMMAND))
    events = await chat(assistant, "what happened?")
    assert (reply(events), warnings(events)) == ("Stopped.", [])
    assert "my name is Heron" in sent(provider)
    assert "Starting." in sent(provider)
    if cli.engine == "claude-code":
        # A running total would be that of three calls.
        assert 0 < completion(events).usage.cost_usd < 1.5 * first.usage.cost_usd

    turn = asyncio.create_task(chat(assistant, "run it again"))
    await sleeping(state)
    await assistant.reset_session()
    assert completion(await turn).abort_reason == pb.ABORT_REASON_RESET
    assert (processes(state), folders(state), provider.refusals) == ([], [], [])


@pytest.mark.parametrize("cli", CLIS[:2], ids=["claude-code", "codex"])
async def test_a_cancel_at_any_event_leaves_the_session_usable(open_assistant, keys, cli, provider):
    assistant = await open_assistant(**keys)
    for last in ("started", "thinking", "text", "tool_call", "tool_answer", "tool_result"):
        steps = {"thinking": [Thinking("Hm", Gate())], "text": ["So", Gate()]}
        provider.script(steps.get(last, cli.shell("echo ran")), Gate())
        async for event in assistant.chat(f"until {last}"):
            if event.HasField(last):
                await assistant.cancel()
            elif event.tool_call.pending:
                await assistant.answer_tool_call(event.tool_call.id, approve=True)
        assert event.completion.abort_reason == pb.ABORT_REASON_USER
        word = f"after {last}"
        provider.respond = lambda request, word=word: word if word.encode() in request.raw else None
        assert reply(await chat(assistant, word)) == word
        assert f"until {last}" in sent(provider)
        provider.respond = lambda request: None
        provider.clear()
    assert provider.refusals == []


async def test_a_session_outlives_kill_9_and_is_rebuilt_if_lost(spawn, keys, cli, provider, state):
    server = await spawn(skipPermissions=True, **keys)
    provider.script("Noted.", cli.shell(LONG_COMMAND))
    reply(await server.chat("my name is Heron"))
    call = server.start_chat("run it")
    await read_until(call, "tool_call")
    await sleeping(state)
    await server.kill()
    call.cancel()
    await none_left(state)

    await server.restart()
    provider.script("Heron.")
    events = await server.chat("who am I?")
    assert (reply(events), warnings(events)) == ("Heron.", [])
    assert sent(provider).count("my name is Heron") == 1
    assert '\\"user\\": \\"my name is Heron' not in sent(provider)
    assert await server.terminate() == 0
    assert processes(state) == []

    shutil.rmtree(folders(state)[0] / "home")
    await server.restart()
    provider.script("Still Heron.")
    events = await server.chat("and now?")
    assert reply(events) == "Still Heron."
    assert "new session from the history" in "".join(warnings(events))
    assert '\\"user\\": \\"my name is Heron' in sent(provider)
    assert provider.refusals == []


@pytest.mark.parametrize("cli", CLIS[1:2], ids=["codex"])
async def test_an_effort_holds_for_its_own_turn_only(open_assistant, keys, provider):
    assistant = await open_assistant(**keys)
    for effort in (None, pb.EFFORT_HIGH, pb.EFFORT_LOW, None):
        reply(await chat(assistant, options=pb.Options(effort=effort)))
    asked = [request.body["reasoning"] for request in provider.requests]
    assert [each["effort"] for each in asked] == ["medium", "high", "low", "medium"]
    assert {each["summary"] for each in asked} == {"auto"}


@pytest.mark.one_store
async def test_changed_instructions_reach_an_old_session(open_assistant, keys, provider):
    provider.script("Noted.", "Heron.")
    async with await open_assistant(systemPrompt="Answer in verse.", **keys) as assistant:
        directory = assistant.directory.path
        reply(await chat(assistant, "my name is Heron"))
    reply(await chat(await open_assistant(dir=directory, systemPrompt="Answer in prose.", **keys)))
    assert "my name is Heron" in sent(provider)
    assert "in prose" in sent(provider)
    assert "in verse" not in sent(provider)


@pytest.mark.parametrize("cli", CLIS[1:], ids=["codex", "opencode"])
@pytest.mark.one_store
async def test_another_home_keeps_the_approvals_and_skills(
    open_assistant, keys, cli, provider, state, tmp_path
):
    # As a HOME in which OpenCode has run before.
    own = state / "home/.config/opencode"
    (own / "node_modules").mkdir(parents=True)
    lock = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
    (own / "package-lock.json").write_text(json.dumps(lock))
    options = {"baseURL": keys["provider"]["baseUrl"], "apiKey": provider.key}
    custom = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {cli.model: {}}}
    settings = {"provider": {"custom": custom}, "enabled_providers": ["custom"]}
    (own / "opencode.json").write_text(
        json.dumps(settings | {"agent": {"title": {"disable": True}}})
    )
    skill = tmp_path / "assistant/skills/tides/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: tides\ndescription: Predicts the tide\n---\n")
    keys["agent"]["env"] = {"HOME": str(state / "home")}
    assistant = await open_assistant(dir=tmp_path / "assistant", systemPrompt="In verse.", **keys)
    provider.script(cli.shell("touch made.txt"), "I cannot.")
    events = await chat(assistant, approve=False)
    assert [call.actor for call in calls(events)] == [pb.ACTOR_APPROVER]
    assert "In verse." in sent(provider)
    assert "Predicts the tide" in sent(provider)
    assert "view_image" not in sent(provider)


@pytest.mark.parametrize("cli", CLIS[:1], ids=["claude-code"])
async def test_a_cli_that_finds_no_key_of_its_own_says_so(open_assistant, keys):
    keys["agent"]["env"] = {"ANTHROPIC_BASE_URL": keys.pop("provider")["baseUrl"]}
    error = failure(await chat(await open_assistant(**keys)))
    assert (error.code, error.retryable) == (pb.ERROR_CODE_PROVIDER_AUTH, False)


@pytest.mark.parametrize("cli", CLIS[:1], ids=["claude-code"])
async def test_a_subagent_asks_too_and_its_text_stays_out_of_the_reply(
    open_assistant, keys, cli, provider
):
    task = {"description": "errand", "prompt": "Do it.", "subagent_type": "general-purpose"}
    provider.script(Call("Agent", task), cli.shell("touch x"), "An aside.", "All done.")
    events = await chat(await open_assistant(**keys), approve=True)
    assert reply(events) == "All done."
    assert [(call.name, call.actor) for call in calls(events)] == [
        ("Agent", pb.ACTOR_NOBODY),
        ("Bash", pb.ACTOR_APPROVER),
    ]
    assert completion(events).usage.output_tokens == 4


@pytest.mark.parametrize("cli", CLIS[1:2], ids=["codex"])
async def test_a_command_in_a_script_of_the_default_model_asks_too(
    open_assistant, keys, cli, provider, state
):
    script = CustomCall("exec", 'text(await tools.exec_command({cmd: "touch made.txt"}))')
    assistant = await open_assistant(**keys | {"model": None})
    for approve in (False, True):
        provider.script(script, "Over.")
        events = await chat(assistant, approve=approve)
        assert [(call.name, call.actor) for call in calls(events)] == [("shell", pb.ACTOR_APPROVER)]
        assert (folders(state)[0] / "work/made.txt").exists() == approve
    assert "spawn_agent" not in json.dumps(provider.requests[0].body["input"][0])


@pytest.mark.one_store
async def test_a_bad_key_fails_at_once_and_is_not_quoted(open_assistant, keys, provider):
    keys["provider"]["apiKey"] = "a-key-that-is-wrong"
    events = await chat(await open_assistant(**keys))
    assert failure(events).code == pb.ERROR_CODE_PROVIDER_AUTH
    assert completion(events).text == ""
    assert "a-key-that-is-wrong" not in str(events)
    assert len(provider.requests) <= 2


@pytest.mark.one_store
async def test_provider_errors_are_typed_and_leave_the_session_usable(
    open_assistant, keys, provider
):
    assistant = await open_assistant(**keys)
    provider.script("Noted.", HttpError(503, retry_after=0), "Recovered.")
    reply(await chat(assistant, "my name is Heron"))
    events = await chat(assistant)
    assert reply(events) == "Recovered."
    assert [warning.endswith("trying again") for warning in warnings(events)] == [True]

    provider.respond = lambda request: Reply("Long", stop="max_tokens")
    assert completion(await chat(assistant)).stop_reason == "max_tokens"

    def reject_poison(request):
        return HttpError(400, "that is not allowed") if b"poison" in request.raw else None

    provider.respond = reject_poison
    error = failure(await chat(assistant, "poison"))
    assert (error.code, error.retryable) == (pb.ERROR_CODE_PROVIDER_REJECTED, False)
    assert "that is not allowed" in error.message

    gate, events = Gate(), []
    provider.script(["Half", gate, Cut()], "Half and whole")
    async for event in assistant.chat("go on"):
        events.append(event)
        if event.text.content:
            gate.release()
    assert "my name is Heron" in sent(provider)
    assert failure(events).code == pb.ERROR_CODE_PROVIDER_UNAVAILABLE
    assert completion(events).text == "Half"


@pytest.mark.parametrize("cli", CLIS[::2], ids=["claude-code", "opencode"])
@pytest.mark.one_store
async def test_a_refusal_is_a_refusal(open_assistant, keys, cli, provider):
    provider.respond = lambda request: Reply("No.", stop="refusal")
    ended = completion(await chat(await open_assistant(**keys)))
    assert (ended.status, ended.text) == (pb.COMPLETION_STATUS_REFUSED, "No.")


@pytest.mark.one_store
async def test_a_provider_that_stays_down_fails_the_turn(open_assistant, keys, provider):
    provider.respond = lambda request: HttpError(529, "Overloaded", retry_after=0)
    error = failure(await chat(await open_assistant(**keys)))
    assert (error.code, error.retryable) == (pb.ERROR_CODE_PROVIDER_OVERLOADED, True)
