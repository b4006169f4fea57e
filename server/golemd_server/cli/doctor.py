"""`golemd doctor`.

A check yields what it found to be well, logs a warning for what may not be, and raises
`SetupError` for what must be fixed.
"""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click

from golemd_server.cli.doctor_engine import check_engine
from golemd_server.cli.doctor_store import check_store
from golemd_server.cli.logs import safe_message
from golemd_server.cli.options import directory_option
from golemd_server.directory.contents import AssistantDirectory
from golemd_server.directory.imports import import_object
from golemd_server.directory.load import load_directory
from golemd_server.directory.server_config import AuthConfig
from golemd_server.errors import SetupError
from golemd_server.rpc.tokens import Tokens
from golemd_server.turns.hooks import Hooks

log = logging.getLogger(__name__)

_SHORT_TOKEN = 16
_EXPIRES_SOON = timedelta(days=14)


@click.command()
@directory_option
def doctor(directory: Path) -> None:
    """Check the config, database, engine and key, and say what to fix. Changes nothing."""
    sys.dont_write_bytecode = True  # Hooks are imported from the directory.
    report = Report()
    logging.basicConfig(handlers=[report])
    asyncio.run(_examine(directory, report))
    if report.failures:
        raise SystemExit(1)


class Report(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.topic = "config"
        self.failures = 0

    def say(self, verdict: str, text: str) -> None:
        self.failures += verdict == "FAIL"
        shown = "".join(c if c.isprintable() else " " for c in text)
        print(f"{verdict:5}{self.topic:9}{shown}", flush=True)

    def emit(self, record: logging.LogRecord) -> None:
        self.say("warn", safe_message(record))


async def _examine(path: Path, report: Report) -> None:
    try:
        directory = load_directory(path)
    except SetupError as error:
        report.say("FAIL", str(error))
        return
    checks = {
        "config": _check_config,
        "auth": _check_auth,
        "tls": _check_tls,
        "database": check_store,
        "engine": check_engine,
    }
    for report.topic, check in checks.items():
        try:
            async for finding in check(directory):
                report.say("ok", finding)
        except SetupError as error:
            report.say("FAIL", str(error))


async def _check_config(directory: AssistantDirectory) -> AsyncIterator[str]:
    for warning in directory.warnings:
        log.warning("%s", warning)
    hooks = Hooks()
    try:
        hooks.load(directory)
    finally:
        await hooks.close()
    if directory.config.filter:
        import_object(directory, directory.config.filter)
    yield f"{directory.path / 'golem.yaml'} is valid (skills: {len(directory.skills)})"


async def _check_auth(directory: AssistantDirectory) -> AsyncIterator[str]:
    config = directory.config
    auth = config.auth
    if not isinstance(auth, AuthConfig):
        if config.tls and config.tls.client_ca:
            yield "callers need a client certificate"
        elif auth:
            log.warning("`auth: none` lets in whoever can reach the port: guard it with a mesh")
        else:
            yield "none is set, so the server listens on loopback only"
        return
    for index, entry in enumerate(auth.tokens):
        if len(entry.token) < _SHORT_TOKEN:
            log.warning("tokens[%d] is easy to guess: make one with `openssl rand -hex 32`", index)
    roles = {entry.role for entry in auth.tokens}
    if config.engine == "worker" and not ("worker" in roles or (auth.jwt and auth.jwt.role_claim)):
        raise SetupError("no worker can connect: add a token with `role: worker`")
    await (await Tokens.load(directory)).close()
    yield f"tokens: {len(auth.tokens)}" + (
        ", and the keys for JWTs can be read" if auth.jwt else ""
    )


async def _check_tls(directory: AssistantDirectory) -> AsyncIterator[str]:
    if not directory.config.tls:
        return
    from golemd_server.rpc.tls import TlsFiles

    files = TlsFiles.read(directory.config.tls, directory.path)
    files.checked()
    end, now = files.chain()[0].not_valid_after_utc, datetime.now(UTC)
    if end < now:
        raise SetupError(f"the certificate expired on {end:%Y-%m-%d}: renew it")
    if end < now + _EXPIRES_SOON:
        log.warning("the certificate expires on %s: see that it gets renewed", f"{end:%Y-%m-%d}")
    yield f"the certificate matches its key, and is valid until {end:%Y-%m-%d}"
