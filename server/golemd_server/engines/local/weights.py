"""Turns `model:` into a GGUF file on this machine, downloading or converting it once."""

import fcntl
import hashlib
import logging
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from golemd_server.errors import SetupError

logger = logging.getLogger(__name__)

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def find_weights(model: str, assistant: Path) -> Path:
    """`model` is a GGUF file, a folder of safetensors, or `owner/repository[:file]`."""
    path = assistant / Path(model).expanduser()
    if path.is_file():
        return path
    if (path / "config.json").is_file():
        # A changed file makes a new key, so that a retrained model is converted again.
        files = [(file.name, file.stat().st_mtime_ns) for file in sorted(path.glob("[!.]*"))]
        return _cached(model, f"{path.resolve()}{files}", partial(_convert, path))
    repository, _, choice = model.partition(":")
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository) or repository.endswith(".gguf"):
        raise SetupError(
            f"golem.yaml: model: {path} is neither a GGUF file nor a folder with a config.json,"
            f" and {model!r} is not a Hugging Face repository (owner/name)"
        )
    return _cached(model, model, partial(_download, repository, choice))


def _cached(model: str, key: str, make: Callable[[Path], None]) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "golemd", "models")
    label = re.sub(r"[^\w-]", "-", Path(model).name)[:64]
    target = cache / f"{label}-{hashlib.sha256(key.encode()).hexdigest()[:12]}.gguf"
    try:
        if not target.exists():
            cache.mkdir(parents=True, exist_ok=True)
            with target.with_suffix(".lock").open("w") as lock:
                # Servers that start together wait for the first, and use what it made.
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not target.exists():
                    make(target)
    except (OSError, ValueError) as error:
        raise SetupError(f"cannot get the model {model}: {error}") from error
    # llama.cpp finds the other parts of a split model by the first one's real name.
    return target.readlink() if target.is_symlink() else target


# numpy and the Hugging Face client are slow to import, and a cached model needs neither.


def _download(repository: str, choice: str, target: Path) -> None:
    from golemd_server.engines.local import hub

    logger.info("downloading %s from Hugging Face; later starts need no network", repository)
    found = hub.download(repository, choice)
    target.unlink(missing_ok=True)
    if found.is_dir():
        _convert(found, target)
    else:
        target.symlink_to(found.absolute())


def _convert(source: Path, target: Path) -> None:
    from golemd_server.engines.local.convert import convert

    logger.info("converting the model to %s", target)
    convert(source, target)
