"""The handlers of ReplyService. Each takes `(request, caller)` and raises typed errors."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from functools import partial

from golemd import v1 as pb
from golemd_server import limits
from golemd_server.assistant import checks
from golemd_server.assistant.batching import batches
from golemd_server.assistant.runtime import Runtime
from golemd_server.caller import Caller
from golemd_server.errors import RequestError, invalid
from golemd_server.journal import history, sessions
from golemd_server.journal.group import LockedSession
from golemd_server.journal.rows import new_id, session_path
from golemd_server.replies import leases, patches, unprompted

_DEFAULT_CAPACITY = 10


class ReplyService:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._journal = runtime.journal
        self._lease_seconds = runtime.config.lease_seconds

    async def acquire_lease(
        self, request: pb.AcquireLeaseRequest, caller: Caller
    ) -> pb.AcquireLeaseResponse:
        checks.required("worker_id", request.worker_id)
        acquire = partial(leases.acquire, caller.tenant, request.worker_id, self._lease_seconds)
        lease = await self._journal.write(acquire)
        if lease.epoch > 1:
            await self._end_lost_replies()
        return pb.AcquireLeaseResponse(lease=lease)

    async def renew_lease(
        self, request: pb.RenewLeaseRequest, caller: Caller
    ) -> pb.RenewLeaseResponse:
        checks.required("lease_id", request.lease_id)
        renew = partial(leases.renew, caller.tenant, request.lease_id, self._lease_seconds)
        return pb.RenewLeaseResponse(lease=await self._journal.write(renew))

    async def release_lease(
        self, request: pb.ReleaseLeaseRequest, caller: Caller
    ) -> pb.ReleaseLeaseResponse:
        checks.required("lease_id", request.lease_id)
        await self._journal.write(partial(leases.release, caller.tenant, request.lease_id))
        await self._end_lost_replies()
        return pb.ReleaseLeaseResponse()

    def subscribe(
        self, request: pb.SubscribeRequest, caller: Caller
    ) -> AsyncGenerator[pb.SubscribeResponse]:
        checks.required("lease_id", request.lease_id)
        if request.max_concurrent < 0:
            raise invalid("max_concurrent", "must not be negative")
        capacity = min(request.max_concurrent or _DEFAULT_CAPACITY, limits.WORKER_PROMPTS)
        capacity = 0 if request.listen_only else capacity
        return self._runtime.dispatcher.subscribe(caller, request.lease_id, capacity)

    async def open_reply(
        self, request: pb.OpenReplyRequest, caller: Caller
    ) -> pb.OpenReplyResponse:
        draft = pb.Message(id=request.reply_id or new_id(), state=pb.MESSAGE_STATE_STREAMING)
        outcome = await self._speak(request, draft, "reply_id", caller)
        found = await self.get_message(
            pb.GetMessageRequest(session_key=request.session_key, message_id=draft.id), caller
        )
        return pb.OpenReplyResponse(reply=found.message, outcome=outcome)

    async def send_message(
        self, request: pb.SendMessageRequest, caller: Caller
    ) -> pb.SendMessageResponse:
        if not (request.body or request.payload_json or request.blob_ids):
            raise invalid("body", "is empty, and there is no attachment or payload")
        draft = pb.Message(
            id=request.message_id or new_id(),
            state=pb.MESSAGE_STATE_COMPLETED,
            body=request.body,
            blob_ids=request.blob_ids,
        )
        outcome = await self._speak(request, draft, "message_id", caller)
        return pb.SendMessageResponse(message_id=draft.id, outcome=outcome)

    async def patch_reply(
        self, request: pb.PatchReplyRequest, caller: Caller
    ) -> pb.PatchReplyResponse:
        receipts, refusal = await self._patch([_checked(request, caller)], caller)
        if refusal:
            raise refusal
        return receipts[0]

    async def stream_reply_patches(
        self, requests: AsyncIterator[pb.StreamReplyPatchesRequest], caller: Caller
    ) -> AsyncGenerator[pb.StreamReplyPatchesResponse]:
        checked = (_checked(request.patch, caller) async for request in requests)
        async with aclosing(batches(checked)) as arrivals:
            async for batch in arrivals:
                receipts, refusal = await self._patch(batch, caller)
                if receipts:
                    yield pb.StreamReplyPatchesResponse(receipts=receipts)
                if refusal:
                    raise refusal

    async def get_message(
        self, request: pb.GetMessageRequest, caller: Caller
    ) -> pb.GetMessageResponse:
        path = checks.path(request.session_key, caller)
        checks.required("message_id", request.message_id)
        async with self._journal.read() as connection:
            message = await history.read_message(connection, path, request.message_id)
        return pb.GetMessageResponse(message=message)

    async def sync_session(
        self, request: pb.SyncSessionRequest, caller: Caller
    ) -> pb.SyncSessionResponse:
        path = checks.path(request.session_key, caller)
        checks.required("lease_id", request.lease_id)
        checks.size("title", request.title, limits.TITLE_BYTES)
        checks.json("metadata_json", request.metadata_json, limits.METADATA_BYTES)

        async def sync(session: LockedSession) -> None:
            await leases.require(session.group, caller.tenant, request.lease_id)
            await sessions.label(
                session,
                request.title if request.HasField("title") else None,
                request.metadata_json if request.HasField("metadata_json") else None,
            )

        await self._journal.change(path, sync)
        async with self._journal.read() as connection:
            return pb.SyncSessionResponse(session=await sessions.get_session(connection, path))

    def _patch(
        self, batch: list[pb.PatchReplyRequest], caller: Caller
    ) -> asyncio.Future[tuple[list[pb.PatchReplyResponse], RequestError | None]]:
        paths = {session_path(caller.tenant, patch.session_key) for patch in batch}
        return self._journal.write(partial(patches.apply, caller.tenant, batch), paths)

    async def _speak(
        self,
        request: pb.OpenReplyRequest | pb.SendMessageRequest,
        draft: pb.Message,
        id_field: str,
        caller: Caller,
    ) -> pb.Outcome.ValueType:
        path = checks.path(request.session_key, caller)
        checks.required("lease_id", request.lease_id)
        draft.type, draft.reply_to = request.type, request.reply_to
        draft.payload_json = request.payload_json
        checks.unprompted(draft, id_field)
        timeout = self._runtime.config.timeout
        speak = partial(unprompted.speak, request.lease_id, draft, caller.trace_context(), timeout)
        return await self._journal.change(path, speak)

    async def _end_lost_replies(self) -> None:
        with suppress(RequestError):  # Then the next periodic sweep does it.
            await self._runtime.recovery.sweep()
            await self._runtime.dispatcher.reconcile()


def _checked(patch: pb.PatchReplyRequest, caller: Caller) -> pb.PatchReplyRequest:
    patch.session_key = checks.session_key(patch.session_key, caller)
    checks.patch(patch)
    return patch
