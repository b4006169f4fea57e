"""The `local` engine: the `openai` engine, pointed at llama.cpp in this process."""

import logging
from collections.abc import AsyncGenerator, Collection
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial

from msgspec import structs

from golemd import v1 as pb
from golemd_server.directory.model_config import ProviderConfig
from golemd_server.engines import model
from golemd_server.engines.contract import Engine, EngineSetup, Outcome, Turn
from golemd_server.engines.local.llama import LlamaServer, read_ahead
from golemd_server.engines.local.weights import DEFAULT_MODEL, find_weights
from golemd_server.engines.tools.threads import run_in_thread
from golemd_server.errors import SetupError

logger = logging.getLogger(__name__)

DEFAULT_WINDOW = 4096


class LocalEngine(Engine):
    _inner: Engine

    def __init__(self, setup: EngineSetup) -> None:
        config = setup.directory.config
        self._setup = setup
        self._model = config.model or DEFAULT_MODEL
        self._stack = AsyncExitStack()
        self.models = (self._model,)
        if set(structs.astuple(config.models)) - {None, self._model}:
            raise SetupError("golem.yaml: the local engine runs one model, so remove `models`")

    async def start(self) -> None:
        directory, config = self._setup.directory, self._setup.directory.config
        if self._model == DEFAULT_MODEL:
            logger.info(
                "%s is a small model for trying golemd out: its answers are often wrong",
                self._model,
            )
        weights = await run_in_thread(partial(find_weights, self._model, directory.path))
        await run_in_thread(partial(read_ahead, weights))
        async with AsyncExitStack() as stack:
            server = LlamaServer(weights, config.provider.context_window or DEFAULT_WINDOW)
            stack.callback(server.close)
            if not server.calls_tools and (self._setup.tools or config.mcp or directory.skills):
                logger.warning("%s cannot call tools or read skills", self._model)

            provider = ProviderConfig(
                base_url=f"{server.url}/v1", api_key=server.key, context_window=server.window
            )
            config = structs.replace(config, engine="openai", model=self._model, provider=provider)
            directory = replace(directory, config=config)
            self._inner = model.create_engine(replace(self._setup, directory=directory))
            stack.push_async_callback(self._inner.close)
            await self._inner.start()
            self._stack = stack.pop_all()

    async def close(self) -> None:
        await self._stack.aclose()

    def check(self, request: pb.ChatRequest) -> None:
        self._inner.check(request)

    async def run(self, turn: Turn) -> Outcome | None:
        return await self._inner.run(turn)

    async def forget(self, conversation: str) -> None:
        await self._inner.forget(conversation)

    async def remembered(self) -> Collection[str]:
        return await self._inner.remembered()

    def stream(self, request: pb.CompleteRequest) -> AsyncGenerator[pb.StreamEvent, None]:
        return self._inner.stream(request)

    async def complete(self, request: pb.CompleteRequest) -> pb.CompleteResponse:
        return await self._inner.complete(request)

    async def count_tokens(self, request: pb.CountTokensRequest) -> pb.CountTokensResponse:
        return await self._inner.count_tokens(request)
