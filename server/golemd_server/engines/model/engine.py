"""The engine that calls a model. Both providers share it."""

from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack

from golemd import v1 as pb
from golemd_server.engines.contract import Engine, EngineSetup, Outcome, Turn
from golemd_server.engines.model.client import ModelClient
from golemd_server.engines.model.dialect import Dialect
from golemd_server.engines.model.filtering import filter_of
from golemd_server.engines.model.loop import Shared, TurnLoop
from golemd_server.engines.model.one_off import OneOff
from golemd_server.engines.model.options import Defaults
from golemd_server.engines.model.past import Transcripts
from golemd_server.engines.model.system_prompt import SystemPrompt
from golemd_server.engines.model.tool_calls import Offer
from golemd_server.engines.tools.toolbox import Toolbox


class ModelEngine(Engine):
    def __init__(self, setup: EngineSetup, dialect: Dialect) -> None:
        directory, config = setup.directory, setup.directory.config
        client = ModelClient(directory, dialect)
        defaults = Defaults(config, dialect.default_model)
        text_filter = filter_of(setup)
        self.models = defaults.models
        self._shared = Shared(
            client=client,
            defaults=defaults,
            system=SystemPrompt(directory),
            transcripts=Transcripts(text_filter),
            filter=text_filter,
            max_steps=config.options.max_steps,
        )
        self._one_off = OneOff(client, defaults, text_filter, config.timeout)
        self._toolbox = Toolbox(setup)
        self._last_offer = Offer({})
        self._opened = AsyncExitStack()

    async def start(self) -> None:
        await self._toolbox.start()
        self._opened.push_async_callback(self._toolbox.close)
        self._opened.push_async_callback(self._shared.client.endpoint.close)

    async def close(self) -> None:
        await self._opened.aclose()

    def check(self, request: pb.ChatRequest) -> None:
        if request.HasField("options"):
            self._shared.defaults.check(request.options)
        self._offer().specs(request.tools)

    async def run(self, turn: Turn) -> Outcome:
        return await TurnLoop(self._shared, self._offer(), turn).run()

    async def forget(self, conversation: str) -> None:
        self._shared.transcripts.drop(conversation)

    def stream(self, request: pb.CompleteRequest) -> AsyncGenerator[pb.StreamEvent, None]:
        return self._one_off.stream(request)

    async def complete(self, request: pb.CompleteRequest) -> pb.CompleteResponse:
        return await self._one_off.complete(request)

    async def count_tokens(self, request: pb.CountTokensRequest) -> pb.CountTokensResponse:
        return await self._one_off.count_tokens(request)

    def _offer(self) -> Offer:
        if self._last_offer.own is not self._toolbox.tools:
            self._last_offer = Offer(self._toolbox.tools)
        return self._last_offer
