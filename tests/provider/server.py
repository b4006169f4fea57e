"""The provider's HTTP server, which runs on a thread of its own."""

import asyncio
import json
import threading
from collections import deque
from functools import partial

from aiohttp import web

from tests.provider.chat_completions import ChatCompletions
from tests.provider.dialect import Model, Refusal, Request, require
from tests.provider.messages import Messages
from tests.provider.script import Cut, Gate, HangUp, HttpError, Raw, Reply, StreamError


class Provider:
    """Answers each model call with `respond(request)`, else the next script, else an echo."""

    def __init__(self, *more_dialects):
        self.key = "scripted-provider-key"
        """The one key that is taken. None takes any request."""
        self.strict = True
        """False checks nothing but the key, and keeps no prompt cache."""
        self.models = {}
        """A Model by name, or None for one that does not exist. Other names get `Model()`."""
        self.models_api = True
        self.respond = lambda request: None
        self.requests = []
        """Every model call, refused ones included."""
        self.lookups = []
        """Every other request, such as for a count or a model's limits."""
        self._scripts = deque()
        self._dialects = [kind(self) for kind in (Messages, ChatCompletions, *more_dialects)]
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def script(self, *replies):
        """Queue one reply for each argument: a step, a list of steps or a Reply."""
        self._scripts.extend(replies)

    def clear(self):
        """Drop the scripts that no call has taken."""
        self._scripts.clear()

    def config(self, engine="anthropic", **provider_keys):
        """The keys of golem.yaml that point an engine here."""
        url = self.url if engine == "anthropic" else f"{self.url}/v1"
        provider = {"baseUrl": url, "apiKey": self.key, **provider_keys}
        return {"engine": engine, "model": "scripted", "provider": provider}

    @property
    def refusals(self):
        return [r.refusal for r in self.requests + self.lookups if r.refusal]

    def model(self, name):
        model = self.models.get(name, Model())
        require(model, f"model: {name}", status=404, code="model_not_found")
        return model

    def __enter__(self):
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        app = web.Application(client_max_size=32 * 1000 * 1000)
        for dialect in self._dialects:
            app.router.add_post(dialect.path, partial(self._call, dialect))
            for method, path, answer in dialect.routes():
                app.router.add_route(method, path, partial(self._look_up, dialect, answer))
        self._runner = web.AppRunner(app, handler_cancellation=True, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _stop(self):
        for connection in self._runner.server.connections:
            if connection.transport:
                connection.transport.abort()
        await self._runner.cleanup()

    async def _receive(self, dialect, http):
        raw = await http.read()
        peer = http.transport.get_extra_info("peername")
        return Request(dialect.name, http.path, http.headers, raw, json.loads(raw or "{}"), peer)

    def _authenticate(self, request):
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        key = request.headers.get("x-api-key") or bearer
        # Real providers quote the key that they refuse.
        require(self.key in (None, key), f"Incorrect API key provided: {key}", status=401)

    async def _look_up(self, dialect, answer, http):
        request = await self._receive(dialect, http)
        self.lookups.append(request)
        if not self.models_api:
            raise web.HTTPNotFound
        try:
            self._authenticate(request)
            return web.json_response(answer(request))
        except Refusal as refusal:
            return _refuse(dialect, request, refusal)

    async def _call(self, dialect, http):
        request = await self._receive(dialect, http)
        self.requests.append(request)
        try:
            self._authenticate(request)
            if self.strict:
                dialect.check(request)
            request.prompt = dialect.prompt(request.body)
            script = self.respond(request)
            if script is None:
                script = self._scripts.popleft() if self._scripts else request.prompt
            return await _answer(dialect, http, request, Reply.of(script))
        except Refusal as refusal:
            return _refuse(dialect, request, refusal)
        except (asyncio.CancelledError, ConnectionError):
            request.closed.set()
            raise asyncio.CancelledError from None


def _refuse(dialect, request, refusal):
    request.refusal = str(refusal)
    return web.json_response(dialect.error(refusal), status=refusal.status)


async def _hold(gate):
    gate.reached.set()
    await gate.released


async def _answer(dialect, http, request, reply):
    streaming = request.body.get("stream")
    for step in reply.steps:
        if isinstance(step, Gate):
            await _hold(step)
        elif isinstance(step, HangUp):
            http.transport.close()
            return web.Response()
        elif isinstance(step, HttpError):
            wait = {} if step.retry_after is None else {"retry-after": str(step.retry_after)}
            body = dialect.error(Refusal(step.message, step.status, code=step.code))
            return web.json_response(body, status=step.status, headers=wait | step.headers)
        elif streaming:
            return await _stream(dialect, http, request, reply)
    if streaming:
        return await _stream(dialect, http, request, reply)
    return web.json_response(dialect.whole(request, reply))


async def _stream(dialect, http, request, reply):
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(http)
    for index, item in enumerate(dialect.events(request, reply)):
        if reply.hold and reply.hold[0] == index:
            await _hold(reply.hold[1])
        match item:
            case Gate():
                await _hold(item)
            case Cut(clean):
                if not clean:
                    http.transport.close()
                break
            case StreamError(status, message):
                await response.write(dialect.error_event(Refusal(message, status)))
                break
            case Raw(data) | bytes(data) if reply.split:
                for start in range(0, len(data), reply.split):
                    await response.write(data[start : start + reply.split])
                    await asyncio.sleep(0.001)  # Lets each piece arrive in a read of its own.
            case Raw(data) | bytes(data):
                await response.write(data)
    return response
