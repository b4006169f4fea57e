"""Workers' leases. One is live for as long as its row holds its id; recovery clears it."""

from golemd import v1 as pb
from golemd_server.errors import RequestError
from golemd_server.journal.database import Connection
from golemd_server.journal.group import Group, timestamp
from golemd_server.journal.rows import new_id


async def acquire(tenant: str, worker_id: str, seconds: float, group: Group) -> pb.Lease:
    lease_id = new_id()
    await group.transaction.execute(
        "INSERT INTO leases VALUES ($1, $2, $3, 1, 0) ON CONFLICT (tenant, worker_id)"
        " DO UPDATE SET id = $3, epoch = leases.epoch + 1",
        *(tenant, worker_id, lease_id),
    )
    group.memo.pop("leases", None)
    return await renew(tenant, lease_id, seconds, group)


async def renew(tenant: str, lease_id: str, seconds: float, group: Group) -> pb.Lease:
    found = await group.transaction.fetch(
        "UPDATE leases SET expire_time = $3 WHERE tenant = $1 AND id = $2"
        " RETURNING worker_id, epoch",
        *(tenant, lease_id, group.now + seconds),
    )
    if not found:
        raise lost()
    [(worker_id, epoch)] = found
    lease = pb.Lease(
        id=lease_id, epoch=epoch, worker_id=worker_id, expire_time=timestamp(group.now + seconds)
    )
    lease.duration.FromMilliseconds(int(seconds * 1000))
    return lease


async def release(tenant: str, lease_id: str, group: Group) -> None:
    await group.transaction.execute(
        "UPDATE leases SET id = NULL WHERE tenant = $1 AND id = $2", tenant, lease_id
    )
    group.memo.pop("leases", None)


async def worker_of(connection: Connection, tenant: str, lease_id: str) -> str:
    """Whose live lease this is."""
    found = await connection.fetch(
        "SELECT worker_id FROM leases WHERE tenant = $1 AND id = $2", tenant, lease_id
    )
    if not found:
        raise lost()
    return str(found[0][0])


async def require(group: Group, tenant: str, lease_id: str) -> str:
    """`worker_of`, asked once in a commit."""
    live: dict[tuple[str, str], str] = group.memo.setdefault("leases", {})
    if (tenant, lease_id) not in live:
        live[tenant, lease_id] = await worker_of(group.transaction, tenant, lease_id)
    return live[tenant, lease_id]


def lost() -> RequestError:
    return RequestError(
        pb.ERROR_REASON_LEASE_LOST, "the lease is unknown, or expired, released or replaced"
    )
