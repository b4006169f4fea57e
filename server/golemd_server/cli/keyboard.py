"""Reads what the user types at a terminal."""

import sys
import termios

from prompt_toolkit import PromptSession
from prompt_toolkit.input import create_input
from prompt_toolkit.input.typeahead import clear_typeahead
from prompt_toolkit.output import create_output


class Keyboard:
    def __init__(self) -> None:
        self._input = create_input()
        self._output = create_output(sys.stderr)
        self._messages = self._session()

    async def message(self) -> str | None:
        """The next message: "" after Ctrl-C, and None after Ctrl-D."""
        try:
            return await self._messages.prompt_async("> ", handle_sigint=False)
        except InterruptedError:
            return ""
        except EOFError:
            return None

    async def answer(self, question: str) -> str | None:
        """The answer, or None after Ctrl-C. What was typed before the question is no answer."""
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
        clear_typeahead(self._input)
        try:
            return await self._session().prompt_async(question, handle_sigint=False)
        except InterruptedError:
            return None
        except EOFError:
            return ""

    def _session(self) -> PromptSession[str]:
        # A KeyboardInterrupt would stop the event loop, and with it a private server.
        return PromptSession(
            input=self._input, output=self._output, interrupt_exception=InterruptedError
        )
