import json
import pickle
from dataclasses import replace
from pathlib import Path

import pytest
from google.protobuf.json_format import ParseDict
from hypothesis import given, settings
from hypothesis import strategies as st

from golemd import BotMessage, Conversation, ErrorMessage, UserMessage
from golemd import v1 as pb
from golemd.fold import Fold, fold_reply

CASES = json.loads((Path(__file__).parents[3] / "clients/conversation-cases.json").read_bytes())

FIELDS = {
    "id": lambda m: m.id,
    "type": lambda m: m.type,
    "time": lambda m: f"{m.time:%Y-%m-%dT%H:%M:%SZ}",
    "traceId": lambda m: m.trace_id,
    "text": lambda m: m.text,
    "blobIds": lambda m: list(m.blob_ids),
    "filePreviewUrls": lambda m: list(m.file_preview_urls),
    "documentNames": lambda m: list(m.document_names),
    "isTyping": lambda m: m.is_typing,
    "typingText": lambda m: m.typing_text,
    "thinking": lambda m: m.thinking,
    "state": lambda m: pb.MessageState.Name(m.message.state),
    "stopReason": lambda m: m.message.stop_reason,
    "partCount": lambda m: len(m.message.parts),
    "toolCallId": lambda m: m.call.id,
    "callPending": lambda m: m.call.pending,
    "toolName": lambda m: m.tool_name,
    "toolsetName": lambda m: m.toolset_name,
    "parameter": lambda m: m.parameter,
    "callSeq": lambda m: m.call_seq,
    "isComplete": lambda m: m.is_complete,
    "isPending": lambda m: m.is_pending,
    "result": lambda m: m.result and m.result.content,
    "isError": lambda m: m.result.is_error,
    "code": lambda m: pb.ErrorCode.Name(m.error.code),
    "message": lambda m: m.error.message,
}


def check(conversation, step):
    shown = [
        {name: FIELDS[name](message) for name in expected}
        for message, expected in zip(conversation.messages.values(), step["expect"], strict=True)
    ]
    assert shown == step["expect"]
    if "cursor" in step:
        assert conversation.cursor == step["cursor"]


@pytest.mark.parametrize("case", CASES["cases"], ids=lambda case: case["name"])
def test_shared_case(case):
    conversation, seen = Conversation(), []
    for step in case["steps"]:
        if "history" in step:
            history = ParseDict(step["history"], pb.GetHistoryResponse())
            conversation = Conversation.from_history(history)
        elif "push" in step:
            pushed = step["push"]
            message = UserMessage(
                id=pushed["id"],
                text=pushed["text"],
                file_preview_urls=tuple(pushed.get("filePreviewUrls", ())),
                document_names=tuple(pushed.get("documentNames", ())),
            )
            conversation = conversation.push_message(message)
        elif "event" in step:
            before = conversation
            conversation = conversation.on_message(ParseDict(step["event"], pb.StreamEvent()))
            assert conversation is before or not step.get("unchanged"), step
        else:
            check(conversation, step)
            seen.append((conversation, step))
    for conversation, step in seen:
        check(conversation, step)


def accepted(number, sequence):
    message = pb.Message(id=f"u{number}", role=pb.ROLE_USER)
    return pb.StreamEvent(
        sequence=sequence,
        turn_id=f"t{number}",
        accepted=pb.Accepted(message=message, reply_id=f"r{number}"),
    )


def text(content, sequence):
    return pb.StreamEvent(sequence=sequence, turn_id="t0", text=pb.Text(content=content))


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text(min_size=1), st.data())
def test_text_cut_anywhere_and_read_again_from_any_cursor_shows_once(body, data):
    conversation, shown = Conversation().on_message(accepted(0, 1)), 0
    while shown < len(body):
        start = data.draw(st.integers(0, shown))
        shown = data.draw(st.integers(shown + 1, len(body)))
        event = text(body[start:shown], 1 + len(body[:shown].encode()))
        conversation = conversation.on_message(event)
        if data.draw(st.booleans()):
            assert conversation.messages["r0"].text == body[:shown]
    assert conversation.messages["r0"].text == body


def test_two_conversations_from_one_do_not_touch_each_other():
    start = Conversation().on_message(accepted(0, 1))
    left = start.on_message(text("a", 2)).push_message(UserMessage(id="left"))
    right = start.on_message(text("b", 2)).push_message(UserMessage(id="right"))

    assert (list(left.messages), left.messages["r0"].text) == (["u0", "r0", "left"], "a")
    assert (list(right.messages), right.messages["r0"].text) == (["u0", "r0", "right"], "b")
    assert (list(start.messages), start.messages["r0"].text) == (["u0", "r0"], "")


def test_a_long_conversation_keeps_its_order_and_finds_each_id():
    conversation = Conversation()
    for number in range(5000):
        conversation = conversation.on_message(accepted(number, number + 1))

    ids = [f"{kind}{number}" for number in range(5000) for kind in "ur"]
    assert [message.id for message in conversation.messages.values()] == ids
    assert next(reversed(conversation.messages)) == "r4999"
    assert "r1#0" not in conversation.messages


def test_a_reply_of_many_unread_pieces_folds_without_recursion():
    conversation = Conversation().on_message(accepted(0, 1))
    for sequence in range(2, 20_002):
        conversation = conversation.on_message(text("x", sequence))
    assert conversation.messages["r0"].text == "x" * 20_000


def part(sequence, **kind):
    return pb.StreamEvent(sequence=sequence, turn_id="t0", edit={"add_part": kind})


def test_reading_after_each_event_redoes_nothing_and_changes_no_earlier_conversation(monkeypatch):
    events = [text("a", 2), part(3, tool_call={"id": "c"}), text("b", 4), part(5, custom={})]
    events += [part(6, tool_call={"id": "d"}), part(7, tool_result={"tool_call_id": "c"})]
    conversation = Conversation().on_message(accepted(0, 1))
    assert conversation.messages["r0"].is_typing
    applied, apply = [], Fold.apply
    monkeypatch.setattr(Fold, "apply", lambda *both: applied.append(both[1]) or apply(*both))
    steps, shown = [], []
    for event in events:
        steps.append(conversation := conversation.on_message(event))
        shown.append(dict(conversation.messages))

    assert [each["r0"].text for each in shown] == ["a", "a", "ab", "ab", "ab", "ab"]
    assert shown[1]["r0#0"] is shown[4]["r0#0"]
    assert shown[4]["r0#1"] is shown[5]["r0#1"]
    assert [each["r0#0"].is_complete for each in shown[4:]] == [False, True]
    assert applied == [events[0], events[2]], "no part is folded until `message` is read"
    applied.clear()
    assert [len(each["r0"].message.parts) for each in shown] == [0, 1, 1, 2, 3, 4]
    assert [event for event in applied if not event.HasField("message")] == events[1:]
    branch = steps[2].on_message(text("c", 5)).messages["r0"]
    assert (branch.text, len(branch.message.parts)) == ("abc", 1)


CALL_IDS = st.sampled_from("ab")
RESULTS = st.builds(pb.ToolResult, tool_call_id=CALL_IDS, content=st.sampled_from("xy"))
THOUGHTS = st.builds(pb.Thinking, content=st.sampled_from("xy"))
PARTS = st.one_of(
    st.builds(pb.Part, tool_call=st.builds(pb.ToolCall, id=CALL_IDS)),
    st.builds(pb.Part, tool_result=RESULTS),
    st.builds(pb.Part, thinking=THOUGHTS),
    st.just(pb.Part(custom={})),
)
CHANGES = st.one_of(
    st.just({"text": {"content": "é"}}),
    st.fixed_dictionaries({"thinking": THOUGHTS}),
    st.builds(lambda pending: {"tool_call": {"pending": pending}}, st.booleans()),
    st.fixed_dictionaries({"tool_result": RESULTS}),
    st.builds(lambda name: {"tool_answer": {"tool_call_id": name}}, CALL_IDS),
    st.builds(lambda part: {"edit": {"add_part": part}}, PARTS),
    st.builds(lambda part: {"edit": {"replace_part": {"part": part}}}, PARTS),
    st.sampled_from([{"edit": {"set_body": "b"}}, {"error": {"message": "e"}}]),
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.tuples(CHANGES, st.booleans()), min_size=5, max_size=25))
def test_a_reply_read_as_it_grows_shows_what_its_stored_form_does(changes):
    events, names = [accepted(0, 1), part(2, custom={})], iter("ab" + "".join(map(str, range(25))))
    conversation = Conversation().on_message(events[0]).on_message(events[1])
    for change, is_read in [*changes, ({"completion": {}}, True)]:
        events.append(event := pb.StreamEvent(sequence=3 * len(events), turn_id="t0", **change))
        if event.HasField("tool_call"):
            event.tool_call.id = next(names)
        conversation = conversation.on_message(event)
        if is_read:
            history = pb.GetHistoryResponse(messages=[fold_reply(events)])
            stored = list(Conversation.from_history(history).messages.values())
            bot, *others = list(conversation.messages.values())[1:]
            expected = BotMessage(id="r0", message=stored[0].message)
            assert (bot.text, bot.thinking) == (expected.text, expected.thinking)
            assert [replace(bot, raw=None), *others] == stored
            assert list(reversed(conversation.messages)) == list(conversation.messages)[::-1]


def test_a_bot_message_is_a_plain_value_however_much_of_it_is_unread():
    conversation = Conversation().on_message(accepted(0, 1))
    assert conversation.messages["r0"].is_typing
    for sequence in range(2, 2002):
        conversation = conversation.on_message(part(sequence, custom={}))
    bot = conversation.messages["r0"]

    assert len(pickle.loads(pickle.dumps(bot)).message.parts) == 2000
    assert replace(bot, message=pb.Message(body="other")).text == "other"
    assert replace(bot, message=pb.Message()) != bot


def test_a_pushed_message_can_stand_in_for_one_of_a_turn():
    note = ErrorMessage(id="r0", error=pb.Error(message="hidden"))
    conversation = Conversation([UserMessage(id="first")]).on_message(accepted(0, 1))

    assert list(conversation.push_message(note).messages.values())[2:] == [note]
