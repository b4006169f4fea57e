"""What a run records for the checker. Times are `time.time()`, which the database shares."""

import math
from collections import defaultdict
from dataclasses import dataclass, field


@dataclass
class Turn:
    """One request. Its name is its request_id and its message."""

    name: str
    events: list = field(default_factory=list)
    """All that its client read, over every connection."""
    cancelled: bool = False
    """A Cancel was sent for it."""
    cancel_confirmed: bool = False


@dataclass
class Session:
    key: str
    turns: list = field(default_factory=list)
    watched: list = field(default_factory=list)
    """What a watcher read while the turns ran, over every connection."""
    replayed: list = field(default_factory=list)
    """What the journal held once the run was over."""
    reset: bool = False


@dataclass
class Fault:
    kind: str
    replica: str | None
    """None if it hit the database."""
    began: float
    ended: float = math.inf


@dataclass
class Evidence:
    sessions: list = field(default_factory=list)
    faults: list = field(default_factory=list)
    calls: dict = field(default_factory=lambda: defaultdict(list))
    """By turn name, the replicas that asked the provider for its reply."""
    resumes: int = 0
    problems: list = field(default_factory=list)
    """What went wrong in a way that needs no checker, as (kind, detail)."""
