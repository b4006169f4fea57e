import json
from pathlib import Path

import pytest
from google.protobuf.json_format import ParseDict
from hypothesis import given, settings
from hypothesis import strategies as st

from golemd import Conversation, ErrorMessage, UserMessage
from golemd import v1 as pb
from golemd.fold import Fold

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


def test_reading_after_each_event_redoes_nothing_and_changes_no_earlier_conversation(monkeypatch):
    def part(sequence, **kind):
        return pb.StreamEvent(sequence=sequence, turn_id="t0", edit={"add_part": kind})

    applied, apply = [], Fold.apply
    monkeypatch.setattr(Fold, "apply", lambda *both: applied.append(both[1]) or apply(*both))
    events = [accepted(0, 1), part(2, tool_call={"id": "c"}), text("a", 3), part(4, custom={})]
    events.append(part(5, tool_result={"tool_call_id": "c"}))
    conversation, steps, calls = Conversation().on_message(events[0]), [], []
    for event in events[1:]:
        steps.append(conversation := conversation.on_message(event))
        calls.append(conversation.messages["r0#0"])

    assert applied == events
    assert calls[0] is calls[1] is calls[2]
    assert [call.is_complete for call in calls] == [False, False, False, True]
    assert [len(step.messages["r0"].message.parts) for step in steps] == [1, 1, 2, 3]
    branch = steps[1].on_message(text("b", 4)).messages["r0"]
    assert (branch.text, len(branch.message.parts)) == ("ab", 1)


def test_a_pushed_message_can_stand_in_for_one_of_a_turn():
    note = ErrorMessage(id="r0", error=pb.Error(message="hidden"))
    conversation = Conversation([UserMessage(id="first")]).on_message(accepted(0, 1))

    assert list(conversation.push_message(note).messages.values())[2:] == [note]
