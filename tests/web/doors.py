"""Calls the web door as curl does, and reads the frames of Connect and gRPC-Web."""

import base64
import json
import struct

from google.rpc import error_details_pb2

from tests.harness.servers import LocalServer


class WebServer(LocalServer):
    def __init__(self, assistant, server, url, http):
        super().__init__(assistant, server)
        self.url = url
        self.origin = url.removesuffix("/")
        self.http = http

    def post(self, method, body=None, *, service="AssistantService", **options):
        """A dict goes as JSON, and bytes go as they are."""
        options["data" if isinstance(body, bytes) else "json"] = {} if body is None else body
        return self.http.post(f"{self.url}golemd.v1.{service}/{method}", **options)

    async def call(self, method, body=None, **options):
        """The HTTP status, and each line of JSON."""
        async with self.post(method, body, **options) as response:
            return response.status, [
                json.loads(each) for each in (await response.read()).splitlines()
            ]

    async def refusal(self, method, body=None, **options):
        """The HTTP status, Connect's code and golemd's reason."""
        status, [error] = await self.call(method, body, **options)
        return status, error["code"], info_of(error).reason


def token(value):
    return {"authorization": f"Bearer {value}"}


def unpadded(text):
    return base64.b64decode(text + "==")


def info_of(error):
    [detail] = error["details"]
    assert detail["type"] == "google.rpc.ErrorInfo"
    return error_details_pb2.ErrorInfo.FromString(unpadded(detail["value"]))


def frame(message):
    data = message.SerializeToString()
    return struct.pack(">BI", 0, len(data)) + data


def frames(body):
    while body:
        flags, length = struct.unpack_from(">BI", body)
        yield flags, body[5 : 5 + length]
        body = body[5 + length :]


async def lines_until(response, kind):
    events = []
    while not events or kind not in events[-1]:
        events.append(json.loads(await response.content.readline()))
    return events


async def printed_url(process):
    """The console's address, as a spawned `golemd serve` prints it."""
    while not (line := await process.process.stdout.readline()).startswith(b"The console is on"):
        assert line, "the server printed no address for the console"
    return line.split()[-1].decode()
