"""What an agent engine needs in order to start, and what it lets a CLI see."""

import os
from pathlib import Path

import pytest

from golemd import v1 as pb
from golemd_server.errors import RequestError, SetupError
from tests.engines.agents.observing import chat, facts, failure, folders
from tests.harness.events import completion

TENANTS = {"tokens": [{"token": f"{name}-token" * 4, "tenant": name} for name in ("a", "b")]}


@pytest.mark.parametrize(
    ("engine", "advice"),
    [
        ("claude-code", "npm install -g @anthropic-ai/claude-code"),
        ("codex", "npm install -g @openai/codex"),
        ("opencode", "npm install -g opencode-ai"),
        ("cursor", "cursor-agent"),
        ("acp", "agent.command"),
    ],
)
async def test_a_missing_cli_stops_the_start_with_one_line_of_advice(
    open_assistant, monkeypatch, tmp_path, engine, advice
):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SetupError, match=advice) as caught:
        await open_assistant(engine)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("agent", "keys", "cause"),
    [
        ({"command": "./no such --flag"}, {}, "agent.args"),
        ({"stateDir": "inside"}, {}, "must not work inside"),
        ({"stateDir": f"{os.devnull}/x"}, {}, "cannot make"),
        ({"sharedDir": "missing"}, {}, "sharedDir"),
        ({"env": {"A=B": "c"}}, {}, "cannot name a variable"),
        ({}, {"tools": [len]}, "Python tools"),
        ({}, {"auth": TENANTS}, "agent.sharedHost"),
        ({"sharedHost": True, "sharedDir": "."}, {"auth": TENANTS}, "several tenants"),
        ({"sharedHost": True, "env": {"HOME": "/h"}}, {"auth": TENANTS}, "several tenants"),
    ],
)
async def test_a_wrong_setting_is_named(open_assistant, small, agent, keys, cause):
    with pytest.raises(SetupError, match=cause):
        await open_assistant(**small(**agent), **keys)


async def test_opencode_cannot_be_led_away_from_the_settings_that_make_it_ask(
    open_assistant, small
):
    agent = small(env={"OPENCODE_CONFIG_DIR": "/elsewhere"})["agent"]
    with pytest.raises(SetupError, match="OPENCODE_CONFIG_DIR would let tools run unasked"):
        await open_assistant("opencode", agent=agent)


async def test_tenants_with_the_same_session_key_share_nothing(serve, small, state):
    server = await serve(auth=TENANTS, **small(sharedHost=True))
    pids = set()
    for entry in TENANTS["tokens"]:
        request = pb.ChatRequest(message='[{"pid": true}]', session_key="same")
        metadata = [("authorization", f"Bearer {entry['token']}")]
        pids.add(completion([e async for e in server.stub.Chat(request, metadata=metadata)]).text)
    assert len(pids) == len(folders(state)) == 2


@pytest.mark.parametrize("engine", ["claude-code", "codex", "opencode", "cursor"])
async def test_without_a_key_a_turn_fails_before_anything_runs(
    open_assistant, small, state, monkeypatch, engine
):
    monkeypatch.delenv("OPENROUTER_API_KEY", raising=False)
    error = failure(await chat(await open_assistant(engine, agent=small()["agent"])))
    assert (error.code, folders(state)) == (pb.ERROR_CODE_PROVIDER_AUTH, [])
    assert "_API_KEY in .env" in error.message


@pytest.mark.parametrize(
    ("engine", "keys", "expected"),
    [
        ("claude-code", {}, "ANTHROPIC_API_KEY=ant"),
        ("claude-code", {"oauthToken": "sub"}, "CLAUDE_CODE_OAUTH_TOKEN=sub"),
        ("claude-code", {"provider": {"baseUrl": "http://127.0.0.1:1"}}, "ANTHROPIC_API_KEY=none"),
        ("codex", {}, "GOLEMD_PROVIDER_KEY=oai"),
        ("opencode", {"model": "openrouter/anthropic/claude"}, "GOLEMD_PROVIDER_KEY=router"),
        ("opencode", {"model": "anthropic/claude"}, "GOLEMD_PROVIDER_KEY=ant"),
    ],
)
async def test_a_cli_gets_its_own_key_and_no_other(
    open_assistant, small, tmp_path, monkeypatch, engine, keys, expected
):
    monkeypatch.delenv("OPENROUTER_API_KEY", raising=False)
    (tmp_path / "cli").write_text("#!/bin/sh\nenv > ../env\n")
    (tmp_path / "cli").chmod(0o755)
    (tmp_path / "a").mkdir()
    (tmp_path / "a/.env").write_text(
        "ANTHROPIC_API_KEY=ant\nOPENAI_API_KEY=oai\nOPENROUTER_API_KEY=router\n"
    )
    agent = small(command="../cli", args=[])["agent"]
    failure(await chat(await open_assistant(engine, dir=tmp_path / "a", agent=agent, **keys)))
    [seen] = tmp_path.glob("state/*/*/env")
    lines = seen.read_text().splitlines()
    assert [line for line in lines if "_KEY=" in line or "_TOKEN=" in line] == [expected]


async def test_the_agent_gets_only_listed_variables_and_copies_of_the_files(
    open_assistant, small, state, tmp_path, monkeypatch
):
    monkeypatch.setenv("DATABASE_PASSWORD", "hidden")
    directory = tmp_path / "assistant"
    (directory / "skills/tides").mkdir(parents=True)
    (directory / "skills/tides/SKILL.md").write_text("---\ndescription: Knows the tide\n---\n")
    (directory / "AGENTS.md").write_text("Sign as Otter.")
    (directory / "notes.md").write_text("Likes herring.")
    (directory / ".env").write_text("PRIVATE=hidden\n")
    assistant = await open_assistant(dir=directory, **small(env={"MINE": "given"}))
    known = await facts(assistant)
    work = Path(known["cwd"])
    assert "hidden" not in known["env"].values()
    assert (known["env"]["MINE"], known["env"]["HOME"]) == ("given", str(work.parent / "home"))
    assert work.is_relative_to(state)
    assert work.parent.stat().st_mode & 0o077 == 0
    assert sorted(str(path.relative_to(work)) for path in work.rglob("*.*")) == [
        *("AGENTS.md", "notes.md", "skills/tides/SKILL.md")
    ]
    for given in ("Sign as Otter.", "Likes herring.", f"{work}/skills/tides/SKILL.md: Knows"):
        assert given in known["told"]


async def test_a_shared_directory_is_neither_written_to_nor_erased(open_assistant, small, tmp_path):
    shared = tmp_path.resolve() / "project"
    shared.mkdir()
    (shared / "AGENTS.md").write_text("Use tabs.")
    assistant = await open_assistant(**small(sharedDir="../project"))
    a, b = [await facts(assistant, session_key=key) for key in "ab"]
    assert a["cwd"] == b["cwd"] == str(shared)
    assert a["env"]["HOME"] != b["env"]["HOME"]
    assert "Use tabs." in a["told"]
    await assistant.reset_session("a")
    assert [path.read_text() for path in shared.iterdir()] == ["Use tabs."]


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": [pb.Tool(name="mine")]},
        {"options": pb.Options(output_schema_json="{}")},
        {"options": pb.Options(model="unlisted")},
    ],
)
async def test_a_request_that_no_cli_can_honour_is_refused(open_assistant, small, fields):
    with pytest.raises(RequestError, match=next(iter(fields))):
        await chat(await open_assistant(**small()), **fields)
