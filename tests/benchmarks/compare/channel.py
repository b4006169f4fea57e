"""Just enough of a gRPC client to make load.

grpcio's client spends about as much on a message as a server does, and the load must
share a core with the provider. This one reads no headers, so it knows no status: callers
judge a call by its messages.
"""

import asyncio
import struct

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, RST_STREAM, SETTINGS, PING, WINDOW_UPDATE = 0, 1, 3, 4, 6, 8
END_STREAM = ACK = 1
END_HEADERS = 4
INITIAL_WINDOW_SIZE = 4
WINDOW = 1 << 30
# The first word holds the length and, in its low byte, the kind.
FRAME_HEAD = struct.Struct(">IBI")
MESSAGE_HEAD = struct.Struct(">BI")


def frame(kind, flags, stream, payload=b""):
    return FRAME_HEAD.pack(len(payload) << 8 | kind, flags, stream) + payload


def header_block(method):
    """HPACK literals that are not indexed, each under 127 bytes."""
    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":path": method,
        ":authority": "localhost",
        "content-type": "application/grpc",
        "te": "trailers",
    }
    return b"".join(
        b"\0%c%b%c%b" % (len(name), name.encode(), len(value), value.encode())
        for name, value in headers.items()
    )


class Call:
    def __init__(self, on_message):
        self.on_message = on_message
        self.received = b""
        self.ended = asyncio.get_running_loop().create_future()

    def receive(self, data):
        data = self.received + data
        while len(data) >= MESSAGE_HEAD.size:
            end = MESSAGE_HEAD.size + MESSAGE_HEAD.unpack_from(data)[1]
            if len(data) < end:
                break
            self.on_message(data[MESSAGE_HEAD.size : end])
            data = data[end:]
        self.received = data


class Channel(asyncio.Protocol):
    """One connection that carries all of its calls, as a gRPC channel does."""

    def __init__(self):
        self.calls = {}
        self.next_stream = 1
        self.received = b""
        self.window_used = 0
        self.send_window = 65535
        self.window_grew = asyncio.Event()

    @classmethod
    async def open(cls, port):
        _, channel = await asyncio.get_running_loop().create_connection(cls, "127.0.0.1", port)
        return channel

    def close(self):
        self.transport.close()

    async def stream(self, method, request, on_message):
        """Send one small request, and return when the call has ended."""
        message = MESSAGE_HEAD.pack(0, len(request)) + request
        while self.send_window < len(message):
            self.window_grew.clear()
            await self.window_grew.wait()
        if self.transport.is_closing():
            raise ConnectionResetError("the server closed the connection")
        self.send_window -= len(message)
        stream, self.next_stream = self.next_stream, self.next_stream + 2
        call = self.calls[stream] = Call(on_message)
        self.transport.write(
            frame(HEADERS, END_HEADERS, stream, header_block(method))
            + frame(DATA, END_STREAM, stream, message)
        )
        await call.ended

    async def unary(self, method, request):
        """The response, or nothing if the call failed."""
        responses = []
        await self.stream(method, request, responses.append)
        return b"".join(responses)

    def connection_made(self, transport):
        self.transport = transport
        transport.write(
            PREFACE + frame(SETTINGS, 0, 0, struct.pack(">HI", INITIAL_WINDOW_SIZE, WINDOW))
        )
        self.widen_window(WINDOW)

    def connection_lost(self, error):
        for stream in list(self.calls):
            self.end(stream)

    def data_received(self, data):
        data, at = self.received + data, 0
        while len(data) - at >= FRAME_HEAD.size:
            word, flags, stream = FRAME_HEAD.unpack_from(data, at)
            start = at + FRAME_HEAD.size
            end = start + (word >> 8)
            if end > len(data):
                break
            self.frame_received(word & 0xFF, flags, stream, data[start:end])
            at = end
        self.received = data[at:]

    def frame_received(self, kind, flags, stream, payload):
        if kind == DATA:
            self.calls[stream].receive(payload)
            self.window_used += len(payload)
            if self.window_used > WINDOW // 2:
                self.widen_window(self.window_used)
                self.window_used = 0
        elif kind == RST_STREAM or (kind == HEADERS and flags & END_STREAM):
            self.end(stream)
        elif kind in (SETTINGS, PING) and not flags & ACK:
            self.transport.write(frame(kind, ACK, 0, payload if kind == PING else b""))
        elif kind == WINDOW_UPDATE and stream == 0:
            self.send_window += int.from_bytes(payload)
            self.window_grew.set()

    def widen_window(self, size):
        self.transport.write(frame(WINDOW_UPDATE, 0, 0, size.to_bytes(4)))

    def end(self, stream):
        call = self.calls.pop(stream, None)
        if call and not call.ended.cancelled():
            call.ended.set_result(None)
