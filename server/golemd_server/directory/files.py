"""Reads the text files of an assistant directory."""

from pathlib import Path

from golemd_server.errors import SetupError
from golemd_server.limits import MIB

FILE_BYTES = MIB


def read_text(path: Path) -> str:
    """The file's text, or "" if there is no such file."""
    try:
        if not path.is_file():
            return ""
        if path.stat().st_size > FILE_BYTES:
            raise SetupError(f"{path} is over its limit of {FILE_BYTES:,} bytes")
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = None
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}") from None
    # UTF-16 with no byte order mark decodes as UTF-8, with a NUL in every other place.
    if text is None or "\0" in text:
        raise SetupError(f"{path} is not UTF-8 text: save it as UTF-8")
    return text
