"""Creates an assistant directory."""

from pathlib import Path
from typing import get_args

import yaml

from golemd_server.directory.config import EngineName
from golemd_server.errors import SetupError

_CONFIG = """\
# Any value may use ${{NAME}}, from the environment or from a .env file beside this one.
{name}
engine: {engine}  # {engines}
{engine_keys}
# Instructions for the model. AGENTS.md and skills/*/SKILL.md add to them.
# systemPrompt: Answer briefly.

# maxConcurrent: 10      # running and queued turns in one process
# maxQueuePerSession: 3  # turns that may wait in one session
# timeout: 300           # seconds that a turn may run
# retentionDays: 90      # erases idle sessions; unset keeps them for ever

# Unset means SQLite under .golem/. Replicas share one PostgreSQL database.
# database: ${{DATABASE_URL}}

# Without auth, the server listens on loopback only.
# auth:
#   tokens:
#     - token: ${{CLIENT_TOKEN}}
#       tenant: default
#       role: client
"""

_ENGINE_KEYS = {
    "local": """\
# The default model is SmolLM2-135M-Instruct: small, and only good for trying things out.
# model: models/my-model.gguf  # a GGUF file or a Hugging Face repository
""",
    "anthropic": """\
model: claude-sonnet-5-6
provider:
  apiKey: ${ANTHROPIC_API_KEY}
""",
    "openai": """\
# model: my-model
provider:
  apiKey: ${OPENAI_API_KEY}  # remove this line if the server needs no key
  # baseUrl: http://127.0.0.1:8080/v1  # any server with OpenAI's API
""",
    "acp": """\
# agent:
#   command: my-agent  # a program that speaks the Agent Client Protocol
#   args: []
""",
}

_PRIVATE = (".env", ".golem/")


def init_directory(path: Path, engine: str = "local", name: str | None = None) -> list[str]:
    """Writes golem.yaml and .gitignore, and changes no file that exists.

    Returns what is left for the user to do.
    """
    engines = get_args(EngineName)
    if engine not in engines:
        raise SetupError(f"there is no engine {engine!r}: choose one of {', '.join(engines)}")
    name = (name or path.resolve().name or "assistant").replace("${", "$${")
    config = _CONFIG.format(
        name=yaml.safe_dump({"name": name}, allow_unicode=True).rstrip("\n"),
        engine=engine,
        engines=", ".join(engines),
        engine_keys=_ENGINE_KEYS.get(engine, ""),
    )
    try:
        path.mkdir(parents=True, exist_ok=True)
        if not _create(path / "golem.yaml", config):
            raise SetupError(f"{path / 'golem.yaml'} already exists")
        return _keep_out_of_git(path)
    except OSError as error:
        raise SetupError(f"cannot create {error.filename or path}: {error.strerror}") from None


def _keep_out_of_git(path: Path) -> list[str]:
    file = path / ".gitignore"
    _create(file, "".join(f"{entry}\n" for entry in _PRIVATE))
    ignored = {line.strip(" /") for line in file.read_text("utf-8-sig", "replace").splitlines()}
    missing = [entry for entry in _PRIVATE if entry.strip("/") not in ignored]
    return [f"Add {' and '.join(missing)} to {file}, to keep secrets out of git."] * bool(missing)


def _create(file: Path, text: str) -> bool:
    try:
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except FileExistsError:
        return False
    return True
