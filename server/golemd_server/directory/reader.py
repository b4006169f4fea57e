"""Checks settings against the types that `Section`s declare, and builds them.

No message holds a value: any value may be a secret.
"""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

from golemd_server.directory.setting import Setting, fold, shown
from golemd_server.directory.unknown_keys import GUARDED_SECTIONS, nearest, unknown_key_warning
from golemd_server.directory.variables import UnsetError, expand
from golemd_server.errors import SetupError

_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True)
_BOOLEANS |= dict.fromkeys(("false", "no", "off", "0"), False)
_NAMES = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    tuple: "a list",
    list: "a list",
}
_BOUNDS = {"gt": "over", "ge": "at least", "lt": "under", "le": "at most"}


@dataclass(frozen=True, slots=True)
class Reader:
    variables: Mapping[str, str]
    warn: Callable[[str], None]
    unused: tuple[str, ...] = ()
    """The top-level keys that are left out, not refused, where a variable is unset."""
    skipped: tuple[str, ...] = ()
    """The top-level keys that are known, but read elsewhere."""

    def read(self, setting: Setting, kind: Any, key: str = "") -> Any:
        """The setting as a `kind`. Messages call it `key`."""
        choices = _choices(kind)
        value = setting.value
        if isinstance(value, str):
            return self._scalar(setting, self._expanded(setting, value, key), choices, key)
        if value is None and NoneType in choices:
            return None
        for choice in choices:
            shape = _shape(choice)
            inner = get_args(_bare(choice))
            if isinstance(value, list):
                if shape in (tuple, list):
                    items = [self.read(x, inner[0], f"{key}[{n}]") for n, x in enumerate(value)]
                    return shape(items)
            elif shape is dict:
                entries = setting.entries.items()
                return {k: self.read(x, inner[1], f"{key}.{shown(k)}") for k, x in entries}
            elif isinstance(shape, type) and issubclass(shape, msgspec.Struct):
                return self._section(setting, shape, key)
        raise _wrong(setting, key, choices)

    def _section(self, setting: Setting, kind: type[msgspec.Struct], key: str) -> msgspec.Struct:
        prefix = f"{key}." if key else ""
        fields = {fold(field.encode_name): field for field in msgspec.structs.fields(kind)}
        skipped = () if key else self.skipped
        known = [*(field.encode_name for field in fields.values()), *skipped]
        seen: set[str] = set()
        values: dict[str, Any] = {}
        for written, item in setting.entries.items():
            field = fields.get(fold(written))
            if field is None:
                if fold(written) not in map(fold, skipped):
                    self.warn(unknown_key_warning(prefix, written, item, known))
                continue
            name = prefix + field.encode_name
            if name in seen:
                raise SetupError(f"{item.source}: {name} is given twice")
            seen.add(name)
            if written != field.encode_name:
                self.warn(f"{item.source}: {prefix}{shown(written)} is read as {name}")
            if item.value is not None:
                # Deeper down, a section without the value might fail its own check.
                with nullcontext() if "." in key else suppress(_UnusedError):
                    values[field.name] = self.read(item, field.type, name)
            elif name.partition(".")[0] in GUARDED_SECTIONS:
                # Its default could let in more callers than were meant.
                raise SetupError(f"{item.source}: {name} is empty: fill it in or remove it")
        for field in fields.values():
            if field.required and field.name not in values:
                raise SetupError(f"{setting.source}: {prefix}{field.encode_name} is missing")
        try:
            return kind(**values)
        except ValueError as error:
            raise SetupError(f"{setting.source}: {key}{': ' if key else ''}{error}") from None

    def _expanded(self, setting: Setting, text: str, key: str) -> str:
        if not setting.expands:
            return text
        if re.fullmatch(r"\$[A-Z][A-Z0-9_]+", text):
            self.warn(f"{setting.source}: {key} is taken as written; a variable is ${{NAME}}")
        try:
            return expand(text, self.variables)
        except UnsetError as error:
            if key.partition(".")[0] in self.unused:
                raise _UnusedError from None
            advice = "set it in the environment or in .env"
            raise SetupError(f"{setting.source}: {key} needs {error}: {advice}") from None

    def _scalar(self, setting: Setting, text: str, choices: list[Any], key: str) -> Any:
        if not text and NoneType in choices and setting.value:
            return None  # "${NAME:-}" leaves an optional key unset.
        for choice in choices:
            with suppress(ValueError, KeyError, msgspec.ValidationError):
                return msgspec.convert(_parse(text, choice), choice)
        words = [str(word) for x in choices if _shape(x) is Literal for word in get_args(x)]
        match = nearest(text, words)
        raise _wrong(setting, key, choices, f"; did you mean {match}?" if match else "")


class _UnusedError(Exception):
    """A value that nothing will use has an unset variable."""


def _choices(kind: Any) -> list[Any]:
    return list(get_args(kind)) if get_origin(kind) in (Union, UnionType) else [kind]


def _bare(kind: Any) -> Any:
    return get_args(kind)[0] if get_origin(kind) is Annotated else kind


def _shape(kind: Any) -> Any:
    return get_origin(_bare(kind)) or _bare(kind)


def _parse(text: str, kind: Any) -> object:
    shape = _shape(kind)
    if shape is Literal:
        return {fold(str(word)): word for word in get_args(kind)}[fold(text)]
    if shape is bool:
        return _BOOLEANS[fold(text)]
    if shape is int:
        return int(re.sub(r"\.0+$", "", text))
    if shape is float and math.isfinite(number := float(text)):
        return number
    return text


def _wrong(setting: Setting, key: str, choices: list[Any], advice: str = "") -> SetupError:
    expected = " or ".join(_described(choice) for choice in choices if choice is not NoneType)
    return SetupError(f"{setting.source}: {key} must be {expected}{advice}")


def _described(kind: Any) -> str:
    if _shape(kind) is Literal:
        words = get_args(kind)
        return f"one of {', '.join(map(str, words))}" if len(words) > 1 else f'"{words[0]}"'
    terms = [_NAMES.get(_shape(kind), "a section of `key: value` lines")]
    for meta in getattr(kind, "__metadata__", ()):
        bounds = {words: getattr(meta, name) for name, words in _BOUNDS.items()}
        terms += [f"{words} {bound:,}" for words, bound in bounds.items() if bound is not None]
        terms += [f"at least {meta.min_length} long"] if meta.min_length else []
        terms += [f"matching {meta.pattern}"] if meta.pattern else []
    return ", ".join(terms)
