"""One turn: call the model, run the tools that it asks for, and call it again."""

import secrets
from dataclasses import dataclass

import msgspec

from golemd import v1 as pb
from golemd_server.engines.contract import Filter, Outcome, RefusedError, Turn
from golemd_server.engines.model.client import ModelClient, output_limit, output_room, token_limit
from golemd_server.engines.model.compaction import Compaction, count_kept, least_kept
from golemd_server.engines.model.dialect import Model, Reader
from golemd_server.engines.model.encoding import Encoding, Shape, shape_of
from golemd_server.engines.model.ending import outcome_of
from golemd_server.engines.model.failures import ProviderError, over_budget
from golemd_server.engines.model.filtering import filtered, text_of
from golemd_server.engines.model.messages import Thought
from golemd_server.engines.model.options import Defaults
from golemd_server.engines.model.past import Transcripts
from golemd_server.engines.model.system_prompt import SystemPrompt
from golemd_server.engines.model.tool_calls import Offer, ToolRunner
from golemd_server.engines.model.transcript import (
    RECORD,
    Filtered,
    MediaWithheld,
    Note,
    Sealed,
    ThoughtsDropped,
    Transcript,
    Withheld,
    date_of,
)
from golemd_server.engines.model.turn_sink import TurnSink
from golemd_server.errors import EngineError

# In base64. Past Anthropic's 32 MB a request may be cut off with no answer that says why.
MEDIA_BYTES = 28_000_000
_RECOVERIES = 4


@dataclass(frozen=True, slots=True)
class Shared:
    """What all of an engine's turns use."""

    client: ModelClient
    defaults: Defaults
    system: SystemPrompt
    transcripts: Transcripts
    filter: Filter | None
    max_steps: int


class TurnLoop(TurnSink):
    """Also the sink of the turn's model calls: their output goes to the turn and the transcript."""

    _model: Model
    _began: str
    _stored: Transcript
    _transcript: Transcript
    """The stored turns and this one. It is thrown away: the next turn folds what was stored."""

    def __init__(self, shared: Shared, offer: Offer, turn: Turn) -> None:
        super().__init__(turn)
        self._shared, self._offer = shared, offer
        request = turn.request
        user = request.user_id and f"{turn.tenant}\n{request.user_id}"
        self._tools = offer.specs(request.tools)
        self._settings = shared.defaults.settings(
            request.task, request.options, user, cache=True, tools=bool(self._tools)
        )
        # With a schema the body must be the answer alone, not what is said between tools.
        self._holds_text = bool(self._settings.schema and self._tools)
        self._answer: list[str] = []
        self._binding = ""

    async def run(self) -> Outcome:
        try:
            await self._begin()
        except RefusedError as refusal:
            if str(refusal):
                self._turn.warning(str(refusal))
            return Outcome("refusal", refused=True)
        runner, in_doubt = ToolRunner(self._turn, self._offer, self._note), self._stored.in_doubt
        for steps_left in reversed(range(self._shared.max_steps)):
            reader = await (self._call_in_doubt() if in_doubt else self._call_model())
            in_doubt = False
            calls, stop = reader.calls(), reader.stop_reason or "end_turn"
            if calls and stop in ("tool_use", "end_turn"):
                if not steps_left:
                    break
                self._answer.clear()
                await runner.run(calls, self._transcript)
            elif stop == "pause_turn":
                self._transcript.end_reply()
            else:
                if calls:
                    self._turn.warning(f"no tool was run, as the reply was cut off ({stop})")
                if self._holds_text:
                    self._turn.text("".join(self._answer))
                return await outcome_of(stop, self._answer, self._settings)
        message = f"the model had not finished after {self._shared.max_steps} steps"
        raise EngineError(pb.ERROR_CODE_TOO_MANY_STEPS, f"{message} (options.maxSteps)")

    def text(self, content: str) -> None:
        self._answer.append(content)
        if not self._holds_text:
            self._turn.text(content)
            self._transcript.add_text(content)

    def thinking(self, content: str) -> None:
        self._turn.thinking(content)
        self._transcript.add_thinking(content)

    def end_thought(self, kind: str, seal: str) -> None:
        self._note(Sealed(kind, seal, self._binding))

    def _record(self, note: Note) -> None:
        self._turn.record(RECORD, msgspec.json.encode(note))

    def _note(self, note: Note) -> None:
        self._record(note)
        self._transcript.apply(note)

    async def _begin(self) -> None:
        shared, turn = self._shared, self._turn
        sent = text_of(turn.request)
        text = await filtered(shared.filter, sent)
        if shared.filter:
            self._record(Filtered(None if text == sent else text))
        self._model = await shared.client.model(self._settings.model)
        self._stored = await shared.transcripts.take(turn)
        today = date_of(turn.accepted)
        self._began = self._stored.began or today
        if self._stored.messages:
            await self._stored.encode(self._shape(), turn.blob)
        shared.transcripts.keep(turn.conversation, self._stored)
        self._transcript = self._stored.copy()
        self._transcript.add_request(turn.request, text, today)

    def _shape(self) -> Shape:
        settings = self._settings
        names = tuple([tool.name for tool in self._tools])
        system = self._shared.system.parts(names, settings.mode, self._began)
        if settings.schema:
            system += (settings.schema.instruction,)
        limit = token_limit(self._model, settings)
        return shape_of(self._shared.client.dialect, self._model, limit, system, self._tools)

    async def _encode(self) -> Encoding:
        return await self._transcript.encode(self._shape(), self._turn.blob)

    async def _call_in_doubt(self) -> Reader:
        """The first call after a turn that did not complete: that may have left what is refused."""
        try:
            reader = await self._call_model()
        except ProviderError as error:
            if not self._refuses_input(error):
                raise
            if lighter := await self._call_without(self._transcript.suspects()):
                return lighter
            raise
        if _declined(reader):
            # A model's verdict can vary, so it never costs more than the newest messages.
            return await self._call_without(self._transcript.suspects()[:2]) or reader
        return reader

    async def _call_without(self, suspects: list[int]) -> Reader | None:
        """Messages are withheld for good only if the provider then answers."""
        whole = self._transcript
        for count in suspects:
            self._transcript = whole.copy()
            self._transcript.apply(Withheld(count))
            try:
                reader = await self._send(await self._encode())
            except ProviderError as error:
                if not self._refuses_input(error):
                    raise
                continue
            if not _declined(reader):
                self._record(Withheld(count))
                what = "an earlier message" if count == 1 else f"{count:,} earlier messages"
                self._turn.warning(f"the provider refuses the history; going on without {what}")
                return reader
        return None

    def _refuses_input(self, error: ProviderError) -> bool:
        return error.may_be_about_content and not (self._answer or self._transcript.replying)

    async def _call_model(self) -> Reader:
        warned = False
        for recoveries_left in reversed(range(_RECOVERIES + 1)):
            encoding = await self._encode()
            if (files := encoding.unreadable) and not self._transcript.messages[-1].answers_calls:
                raise _unsupported("; ".join(f"{file.label} {file.problem}" for file in files))
            while encoding.media_bytes > MEDIA_BYTES:
                problem = f"one request holds at most {MEDIA_BYTES * 3 // 4:,} bytes of files"
                encoding = await self._withhold_media(encoding, problem)
            if encoding.truncated and not warned:
                warned = True
                self._warn_of_truncation()
            encoding = await self._fit(encoding)
            try:
                reader = await self._send(encoding)
            except ProviderError as error:
                if not recoveries_left or self._transcript.replying:
                    raise
                await self._recover(error, encoding)
            else:
                break
        if reader.input_tokens:
            encoding.calibrate(reader.input_tokens)
            if self._stored.encoding:
                self._stored.encoding.correction = encoding.correction
        return reader

    async def _send(self, encoding: Encoding) -> Reader:
        self._binding = encoding.binding
        max_tokens = output_room(self._model, self._settings, encoding.tokens)
        return await self._shared.client.call(
            self._settings, encoding.prompt(), max_tokens, self, self._turn.deadline
        )

    def _warn_of_truncation(self) -> None:
        what = "a tool's result" if self._transcript.messages[-1].answers_calls else "the message"
        self._turn.warning(f"{what} is too long for the model, which gets it truncated")

    async def _fit(self, encoding: Encoding) -> Encoding:
        """Summarise history if the input leaves too little room for the answer."""
        limit = token_limit(self._model, self._settings)
        room = limit - min(output_limit(self._model, self._settings), limit // 4)
        for keep_tokens in limit // 4, 0, None:
            if encoding.tokens <= room:
                break
            await self._shared.client.calibrate(encoding)
            if encoding.tokens > room and keep_tokens is not None:
                encoding = await self._compact(encoding, keep_tokens) or encoding
        if encoding.tokens >= limit:
            raise over_budget(encoding.tokens, limit)
        return encoding

    async def _compact(self, encoding: Encoding, keep_tokens: int) -> Encoding | None:
        """None if there is nothing to summarise."""
        shared, turn, messages = self._shared, self._turn, self._transcript.messages
        kept = count_kept(messages, encoding, keep_tokens)
        if kept is None:
            return None
        limit, alone = token_limit(self._model, self._settings), Encoding(encoding.shape)
        await alone.extend(messages[-least_kept(messages) :], turn.blob)
        alone.calibrate(alone.tokens + min(encoding.correction, 0))
        if alone.tokens >= limit:
            raise over_budget(alone.tokens, limit)
        step = secrets.token_hex(8)
        turn.process(pb.Process(id=step, name="compaction"))
        compaction = Compaction(shared.client, shared.defaults.summary, turn, limit)
        await compaction.run(self._transcript, kept, self._note)
        turn.process(pb.Process(id=step, name="compaction", ended=True))
        return await self._encode()

    async def _recover(self, error: ProviderError, encoding: Encoding) -> None:
        """Take out of the history what the provider refuses, or else raise."""
        blocks = (block for message in self._transcript.messages for block in message.blocks)
        if error.about_thoughts and any(isinstance(block, Thought) for block in blocks):
            self._note(ThoughtsDropped())
        elif error.about_media and encoding.media_bytes:
            await self._withhold_media(encoding, f"an attachment was refused: {error}")
        elif not error.too_long:
            raise error
        elif encoding.shape != self._shape():
            return  # The window is smaller than we knew, and the next try will fit itself to it.
        elif await self._compact(encoding, keep_tokens=0) is None:
            limit = token_limit(self._model, self._settings)
            raise over_budget(max(encoding.tokens, limit), limit)

    async def _withhold_media(self, encoding: Encoding, problem: str) -> Encoding:
        """Earlier turns' files go first. If there are none, this turn's are at fault."""
        self._note(MediaWithheld())
        lighter = await self._encode()
        if lighter.media_bytes == encoding.media_bytes:
            raise _unsupported(problem)
        self._turn.warning(f"{problem}; going on without earlier turns' images and PDFs")
        return lighter


def _declined(reader: Reader) -> bool:
    return reader.stop_reason == "refusal" and not reader.outputs


def _unsupported(message: str) -> EngineError:
    return EngineError(pb.ERROR_CODE_UNSUPPORTED_ATTACHMENT, message)
