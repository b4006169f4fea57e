"""Hands a message and its files to the server."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing
from functools import partial

from golemd import v1 as pb
from golemd.blobs import BLOB_BYTES
from golemd_server.gateway import notices
from golemd_server.gateway.channel import Attachment, ChannelError, TooLargeError
from golemd_server.gateway.inbox import Request
from golemd_server.gateway.job import Job
from golemd_server.gateway.outlet import retrying
from golemd_server.gateway.rooms import context_of

log = logging.getLogger(__name__)

Events = AsyncGenerator[pb.StreamEvent, None]


async def send(job: Job, stack: AsyncExitStack) -> Events | str:
    """The turn's events, or else what to tell the sender. It waits while the server is full."""
    try:
        await _prepare(job)
    except TooLargeError as error:
        return notices.too_large(error.limit)
    except ChannelError as error:
        log.warning("%s", error, extra={"session_key": job.delivery.session_key})
        return notices.NO_DOWNLOAD
    while True:
        events = await stack.enter_async_context(aclosing(_chat(job)))
        first = await anext(events)
        if first.HasField("completion"):
            return ""  # All that a replay has of a turn that a reset erased.
        if first.sequence:
            return events
        await stack.aclose()
        if first.error.code != pb.ERROR_CODE_MAX_CONCURRENT:
            return notices.of_error(first.error)
        if job.interrupted:
            job.withdrawn = True
            return ""
        await asyncio.sleep(first.error.retry_after.ToTimedelta().total_seconds() or 1)


async def _prepare(job: Job) -> None:
    delivery = job.delivery
    if delivery.request is not None:
        return
    blob_ids = [await _pass_on(job, file) for file in delivery.message.attachments]
    try:
        quoted = await job.adapter.quoted(delivery.message)
    except ChannelError as error:
        log.warning("%s; answering without the quoted message", error)
        quoted = ""
    delivery.request = Request(context_of(delivery, quoted), blob_ids)
    await job.shared.inbox.save(delivery)


def _chat(job: Job) -> Events:
    delivery, message = job.delivery, job.delivery.message
    assert delivery.request is not None
    # Sent again from the inbox, this is the same request, and the server replays its turn.
    # A redelivery that the inbox does not know has another `receive_time`, so the server
    # says ID_REUSED. Thus a replay is always ours to post, and anyone else's never is.
    payload = {
        "channel": message.channel_type,
        "chat_id": message.chat_id,
        "chat_type": message.chat_type,
        "thread_id": message.thread_id,
        "sender_name": message.sender_name,
        "receive_time": delivery.receive_time,
    }
    return job.shared.client.chat(
        delivery.text,
        delivery.session_key,
        request_id=message.message_id,
        user_id=f"{message.channel_type}:{message.sender_id}",
        context=delivery.request.context,
        blob_ids=delivery.request.blob_ids,
        payload=payload,
    )


async def _pass_on(job: Job, file: Attachment) -> str:
    if file.size > BLOB_BYTES:
        raise TooLargeError(BLOB_BYTES)
    # A name is at most 256 bytes, and its end tells the file's type.
    name = file.name.encode(errors="replace")[-256:].decode(errors="ignore")
    async with job.shared.transfers:
        data = await retrying(partial(job.adapter.download, file, BLOB_BYTES))
        blob = await job.shared.client.upload_file(
            data, job.delivery.session_key, name=name, media_type=file.media_type
        )
    return blob.id
