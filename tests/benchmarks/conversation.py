"""What one event costs a Conversation of 10,000 messages, against one of 10 (at most 3 times)."""

import timeit

from golemd import Conversation, UserMessage
from golemd import v1 as pb


def accepted(number):
    message = pb.Message(id=f"u{number}", role=pb.ROLE_USER, body="A question")
    event = pb.Accepted(message=message, reply_id=f"r{number}")
    return pb.StreamEvent(sequence=2 * number + 1, turn_id=f"t{number}", accepted=event)


def following(number, **event):
    return pb.StreamEvent(sequence=2 * number + 2, turn_id=f"t{number}", **event)


def steps(size):
    """The changes to time, on a conversation whose last turn is running."""
    conversation, last = Conversation(), size // 2 - 1
    for number in range(last):
        conversation = conversation.on_message(accepted(number))
        conversation = conversation.on_message(following(number, completion=pb.Completion()))
    conversation = conversation.on_message(accepted(last))
    assert len(conversation.messages) == size

    text = following(last, text=pb.Text(content="x"))
    call = following(last, tool_call=pb.ToolCall(id="c", name="look"))
    ended = following(last, completion=pb.Completion())
    begun, pushed = accepted(last + 1), UserMessage(id="new")
    return {
        "text": lambda: conversation.on_message(text),
        "text, then read it": lambda: conversation.on_message(text).messages[f"r{last}"].text,
        "tool call": lambda: conversation.on_message(call),
        "completion": lambda: conversation.on_message(ended),
        "accepted": lambda: conversation.on_message(begun),
        "push_message": lambda: conversation.push_message(pushed),
    }


def main():
    short, long = steps(10), steps(10_000)
    print(f"{'µs for':20}{'10':>8}{'10,000':>8}{'ratio':>8}")
    for name in short:
        rounds = [[timeit.timeit(s[name], number=1000) for s in (short, long)] for _ in range(15)]
        few, many = (min(seconds) * 1000 for seconds in zip(*rounds, strict=True))
        print(f"{name:20}{few:8.1f}{many:8.1f}{many / few:8.2f}")


if __name__ == "__main__":
    main()
