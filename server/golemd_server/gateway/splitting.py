"""Cuts Markdown into pieces that each fit a message and stand alone."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from itertools import count

_FENCE = re.compile(
    r"(?P<margin>[ \t>]*+(?:(?:[-*+]|\d+[.)]) +)?)(?P<marks>`{3,}+(?!.*`)|~{3,}+)(?P<info>.*)"
)


def split(text: str, limit: int, length: Callable[[str], int]) -> Iterator[str]:
    """Pieces whose `length` is within the limit. A code block that is cut is closed and reopened.

    A piece depends only on the text up to a little past its end, so it stays as it is
    while a reply grows.
    """
    rest = text.replace("\r\n", "\n").strip()
    while rest:
        room = limit
        for tries in count():
            piece, after = _cut(rest, room)
            size = length(piece)
            if size <= limit or room == 1:
                break
            # The step doubles, as the text that is cut off may have taken no room at all.
            room = max(1, min(room, len(piece)) * limit // size - 2**tries)
        rest = after
        if piece.strip():
            yield piece


def fenced(text: str, language: str = "") -> str:
    """A code block that nothing in the text can end."""
    marks = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{marks}{language}\n{text}\n{marks}"


def _cut(text: str, room: int) -> tuple[str, str]:
    if len(text) <= room:
        return text, ""
    end, start = _break(text, room)
    head, tail = text[:end], text[start:]
    fence, opened_at = _open_fence(head)
    if fence is None:
        return head.rstrip(), tail.lstrip()
    if opened_at > room // 2:
        return head[:opened_at].rstrip(), text[opened_at:].lstrip("\n")

    margin = re.sub(r"[^\t>]", " ", fence["margin"])
    opener = f"{fence['marks']}{fence['info']}\n"
    if len(opener) >= start:
        return head, tail  # To reopen it would add as much as the cut took.
    if _closes(tail.partition("\n")[0], fence) and text[start - 1] == "\n":
        tail = tail.partition("\n")[2].lstrip()
    else:
        tail = opener + _without_margin(tail, margin, fence)
    return f"{head}\n{margin}{fence['marks']}", tail


def _break(text: str, room: int) -> tuple[int, int]:
    """Where the piece ends and the next begins: at a paragraph, a line, a word or a letter."""
    for gap in ("\n\n", "\n", " "):
        if (at := text.rfind(gap, max(1, room // 2), room + 1)) > 0:
            # Only one break is dropped, since inside code the rest counts.
            return (at, at + 1) if gap != " " else (at + 1, at + 1)
    whole = (at for at in range(room, max(0, room - 32), -1) if not _joined(text[at - 1], text[at]))
    at = next(whole, room)
    return at, at


def _joined(before: str, after: str) -> bool:
    """Whether the two are shown as one sign, as an accent or the parts of an emoji are."""
    is_skin_tone = "\U0001f3fb" <= after <= "\U0001f3ff"
    return "\u200d" in (before, after) or unicodedata.category(after)[0] == "M" or is_skin_tone


def _open_fence(text: str) -> tuple[re.Match[str] | None, int]:
    fence, opened_at, offset = None, 0, 0
    for line in text.split("\n"):
        if fence is None:
            fence, opened_at = _FENCE.fullmatch(line), offset
        elif _closes(line, fence):
            fence = None
        offset += len(line) + 1
    return fence, opened_at


def _closes(line: str, fence: re.Match[str]) -> bool:
    marks = line.lstrip(" \t>").rstrip()
    return marks.startswith(fence["marks"]) and not marks.strip(fence["marks"][0])


def _without_margin(tail: str, margin: str, fence: re.Match[str]) -> str:
    """The rest of a block that stood in a list or a quote, which the next piece lacks."""
    if not margin:
        return tail
    lines = tail.split("\n")
    for number, line in enumerate(lines):
        lines[number] = "" if line == margin.rstrip() else line.removeprefix(margin)
        if _closes(line, fence):
            break
    return "\n".join(lines)
