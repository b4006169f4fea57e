"""Write the assistant's replies from your own process. See docs/workers.md."""

from golemd.backoff import Clock
from golemd.errors import (
    HistoryClearedError,
    LeaseLostError,
    OffsetMismatchError,
    PartIndexError,
    ReplyFinishedError,
)
from golemd.worker.foreign import normalize_message
from golemd.worker.leases import LeaseSource
from golemd.worker.patches import QueueFullError
from golemd.worker.reply import Reply, SnapshotMismatchError
from golemd.worker.worker import Worker

__all__ = [
    "Clock",
    "HistoryClearedError",
    "LeaseLostError",
    "LeaseSource",
    "OffsetMismatchError",
    "PartIndexError",
    "QueueFullError",
    "Reply",
    "ReplyFinishedError",
    "SnapshotMismatchError",
    "Worker",
    "normalize_message",
]
