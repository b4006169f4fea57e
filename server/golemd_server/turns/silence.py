"""Holds a reply's first text back while the whole reply could still be "[PASS]" or "[SKIP]"."""

from golemd_server.replies.writer import Writer
from golemd_server.replies.writing import Item

_WORDS = ("[PASS]", "[SKIP]")
_LONGEST = 256  # With blank space around it.


class Silence:
    def __init__(self, writer: Writer) -> None:
        self.possible = True
        self._writer = writer
        self._text = ""
        self._held: list[str | Item] = []

    def text(self, content: str) -> None:
        self._held.append(content)
        self._text += content
        start = self._text.lstrip()
        if len(self._text) > _LONGEST or not any(
            word.startswith(start) or word == start.rstrip() for word in _WORDS
        ):
            self.release()

    def unseen(self, item: Item) -> None:
        """Something that no client sees, which keeps its place behind the held text."""
        if self._held:
            self._held.append(item)
        else:
            self._writer.add(item)

    def release(self, *, text: bool = True) -> None:
        """Let the held text go, because more than a silent word has come."""
        held, self._held = self._held, []
        self.possible &= not held
        for item in held:
            if not isinstance(item, str):
                self._writer.add(item)
            elif text:
                self._writer.add_text(item)

    def finish(self) -> bool:
        """The reply is whole. Returns whether it is silent."""
        silent = self.possible and self._text.strip() in _WORDS
        self.release(text=not silent)
        return silent
