"""What the agent is told of earlier turns, and when its session is started afresh."""

import asyncio
import json
import shutil
from pathlib import Path

import pytest

from golemd import v1 as pb
from golemd_server.directory.load import load_directory
from golemd_server.engines.agents import create_engine, prompt
from golemd_server.engines.contract import EngineSetup, RefusedError
from golemd_server.testing import ScriptedEngine
from tests.engines.agents.observing import chat, facts, folders, none_left, reply
from tests.harness.events import completion, eventually


def history(known):
    lines = known["told"].partition("<history>\n")[2].partition("\n</history>")[0]
    return [json.loads(line) if line[0] == "{" else line for line in lines.splitlines()]


@pytest.mark.parametrize("flags", [(), ("--load",)])
async def test_a_restart_resumes_the_session_and_tells_nothing_again(open_assistant, small, flags):
    assistant = await open_assistant(**small(*flags))
    first = await facts(assistant)
    await assistant.close()
    second = await facts(await open_assistant(dir=assistant.directory.path, **small(*flags)))
    assert (second["session"], second["told"], second["warnings"]) == (first["session"], "hi", [])


@pytest.mark.parametrize("loss", ["files", "ttl", "no resuming", "another replica", "new prompt"])
async def test_a_lost_session_starts_again_from_the_history(open_assistant, small, state, loss):
    first_prompt = "Be wordy." if loss == "new prompt" else "Be brief."
    assistant = await open_assistant(systemPrompt=first_prompt, **small())
    blob = await assistant.upload_blob(b"ebb", name="tide.txt")
    await chat(assistant, ["Noted."], blob_ids=[blob.id])
    await assistant.close()
    keys = small("--forgetful") if loss == "no resuming" else small()
    if loss == "files":
        shutil.rmtree(folders(state)[0] / "home")
    elif loss == "ttl":
        keys["sessionTtlDays"] = 1e-9
    elif loss == "another replica":
        keys = small(stateDir=str(state / "elsewhere"))
    again = await open_assistant(dir=assistant.directory.path, systemPrompt="Be brief.", **keys)
    known = await facts(again)
    [warning], [turn] = known["warnings"], history(known)
    assert "new session from the history" in warning
    assert ("sessionTtlDays" in warning) == (loss == "ttl")
    assert (turn["user"], turn["you"]) == ('["Noted."]', "Noted.")
    assert Path(turn["attached"][0]).read_bytes() == b"ebb"
    assert "Be brief." in known["told"]


async def test_turns_of_another_engine_reach_the_agent(open_assistant, small):
    async def turn_with(engine, message):
        keys = {"engine": engine} if engine else small()
        async with await open_assistant(dir=directory, **keys) as assistant:
            return await (chat if engine else facts)(assistant, message)

    async with await open_assistant() as first:
        directory = first.directory.path
        await chat(first, "one")
    two = await turn_with(None, "two")
    assert (history(two), len(two["warnings"])) == ([{"user": "one", "you": "one"}], 1)
    await turn_with(ScriptedEngine(), "three")
    four = await turn_with(None, "four")
    assert (history(four), four["warnings"]) == ([{"user": "three", "you": "three"}], [])
    assert four["session"] == two["session"]


async def test_a_reply_cut_short_and_a_message_cancelled_in_the_queue_are_told_once(
    open_assistant, small
):
    assistant = await open_assistant(**small())
    await facts(assistant, "before")
    steps = json.dumps(["Once upon", {"wait": "cancel"}])
    async for event in assistant.chat(steps):
        if event.text.content:
            queued = assistant.chat("and hurry")
            await anext(queued)
            await assistant.cancel(include_queued=True)
            await queued.aclose()
    assert history(await facts(assistant, "continue")) == [
        {"user": steps, "you": "Once upon", "cut_short": True},
        {"user": "and hurry", "cut_short": True},
    ]
    assert (await facts(assistant, "next"))["told"] == "next"


async def test_a_worker_s_unprompted_message_reaches_a_warm_agent(serve, small):
    server = await serve(**small())
    await facts(server.assistant, session_key="s")
    lease = (await server.replies.AcquireLease(pb.AcquireLeaseRequest(worker_id="w"))).lease
    message = pb.SendMessageRequest(lease_id=lease.id, session_key="s", body="Your parcel came.")
    await server.replies.SendMessage(message)
    known = await facts(server.assistant, session_key="s")
    assert history(known) == [{"you": "Your parcel came."}]


async def test_a_long_history_keeps_its_newest_turns(open_assistant, small, monkeypatch):
    monkeypatch.setattr(prompt, "_HISTORY_CHARACTERS", 100)
    async with await open_assistant() as first:
        for number in range(10):
            await chat(first, f"message {number}")
    told = history(await facts(await open_assistant(dir=first.directory.path, **small())))
    assert told[0] == "(8 older turns are left out.)"
    assert [turn["user"] for turn in told[1:]] == ["message 8", "message 9"]


async def test_a_refused_message_is_left_out_of_the_next_session(open_assistant, small):
    assistant = await open_assistant(**small())
    await chat(assistant, ["Fine."])
    events = await chat(assistant, [{"end": {"result": {"stopReason": "refusal"}}}])
    assert completion(events).status == pb.COMPLETION_STATUS_REFUSED
    assert [turn["you"] for turn in history(await facts(assistant))] == ["Fine."]


async def test_the_filter_sees_each_message_once_and_the_agent_only_its_output(
    open_assistant, small, state
):
    seen = []

    def censor(text):
        seen.append(text)
        if "never" in text:
            raise RefusedError
        return text.replace("4111", "####")

    assistant = await open_assistant(filter=censor, **small("--forgetful", idleSeconds=0.001))
    assert (await facts(assistant, "card 4111"))["told"].endswith("card ####")
    refused = completion(await chat(assistant, "never"))
    assert refused.status == pb.COMPLETION_STATUS_REFUSED
    await none_left(state)
    assert [turn["user"] for turn in history(await facts(assistant))] == ["card ####"]
    assert seen == ["card 4111", "never", "hi"]


async def test_reset_erases_the_directory_and_the_agent_s_own_records(open_assistant, small, state):
    assistant = await open_assistant(**small())
    first, other = await facts(assistant), await facts(assistant, session_key="other")
    locked = Path(first["cwd"], "cache/locked")
    locked.mkdir(parents=True)
    (locked / "link").symlink_to(other["cwd"])
    locked.chmod(0o500)
    second = await facts(assistant, reset=True)
    assert not Path(first["cwd"]).parent.exists()
    assert (history(second), second["warnings"]) == ([], [])
    assert Path(other["cwd"], "AGENTS.md").exists()


async def test_a_reset_that_this_process_never_saw_is_made_good(open_assistant, small, state):
    async with await open_assistant(**small()) as assistant:
        directory = assistant.directory.path
        await facts(assistant, session_key="reset")
        kept = await facts(assistant, session_key="kept")
    async with await open_assistant(dir=directory) as elsewhere:
        await elsewhere.reset_session("reset")
    assert len(folders(state)) == 2
    await open_assistant(dir=directory, **small())
    await eventually(lambda: folders(state) == [Path(kept["cwd"]).parent])


async def test_forgetting_twice_at_once_erases_everything(state, small, make_directory):
    engine = create_engine(EngineSetup(load_directory(make_directory(**small()))))
    await engine.start()
    [root] = state.iterdir()
    (root / ".DS_Store").touch()
    for number in range(200):
        (root / f"1-0/work/{number}").mkdir(parents=True)
    assert await engine.remembered() == {"1-0"}

    async def forget():
        await engine.forget("1-0")
        return (root / "1-0").exists()

    assert await asyncio.gather(forget(), forget()) == [False, False]


async def test_a_silent_reply_is_silent(open_assistant, small):
    assistant = await open_assistant(**small())
    assert completion(await chat(assistant, ["[PA", "SS]"])).status == pb.COMPLETION_STATUS_SILENT
    assert reply(await chat(assistant, ["a"])) == "a"
