"""Shows a turn's events: the reply on standard output, and all else on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import click

from golemd import v1 as pb
from golemd_server.cli.printable import printable

PREVIEW_CHARACTERS = 200

_ABORTS = {
    pb.ABORT_REASON_USER: "cancelled",
    pb.ABORT_REASON_RESET: "stopped, as the session was reset",
    pb.ABORT_REASON_SHUTDOWN: "stopped, as the server shut down",
    pb.ABORT_REASON_WORKER: "cancelled by the worker",
}


class _Stream(Protocol):
    def write(self, text: str) -> None: ...

    def end(self) -> None: ...


class _PlainStream:
    """The reply exactly as it was written, for a pipe or a file."""

    def __init__(self) -> None:
        self._mid_line = False

    def write(self, text: str) -> None:
        if text:
            print(text, end="", flush=True)
            self._mid_line = not text.endswith("\n")

    def end(self) -> None:
        if self._mid_line:
            self.write("\n")


class Display:
    def __init__(self) -> None:
        self._reply: _Stream = _PlainStream()
        self._shares_screen = sys.stdout.isatty()
        if self._shares_screen:
            from golemd_server.cli.markdown import MarkdownStream

            self._reply = MarkdownStream()
        self._body: list[str] = []
        self._is_thinking = False
        self._held: list[pb.StreamEvent] | None = None

    def show(self, event: pb.StreamEvent) -> None:
        if self._held is not None:
            self._held.append(event)
            return
        match event.WhichOneof("event"):
            case "text":
                self._write(event.text.content)
            case "edit":
                self._show_edit(event.edit)
            case "process" if not event.process.ended:
                self.note("step", event.process.name)
            case "warning":
                self.note("warning", event.warning.message, "yellow")
            case "error":
                self.note("error", event.error.message, "red")
            case "completion":
                self._show_completion(event.completion)
            case "thinking" | "tool_call" | "tool_result":
                self._show_part(event)

    def note(self, label: str, text: str, colour: str | None = None) -> None:
        self._make_room()
        click.secho(f"{label}: {printable(text)}", err=True, fg=colour, dim=colour is None)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keeps events off the screen while the user is asked something."""
        self._make_room()
        events: list[pb.StreamEvent] = []
        self._held = events
        try:
            yield
        finally:
            self._held = None
            for event in events:
                self.show(event)

    def end(self) -> None:
        """Finishes the reply's last line, whether or not the turn has ended."""
        self._end_thinking()
        self._reply.end()
        self._body.clear()

    def _write(self, text: str) -> None:
        self._end_thinking()
        self._body.append(text)
        self._reply.write(text)

    def _show_edit(self, edit: pb.Edit) -> None:
        if edit.HasField("set_body"):
            shown = "".join(self._body)
            if not edit.set_body.startswith(shown):
                self.end()
                self.note("edit", "the reply was replaced by what follows")
                shown = ""
            self._write(edit.set_body[len(shown) :])
        elif edit.HasField("add_part"):
            self._show_part(edit.add_part)
        elif edit.HasField("replace_part"):
            self._show_part(edit.replace_part.part)

    def _show_part(self, part: pb.Part | pb.StreamEvent) -> None:
        if part.HasField("thinking"):
            if not self._is_thinking:
                self._make_room()
            text = ("" if self._is_thinking else "thinking: ") + printable(part.thinking.content)
            click.secho(text, err=True, nl=False, dim=True, italic=True)
            self._is_thinking = True
        elif part.HasField("tool_call"):
            call = part.tool_call
            self.note("tool", _preview(f"{call.name} {call.arguments_json}"), "cyan")
        elif part.HasField("tool_result"):
            result = part.tool_result
            self.note("tool error" if result.is_error else "result", _preview(result.content))
        elif isinstance(part, pb.Part) and part.HasField("file"):
            self.note("file", f"{part.file.name} (blob {part.file.blob_id})")

    def _show_completion(self, completion: pb.Completion) -> None:
        self.end()
        if completion.abort_reason in _ABORTS:
            self.note("aborted", f"the turn was {_ABORTS[completion.abort_reason]}", "yellow")
        elif completion.status == pb.COMPLETION_STATUS_REFUSED:
            self.note("refused", "the assistant declined to answer", "yellow")
        elif completion.status == pb.COMPLETION_STATUS_SILENT:
            self.note("silent", "the assistant chose not to answer")
        elif completion.stop_reason == "max_tokens":
            self.note("warning", "the reply was cut short at its limit of tokens", "yellow")

    def _make_room(self) -> None:
        self._end_thinking()
        if self._shares_screen:
            self._reply.end()

    def _end_thinking(self) -> None:
        if self._is_thinking:
            click.echo(err=True)
            self._is_thinking = False


def _preview(text: str) -> str:
    line = " ".join(text[:PREVIEW_CHARACTERS].split())
    return f"{line}…" if len(text) > PREVIEW_CHARACTERS else line
