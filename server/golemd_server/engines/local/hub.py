"""Downloads a model from Hugging Face, into the cache that other programs share."""

import atexit
import os
import re
from fnmatch import fnmatch
from pathlib import Path

# The client reads this as it is imported.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import httpx2
import huggingface_hub
from huggingface_hub import errors

from golemd_server.engines.local.convert import add_advice, read_config

# On Ctrl-C the client closes its socket under the download, and would report that as a fault.
atexit.register(huggingface_hub.logging.set_verbosity_error)

# The usual trade of size against quality first, then the nearest to it.
_PREFERRED = ("Q4_K_M", "Q4_K_S", "Q4_0", "Q5_K_M", "Q6_K", "Q8_0", "F16", "BF16")
_PART = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")
_SOURCES = ("tokenizer*.json", "chat_template.*", "merges.txt", "model*.safetensors")


def download(repository: str, choice: str) -> Path:
    """Returns a GGUF file, or a folder to convert. Raises `ValueError` with what to do."""
    try:
        return _download(repository, choice)
    except errors.HfHubHTTPError as error:
        raise ValueError(
            f"Hugging Face answered {error.response.status_code}; check the name, and for a"
            " private or gated model set HF_TOKEN"
        ) from error
    except (httpx2.HTTPError, errors.OfflineModeIsEnabled, errors.LocalEntryNotFoundError) as error:
        raise ValueError(
            "Hugging Face cannot be reached; go online once, or set `model` to a GGUF file"
        ) from error


def _download(repository: str, choice: str) -> Path:
    api = huggingface_hub.HfApi()
    # list_repo_files would retry for 23 seconds on a machine with no network.
    files = [file.rfilename for file in api.model_info(repository).siblings or ()]

    # One at a time: the client's pool of threads would hold up an exit on Ctrl-C.
    def fetch(name: str) -> Path:
        return Path(api.hf_hub_download(repository, name))

    if parts := _choose_gguf(files, choice):
        first, *_ = map(fetch, parts)
        return first
    sources = [name for name in files if any(fnmatch(name, pattern) for pattern in _SOURCES)]
    if "config.json" not in files or not any(name.endswith(".safetensors") for name in sources):
        raise ValueError("the repository holds neither GGUF files nor a safetensors model")
    folder = fetch("config.json").parent
    # A model that cannot be converted is refused before its weights are fetched.
    with add_advice():
        read_config(folder)
    for name in sources:
        fetch(name)
    return folder


def _choose_gguf(files: list[str], choice: str) -> list[str]:
    """The parts of one model, in order. Projectors and calibration data are not models."""
    models: dict[str, list[str]] = {}
    for name in sorted(files):
        if name.endswith(".gguf") and not re.search("mmproj|imatrix[^-_]*$", name):
            models.setdefault(_PART.sub("", name), []).append(name)
    for wanted in [_PART.sub("", choice)] if choice else _PREFERRED:
        pattern = re.compile(rf"(^|[-._/]){re.escape(wanted)}(\.gguf)?$", re.IGNORECASE)
        if matches := [name for name in models if pattern.search(name)]:
            return models[min(matches, key=len)]
    if choice or len(models) > 1:
        offered = ", ".join(models) or "none"
        raise ValueError(f"write owner/name:FILE with one of its GGUF files ({offered})")
    return next(iter(models.values()), [])
