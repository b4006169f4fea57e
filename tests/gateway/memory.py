"""A chat app that lives in a list, for the tests of what every adapter gets from the gateway."""

import itertools

from golemd_server import ChannelAdapter, ChannelError, ChannelMessage
from tests.harness.events import eventually

_ids = itertools.count(1)


def message(text, **fields):
    fields = {"chat_id": "c", "sender_id": "ann", "message_id": f"m{next(_ids)}", **fields}
    return ChannelMessage(text=text, **fields)


class MemoryChannel(ChannelAdapter):
    editable = True
    max_message_length = 300

    def __init__(self):
        self.posts = {}
        self.history = []
        """Each post, edit and deletion, as (verb, text)."""
        self.files = {}
        self.sent_files = {}
        self.before_write = None
        """An async function of the text. It may wait, or raise."""

    @property
    def texts(self):
        return list(self.posts.values())

    async def say(self, text, **fields):
        await self.deliver(sent := message(text, **fields))
        return sent

    async def say_in_group(self, text, **fields):
        return await self.say(text, chat_type="group", **fields)

    async def shows(self, *texts):
        try:
            await eventually(lambda: self.texts == list(texts), 10)
        except TimeoutError:
            assert self.texts == list(texts), self.texts

    async def start(self, on_message):
        self.deliver = on_message

    async def stop(self):
        pass

    async def reply(self, message, text):
        return await self._write("post", f"p{next(_ids)}", text)

    async def edit(self, message, post_id, text):
        if post_id not in self.posts:
            raise ChannelError("no such post")
        await self._write("edit", post_id, text)

    async def delete(self, message, post_id):
        self.history.append(("delete", self.posts.pop(post_id)))

    async def download(self, attachment, limit):
        if attachment.reference not in self.files:
            raise ChannelError("no such file")
        return self.files[attachment.reference]

    async def send_file(self, message, name, data):
        self.sent_files[name] = data

    def rate_limit(self, message, editing):
        return message.chat_id, 0.001

    async def _write(self, verb, post_id, text):
        assert 0 < self.length(text) <= self.max_message_length
        if self.before_write:
            await self.before_write(text)
        self.history.append((verb, text))
        self.posts[post_id] = text
        return post_id
