"""Sets up the process's log, on standard error.

An exception's text may quote anything: a key, or what a user wrote. So a traceback here
gives each exception's type and place, and its text only if golemd wrote that.
"""

import json
import logging
import os
import re
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from golemd_server.errors import RequestError, SetupError

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}
# These put values in their messages, so only the words before the first value are kept.
_QUOTING_LIBRARIES = {"acp", "aiohttp", "asyncio", "asyncpg", "grpc", "httpx2", "mcp", "urllib3"}
_JSON = json.JSONEncoder(default=str)
_PLAIN_WORDS = re.compile(r"[\w ,.-]*")


def configure_logging(level: int = logging.INFO, *, json: bool = False) -> None:
    """`level` is golemd's own. Libraries log from WARNING up, since below it they quote URLs."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if json else TextFormatter())
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING))
    logging.getLogger("golemd_server").setLevel(level)
    logging.getLogger("golemd_server.audit").setLevel(logging.INFO)
    logging.captureWarnings(True)
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    if level > logging.DEBUG:
        # gRPC's core would write a line of its own for each failed TLS handshake.
        os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    sys.excepthook = lambda kind, error, trace: _log_uncaught(error)
    threading.excepthook = lambda raised: _log_uncaught(raised.exc_value)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": f"{_second(int(record.created))}.{int(record.msecs):03}+00:00",
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": safe_message(record),
            **_fields(record),
        }
        if record.exc_info and record.exc_info[1]:
            line["exception"] = "\n".join(describe(record.exc_info[1]))
        return _JSON.encode(line)


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        words = [self.formatTime(record), record.levelname, f"{record.name}:", safe_message(record)]
        words += [f"{key}={_quoted(str(value))}" for key, value in _fields(record).items()]
        line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(words))
        if record.exc_info and record.exc_info[1]:
            return "\n  ".join([line, *describe(record.exc_info[1])])
        return line


def describe(error: BaseException, seen: tuple[BaseException, ...] = ()) -> Iterator[str]:
    """The lines of a traceback, with no source text, the outermost exception first."""
    text = ""
    if isinstance(error, SetupError | RequestError):
        text = f": {error}"
    elif isinstance(error, OSError) and isinstance(error.errno, int):
        text = f": {os.strerror(error.errno)}"
    yield f"{'caused by ' if seen else ''}{type(error).__qualname__}{text}"
    for frame, number in traceback.walk_tb(error.__traceback__):
        yield f"  {frame.f_code.co_filename}:{number} in {frame.f_code.co_qualname}"
    causes = [error.__cause__ or (None if error.__suppress_context__ else error.__context__)]
    causes += error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for cause in causes:
        if cause and cause not in seen:
            yield from describe(cause, (*seen, error))


def safe_message(record: logging.LogRecord) -> str:
    if record.name.partition(".")[0] not in _QUOTING_LIBRARIES:
        return record.getMessage()
    words = _PLAIN_WORDS.match(str(record.msg))
    return f"{words[0].strip() if words else ''} ({record.module}:{record.lineno})"


@lru_cache(maxsize=1)
def _second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    return {k: v for k, v in vars(record).items() if k not in _STANDARD and v != ""}


def _quoted(value: str) -> str:
    return value if re.fullmatch(r"[\w./:@\[\]-]+", value) else repr(value)


def _log_uncaught(error: BaseException | None) -> None:
    logging.getLogger("golemd_server").critical("an exception was not caught", exc_info=error)
