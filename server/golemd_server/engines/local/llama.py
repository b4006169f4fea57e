"""llama.cpp's HTTP server, running on threads of this process."""

import json
import os
import secrets
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import psutil
import xllamacpp

from golemd_server.errors import SetupError
from golemd_server.limits import MIB

SLOTS = 4
"""How many replies are written at once. llama.cpp queues the rest."""


def read_ahead(model: Path) -> None:
    """Bring the file into the system's cache, so that loading it does not wait for the disk."""
    with suppress(OSError), model.open("rb", buffering=0) as file:
        while file.read(16 * MIB):
            pass


class LlamaServer:
    """Making one stops every thread until the model is loaded: the binding holds the GIL."""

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
        # Stopping it before its work loop has begun hangs for ever. This path is answered by that
        # loop, and is asked without an await, so that no cancel can come first.
        self._get("/lora-adapters")
        props = self._get("/props")
        self.window: int = props["default_generation_settings"]["n_ctx"]
        """What was asked for, or less if the model was trained on less."""
        self.calls_tools: bool = props["chat_template_caps"]["supports_tools"]

    def close(self) -> None:
        # The binding stops its server only when the object is freed.
        del self._server

    def _get(self, path: str) -> Any:
        with closing(HTTPConnection(self.url.removeprefix("http://"))) as connection:
            connection.request("GET", path, headers={"Authorization": f"Bearer {self.key}"})
            return json.load(connection.getresponse())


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
