"""A process that writes the assistant's replies."""

import asyncio
import logging
import signal
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self, Unpack

from golemd import errors
from golemd import v1 as pb
from golemd.client import Client
from golemd.connection import DEFAULT_ADDRESS, ConnectionOptions
from golemd.encoding import payload_json, to_json, well_formed
from golemd.errors import CallError, LeaseLostError
from golemd.listeners import Listeners
from golemd.worker.leases import RELEASE_SECONDS, LeaseKeeper, LeaseSource
from golemd.worker.prompts import Handler, PromptRunner
from golemd.worker.reply import Reply, read_message
from golemd.worker.subscription import Subscription

logger = logging.getLogger(__name__)

_EVENTS = ("message", "cancel", "clear", "connection", "disconnect", "error", "lease")
# A connection that dies silently must be replaced before the lease, 15 seconds by default, ends.
_KEEPALIVE = {
    "grpc.keepalive_time_ms": 6_000,
    "grpc.keepalive_timeout_ms": 3_000,
    "grpc.http2.ping_timeout_ms": 3_000,
}


class Worker:
    """Answers prompts with a handler, and may speak unprompted.

    >>> async def answer(prompt, reply):
    ...     reply.append_body(f"You said: {prompt.message.body}")
    >>> asyncio.run(Worker(answer, "127.0.0.1:50051").run())

    Without a handler or a "message" listener it holds a lease but does not subscribe.
    """

    def __init__(
        self,
        handler: Handler | None = None,
        address: str = DEFAULT_ADDRESS,
        *,
        worker_id: str = "",
        max_concurrent: int = 10,
        leases: LeaseSource | None = None,
        **options: Unpack[ConnectionOptions],
    ) -> None:
        options.setdefault("connect_timeout", 30)  # A worker often starts beside its server.
        self.client = Client(address, **options)
        """For blobs and sessions. It shares the worker's connection."""
        self._connection = self.client.connection
        self._connection.channel_options |= _KEEPALIVE
        self._keeper = LeaseKeeper(self._connection, worker_id)
        self._leases = leases or self._keeper
        self._listeners = Listeners(_EVENTS)
        self._prompts = PromptRunner(self._connection, handler or _no_handler, self._report)
        capacity = max_concurrent if handler else None
        self._subscription = Subscription(
            self._connection, self._prompts, self._listeners, capacity, self._on_refusal
        )
        self._needs_subscription = handler is not None
        self._keeping: asyncio.Task[None] | None = None
        self._lease_id = ""
        self._failure: CallError | None = None
        self._changed = asyncio.Event()
        self._listeners.add(["connection"], lambda _: self._changed.set())
        self._forget_leases = self._leases.subscribe_lease(self._on_lease)

    async def __aenter__(self) -> Self:
        try:
            await self.connect()
        except BaseException:
            await self.dispose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.dispose()

    @property
    def lease(self) -> pb.Lease | None:
        return self._leases.current_lease()

    def on(self, event: str, listener: Callable[[Any], object]) -> Callable[[], None]:
        """Add a listener, before `connect`. Returns a function that removes it.

        "message", "cancel" and "clear" give the notice; "connection" the new state;
        "disconnect" the `CallError` that ended a subscription; "error" an exception; and
        "lease" the new lease or None.
        """
        self._needs_subscription |= event == "message"
        return self._listeners.add([event], listener)

    async def run(self, *, grace: float = 25) -> None:
        """Work until cancelled. On SIGTERM, let the handlers finish for `grace` seconds.

        Raises if the server refuses this worker, or another takes over its `worker_id`.
        """
        loop, terminated = asyncio.get_running_loop(), asyncio.Event()

        def terminate() -> None:
            terminated.set()
            self._changed.set()

        async with self:
            # Only the main thread gets signals, and not on Windows.
            with suppress(NotImplementedError, RuntimeError, ValueError):
                loop.add_signal_handler(signal.SIGTERM, terminate)
            try:
                with suppress(errors.ClosedError):
                    await self._until(terminated.is_set)
                await self.disconnect()
                await self._prompts.wait(grace)
            finally:
                with suppress(NotImplementedError, RuntimeError, ValueError):
                    loop.remove_signal_handler(signal.SIGTERM)

    async def connect(self) -> None:
        """Get a lease and subscribe. Both are then kept up in the background."""
        if self._must_acquire():
            self._keeping = asyncio.create_task(self._keep_lease())
        lease = await self._wait_for_lease()
        self._lease_id = lease.id
        if self._needs_subscription:
            if self._subscription.state == "disconnected":
                self._subscription.follow(lease)
            await self._until(lambda: self._subscription.state != "connecting")

    async def disconnect(self) -> None:
        """Take no more prompts until `connect`. The lease and the running handlers go on."""
        self._subscription.stop()

    async def dispose(self) -> None:
        """Cancel the handlers and release the lease, which fails its unfinished replies."""
        self._failure = errors.closed("worker")
        self._changed.set()
        self._subscription.stop()
        if self._keeping is not None:
            self._keeping.cancel()
        try:
            await self._prompts.close(RELEASE_SECONDS)
            await self._keeper.release()
        finally:
            self._forget_leases()
            self._listeners.clear()
            await self.client.close()

    async def start_reply(
        self,
        session_key: str,
        *,
        reply_id: str = "",
        reply_to: str = "",
        type: str = "",
        payload: object = None,
    ) -> Reply:
        """Open an unprompted reply. With the id of an unfinished one, carry on from it."""
        request = pb.OpenReplyRequest(
            lease_id=(await self._wait_for_lease()).id,
            session_key=session_key,
            reply_id=reply_id or str(uuid.uuid4()),
            reply_to=reply_to,
            type=type,
            payload_json=payload_json(payload),
        )
        attempt = partial(self._connection.attempt, self._connection.replies.OpenReply, request)
        # Waiting makes no room: the caller must finish some of its open replies.
        response = await self._connection.retry(attempt, unless="TOO_MANY_CALLS")
        return Reply(self._connection, request.lease_id, session_key, response.reply)

    async def bind_reply(self, session_key: str, reply_id: str) -> Reply:
        """Carry on an unfinished reply of this lease from what is stored. Creates nothing."""
        if reply := self._prompts.reply((session_key, reply_id)):
            return reply  # Two writers would disagree on the offsets.
        lease = await self._wait_for_lease()
        stored = await self.get_message(session_key, reply_id)
        return Reply(self._connection, lease.id, session_key, stored)

    async def send_message(
        self,
        session_key: str,
        body: str = "",
        *,
        message_id: str = "",
        reply_to: str = "",
        type: str = "",
        payload: object = None,
        blob_ids: Sequence[str] = (),
    ) -> pb.SendMessageResponse:
        """Add a whole message. Sending an id again changes nothing."""
        request = pb.SendMessageRequest(
            lease_id=(await self._wait_for_lease()).id,
            session_key=session_key,
            message_id=message_id or str(uuid.uuid4()),
            body=well_formed(body),
            reply_to=reply_to,
            type=type,
            payload_json=payload_json(payload),
            blob_ids=blob_ids,
        )
        return await self._connection.call(self._connection.replies.SendMessage, request)

    async def sync_session(
        self, session_key: str, *, title: str | None = None, metadata: object = None
    ) -> pb.Session:
        """Create a session, or update what is given."""
        request = pb.SyncSessionRequest(
            lease_id=(await self._wait_for_lease()).id,
            session_key=session_key,
            title=None if title is None else well_formed(title),
            metadata_json=None if metadata is None else to_json(metadata),
        )
        return (await self._connection.call(self._connection.replies.SyncSession, request)).session

    async def get_message(self, session_key: str, message_id: str) -> pb.Message:
        return await read_message(self._connection, session_key, message_id)

    async def history(self, session_key: str, **page: Any) -> pb.GetHistoryResponse:
        """As `Client.history`."""
        return await self.client.history(session_key, **page)

    def _must_acquire(self) -> bool:
        return self._leases is self._keeper and self._keeping is None and self._failure is None

    async def _keep_lease(self) -> None:
        try:
            await self._keeper.keep()
        except CallError as error:
            self._fail(error)

    async def _wait_for_lease(self) -> pb.Lease:
        if self._must_acquire():
            raise RuntimeError("the worker has no lease: call connect() first")
        await self._until(lambda: self.lease is not None)
        assert self.lease is not None
        return self.lease

    async def _until(self, condition: Callable[[], bool]) -> None:
        while self._failure is None and not condition():
            self._changed.clear()
            await self._changed.wait()
        if self._failure is not None:
            raise self._failure

    def _on_lease(self, lease: pb.Lease | None) -> None:
        lease_id = lease.id if lease else ""
        if lease_id != self._lease_id:
            self._lease_id = lease_id
            self._prompts.stop_all_but()
            if self._subscription.state in ("connecting", "connected"):
                self._subscription.follow(lease)
            self._listeners.emit("lease", lease)
            self._changed.set()

    def _on_refusal(self, error: CallError) -> None:
        if isinstance(error, LeaseLostError):
            self._keeper.renew_now()
        else:
            self._fail(error)

    def _fail(self, error: CallError) -> None:
        self._failure = self._failure or error
        self._listeners.emit("error", error)
        self._subscription.stop("failed")

    def _report(self, error: Exception) -> None:
        logger.error("a prompt could not be answered", exc_info=error)
        self._listeners.emit("error", error)


async def _no_handler(prompt: pb.Prompt, reply: Reply) -> None:
    raise RuntimeError("this worker listens for messages, but has no handler for prompts")
