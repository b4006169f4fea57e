"""A worker over the bare stubs."""

from golemd import v1 as pb
from tests.harness.events import read_until


class BareWorker:
    @classmethod
    async def start(cls, server, worker_id="w"):
        worker = cls()
        worker.server = server
        request = pb.AcquireLeaseRequest(worker_id=worker_id)
        worker.lease = (await server.replies.AcquireLease(request)).lease
        return worker

    async def subscribe(self, **fields):
        """Returns what came up to and including `ready`."""
        request = pb.SubscribeRequest(lease_id=self.lease.id, **fields)
        self.deliveries = self.server.replies.Subscribe(request)
        return await read_until(self.deliveries, "ready")

    async def next(self, kind):
        return getattr((await read_until(self.deliveries, kind))[-1], kind)

    async def renew(self):
        request = pb.RenewLeaseRequest(lease_id=self.lease.id)
        return (await self.server.replies.RenewLease(request)).lease

    async def release(self):
        await self.server.replies.ReleaseLease(pb.ReleaseLeaseRequest(lease_id=self.lease.id))

    async def open(self, **fields):
        request = pb.OpenReplyRequest(lease_id=self.lease.id, **fields)
        return await self.server.replies.OpenReply(request)

    async def send(self, **fields):
        request = pb.SendMessageRequest(lease_id=self.lease.id, **fields)
        return await self.server.replies.SendMessage(request)

    def request(self, reply_id, **fields):
        return pb.PatchReplyRequest(lease_id=self.lease.id, reply_id=reply_id, **fields)

    async def patch(self, reply_id, **fields):
        return await self.server.replies.PatchReply(self.request(reply_id, **fields))

    async def message(self, message_id, **fields):
        request = pb.GetMessageRequest(message_id=message_id, **fields)
        return (await self.server.replies.GetMessage(request)).message
