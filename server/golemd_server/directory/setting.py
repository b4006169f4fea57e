"""Parses YAML into a tree whose values are still text and know where they were written.

YAML's own guess at a type would turn `no` into false and `0123` into 83. Here only the key
that a value stands under decides its type.
"""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import yaml

from golemd_server.errors import SetupError

MAX_DEPTH = 32
MAX_VALUES = 100_000

_NULLS = ("", "~", "null", "Null", "NULL")


@dataclass(frozen=True, slots=True, repr=False)
class Setting:
    value: "str | list[Setting] | dict[str, Setting] | None" = None
    source: str = ""
    """Such as "bot/golem.yaml:12"."""
    expands: bool = True

    @property
    def entries(self) -> "dict[str, Setting]":
        return self.value if isinstance(self.value, dict) else {}

    def get(self, *path: str) -> "Setting":
        """The setting under these keys. It is empty if there is none."""
        found = self
        for key in path:
            found = found.entries.get(found.spelling(key)) or Setting(None, found.source)
        return found

    def spelling(self, key: str) -> str:
        """The key as it is written here, which may be in another case."""
        if key in self.entries:
            return key
        return next((written for written in self.entries if fold(written) == fold(key)), key)

    def overridden(self, value: Any) -> "Setting":
        """This setting with a Python value merged over it. None changes nothing."""
        if value is None:
            return self
        if isinstance(value, Mapping):
            entries = dict(self.entries)
            for key, item in value.items():
                if item is not None:
                    entries[self.spelling(key)] = self.get(key).overridden(item)
            return Setting(entries, self.source or "override")
        if isinstance(value, list | tuple):
            return Setting([Setting().overridden(item) for item in value], "override")
        return Setting(str(value), "override", expands=False)


def fold(key: str) -> str:
    """Makes `maxTokens`, `MaxTokens` and `max_tokens` equal."""
    return re.sub(r"[-_\s]", "", key).lower()


def shown(key: str) -> str:
    """A key as a message may print it: in `{apiKey:secret}` the value is part of the key."""
    return re.sub(r"(?s)[^\w.-].*", "…", key)[:64]


def parse_yaml(text: str, path: os.PathLike[str]) -> Setting:
    try:
        return _Parser(text, path).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        written = "".join(text.split("\n")[line : line + 1])
        problem = f"{error.problem}{_hint(written, text)}"
    except yaml.reader.ReaderError as error:
        line, problem = text.encode().count(b"\n", 0, error.position), error.reason
    # The library's own message may quote the line, and with it a secret.
    raise SetupError(f"{path}:{line + 1}: not valid YAML: {problem}")


def _hint(line: str, text: str) -> str:
    if re.match(r" *\t", line):
        return " (indent with spaces, not tabs)"
    if re.search(r"(?m)^ *(\w+:|-)?\xa0", text):
        return " (the file has no-break spaces: replace them with plain ones)"
    if re.search(r"[{\[,].*\$\{", line):
        return ' (inside {} or [], write "${NAME}" with the quotes)'
    if re.search(r": .*: |: +[@`%*]", line):
        return " (put the value in quotes)"
    return ""


class _Parser:
    def __init__(self, text: str, path: os.PathLike[str]) -> None:
        self._events: Iterator[yaml.Event] = yaml.parse(text, yaml.CSafeLoader)
        self._path = path
        self._anchors: dict[str | None, tuple[Setting, int]] = {}
        self._values = 0

    def document(self) -> Setting:
        roots = [
            self._node(event, 0) for event in self._events if isinstance(event, yaml.NodeEvent)
        ]
        roots = [root for root in roots if root.value is not None]
        if len(roots) > 1:
            raise SetupError(f"{roots[1].source}: a second YAML document: remove the --- above")
        if roots and not isinstance(roots[0].value, dict):
            raise SetupError(f"{roots[0].source}: expected lines of the form `key: value`")
        return Setting(roots[0].value if roots else {}, str(self._path))

    def _node(self, event: Any, depth: int) -> Setting:
        source = f"{self._path}:{event.start_mark.line + 1}"
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise SetupError(f"{source}: a value that begins with * needs quotes")
            setting, size = self._anchors[event.anchor]
            self._count(size, source)
            return setting
        if event.tag and not event.tag.startswith("tag:yaml.org,"):
            raise SetupError(f"{source}: a value that begins with ! needs quotes")
        if depth > MAX_DEPTH:
            raise SetupError(f"{source}: nested deeper than the limit of {MAX_DEPTH} levels")
        before = self._values
        self._count(1, source)
        if isinstance(event, yaml.MappingStartEvent):
            setting = Setting(self._mapping(depth), source)
        elif isinstance(event, yaml.SequenceStartEvent):
            setting = Setting(list(self._children(depth)), source)
        else:
            is_null = event.implicit[0] and event.value in _NULLS
            setting = Setting(None if is_null else event.value, source)
        self._anchors[event.anchor] = setting, self._values - before
        return setting

    def _children(self, depth: int) -> Iterator[Setting]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _mapping(self, depth: int) -> dict[str, Setting]:
        entries: dict[str, Setting] = {}
        children = self._children(depth)
        for key in children:
            if not isinstance(key.value, str):
                raise SetupError(f"{key.source}: a key must be a plain name")
            if key.value in entries:
                raise SetupError(f"{key.source}: {shown(key.value)} is given twice")
            entries[key.value] = replace(next(children), source=key.source)
        if merged := entries.pop("<<", None):
            for base in merged.value if isinstance(merged.value, list) else [merged]:
                entries = base.entries | entries
        return entries

    def _count(self, values: int, source: str) -> None:
        # An alias counts as all that it stands for, or a few lines could mean billions.
        self._values += values
        if self._values > MAX_VALUES:
            raise SetupError(f"{source}: over the limit of {MAX_VALUES:,} keys and values")
