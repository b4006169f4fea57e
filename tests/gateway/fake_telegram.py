"""Telegram's Bot API, as core.telegram.org/bots/api describes it."""

import asyncio
import itertools
import re
from contextlib import suppress
from xml.etree import ElementTree

from aiohttp import web

from tests.gateway.platform import Platform

TOKEN = "777:telegram-secret"
BOT = {"id": 777, "is_bot": True, "first_name": "Golem", "username": "golem_bot"}
GROUP = {"id": -100, "type": "supergroup", "title": "Team"}
_TAGS = {"root", "b", "i", "s", "a", "code", "pre", "blockquote"}


def error(status, description, **parameters):
    body = {"ok": False, "error_code": status, "description": description}
    return web.json_response(
        body | ({"parameters": parameters} if parameters else {}), status=status
    )


def rate_limited(seconds=1):
    return error(429, f"Too Many Requests: retry after {seconds}", retry_after=seconds)


def units(text):
    return len(text.encode("utf-16-le")) // 2


def shown(html):
    """The text that Telegram would show. Raises ValueError for markup that it would refuse."""
    try:
        root = ElementTree.fromstring(f"<root>{html}</root>")
    except ElementTree.ParseError as problem:
        raise ValueError(problem) from None
    if (
        any(node.tag not in _TAGS for node in root.iter())
        or root.find(".//blockquote//blockquote") is not None
    ):
        raise ValueError("unsupported tag")
    return "".join(root.itertext())


class FakeTelegram(Platform):
    def __init__(self):
        super().__init__()
        self.app.router.add_post("/bot{token}/{method}", self._api)
        self.app.router.add_get("/file/bot{token}/files/{id}", self._download)
        self.updates = []
        """Those that no `offset` has confirmed."""
        self.webhook = ""
        self._arrived = asyncio.Event()
        self._numbers = itertools.count(1)

    def config(self, **keys):
        return {"botToken": TOKEN, "apiUrl": self.url, "allowedUserIds": "*", **keys}

    def say(self, text=None, user=1, chat=None, **fields):
        message = {
            "message_id": next(self._numbers),
            "date": 1700000000,
            "chat": chat or {"id": user, "type": "private"},
            "from": {"id": user, "is_bot": False, "first_name": f"User {user}"},
        }
        if text is not None:
            found = re.finditer(r"(?<!\S)(/\w+(@\w+)?|@\w+)", text)
            message |= {"text": text, "entities": [_entity(text, one) for one in found]}
        self.deliver(message := message | fields)
        return message

    def deliver(self, message):
        self.updates.append({"update_id": next(self._numbers), "message": message})
        self._arrived.set()

    async def _download(self, request):
        if request.match_info["token"] != TOKEN:
            return error(404, "Not Found")
        return await self.stream_file(request, request.match_info["id"])

    async def _api(self, request):
        method, fields = request.match_info["method"], dict(await request.post())
        self.calls.append((method, fields))
        if request.match_info["token"] != TOKEN:
            return error(401, "Unauthorized")
        if self.scripted[method]:
            return self.scripted[method].popleft()
        result = await getattr(self, method)(fields)
        if isinstance(result, web.Response):
            return result
        return web.json_response({"ok": True, "result": result})

    async def getMe(self, fields):
        return BOT

    async def getWebhookInfo(self, fields):
        return {"url": self.webhook, "has_custom_certificate": False, "pending_update_count": 0}

    async def getUpdates(self, fields):
        self.updates = [u for u in self.updates if u["update_id"] >= int(fields.get("offset", 0))]
        if not self.updates:
            self._arrived.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._arrived.wait(), float(fields["timeout"]))
        return self.updates[:100]

    async def sendChatAction(self, fields):
        return True

    async def sendMessage(self, fields):
        return self._write(next(self._numbers), fields)

    async def editMessageText(self, fields):
        if (post := self.posts.get(int(fields["message_id"]))) is None:
            return error(400, "Bad Request: message to edit not found")
        if post["text"] == fields["text"]:
            return error(400, "Bad Request: message is not modified")
        return self._write(int(fields["message_id"]), fields)

    async def deleteMessage(self, fields):
        return bool(self.posts.pop(int(fields["message_id"])))

    async def sendDocument(self, fields):
        with fields["document"].file as file:
            self.uploads[fields["document"].filename] = file.read()
        return {"message_id": next(self._numbers), "date": 1700000000, "chat": GROUP}

    async def getFile(self, fields):
        id = fields["file_id"]
        return {"file_id": id, "file_unique_id": id, "file_path": f"files/{id}"}

    def _write(self, id, fields):
        try:
            text = shown(fields["text"]) if fields.get("parse_mode") == "HTML" else fields["text"]
        except ValueError:
            return error(400, "Bad Request: can't parse entities")
        if not text.strip() or units(text) > 4096:
            return error(400, "Bad Request: message text is empty or too long")
        chat = int(fields["chat_id"])
        if self.is_too_fast(chat, 1 if chat > 0 else 3):
            return rate_limited()
        self.posts[id] = fields
        return {"message_id": id, "date": 1700000000, "chat": {"id": chat, "type": "private"}}


def _entity(text, found):
    kind = "bot_command" if found[0].startswith("/") else "mention"
    return {"type": kind, "offset": units(text[: found.start()]), "length": units(found[0])}
