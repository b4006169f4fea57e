"""A loopback provider that speaks Anthropic's stream. Run as a process, it prints its port.

The prompt says how to answer. Each token is a write of its own, and its text is the
microsecond at which it was sent, on the monotonic clock that all processes share.
"""

import asyncio
import gc
import json
import re
import time
from collections import defaultdict

TOKEN_INTERVAL = 0.02
TICK = 0.002
TICKS_PER_TOKEN = round(TOKEN_INTERVAL / TICK)


def prompt(tokens, *, paced):
    return f"Send {tokens} tokens {'paced' if paced else 'at once'}."


def event(kind, **fields):
    """One server-sent event, as one HTTP chunk."""
    data = json.dumps({"type": kind, **fields}, separators=(",", ":"))
    body = f"event: {kind}\ndata: {data}\n\n".encode()
    return b"%x\r\n%b\r\n" % (len(body), body)


PROMPT = re.compile(rb"Send (\d+) tokens (paced|at once)")
CONTENT_LENGTH = re.compile(rb"(?i)content-length: *(\d+)")
NOT_FOUND = b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n"
OPENING = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
    + event(
        "message_start",
        message={
            "id": "msg_bench",
            "type": "message",
            "role": "assistant",
            "model": "claude-sonnet-5-6",
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {"input_tokens": 10, "output_tokens": 1},
        },
    )
    + event("content_block_start", index=0, content_block={"type": "text", "text": ""})
)
# The chunk states its length, so the time has a fixed width.
TOKEN = event(
    "content_block_delta", index=0, delta={"type": "text_delta", "text": "#" * 12 + " "}
).replace(b"#" * 12, b"%012x")
CLOSING = (
    event("content_block_stop", index=0)
    + event(
        "message_delta",
        delta={"stop_reason": "end_turn", "stop_sequence": None},
        usage={"output_tokens": 1},
    )
    + event("message_stop")
    + b"0\r\n\r\n"
)


def send_times(text):
    """When each token of this text was sent, in seconds."""
    return [int(token, 16) / 1e6 for token in text.split()]


def tick_now():
    return int(time.monotonic() / TICK)


def write_reply(write, tokens):
    """Write a reply, pausing between its tokens."""
    write(OPENING)
    sent = 0
    for left in reversed(range(tokens)):
        # The times only rise, which is how a reader tells a repeated token.
        now = time.monotonic_ns() // 1000
        sent = now if now > sent else sent + 1
        write(TOKEN % sent)
        if left:
            yield True
    write(CLOSING)


class Connection(asyncio.Protocol):
    def __init__(self, waiting):
        self.waiting = waiting
        self.received = b""
        self.reply = None

    def connection_made(self, transport):
        self.transport = transport

    def connection_lost(self, error):
        if self.reply:
            self.reply.close()

    def data_received(self, data):
        self.received += data
        head, ended, body = self.received.partition(b"\r\n\r\n")
        length = CONTENT_LENGTH.search(head)
        if ended and len(body) >= (int(length[1]) if length else 0):
            self.received = b""
            self.answer(head, body)

    def answer(self, head, body):
        if not re.match(rb"POST /v1/messages[ ?]", head):
            self.transport.write(NOT_FOUND)
            return
        tokens, pace = PROMPT.findall(body)[-1]
        self.reply = write_reply(self.transport.write, int(tokens))
        if pace == b"paced":
            next(self.reply, False)
            self.waiting[tick_now() + TICKS_PER_TOKEN].append(self.reply)
        else:
            for _ in self.reply:
                pass


async def serve():
    waiting = defaultdict(list)  # The replies, by the tick of their next token.
    server = await asyncio.get_running_loop().create_server(
        lambda: Connection(waiting), "127.0.0.1", 0, backlog=4096
    )
    print(server.sockets[0].getsockname()[1], flush=True)
    while True:
        await asyncio.sleep(TICK if waiting else TOKEN_INTERVAL / 2)
        now = tick_now()
        for due in sorted(tick for tick in waiting if tick <= now):
            for reply in waiting.pop(due):
                if next(reply, False):
                    waiting[due + TICKS_PER_TOKEN].append(reply)


if __name__ == "__main__":
    gc.disable()
    # Not uvloop, which would gather a burst's writes into one.
    asyncio.run(serve())
