"""Slack's Web API and Socket Mode, as docs.slack.dev describes them."""

import itertools

from aiohttp import web

from tests.gateway.platform import Platform
from tests.harness.events import eventually

BOT_TOKEN = "xoxb-1-bot-secret"
APP_TOKEN = "xapp-1-app-secret"


def error(code, status=200, **headers):
    return web.json_response({"ok": False, "error": code}, status=status, headers=headers)


def rate_limited(seconds=0):
    return error("ratelimited", 429, **{"Retry-After": str(seconds)})


class FakeSlack(Platform):
    def __init__(self):
        super().__init__()
        self.app.router.add_route("*", "/api/{method}", self._api)
        self.app.router.add_get("/link", self._link)
        self.app.router.add_get("/files-pri/{id}", self._download)
        self.app.router.add_post("/upload/{name}", self._upload)
        self.socket = None
        self.connections = 0
        self.acknowledged = set()
        self.file_urls = {}
        self._said = {}
        self._tickets = set()
        self._numbers = itertools.count(1)

    def config(self, **keys):
        return {"botToken": BOT_TOKEN, "appToken": APP_TOKEN, "apiUrl": f"{self.url}/api", **keys}

    async def say(self, text, channel="D1", user="UANN", **fields):
        """Sends the events that Slack would, and returns the first."""
        kind = "im" if channel.startswith("D") else "channel"
        event = {"channel": channel, "user": user, "text": text, "ts": self._ts(), **fields}
        self._said[event["ts"]] = event
        await self.event({"type": "message", "channel_type": kind, **event})
        if "<@UBOT>" in text and kind == "channel":
            await self.event({"type": "app_mention", **event})
        return {"type": "message", "channel_type": kind, **event}

    async def event(self, event, **fields):
        payload = {"type": "event_callback", "team_id": "T1", "event": event}
        await self.envelope("events_api", payload, **fields)

    async def envelope(self, kind, payload, **fields):
        id = f"envelope-{next(self._numbers)}"
        await self.socket.send_json({"envelope_id": id, "type": kind, "payload": payload, **fields})
        await eventually(lambda: id in self.acknowledged)

    def _ts(self):
        return f"1700000000.{next(self._numbers):06}"

    async def _link(self, request):
        if request.query["ticket"] not in self._tickets:
            return web.Response(status=408)
        self._tickets.remove(request.query["ticket"])
        self.socket = socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"type": "hello", "num_connections": 1})
        self.connections += 1
        async for frame in socket:
            self.acknowledged.add(frame.json()["envelope_id"])
        return socket

    async def _download(self, request):
        if request.headers.get("Authorization") != f"Bearer {BOT_TOKEN}":
            return web.Response(status=302, headers={"Location": "/signin"})
        return await self.stream_file(request, request.match_info["id"])

    async def _upload(self, request):
        self.uploads[request.match_info["name"]] = await request.read()
        return web.Response(text="OK")

    async def _api(self, request):
        method = request.match_info["method"]
        is_json = request.content_type == "application/json" and request.can_read_body
        fields = {**request.query, **await (request.json() if is_json else request.post())}
        self.calls.append((method, fields))
        token = APP_TOKEN if method == "apps.connections.open" else BOT_TOKEN
        if request.headers.get("Authorization") != f"Bearer {token}":
            return error("invalid_auth")
        if self.scripted[method]:
            return self.scripted[method].popleft()
        answer = await getattr(self, method.replace(".", "_"))(fields)
        return web.json_response({"ok": True, **answer}) if isinstance(answer, dict) else answer

    async def auth_test(self, fields):
        return {"team_id": "T1", "user": "golem", "user_id": "UBOT", "bot_id": "BBOT"}

    async def apps_connections_open(self, fields):
        self._tickets.add(ticket := f"ticket-secret-{next(self._numbers)}")
        return {"url": f"{self.url.replace('http', 'ws')}/link?ticket={ticket}"}

    async def users_info(self, fields):
        return {"user": {"real_name": fields["user"][1:].title(), "profile": {"display_name": ""}}}

    async def conversations_replies(self, fields):
        return {"messages": [self._said[fields["ts"]]], "has_more": True}

    async def chat_postMessage(self, fields):
        if not fields.get("text", "").strip():
            return error("no_text")
        if self.is_too_fast(fields["channel"], 1):
            return rate_limited(1)
        self.posts[ts := self._ts()] = fields
        # An app hears its own messages.
        own = {"type": "message", "user": "UBOT", "bot_id": "BBOT", "ts": ts, **fields}
        self._said[ts] = own
        if not self.socket.closed:
            envelope = {"envelope_id": ts, "type": "events_api", "payload": {"event": own}}
            await self.socket.send_json(envelope)
        return {"channel": fields["channel"], "ts": ts}

    async def chat_update(self, fields):
        if fields["ts"] not in self.posts:
            return error("message_not_found")
        if len(fields["text"].encode()) > 4000:
            return error("msg_too_long")
        if self.is_too_fast("chat.update", 60 / 50):
            return rate_limited(1)
        self.posts[fields["ts"]] = fields
        return {"ts": fields["ts"]}

    async def chat_delete(self, fields):
        return {} if self.posts.pop(fields["ts"], None) else error("message_not_found")

    async def files_info(self, fields):
        id = fields["file"]
        return {
            "file": {"id": id, "url_private": self.file_urls.get(id, f"{self.url}/files-pri/{id}")}
        }

    async def files_getUploadURLExternal(self, fields):
        return {"file_id": "FUP", "upload_url": f"{self.url}/upload/{fields['filename']}"}

    async def files_completeUploadExternal(self, fields):
        return {"files": [{"id": "FUP"}]}
