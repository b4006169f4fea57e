"""The doctor's check of the engine and its key."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from msgspec import structs

from golemd import v1 as pb
from golemd_server.directory.contents import AssistantDirectory
from golemd_server.engines.contract import Engine, EngineSetup
from golemd_server.engines.registry import create_engine
from golemd_server.errors import EngineError, SetupError

_CALL_SECONDS = 30
_ADVICE = {
    pb.ERROR_CODE_PROVIDER_AUTH: "check provider.apiKey, or the variable that holds the key",
    pb.ERROR_CODE_PROVIDER_REJECTED: "check the model's name, `options` and provider.baseUrl",
    pb.ERROR_CODE_PROVIDER_UNAVAILABLE: "check provider.baseUrl and the network",
    pb.ERROR_CODE_PROVIDER_RATE_LIMITED: "check the account's limits and credit",
}


async def check_engine(directory: AssistantDirectory) -> AsyncIterator[str]:
    name = directory.config.engine
    if name == "worker":
        yield "workers write the replies, and hold their own keys"
    elif name == "local":
        yield _check_local(directory)
    elif name in ("anthropic", "openai"):
        # The user's filter might refuse the test message before the provider sees it.
        async with _started(EngineSetup(directory, filter=str)) as engine:
            if directory.config.mcp:
                yield f"MCP servers started: {', '.join(directory.config.mcp)}"
            for model in engine.models:
                yield await _call(engine, model)
    else:
        yield await _check_agent(directory)


async def _call(engine: Engine, model: str) -> str:
    request = pb.CompleteRequest(
        messages=[pb.Message(body="Say OK.")], options=pb.Options(model=model, max_tokens=16)
    )
    try:
        await asyncio.wait_for(engine.complete(request), _CALL_SECONDS)
    except TimeoutError:
        advice = _ADVICE[pb.ERROR_CODE_PROVIDER_UNAVAILABLE]
        raise SetupError(f"{model} gave no answer in {_CALL_SECONDS} s: {advice}") from None
    except EngineError as error:
        if error.code != pb.ERROR_CODE_SCHEMA_MISMATCH:  # That is still an answer.
            advice = _ADVICE.get(error.code, "try again later")
            raise SetupError(f"{model}: {str(error).rstrip('.')}; {advice}") from None
    return f"{model} answered, so the provider takes the key"


def _check_local(directory: AssistantDirectory) -> str:
    [model] = create_engine(EngineSetup(directory)).models
    from golemd_server.engines.local.weights import find_weights

    if (
        model.endswith(".gguf") and ":" not in model
    ):  # Any other kind would be fetched or converted.
        return f"the local engine is installed, and {find_weights(model, directory.path)} exists"
    return f"the local engine is installed, and `golemd serve` gets {model} if it is not cached"


async def _check_agent(directory: AssistantDirectory) -> str:
    from golemd_server.engines.agents import AGENTS

    config = directory.config
    if advice := AGENTS[config.engine].missing_key(directory, config.model or ""):
        raise SetupError(advice)
    with tempfile.TemporaryDirectory() as scratch:  # Starting creates the agents' folder.
        agent = structs.replace(config.agent, state_dir=scratch)
        trial = replace(directory, config=structs.replace(config, agent=agent))
        async with _started(EngineSetup(trial)):
            return (
                f"{config.engine}'s program is installed; only a turn shows whether its key works"
            )


@asynccontextmanager
async def _started(setup: EngineSetup) -> AsyncIterator[Engine]:
    engine = create_engine(setup)
    try:
        await engine.start()
        yield engine
    finally:
        await engine.close()
