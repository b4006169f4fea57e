"""Folds stored turns into transcripts, and keeps those of recent sessions in memory."""

import logging
from collections import OrderedDict
from collections.abc import Iterator, Sequence

import msgspec

from golemd import v1 as pb
from golemd.fold import fold_reply
from golemd_server.engines.contract import Filter, Turn
from golemd_server.engines.model.filtering import filtered, text_of
from golemd_server.engines.model.transcript import RECORD, Filtered, Note, Transcript, date_of
from golemd_server.limits import KIB, MIB
from golemd_server.records import Entry, PastTurn, Record

logger = logging.getLogger(__name__)

CACHE_BYTES = 128 * MIB

_NOTES = msgspec.json.Decoder(Note)
_INPUT_AT_FAULT = (
    pb.ERROR_CODE_PROVIDER_REJECTED,
    pb.ERROR_CODE_BUDGET_EXCEEDED,
    pb.ERROR_CODE_UNSUPPORTED_ATTACHMENT,
)


class Transcripts:
    """A transcript is taken out while it is brought up to date, so a cancel cannot spoil it."""

    def __init__(self, text_filter: Filter | None) -> None:
        self._filter = text_filter
        self._kept: OrderedDict[str, tuple[Transcript, int]] = OrderedDict()
        self._bytes = 0

    async def take(self, turn: Turn) -> Transcript:
        """The transcript of all turns before this one."""
        transcript = self.drop(turn.conversation) or Transcript()
        async for past in turn.past(transcript.place):
            await self._fold(transcript, past)
            transcript.place = past.place
        return transcript

    def keep(self, conversation: str, transcript: Transcript) -> None:
        # A message also costs a few small objects.
        size = KIB + len(transcript.messages) * KIB // 2
        size += transcript.encoding.groups[-1].size if transcript.encoding else 0
        if size <= CACHE_BYTES:
            self._kept[conversation] = transcript, size
            self._bytes += size
        while self._bytes > CACHE_BYTES:
            self.drop(next(iter(self._kept)))

    def drop(self, conversation: str) -> Transcript | None:
        transcript, size = self._kept.pop(conversation, (None, 0))
        self._bytes -= size
        return transcript

    async def _fold(self, transcript: Transcript, past: PastTurn) -> None:
        events = [entry for entry in past.entries if not isinstance(entry, Record)]
        kinds = {event.WhichOneof("event") for event in events}
        if not kinds & {"text", "tool_call", "edit", "message"} and _turned_down(events):
            return
        if past.request is not None:
            text = await self._text(past, past.request)
            if text is None:
                return
            transcript.add_request(past.request, text, date_of(events[0]))
        if kinds & {"edit", "message"}:
            _fold_reply(transcript, list(_as_events(fold_reply(events))))
        else:
            _fold_reply(transcript, past.entries)
        if events[-1].completion.status == pb.COMPLETION_STATUS_SILENT:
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


def _turned_down(events: Sequence[pb.StreamEvent]) -> bool:
    """Sending such a message again with every later turn would get them all turned down."""
    refused = events[-1].completion.status == pb.COMPLETION_STATUS_REFUSED
    return refused or (len(events) > 1 and events[-2].error.code in _INPUT_AT_FAULT)


def _fold_reply(transcript: Transcript, entries: Sequence[Entry]) -> None:
    events = (entry for entry in entries if not isinstance(entry, Record))
    results = {
        e.tool_result.tool_call_id: e.tool_result for e in events if e.HasField("tool_result")
    }
    calls: list[pb.ToolCall] = []

    def end_calls() -> None:
        if calls:
            transcript.end_reply(calls, [results.get(call.id) for call in calls])
            calls.clear()

    for entry in entries:
        if isinstance(entry, Record):
            if note := _note(entry):
                end_calls()
                transcript.apply(note)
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
