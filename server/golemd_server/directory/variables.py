"""The variables that `${NAME}` stands for: the environment over .env."""

import io
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from golemd_server.directory.files import read_text
from golemd_server.directory.setting import shown

_PLACEHOLDER = re.compile(r"\$\$\{|\$\{([^{}]+)\}")


class UnsetError(Exception):
    """A `${NAME}` has no value. The message names it."""


def load_variables(path: Path, warn: Callable[[str], None]) -> dict[str, str]:
    text = read_text(path)
    if not text:
        return dict(os.environ)
    from dotenv.parser import parse_stream

    variables: dict[str, str] = {}
    for binding in parse_stream(io.StringIO(text)):
        written, line = binding.original
        line += written.count("\n", 0, len(written) - len(written.lstrip()))
        if binding.key and binding.value is not None:
            if binding.key in variables:
                warn(f"{path}:{line}: {shown(binding.key)} is given twice, and this one counts")
            variables[binding.key] = binding.value
        elif binding.key or binding.error:
            warn(f'{path}:{line}: ignored, as it is not NAME=value or NAME="value"')
    return variables | dict(os.environ)


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Replaces `${NAME}` and `${NAME:-default}`. `$${` is a literal `${`."""

    def value(match: re.Match[str]) -> str:
        if match[1] is None:
            return "${"
        name, has_default, default = match[1].partition(":-")
        # An empty variable is nearly always a secret that was not filled in.
        if not variables.get(name) and not has_default:
            state = "empty" if name in variables else "not set"
            raise UnsetError(f"${{{shown(name)}}}, which is {state}")
        return variables.get(name) or default

    return _PLACEHOLDER.sub(value, text)
