"""Telegram, by long polling."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

from telegram import Bot, LinkPreviewOptions, ReplyParameters, Update
from telegram import error as errors
from telegram.request import HTTPXRequest

from golemd_server.directory.channel_config import TelegramConfig
from golemd_server.gateway.channel import (
    Attachment,
    ChannelAdapter,
    ChannelError,
    ChannelMessage,
    OnMessage,
    TooLargeError,
)
from golemd_server.gateway.downloads import fetch
from golemd_server.gateway.markup import TelegramMarkup
from golemd_server.gateway.outlet import backoff, retrying
from golemd_server.gateway.telegram_updates import messages_of

log = logging.getLogger(__name__)
T = TypeVar("T")

_MARKUP = TelegramMarkup()
# A preview fetches whatever address the model wrote.
_NO_PREVIEW = LinkPreviewOptions(is_disabled=True)
_FILE_BYTES = 20 * 1024 * 1024
_POLL = timedelta(seconds=25)
_ALBUM_SECONDS = 1.0


class TelegramAdapter(ChannelAdapter):
    max_message_length = 4096
    editable = True

    def __init__(self, config: TelegramConfig) -> None:
        self._config = config
        self._opened = AsyncExitStack()
        self._polling: asyncio.Task[None] | None = None

    async def start(self, on_message: OnMessage) -> None:
        self._quieten_libraries()
        url = self._config.api_url
        http = HTTPXRequest(read_timeout=30, connect_timeout=15, media_write_timeout=120)
        self._opened.push_async_callback(http.shutdown)
        self._bot = Bot(self._config.bot_token, f"{url}/bot", f"{url}/file/bot", http, http)
        await retrying(partial(self._call, self._bot.get_me))
        if (await retrying(partial(self._call, self._bot.get_webhook_info))).url:
            raise ChannelError("this bot has a webhook, which gets all its messages: delete that")
        self._polling = asyncio.create_task(self._poll(on_message))

    async def stop(self) -> None:
        # Until it ends, in case the HTTP library swallows a cancellation.
        while self._polling is not None and self._polling.cancel():
            await asyncio.wait([self._polling], timeout=1)
        await self._opened.aclose()

    async def reply(self, message: ChannelMessage, text: str) -> str:
        send = partial(self._bot.send_message, **_place(message))
        if message.chat_type == "group":
            answered = ReplyParameters(int(message.message_id), allow_sending_without_reply=True)
            send = partial(send, reply_parameters=answered)
        return str((await self._call(partial(_formatted, send, text))).message_id)

    async def edit(self, message: ChannelMessage, post_id: str, text: str) -> None:
        async def change(**fields: Any) -> None:
            try:
                await self._bot.edit_message_text(
                    chat_id=message.chat_id, message_id=int(post_id), **fields
                )
            except errors.BadRequest as error:
                if "not modified" not in error.message:
                    raise

        await self._call(partial(_formatted, change, text))

    async def delete(self, message: ChannelMessage, post_id: str) -> None:
        await self._call(partial(self._bot.delete_message, message.chat_id, int(post_id)))

    async def typing(self, message: ChannelMessage) -> None:
        await self._call(partial(self._bot.send_chat_action, action="typing", **_place(message)))

    async def send_file(self, message: ChannelMessage, name: str, data: bytes) -> None:
        send = partial(self._bot.send_document, document=data, filename=name, **_place(message))
        await self._call(send)

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        limit = min(limit, _FILE_BYTES)
        if attachment.size > limit:
            raise TooLargeError(limit)
        file = await self._call(partial(self._bot.get_file, attachment.reference))
        # The SDK's own download has no bound, and reads this machine's file if the path names one.
        folder = f"{self._bot.base_file_url}/"
        return await fetch(folder + (file.file_path or "").removeprefix(folder), limit)

    async def quoted(self, message: ChannelMessage) -> str:
        author, text = message.raw or ("", "")
        return str(text) if author == message.account_id or self._config.allows(author) else ""

    def length(self, text: str) -> int:
        # Telegram counts what is shown, which is the text itself if its markup is refused.
        forms = (_MARKUP.render(text), _MARKUP.plain(text))
        return max(map(super().length, map(_MARKUP.visible, forms)))

    def rate_limit(self, message: ChannelMessage, editing: bool) -> tuple[str, float]:
        # One message a second in a chat, and 20 a minute in a group.
        return message.chat_id, 1.0 if message.chat_type == "dm" else 3.0

    async def _poll(self, on_message: OnMessage) -> None:
        offset, failures = None, 0
        while True:
            try:
                updates = await self._updates(offset)
                for message in messages_of(updates, self._bot.bot):
                    await on_message(message)
            except Exception as error:
                if not isinstance(error, ChannelError):
                    log.exception("Telegram's updates could not be taken")
                    error = ChannelError("Telegram will send them again")
                failures += 1
                log.warning("%s; polling again in %.1f s", error, backoff(error, failures))
                await asyncio.sleep(backoff(error, failures))
            else:
                # The next call acknowledges these, and by now they are on disk.
                offset, failures = updates[-1].update_id + 1 if updates else offset, 0

    async def _updates(self, offset: int | None) -> Sequence[Update]:
        get = partial(self._bot.get_updates, offset, timeout=_POLL, allowed_updates=["message"])
        updates = await self._call(get)
        # Each picture of an album is an update, and the rest follow closely.
        if updates and updates[-1].message and updates[-1].message.media_group_id:
            await asyncio.sleep(_ALBUM_SECONDS)
            return await self._call(get)
        return updates

    async def _call(self, call: Callable[[], Awaitable[T]]) -> T:
        wait: float | None = None
        try:
            return await call()
        except errors.InvalidToken:
            problem = "Telegram refused the botToken"
        except errors.Conflict:
            problem = "another program, or a webhook, is taking this Telegram bot's messages"
        except errors.RetryAfter as error:
            after = error.retry_after
            problem = "Telegram's rate limit is reached"
            wait = after.total_seconds() if isinstance(after, timedelta) else after
        except (errors.BadRequest, errors.Forbidden, errors.ChatMigrated) as error:
            problem = "Telegram refused a call: " + error.message.replace(self._bot.token, "…")
        except errors.TelegramError as error:
            # Its text may hold a proxy's error page, and that the URL with the token.
            problem, wait = f"Telegram cannot be reached ({type(error).__name__})", 0
        raise ChannelError(problem, retry_after=wait)

    def _quieten_libraries(self) -> None:
        """httpx logs every URL, which holds the token. The SDK logs that and people's text."""
        token = self._config.bot_token
        filters: dict[str, Callable[[logging.LogRecord], bool]] = {
            "httpx": lambda record: token not in record.getMessage(),
            "telegram.Bot": lambda record: False,
            "telegram.request.BaseRequest": lambda record: False,
        }
        for name, passes in filters.items():
            logging.getLogger(name).addFilter(passes)
            self._opened.callback(logging.getLogger(name).removeFilter, passes)


def _place(message: ChannelMessage) -> dict[str, Any]:
    thread = int(message.thread_id) if message.thread_id else None
    return {"chat_id": message.chat_id, "message_thread_id": thread}


async def _formatted(send: Callable[..., Awaitable[T]], text: str) -> T:
    send = partial(send, parse_mode="HTML", link_preview_options=_NO_PREVIEW)
    # Telegram refuses a whole message for one link that it does not like.
    with suppress(errors.BadRequest):
        return await send(text=await _MARKUP.rendered(text))
    return await send(text=_MARKUP.plain(text))
