"""Shows Markdown on a terminal while it is still being written.

A finished block is printed once. Only the open block is drawn again, and a long one is cut, so
the cost of a frame does not grow with the reply.
"""

import asyncio
import os
import termios
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.markdown import CodeBlock, Markdown
from rich.segment import Segment, SegmentLines
from rich.syntax import Syntax

from golemd_server.cli.printable import printable

FRAME_SECONDS = 0.06
OPEN_CHARACTERS = 3000

# Rich shows neither HTML nor link definitions, so as Markdown `List<String>` would lose its end.
_PARSER = (
    MarkdownIt(options_update={"html": False})
    .enable(["strikethrough", "table"])
    .disable("reference")
)


class MarkdownStream:
    def __init__(self, console: Console | None = None) -> None:
        self._console = console or Console()
        self._live: Live | None = None
        self._drawing = ExitStack()
        self._frame: asyncio.TimerHandle | None = None
        self._new: list[str] = []
        self._open = ""
        self._needs_gap = False

    def write(self, text: str) -> None:
        self._new.append(printable(text))
        if self._frame is None:
            self._frame = asyncio.get_running_loop().call_later(FRAME_SECONDS, self.draw)

    def draw(self) -> None:
        finished, self._open, is_whole = _split(self._take())
        if self._live is None:
            if _is_in_foreground(self._console.file):
                self._drawing.enter_context(_without_echo(self._console.file))
            live = Live(
                console=self._console, auto_refresh=False, transient=True, redirect_stdout=False
            )
            self._live = self._drawing.enter_context(live)
        with self._console:
            self._live.update("")
            self._print(finished, is_whole)
            # What scrolls off the screen could not be erased for the next frame.
            lines = self._lines(self._open)[-max(self._console.height - 2, 1) :]
            self._live.update(SegmentLines(lines, new_lines=True), refresh=True)

    def end(self) -> None:
        """Prints the rest, and leaves the cursor at the start of a line."""
        if self._live is not None:
            self._live.update("")
            self._drawing.close()
            self._live = None
        self._print(self._take(), is_whole=True)
        self._needs_gap = False

    def _take(self) -> str:
        if self._frame is not None:
            self._frame.cancel()
        text = "".join([self._open, *self._new])
        self._frame, self._open, self._new = None, "", []
        return text

    def _print(self, text: str, is_whole: bool) -> None:
        if lines := self._lines(text):
            self._console.print(SegmentLines(lines, new_lines=True))
            self._needs_gap = is_whole

    def _lines(self, text: str) -> list[list[Segment]]:
        lines = self._console.render_lines(_Reply(text), pad=False) if text.strip() else []
        if lines and not Segment.get_line_length(lines[0]):
            del lines[0]
        return [[], *lines] if lines and self._needs_gap else lines


def _is_in_foreground(terminal: IO[str]) -> bool:
    """Only then do keys arrive. A job in the background is stopped if it changes the terminal."""
    with suppress(OSError):
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


@contextmanager
def _without_echo(terminal: IO[str]) -> Iterator[None]:
    """An echoed key, even ^C, moves the cursor, and the next frame would erase the wrong lines."""
    before = termios.tcgetattr(terminal)
    quiet = [*before[:3], before[3] & ~termios.ECHO, *before[4:]]
    termios.tcsetattr(terminal, termios.TCSANOW, quiet)
    try:
        yield
    finally:
        with suppress(termios.error):  # The terminal may have hung up.
            termios.tcsetattr(terminal, termios.TCSANOW, before)


def _split(text: str) -> tuple[str, str, bool]:
    """What is finished, what is still open, and whether they part between two blocks."""
    # The last line may yet turn out to be anything, so it has no say.
    *lines, last = text.split("\n")
    tokens = _PARSER.parse("\n".join(lines))
    starts = [(token, token.map[0]) for token in tokens if token.map and token.nesting >= 0]
    block, cut = next(((t, n) for t, n in reversed(starts) if t.level == 0), (None, 0))
    rest = "\n".join([*lines[cut:], last])
    if cut or len(rest) <= OPEN_CHARACTERS:
        return "\n".join(lines[:cut]), rest, True

    # One long block: cut it, and repeat the lines that say what kind of block it is.
    heading = {"fence": 1, "table_open": 2}.get(block.type if block else "", 0)
    items = [line for token, line in starts if token.type == "list_item_open" and token.level == 1]
    cut = items[-1] if items and items[-1] else len(lines) - 1
    if cut > heading:
        return (
            "\n".join([*lines[:cut], ""]),
            "\n".join([*lines[:heading], *lines[cut:], last]),
            False,
        )
    cut = text.rfind(" ", len(text) - 200) + 1 or len(text) - 1
    return text[:cut], "\n".join([*lines[:heading], text[cut:]]), False


class _Code(CodeBlock):
    """Has no margin, so that it copies cleanly and the pieces of a long block join up."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = str(self.text).removesuffix("\n")
        yield Syntax(code, self.lexer_name, theme="ansi_dark", word_wrap=True)


class _Reply(Markdown):
    elements = Markdown.elements | {"fence": _Code, "code_block": _Code}

    def __init__(self, text: str) -> None:
        # A hyperlink would hide where it leads.
        super().__init__("", hyperlinks=False)
        self.parsed = _PARSER.parse(text)
        for token in self.parsed:
            _keep_line_breaks(token)


def _keep_line_breaks(token: Token) -> None:
    for child in token.children or ():
        if child.type == "softbreak":
            child.type = "hardbreak"
