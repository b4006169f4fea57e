"""Posts what one message is answered with, recording each post so that none is made twice."""

import asyncio
import hashlib
import logging
from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from itertools import islice

from golemd_server.gateway.channel import ChannelError
from golemd_server.gateway.inbox import Delivery, Inbox, Post
from golemd_server.gateway.outlet import Outlet
from golemd_server.gateway.splitting import split

log = logging.getLogger(__name__)

MOST_POSTS = 20


class Posting:
    def __init__(self, delivery: Delivery, outlet: Outlet, inbox: Inbox) -> None:
        self._delivery = delivery
        self._message = delivery.message
        self._adapter = outlet.adapter
        self._write = partial(outlet.write, delivery.message)
        self._save = partial(inbox.save, delivery)
        # Each draft is split from its start, and measuring a piece means rendering it.
        self._length = lru_cache(4 * MOST_POSTS)(outlet.adapter.length)

    async def show(self, text: str, *, draft: bool = False) -> bool:
        """Make the reply's posts show this text. False if it takes more than `MOST_POSTS`."""
        posts, pieces = self._delivery.posts, await self._split(text)
        shown = pieces[:MOST_POSTS]
        for index, piece in enumerate(shown):
            if index == len(posts):
                await self._write(partial(self._post, index, piece))
            elif posts[index].digest != _digest(piece):
                try:
                    await self._write(partial(self._edit, index, piece), editing=True)
                except ChannelError as error:
                    if draft:
                        raise
                    log.warning("%s; posting the text anew", error)
                    await self._write(partial(self._post, index, piece))
        while len(posts) > len(shown):
            await self._write(self._delete_last)
        return shown == pieces

    async def notice(self, name: str, text: str) -> None:
        """Post beside the reply, unless a notice of this name has been."""
        for number, piece in enumerate(await self._split(text)):
            await self._once(f"{name}.{number}", partial(self._adapter.reply, self._message, piece))

    async def file(self, name: str, file_name: str, data: bytes) -> None:
        await self._once(name, partial(self._adapter.send_file, self._message, file_name, data))

    async def _split(self, text: str) -> list[str]:
        pieces = split(text, self._adapter.max_message_length, self._length)
        # Some Markdown takes seconds to measure, and the other chats must not wait for that.
        return await asyncio.to_thread(lambda: list(islice(pieces, MOST_POSTS + 1)))

    async def _once(self, name: str, call: Callable[[], Awaitable[object]]) -> None:
        async def send() -> None:
            await call()
            self._delivery.sent.add(name)
            await self._save()

        if name not in self._delivery.sent:
            await self._write(send)

    async def _post(self, index: int, piece: str) -> None:
        post_id = await self._adapter.reply(self._message, piece)
        self._delivery.posts[index : index + 1] = [Post(str(post_id or ""), _digest(piece))]
        await self._save()

    async def _edit(self, index: int, piece: str) -> None:
        post = self._delivery.posts[index]
        await self._adapter.edit(self._message, post.id, piece)
        post.digest = _digest(piece)
        await self._save()

    async def _delete_last(self) -> None:
        try:
            await self._adapter.delete(self._message, self._delivery.posts[-1].id)
        except ChannelError as error:
            if error.retry_after is not None:
                raise
            log.warning("%s; leaving that post as it is", error)
        self._delivery.posts.pop()
        await self._save()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
