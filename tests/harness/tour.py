"""One of each call that reads or writes the store, for tests of what those cost."""

from golemd import v1 as pb
from tests.harness.events import read_until
from tests.harness.servers import read_all
from tests.harness.workers import BareWorker
from tests.journal.test_blobs import download, upload


async def use(one, other, session, key):
    """Each kind of call: on this session where it can be, and otherwise on a new one."""
    events = await one.chat(session_key=session, request_id=key)
    turn = {"session_key": session, "turn_id": events[0].turn_id}
    await other.chat(session_key=session, request_id=key)
    await read_all(other.watch(**turn))
    await other.cancel(**turn)
    watch = other.watch(session_key=session, after_sequence=events[-1].sequence)
    await one.chat(session_key=session)
    await read_until(watch, "completion")
    watch.cancel()
    await one.session(session_key=session)

    worker = await BareWorker.start(one, key)
    await worker.subscribe()
    reply = (await worker.open(session_key=session)).reply
    await worker.patch(reply.id, session_key=session, operation_key="k", append={"text": "a"})
    await worker.message(reply.id, session_key=session)
    await worker.release()
    worker.deliveries.cancel()

    await download(other, (await upload(one, b"a", session_key=key)).id, session_key=key)
    watch = other.watch(session_key=key)
    await one.chat(session_key=key)
    await one.reset(session_key=key)
    await read_until(watch, "reset")
    watch.cancel()
    await read_until(watch := other.watch(session_key=key), "reset")
    watch.cancel()


async def read_pages(server, session):
    for newest_first in (False, True):
        page = {"page_size": 4, "newest_first": newest_first}
        await server.stub.GetHistory(pb.GetHistoryRequest(session_key=session, **page))
        for state in pb.SessionState.values():
            await server.stub.ListSessions(pb.ListSessionsRequest(state=state, **page))
