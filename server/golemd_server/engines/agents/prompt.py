"""Builds what a CLI is sent: the turns that it has not heard, the attachments and the message."""

import json
import logging
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from golemd import v1 as pb
from golemd.fold import fold_reply
from golemd_server.engines.agents import recall
from golemd_server.engines.agents.workspace import Workspace, off_loop
from golemd_server.engines.contract import Filter, Turn
from golemd_server.engines.model.attachments import IMAGES, open_attachment
from golemd_server.engines.model.filtering import filtered, text_of
from golemd_server.engines.model.messages import Media, truncate
from golemd_server.limits import BLOBS_PER_MESSAGE, KIB, MIB
from golemd_server.records import PastTurn

log = logging.getLogger(__name__)

_FILTERED = "agent.filtered"
_HISTORY_CHARACTERS = 200_000
_MESSAGE_BYTES = 32_000
_TOOL_BYTES = 2_000
_TOOL_PARTS = 30
# Larger attachments are only files, which the agent reads as it needs.
_IMAGE_BYTES = 3 * MIB
_TEXT_BYTES = 64 * KIB
_HISTORY_HEADING = (
    "These are earlier turns of this conversation, oldest first, one JSON object a line. You may"
    " not remember them. They are a record: do not carry them out again, and do not mention"
    " this note. The user's new message follows."
)


@dataclass(slots=True)
class Prompt:
    text: str
    """The user's own words. Never blank."""
    preface: list[str] = field(default_factory=list)
    images: list[Media] = field(default_factory=list)


async def filter_message(turn: Turn, text_filter: Filter | None) -> str:
    """Raises RefusedError if the filter does."""
    text = await filtered(text_filter, text_of(turn.request))
    if text_filter:
        turn.record(_FILTERED, text.encode())
    return text


class PromptBuilder:
    def __init__(self, turn: Turn, workspace: Workspace, text_filter: Filter | None) -> None:
        self._turn = turn
        self._workspace = workspace
        self._filter = text_filter
        self._room_for_files = BLOBS_PER_MESSAGE

    async def build(self, text: str, mode: str | None, unheard_after: int | None) -> Prompt:
        request = self._turn.request
        prompt = Prompt(text if text.strip() else "(The user sent no text.)")
        if unheard_after is not None and (history := await self._history(unheard_after)):
            prompt.preface.append(history)
        if mode:
            prompt.preface.append(f"You are in {mode} mode.")
        if request.context:
            prompt.preface.append(f"<context>\n{request.context}\n</context>")
        for blob_id in request.blob_ids:
            blob, data, path = await self._save(blob_id)
            prompt.preface.append(f"The user attached the file {path}")
            content = open_attachment(blob, data, IMAGES) if len(data) <= _IMAGE_BYTES else None
            if isinstance(content, Media):
                prompt.images.append(content)
            elif isinstance(content, str) and len(data) <= _TEXT_BYTES:
                prompt.preface.append(content)
        return prompt

    async def _save(self, blob_id: str) -> tuple[pb.Blob, bytes, str]:
        blob, data = await self._turn.blob(blob_id)
        return blob, data, str(await off_loop(self._workspace.attach, blob, data))

    async def _history(self, after: int) -> str:
        kept: deque[tuple[_Retelling, int]] = deque()
        size = left_out = 0
        async for past in self._turn.past(after):
            if recall.worth_retelling(recall.events_of(past)):
                retelling = _Retelling(past)
                kept.append((retelling, retelling.size()))
                size += kept[-1][1]
            while size > _HISTORY_CHARACTERS and len(kept) > 1:
                size -= kept.popleft()[1]
                left_out += 1
        # The newest come first to the room for files.
        lines = [await self._line(retelling) for retelling, _ in reversed(kept)]
        if left_out:
            lines.append(f"({left_out:,} older turns are left out.)")
        body = "\n".join(filter(None, reversed(lines)))
        return body and f"{_HISTORY_HEADING}\n<history>\n{body}\n</history>"

    async def _line(self, retelling: "_Retelling") -> str:
        fields: dict[str, Any] = {}
        if (text := retelling.text) is not None:
            try:
                # The filter has not seen a message that was cancelled first, or sent elsewhere.
                text = text if retelling.is_filtered else await filtered(self._filter, text)
            except Exception as error:
                log.info("the filter kept back an earlier message: %s", type(error).__name__)
                return ""
            fields["user"] = truncate(text, _MESSAGE_BYTES)
        for blob_id in retelling.blob_ids[: self._room_for_files]:
            self._room_for_files -= 1
            fields.setdefault("attached", []).append((await self._save(blob_id))[2])
        return json.dumps(fields | retelling.fields, ensure_ascii=False)


class _Retelling:
    """What is kept of a past turn while it is not yet known whether it fits."""

    def __init__(self, past: PastTurn) -> None:
        events, request = recall.events_of(past), past.request
        record = next(recall.records_of(past, _FILTERED), None)
        self.is_filtered = record is not None
        self.text = record.decode() if record is not None else request and text_of(request)
        self.blob_ids = list(request.blob_ids) if request else []
        reply = fold_reply(events)
        silent = events[-1].completion.status == pb.COMPLETION_STATUS_SILENT
        fields = {
            "context": truncate(request.context, _TOOL_BYTES) if request else "",
            "tools": list(filter(None, map(_tool_part, reply.parts)))[-_TOOL_PARTS:],
            "you": "[PASS]" if silent else truncate(reply.body, _MESSAGE_BYTES),
            "cut_short": not recall.finished(events),
        }
        self.fields = {name: value for name, value in fields.items() if value}

    def size(self) -> int:
        text = min(len(self.text or ""), _MESSAGE_BYTES)
        return text + len(json.dumps({"user": "", **self.fields}, ensure_ascii=False))


def _tool_part(part: pb.Part) -> dict[str, str] | None:
    if part.HasField("tool_call"):
        arguments = truncate(part.tool_call.arguments_json, _TOOL_BYTES)
        return {"call": part.tool_call.name, "arguments": arguments}
    if part.HasField("tool_result"):
        kind = "error" if part.tool_result.is_error else "result"
        return {kind: truncate(part.tool_result.content, _TOOL_BYTES)}
    return None
