"""Folds stored turns into transcripts, and keeps those of recent sessions in memory."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Iterator, Sequence

import msgspec

from golemd import v1 as pb
from golemd.fold import fold_reply
from golemd_server.engines.contract import Filter, Turn
from golemd_server.engines.model.filtering import filtered, text_of
from golemd_server.engines.model.messages import truncate
from golemd_server.engines.model.transcript import (
    RECORD,
    Filtered,
    Note,
    Pictured,
    Transcript,
    date_of,
)
from golemd_server.limits import KIB, MIB
from golemd_server.records import Entry, PastTurn, Record

logger = logging.getLogger(__name__)

CACHE_BYTES = 128 * MIB
CACHE_SESSIONS = 1000

_NOTES = msgspec.json.Decoder(Note)
_COMPLETE = pb.COMPLETION_STATUS_COMPLETED, pb.COMPLETION_STATUS_SILENT
_EXCERPT_BYTES = 240
_TURNS_AT_A_TIME = 32


class Transcripts:
    """A transcript is taken out while it is brought up to date, so a cancel cannot spoil it."""

    def __init__(self, text_filter: Filter | None) -> None:
        self._filter = text_filter
        self._kept: OrderedDict[str, tuple[Transcript, int]] = OrderedDict()
        self._bytes = 0

    async def take(self, turn: Turn) -> Transcript:
        """The transcript of all turns before this one."""
        transcript = self.drop(turn.conversation) or Transcript()
        folded = 0
        async for past in turn.past(transcript.place):
            await self._fold(transcript, past)
            transcript.place = past.place
            if (folded := folded + 1) % _TURNS_AT_A_TIME == 0:
                await asyncio.sleep(0)
        return transcript

    def keep(self, conversation: str, transcript: Transcript) -> None:
        # A message also costs a few small objects.
        size = KIB + len(transcript.messages) * KIB // 2
        size += transcript.encoding.groups[-1].size if transcript.encoding else 0
        if transcript.place and size <= CACHE_BYTES:
            self._kept[conversation] = transcript, size
            self._bytes += size
        while self._bytes > CACHE_BYTES or len(self._kept) > CACHE_SESSIONS:
            self.drop(next(iter(self._kept)))

    def drop(self, conversation: str) -> Transcript | None:
        transcript, size = self._kept.pop(conversation, (None, 0))
        self._bytes -= size
        return transcript

    async def _fold(self, transcript: Transcript, past: PastTurn) -> None:
        events = [entry for entry in past.entries if not isinstance(entry, Record)]
        kinds = {event.WhichOneof("event") for event in events}
        status = events[-1].completion.status
        transcript.in_doubt = status not in _COMPLETE
        replied = bool(kinds & {"text", "tool_call", "edit", "message"})
        if status == pb.COMPLETION_STATUS_REFUSED and not replied:
            return
        if (request := past.request) is not None:
            text, date = await self._text(past, request), date_of(events[0])
            if text is None:
                return
            # What a turn could not send would fail later ones too, so they get less of it.
            match None if replied else events[-2].error.code:
                case pb.ERROR_CODE_BUDGET_EXCEEDED:
                    transcript.add_request(pb.ChatRequest(), truncate(text, _EXCERPT_BYTES), date)
                    return
                case pb.ERROR_CODE_UNSUPPORTED_ATTACHMENT:
                    transcript.add_request(request, text, date, withhold_media=True)
                    return
            transcript.add_request(request, text, date)
        if kinds & {"edit", "message"}:
            _fold_reply(transcript, list(_as_events(fold_reply(events))))
        else:
            _fold_reply(transcript, past.entries)
        if status == pb.COMPLETION_STATUS_SILENT:
            transcript.add_text("[PASS]")
            transcript.end_reply()

    async def _text(self, past: PastTurn, request: pb.ChatRequest) -> str | None:
        for entry in past.entries:
            if isinstance(entry, Record) and isinstance(note := _note(entry), Filtered):
                return text_of(request) if note.text is None else note.text
        # The filter has not seen a message that was cancelled first, or sent to another engine.
        try:
            return await filtered(self._filter, text_of(request))
        except Exception as error:
            logger.info("the filter kept back an earlier message: %s", type(error).__name__)
            return None


def _note(record: Record) -> Note | None:
    note: Note | None = _NOTES.decode(record.data) if record.kind == RECORD else None
    return note


def _fold_reply(transcript: Transcript, entries: Sequence[Entry]) -> None:
    events = (entry for entry in entries if not isinstance(entry, Record))
    results = {
        e.tool_result.tool_call_id: e.tool_result for e in events if e.HasField("tool_result")
    }
    calls: list[pb.ToolCall] = []
    items = [_note(entry) if isinstance(entry, Record) else entry for entry in entries]
    # Like results, images come in the order that the tools finished.
    for item in items:
        if isinstance(item, Pictured):
            transcript.apply(item)

    def end_calls() -> None:
        if calls:
            transcript.end_reply(calls, [results.get(call.id) for call in calls])
            calls.clear()

    for entry in items:
        if not isinstance(entry, pb.StreamEvent):
            if entry and not isinstance(entry, Pictured):
                end_calls()
                transcript.apply(entry)
            continue
        match entry.WhichOneof("event"):
            case "text":
                end_calls()
                transcript.add_text(entry.text.content)
            case "thinking":
                end_calls()
                transcript.add_thinking(entry.thinking.content)
            case "tool_call":
                calls.append(entry.tool_call)
            case "tool_result":
                end_calls()
    end_calls()
    transcript.end_reply()


def _as_events(reply: pb.Message) -> Iterator[pb.StreamEvent]:
    """A reply that was edited, as if it had been written that way."""
    body, done = reply.body.encode(), 0

    def text(content: str) -> pb.StreamEvent:
        return pb.StreamEvent(text=pb.Text(content=content))

    for part in sorted(reply.parts, key=lambda part: part.body_offset):
        if part.body_offset > done:
            yield text(body[done : part.body_offset].decode())
            done = part.body_offset
        match part.WhichOneof("kind"):
            case "tool_call":
                yield pb.StreamEvent(tool_call=part.tool_call)
            case "tool_result":
                yield pb.StreamEvent(tool_result=part.tool_result)
            case "file":
                yield text(f"\n[file {part.file.name} ({part.file.media_type})]\n")
            case "custom":
                yield text(f"\n[{part.custom.type}: {part.custom.value_json}]\n")
    yield text(body[done:].decode())
