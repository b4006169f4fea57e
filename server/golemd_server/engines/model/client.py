"""How a model is called: what it takes, retries, and token counts."""

import asyncio
import hashlib
import logging
import math
import random
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from golemd_server.directory.contents import AssistantDirectory
from golemd_server.engines.model.dialect import Choice, Dialect, Model, Prompt, Reader, Sink
from golemd_server.engines.model.encoding import Encoding
from golemd_server.engines.model.endpoint import Endpoint
from golemd_server.engines.model.failures import ProviderError
from golemd_server.engines.model.options import Settings
from golemd_server.engines.model.stops import stream_until
from golemd_server.errors import EngineError

logger = logging.getLogger(__name__)

RETRIES = 3
FIRST_BACKOFF_SECONDS = 0.5
COUNTS_KEPT = 1024
_REFUSALS_KEPT = 256
_DESCRIBE_AGAIN_SECONDS = 60
_USUAL_MAX_TOKENS = 32_000
_SAFE_MAX_TOKENS = 8192


class _Count(msgspec.Struct):
    input_tokens: int


class ModelClient:
    def __init__(self, directory: AssistantDirectory, dialect: Dialect) -> None:
        self.dialect = dialect
        self.endpoint = Endpoint(directory, dialect)
        self._window = directory.config.provider.context_window
        self._models: dict[str, Model] = {}
        self._describe_at: dict[str, float] = {}
        self._describing = asyncio.Lock()
        self._counts: OrderedDict[bytes, int] = OrderedDict()

    async def model(self, name: str) -> Model:
        """A model's limits. The provider is asked once, at its first use."""
        now = asyncio.get_running_loop().time()
        if self._describe_at.get(name, 0) <= now:
            async with self._describing:
                if self._describe_at.get(name, 0) <= now:
                    await self._describe(self._models.setdefault(name, Model(name)))
        return self._models[name]

    async def call(
        self, settings: Settings, prompt: Prompt, max_tokens: int, sink: Sink, deadline: float
    ) -> Reader:
        """Stream one reply into the sink. A call is repeated only while it has given nothing.

        A refusal that names a smaller window than we knew of corrects the model's.
        """
        model = self._models[settings.model]
        choices = self.dialect.choices(model, settings, prompt, max_tokens, self.endpoint.official)
        refused: set[tuple[str, object]] = set()
        retries = 0
        while True:
            chosen = _first_of_each(choices, model.refused | refused)
            body, stops = self.dialect.body(prompt, chosen), settings.stop_sequences
            reader = self.dialect.reader(sink)
            try:
                if stops and not any(choice.setting == "stop" for choice in chosen):
                    await stream_until(stops, self.endpoint.stream(body, reader), reader)
                else:
                    await self.endpoint.stream(body, reader)
            except EngineError as error:
                if reader.outputs:
                    raise
                if isinstance(error, ProviderError) and error.too_long:
                    model.window = min(model.window, error.window or model.window)
                if blamed := self._blame(error, chosen):
                    refused.add(blamed.key)
                    continue
                retries += 1
                await _wait_to_retry(error, retries, sink, deadline)
            else:
                # Only success shows that the blame was right.
                for setting, _ in refused:
                    logger.info("model %s refused its %s setting", model.name, setting)
                if refused and len(model.refused) < _REFUSALS_KEPT:
                    model.refused |= refused
                return reader

    async def count(self, prompt: Prompt) -> int | None:
        """The provider's count of a prompt's tokens, or None if it does not count."""
        if self.dialect.count_path is None:
            return None
        body = self.dialect.body(prompt, ())
        key = hashlib.sha256(body).digest()
        if key not in self._counts:
            try:
                answer = await self.endpoint.look_up(self.dialect.count_path, body)
                self._counts[key] = msgspec.json.decode(answer, type=_Count).input_tokens
            except msgspec.DecodeError:
                return None
            except ProviderError as error:
                if error.status in (404, 405, 501):
                    return None
                raise
            if len(self._counts) > COUNTS_KEPT:
                self._counts.popitem(last=False)
        self._counts.move_to_end(key)
        return self._counts[key]

    async def calibrate(self, encoding: Encoding) -> None:
        """Correct an estimate by the provider's count. If that fails, the estimate stands."""
        with suppress(EngineError):
            if counted := await self.count(encoding.prompt()):
                encoding.calibrate(counted)

    async def _describe(self, model: Model) -> None:
        again = math.inf
        if path := self.dialect.models_path:
            try:
                self.dialect.describe(model, await self.endpoint.look_up(path + model.name))
            except (EngineError, msgspec.DecodeError) as error:
                logger.info("the provider did not describe model %s: %s", model.name, error)
                if isinstance(error, EngineError) and error.retryable:
                    again = asyncio.get_running_loop().time() + _DESCRIBE_AGAIN_SECONDS
        model.window = self._window or model.window
        self._describe_at[model.name] = again

    def _blame(self, error: EngineError, chosen: Sequence[Choice]) -> Choice | None:
        """The setting that a refusal names. Most servers have no other way to tell."""
        if isinstance(error, ProviderError) and not (error.too_long or error.about_thoughts):
            sent = {choice.setting: choice for choice in chosen}
            for setting, pattern in self.dialect.blame.items():
                if setting in sent and error.mentions(pattern):
                    return sent[setting]
        return None


def token_limit(model: Model, settings: Settings) -> int:
    """The most tokens of one call, input and output together."""
    return min(model.window, settings.token_budget or model.window)


def output_limit(model: Model, settings: Settings) -> int:
    """The most tokens that a call may write, if its input leaves room."""
    usual = _USUAL_MAX_TOKENS if model.max_tokens else _SAFE_MAX_TOKENS
    wanted = settings.max_tokens or min(usual, math.ceil(model.window / 4))
    return min(wanted, model.max_tokens or wanted)


def output_room(model: Model, settings: Settings, input_tokens: int) -> int:
    """The most tokens that a call with this input may write."""
    return max(min(output_limit(model, settings), token_limit(model, settings) - input_tokens), 1)


def _first_of_each(choices: Sequence[Choice], refused: set[tuple[str, object]]) -> list[Choice]:
    chosen: dict[str, Choice] = {}
    for choice in choices:
        if not (refused and choice.key in refused):
            chosen.setdefault(choice.setting, choice)
    return list(chosen.values())


async def _wait_to_retry(error: EngineError, retry: int, sink: Sink, deadline: float) -> None:
    delay = error.retry_after
    if delay is None:
        delay = FIRST_BACKOFF_SECONDS * 2 ** (retry - 1) * random.uniform(0.5, 1)
    too_late = asyncio.get_running_loop().time() + delay >= deadline
    if not error.retryable or retry > RETRIES or too_late:
        raise error
    sink.warning(f"{error}; retry {retry} of {RETRIES} in {delay:.1f} s")
    await asyncio.sleep(delay)
