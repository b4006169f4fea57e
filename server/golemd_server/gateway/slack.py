"""Slack, over Socket Mode."""

import asyncio
import logging
import re
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import aiohttp
from slack_sdk.errors import SlackApiError, SlackClientError
from slack_sdk.socket_mode.aiohttp import SocketModeClient
from slack_sdk.socket_mode.async_client import AsyncBaseSocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest
from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.web.async_slack_response import AsyncSlackResponse
from yarl import URL

from golemd_server.directory.channel_config import SlackConfig
from golemd_server.gateway.channel import (
    Attachment,
    ChannelAdapter,
    ChannelError,
    ChannelMessage,
    OnMessage,
)
from golemd_server.gateway.downloads import fetch, retry_after
from golemd_server.gateway.markup import SlackMarkup
from golemd_server.gateway.outlet import retrying
from golemd_server.gateway.slack_events import SlackBot, readable

log = logging.getLogger(__name__)

_MARKUP = SlackMarkup()
# Slack must not turn names in the text into mentions, which chat.update does unless told.
_AS_WRITTEN: dict[str, Any] = {"parse": "none", "link_names": False}
_PASSING_ERRORS = ("internal_error", "ratelimited", "request_timeout", "service_unavailable")
_CONNECT_SECONDS = 30
_REMEMBERED = 5000


class SlackAdapter(ChannelAdapter):
    # chat.update refuses more than this many bytes.
    max_message_length = 4000
    editable = True
    # Slack's own client takes any message that begins with a slash.
    command_prefix = "!"

    def __init__(self, config: SlackConfig) -> None:
        self._config = config
        self._opened = AsyncExitStack()
        self._in_order = asyncio.Lock()
        self._names: OrderedDict[str, str] = OrderedDict()
        self._quoted_threads: OrderedDict[str, str] = OrderedDict()

    async def start(self, on_message: OnMessage) -> None:
        self._on_message = on_message
        config, sdk_log = self._config, _SdkLog("slack_sdk", logging.WARNING)
        session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=120, sock_read=30))
        await self._opened.enter_async_context(session)
        self._web = AsyncWebClient(
            config.bot_token, config.api_url, session=session, logger=sdk_log, retry_handlers=[]
        )
        me = await retrying(partial(_call, "botToken", self._web.auth_test))
        self._bot = SlackBot(me["team_id"], me["user_id"], me.get("bot_id", ""), me["user"])
        # Left to itself, the SDK would try a wrong token for ever.
        ticket = partial(self._web.apps_connections_open, app_token=config.app_token)
        url = (await retrying(partial(_call, "appToken", ticket)))["url"]

        socket = _Socket(config.app_token, logger=sdk_log, web_client=self._web)
        self._opened.push_async_callback(socket.close)
        socket.wss_uri = url
        socket.socket_mode_request_listeners.append(self._on_envelope)
        try:
            await asyncio.wait_for(socket.connect(), _CONNECT_SECONDS)
        except TimeoutError:
            raise ChannelError("Slack's WebSocket cannot be reached") from None

    async def stop(self) -> None:
        async with self._in_order:
            await self._opened.aclose()

    async def reply(self, message: ChannelMessage, text: str) -> str:
        posted = await _call(
            "chat.postMessage",
            self._web.chat_postMessage,
            channel=message.chat_id,
            thread_ts=message.thread_id or None,
            text=await _MARKUP.rendered(text),
            # A preview fetches whatever address the model wrote.
            unfurl_links=False,
            unfurl_media=False,
            **_AS_WRITTEN,
        )
        return str(posted["ts"])

    async def edit(self, message: ChannelMessage, post_id: str, text: str) -> None:
        fields = {"channel": message.chat_id, "ts": post_id, "text": await _MARKUP.rendered(text)}
        await _call("chat.update", self._web.chat_update, **fields, **_AS_WRITTEN)

    async def delete(self, message: ChannelMessage, post_id: str) -> None:
        await _call("chat.delete", self._web.chat_delete, channel=message.chat_id, ts=post_id)

    async def send_file(self, message: ChannelMessage, name: str, data: bytes) -> None:
        where = {"channel": message.chat_id, "thread_ts": message.thread_id or None}
        await _call("an upload", self._web.files_upload_v2, filename=name, file=data, **where)

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        file = (await _call("files.info", self._web.files_info, file=attachment.reference))["file"]
        url, api = URL(file.get("url_private", "")), URL(self._config.api_url)
        # The token goes with the request, and a file that is kept elsewhere has another's URL.
        if not _is_beside(url, api):
            raise ChannelError("a file is not on Slack's own host")
        return await fetch(str(url), limit, {"Authorization": f"Bearer {self._config.bot_token}"})

    async def quoted(self, message: ChannelMessage) -> str:
        """A thread has a session of its own, which is told once what the thread hangs on."""
        thread = f"{message.chat_id} {message.thread_id}"
        if message.chat_type == "dm" or not message.thread_id or thread in self._quoted_threads:
            return ""
        _remember(self._quoted_threads, thread, "")
        where = {"channel": message.chat_id, "ts": message.thread_id, "limit": 1}
        page = await _call("conversations.replies", self._web.conversations_replies, **where)
        parent = page["messages"][0]
        author = parent.get("user") or parent.get("bot_id", "")
        trusted = author == self._bot.user_id or self._config.allows(author)
        return readable(parent.get("text", "")) if trusted else ""

    def length(self, text: str) -> int:
        return len(_MARKUP.render(text).encode())

    def rate_limit(self, message: ChannelMessage, editing: bool) -> tuple[str, float]:
        # Posts are one a second in each channel. Updates are 50 a minute in the whole workspace.
        return ("chat.update", 1.2) if editing else (message.chat_id, 1.0)

    async def _on_envelope(
        self, socket: AsyncBaseSocketModeClient, envelope: SocketModeRequest
    ) -> None:
        # The SDK runs each envelope in a task of its own.
        async with self._in_order:
            if socket.closed:
                return
            if message := self._bot.message_of(envelope.type, envelope.payload):
                name = message.sender_name or await self._name(message.sender_id)
                await self._on_message(replace(message, sender_name=name))
            await socket.send_socket_mode_response({"envelope_id": envelope.envelope_id})

    async def _name(self, user_id: str) -> str:
        if user_id not in self._names and self._config.allows(user_id):
            name = ""
            try:
                # Slack wants each envelope acknowledged within three seconds.
                async with asyncio.timeout(1):
                    user = (await _call("users.info", self._web.users_info, user=user_id))["user"]
                name = user.get("profile", {}).get("display_name") or user.get("real_name", "")
            except (ChannelError, TimeoutError) as error:
                log.info("a sender's name is not known: %s", error)
            _remember(self._names, user_id, name)
        return self._names.get(user_id, "")


class _Socket(SocketModeClient):
    async def connect(self) -> None:
        """The SDK tries one URL for ever, though a URL soon expires."""
        while True:
            try:
                async with asyncio.timeout(_CONNECT_SECONDS / 2):
                    await super().connect()  # type: ignore[no-untyped-call]
                return
            except TimeoutError:
                self.wss_uri = None


class _SdkLog(logging.Logger):
    """The SDK's log quotes messages and ticket URLs, so only a warning's first words are kept."""

    def handle(self, record: logging.LogRecord) -> None:
        log.warning("Slack: %s", re.split(r"[(:]", str(record.msg))[0].strip())


async def _call(
    what: str, method: Callable[..., Awaitable[AsyncSlackResponse]], **fields: Any
) -> AsyncSlackResponse:
    try:
        return await method(**fields)
    except SlackApiError as error:
        response = error.response
        if not isinstance(response, AsyncSlackResponse):
            raise ChannelError(f"Slack's answer to {what} is not JSON", retry_after=0) from None
        body = response.data if isinstance(response.data, dict) else {}
        code = body.get("error") or f"HTTP {response.status_code}"
        status = 503 if code in _PASSING_ERRORS else response.status_code
        scope = f" (it needs {body['needed']})" if body.get("needed") else ""
        raise ChannelError(
            f"Slack refused {what}: {code}{scope}",
            retry_after=retry_after(status, response.headers),
        ) from None
    except SlackClientError:
        raise ChannelError(f"Slack refused {what}") from None
    except (aiohttp.ClientError, TimeoutError) as error:
        cause = type(error).__name__
        raise ChannelError(f"Slack cannot be reached ({cause})", retry_after=0) from None


def _is_beside(url: URL, api: URL) -> bool:
    hosts = (api.host, f"files.{api.host}")
    return url.host in hosts and (url.scheme, url.port) == (api.scheme, api.port)


def _remember(memory: OrderedDict[str, str], key: str, value: str) -> None:
    memory[key] = value
    if len(memory) > _REMEMBERED:
        memory.popitem(last=False)
