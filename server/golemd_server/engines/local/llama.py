"""llama.cpp's HTTP server, running on threads of this process."""

import os
import secrets
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import psutil
import xllamacpp

from golemd_server.errors import SetupError

SLOTS = 4
"""How many replies are written at once. llama.cpp queues the rest."""


@dataclass(frozen=True, slots=True)
class Abilities:
    window: int
    """What was asked for, or less if the model was trained on less."""
    calls_tools: bool


class LlamaServer:
    """Making one blocks until the model is loaded."""

    def __init__(self, model: Path, window: int) -> None:
        # Any program on this machine can reach the port, so it needs a key.
        self.key = secrets.token_urlsafe(32)
        params = xllamacpp.CommonParams()
        params.model.path = str(model)
        params.hostnames = ["127.0.0.1"]
        params.port = 0
        params.api_keys = [self.key]
        params.ui = False
        params.endpoint_slots = False
        # Even its errors can quote a prompt.
        params.verbosity = -1
        params.n_parallel = SLOTS
        params.n_ctx = window * SLOTS
        # Other sessions, a cancel and shutdown all wait for a batch of prompt to be read.
        params.n_batch = params.n_ubatch = 256
        # Its store of idle sessions' prompts would otherwise grow to 8 GiB.
        params.cache_ram_mib = 512
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = _threads()
        try:
            self._server = xllamacpp.Server(params)
        except RuntimeError:
            raise SetupError(
                f"llama.cpp cannot load {model}: check that it is a whole GGUF file of a chat"
                " model, and that it fits in memory with this provider.contextWindow"
            ) from None
        self.url: str = self._server.listening_address

    async def abilities(self) -> Abilities:
        headers = {"Authorization": f"Bearer {self.key}"}
        async with aiohttp.request("GET", f"{self.url}/props", headers=headers) as response:
            props = await response.json()
        return Abilities(
            props["default_generation_settings"]["n_ctx"],
            props["chat_template_caps"]["supports_tools"],
        )

    def close(self) -> None:
        # The binding stops its server only when the object is freed.
        del self._server


def _threads() -> int:
    """Its threads wait for each other by spinning, so they leave a core for the rest of golemd."""
    cores = psutil.cpu_count(logical=False) or 1
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    # A container sees all of its host's cores, whatever its quota. "max" means that it has none.
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, quota // period)
    return max(1, min(cores - 1, 8))
