import asyncio
import collections
import json
import queue
import sys
import threading

import pytest

from golemd import v1 as pb
from golemd_server.directory.load import load_directory
from golemd_server.errors import SetupError
from golemd_server.turns.hooks import BACKLOG_BYTES, HookContext, Hooks

CONTEXT = HookContext("acme", "session-1", "turn-1", "user-7", "")
CALL = pb.StreamEvent(tool_call=pb.ToolCall(name="add"))
END = pb.StreamEvent(completion=pb.Completion())


def text(content):
    return pb.StreamEvent(text=pb.Text(content=content))


@pytest.fixture
async def hooks():
    hooks = Hooks()
    yield hooks
    await hooks.close()


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads the hooks of a new directory, given its `hooks:` and its Python files."""
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def load(mapping, name="assistant", **modules):
        (folder := tmp_path / name).mkdir()
        (folder / "golem.yaml").write_text(json.dumps({"name": name, "hooks": mapping}))
        for module, source in modules.items():
            (folder / f"{module}.py").write_text(source)
        hooks = Hooks()
        hooks.load(load_directory(folder))
        return hooks

    return load


async def test_each_hook_gets_its_kinds_in_order(hooks):
    everything, calls, both = [], collections.deque(), []
    hooks.on("*", everything.append)
    hooks.on("tool_use", calls.append)
    hooks.on("text", both.append)
    hooks.on("completion", both.append)
    events = [event for n in range(100) for event in (text(str(n)), CALL, END)]
    for event in events:
        hooks.publish(CONTEXT, [event])
        await asyncio.sleep(0)
    await hooks.close()
    assert (everything, list(calls)) == (events, [CALL] * 100)
    assert both == [event for event in events if event != CALL]


async def test_a_hook_gets_the_context_if_it_asks(hooks):
    seen, waiting = [], queue.Queue()

    async def note(event, context=None):
        seen.append(context)

    hooks.on("text", note)
    hooks.on("text", lambda event, who: note(event, who))
    hooks.on("text", lambda event, kept=CONTEXT.user_id: waiting.put(kept))
    hooks.publish(CONTEXT, [text("a")])
    await hooks.close()
    assert (seen, waiting.get_nowait()) == ([CONTEXT, CONTEXT], "user-7")


async def test_a_removed_hook_gets_what_was_published_until_then(hooks):
    seen, threads = [], set()
    assert not hooks.active
    remove = hooks.on("text", lambda e: (seen.append(e), threads.add(threading.current_thread())))
    assert hooks.active
    hooks.publish(CONTEXT, [text("a")])
    remove()
    remove()
    assert not hooks.active
    hooks.publish(CONTEXT, [text("b")])
    await hooks.close()
    assert seen == [text("a")]
    await asyncio.to_thread(threads.pop().join)


@pytest.mark.parametrize("error", [ValueError, SystemExit, asyncio.CancelledError])
async def test_a_hook_that_changes_events_and_fails_harms_nothing(hooks, caplog, error):
    calls, seen = [], []

    def vandal(event):
        calls.append(event.text.content)
        event.Clear()
        raise error(calls[-1])

    async def async_vandal(event):
        vandal(event)

    for hook in (vandal, async_vandal, seen.append):
        hooks.on("text", hook)
    events = [text("private") for _ in range(50)]
    hooks.publish(CONTEXT, events)
    await hooks.close()
    assert events == seen == [text("private")] * 50
    assert calls == ["private"] * 100
    assert caplog.text.count(f"vandal raised {error.__name__} at {__file__}") == 4
    assert "private" not in caplog.text


async def test_stuck_hooks_hold_up_neither_other_hooks_nor_shutdown(hooks, caplog):
    never, seen = threading.Event(), asyncio.Queue()

    async def wait(event):
        await asyncio.Event().wait()

    for _ in range(40):
        hooks.on("text", lambda event: never.wait())
    hooks.on("text", wait)
    hooks.on("text", seen.put)
    for content in "ab":
        hooks.publish(CONTEXT, [text(content)])
        assert await seen.get() == text(content)
    await hooks.close(grace=0)
    assert caplog.text.count("still busy") >= 41
    assert asyncio.all_tasks() == {asyncio.current_task()}
    never.set()


@pytest.mark.parametrize("in_payload", [False, True])
async def test_a_hook_that_falls_behind_loses_events_and_then_goes_on(hooks, caplog, in_payload):
    seen, large = asyncio.Queue(), "x" * (BACKLOG_BYTES // 10)
    hooks.on("text", seen.put)
    for n in range(100):
        context = HookContext("", "", str(n), "", large if in_payload else "")
        hooks.publish(context, [text("a" if in_payload else large)])
    assert "events dropped" in caplog.text
    await seen.get()
    hooks.publish(CONTEXT, [text("later")])
    await hooks.close()
    rest = [seen.get_nowait() for _ in range(seen.qsize())]
    assert (len(rest), rest[-1]) == (9, text("later"))


async def test_a_wrong_hook_is_refused_when_it_is_added(hooks):
    with pytest.raises(ValueError, match=r"'txet'.*text"):
        hooks.on("txet", print)
    with pytest.raises(TypeError, match=r"\(event, context\)"):
        hooks.on("text", lambda: None)
    assert not hooks.active


async def test_each_assistant_loads_its_own_files_whatever_they_are_named(load, tmp_path):
    source = "import pathlib\ndef note(e): pathlib.Path(__file__).with_suffix('.seen').touch()"
    for name in ("one", "two"):
        mapping = {"text": ["audit:note", "json:note"], "*": "builtins:id"}
        hooks = load(mapping, name, audit=source, json=source)
        hooks.publish(CONTEXT, [text("a")])
        await hooks.close()
        assert {path.stem for path in (tmp_path / name).glob("*.seen")} == {"audit", "json"}
    assert sys.modules["json"] is json


async def test_a_hook_s_file_can_import_its_neighbours(load):
    hooks = load(
        {"text": "relay:note"},
        relay="from hook_sink import seen\nnote = seen.append",
        hook_sink="seen = []",
    )
    hooks.publish(CONTEXT, [text("a")])
    await hooks.close()
    assert sys.modules["hook_sink"].seen == [text("a")]


@pytest.mark.parametrize(
    ("mapping", "cause"),
    [
        ({"text": "mine.py"}, "module:function"),
        ({"text": "absent:f"}, "No module named 'absent'"),
        ({"text": "mine:absent"}, "no attribute 'absent'"),
        ({"text": "mine:number"}, "not a function"),
        ({"text": "broken:f"}, "SyntaxError.*broken.py, line 1"),
        ({"text": "mine:f"}, r"hooks\.text: hook f must take"),
        ({"txet": "mine:f"}, r"hooks\.txet: 'txet' is not a kind"),
    ],
)
def test_a_wrong_entry_in_golem_yaml_is_one_clear_line(load, mapping, cause):
    with pytest.raises(SetupError, match=f"^golem.yaml: .*{cause}") as raised:
        load(mapping, mine="number = 1\ndef f(): ...", broken="def")
    assert "\n" not in str(raised.value)
