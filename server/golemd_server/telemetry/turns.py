"""What is reported of a turn that has ended, and its line in the log."""

import logging

from golemd import v1 as pb
from golemd_server.caller import trace_id_of
from golemd_server.journal.group import LockedSession
from golemd_server.journal.rows import TurnRow, split_path
from golemd_server.records import Entry

log = logging.getLogger("golemd_server.turns")

_KINDS = {
    field: field.name.removesuffix("_tokens")
    for field in pb.Usage.DESCRIPTOR.fields
    if field.name.endswith("_tokens")
}


class EndedTurn:
    def __init__(self, session: LockedSession, row: TurnRow, entries: list[Entry]) -> None:
        self.row, self.entries = row, entries
        self.tenant, self.session_key = split_path(session.row.path)
        self.end_time = session.group.now
        *before, last = [entry for entry in entries[-2:] if isinstance(entry, pb.StreamEvent)]
        self.completion = last.completion
        self.status = _STATUSES[self.completion.status]
        self.reason = ""
        """Why it failed or was aborted."""
        if self.completion.abort_reason:
            self.reason = word(pb.AbortReason.Name(self.completion.abort_reason), "ABORT_REASON_")
        elif before and before[0].HasField("error"):
            self.reason = error_word(before[0].error.code)

    @property
    def went_wrong(self) -> bool:
        return self.status == "failed" or self.reason in ("timeout", "shutdown")


def word(name: str, prefix: str) -> str:
    return name.removeprefix(prefix).lower()


_STATUSES = {n: word(name, "COMPLETION_STATUS_") for name, n in pb.CompletionStatus.items()}


def error_word(code: pb.ErrorCode.ValueType) -> str:
    return word(pb.ErrorCode.Name(code), "ERROR_CODE_")


def tokens_of(usage: pb.Usage, suffix: str = "") -> dict[str, int]:
    """The counts that a provider reported, by kind."""
    return {_KINDS[field] + suffix: n for field, n in usage.ListFields() if field in _KINDS}


def log_turn(turn: EndedTurn) -> None:
    """An error's message stays out, since a provider's may quote the conversation."""
    level = logging.WARNING if turn.went_wrong else logging.INFO
    if log.isEnabledFor(level):
        fields = {
            "tenant": turn.tenant,
            "session_key": turn.session_key,
            "turn_id": turn.row.id,
            "trace_id": trace_id_of(turn.row.traceparent),
            "status": turn.status,
            "reason": turn.reason,
            "seconds": round(turn.end_time - turn.row.create_time, 3),
            **tokens_of(turn.completion.usage, "_tokens"),
        }
        # `log.log` would first search the stack for its caller, which no format of ours shows.
        log.handle(log.makeRecord(log.name, level, "", 0, "turn ended", (), None, extra=fields))
