"""Summarises the old part of a transcript. The journal keeps the whole of it."""

from collections.abc import Callable, Sequence

from golemd_server.engines.contract import Turn
from golemd_server.engines.model.attachments import Unreadable, open_attachment
from golemd_server.engines.model.client import ModelClient, output_limit
from golemd_server.engines.model.dialect import Prompt
from golemd_server.engines.model.encoding import Encoding
from golemd_server.engines.model.failures import ProviderError
from golemd_server.engines.model.messages import (
    BYTES_PER_TOKEN,
    Attachment,
    Block,
    Call,
    Message,
    Result,
    fair_share,
    truncate,
)
from golemd_server.engines.model.options import Settings
from golemd_server.engines.model.transcript import (
    LEFT_OUT,
    Note,
    Summarised,
    Transcript,
    is_summary,
)
from golemd_server.engines.model.turn_sink import TurnSink
from golemd_server.unicode import mend

INSTRUCTION = (
    "Summarise this conversation briefly, for an assistant who will carry it on. Keep names, "
    "facts, decisions, tool results that matter, and what the user still wants done."
)
_LEAST_PART_BYTES = 400


def least_kept(messages: Sequence[Message]) -> int:
    """The message to answer stays, and results stay with their calls."""
    return 2 if messages[-1].answers_calls else 1


def count_kept(messages: Sequence[Message], encoding: Encoding, tokens: int) -> int | None:
    """How many of the newest messages fit in `tokens`. None if there is nothing to summarise."""
    kept, groups = least_kept(messages), encoding.groups
    for index in range(len(groups) - 1, 1, -1):
        if groups[-1].tokens - groups[index - 1].tokens > tokens:
            break
        if not messages[groups[index].start].answers_calls:
            kept = max(kept, len(messages) - groups[index].start)
    if len(messages) - kept <= is_summary(messages[0]):
        kept = least_kept(messages)
    return kept if len(messages) - kept > is_summary(messages[0]) else None


class _SummarySink(TurnSink):
    """Keeps the summary out of the reply, but not its cost or its retries."""

    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        self.pieces: list[str] = []

    def text(self, content: str) -> None:
        self.pieces.append(content)

    def thinking(self, content: str) -> None: ...

    def end_thought(self, kind: str, seal: str) -> None: ...


class Compaction:
    def __init__(self, client: ModelClient, settings: Settings, turn: Turn, limit: int) -> None:
        """`limit` is the tokens of the call that the summary must then fit in."""
        self._client, self._settings = client, settings
        self._turn, self._limit = turn, limit

    async def run(self, transcript: Transcript, kept: int, note: Callable[[Note], None]) -> None:
        """Summarise part by part. Each is noted, so a turn that is cut short loses only one."""
        model = await self._client.model(self._settings.model)
        room = min(model.window, self._limit)
        while True:
            max_tokens = min(output_limit(model, self._settings), max(room // 5, 1))
            part_bytes = max(room * BYTES_PER_TOKEN * 3 // 5, _LEAST_PART_BYTES)
            old = transcript.messages[:-kept]
            texts = await self._first_part(old, part_bytes)
            try:
                summary = await self._summarise(texts, part_bytes, max_tokens)
            except ProviderError as error:
                if not error.too_long or part_bytes <= _LEAST_PART_BYTES:
                    raise
                room = min(model.window, room // 2)
                continue
            note(Summarised(summary, kept=len(transcript.messages) - len(texts)))
            if len(texts) == len(old):
                return

    async def _first_part(self, old: Sequence[Message], part_bytes: int) -> list[str]:
        texts: list[str] = []
        for message in old:
            lines = [await self._line(block) for block in message.blocks]
            speaker = "Tools" if message.answers_calls else message.role.title()
            text = f"{speaker}: " + "\n".join(filter(None, lines))
            part_bytes -= len(text.encode())
            if part_bytes < 0 and len(texts) > 1 and not message.answers_calls:
                break
            texts.append(text)
        return texts

    async def _line(self, block: Block) -> str:
        match block:
            case Call():
                return f"[called {block.name} with {block.arguments}]"
            case Result():
                return f"[{'error' if block.is_error else 'result'}: {block.content}]"
            case Attachment():
                opened = open_attachment(*await self._turn.blob(block.blob_id), frozenset())
                return opened.note if isinstance(opened, Unreadable) else str(opened)
        return block if isinstance(block, str) else ""

    async def _summarise(self, texts: list[str], part_bytes: int, max_tokens: int) -> str:
        share = fair_share(texts, part_bytes) or part_bytes
        conversation = "\n\n".join(truncate(text, share) for text in texts)
        try:
            summary = await self._ask(conversation, max_tokens)
        except ProviderError as error:
            if not error.may_be_about_content:
                raise
            # If this is refused too, the fault is not in the messages, and they must stay whole.
            await self._ask(LEFT_OUT, max_tokens)
            summary = ""
        if not summary:
            self._turn.warning("the model gave no summary, so excerpts stand for the old messages")
        return truncate(summary or conversation, max_tokens * (BYTES_PER_TOKEN + 1))

    async def _ask(self, conversation: str, max_tokens: int) -> str:
        dialect, sink = self._client.dialect, _SummarySink(self._turn)
        request = f"<conversation>\n{conversation}\n</conversation>\n\n{INSTRUCTION}"
        head = dialect.head(self._settings.model, (), ())
        prompt = Prompt(head, [dialect.message("user", [request])])
        deadline = self._turn.deadline
        reader = await self._client.call(self._settings, prompt, max_tokens, sink, deadline)
        return "" if reader.stop_reason == "refusal" else mend("".join(sink.pieces)).strip()
