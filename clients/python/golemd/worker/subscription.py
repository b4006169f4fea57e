"""Keeps a worker subscribed under its current lease, and passes on what arrives."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import aclosing

from golemd import errors
from golemd import v1 as pb
from golemd.backoff import Backoff
from golemd.connection import Connection
from golemd.errors import CallError, LeaseLostError
from golemd.listeners import Listeners
from golemd.worker.prompts import PromptRunner

logger = logging.getLogger(__name__)


class Subscription:
    """`state` is "connecting", "connected", "disconnected" or "failed"."""

    def __init__(
        self,
        connection: Connection,
        prompts: PromptRunner,
        listeners: Listeners,
        max_concurrent: int | None,
        on_refusal: Callable[[CallError], None],
    ) -> None:
        self.state = "disconnected"
        self._connection = connection
        self._prompts = prompts
        self._listeners = listeners
        self._max_concurrent = max_concurrent
        self._on_refusal = on_refusal
        self._task: asyncio.Task[None] | None = None

    def follow(self, lease: pb.Lease | None) -> None:
        """Subscribe under this lease in place of the last, or wait for one."""
        self.stop("connecting")
        if lease is not None:
            request = pb.SubscribeRequest(
                lease_id=lease.id,
                max_concurrent=self._max_concurrent or 0,
                listen_only=self._max_concurrent is None,
            )
            self._task = asyncio.create_task(self._run(request))

    def stop(self, state: str = "disconnected") -> None:
        if self._task is not None:
            self._task.cancel()
        self._enter(state)

    async def _run(self, request: pb.SubscribeRequest) -> None:
        backoff = Backoff(self._connection.clock)
        while True:
            try:
                call = self._connection.start(self._connection.replies.Subscribe, request)
                async with aclosing(self._connection.read(call)) as deliveries:
                    async for delivery in deliveries:
                        backoff.reset()
                        self._deliver(request.lease_id, delivery)
                raise errors.dropped("the subscription ended")
            except CallError as error:
                if self.state == "connected":
                    logger.warning("lost the subscription: %s", error)
                    self._listeners.emit("disconnect", error)
                elif error.reason == "TOO_MANY_CALLS":
                    logger.warning("waiting to subscribe: %s", error)
                self._enter("connecting")
                if isinstance(error, LeaseLostError):
                    self._prompts.stop_all_but()
                if not error.transient:
                    self._on_refusal(error)
                    return
                await backoff.wait()

    def _deliver(self, lease_id: str, delivery: pb.SubscribeResponse) -> None:
        match kind := delivery.WhichOneof("delivery"):
            case "prompt":
                self._prompts.start(lease_id, delivery.prompt)
            case "cancel":
                self._prompts.stop([(delivery.cancel.session_key, delivery.cancel.reply_id)])
            case "clear":
                self._prompts.stop_erased(delivery.clear)
            case "ready":
                self._prompts.stop_all_but(delivery.ready.replies)
                self._enter("connected")
        if kind is not None:
            self._listeners.emit(kind, getattr(delivery, kind))

    def _enter(self, state: str) -> None:
        if state != self.state:
            self.state = state
            self._listeners.emit("connection", state)
