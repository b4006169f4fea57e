"""The program between golemd and a CLI. It outlives both, and leaves no process behind.

A CLI starts shell commands in sessions of their own, which no signal to a process group
reaches, and golemd may be killed before it can clean up. So the warden holds one end of a
pipe, the lifeline. When golemd's end closes for any reason, or the CLI exits, it ends
everything that descends from it. It is run by path, and imports nothing of golemd's.
"""

import ctypes
import os
import select
import signal
import sys
import time
from contextlib import suppress

_GRACE_SECONDS = 1
_LOOK_SECONDS = 0.25
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> bool:
    """Keep descendants whose parents exit. Only Linux can."""
    return sys.platform == "linux" and not ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


class Family:
    """The CLI and all its descendants that were ever seen."""

    def __init__(self, command: list[str]) -> None:
        self.status: int | None = None
        # Python ignores these two signals, and a child would inherit that.
        usual = (signal.SIGPIPE, signal.SIGXFSZ)
        self._cli = os.posix_spawn(command[0], command, os.environ, setpgroup=0, setsigdef=usual)
        import psutil  # Loads while the CLI starts.

        self._warden = psutil.Process()
        self._members: set[psutil.Process] = set()
        self._gone = psutil.Error

    def reap(self) -> None:
        with suppress(ChildProcessError):
            while (exited := os.waitpid(-1, os.WNOHANG))[0]:
                if exited[0] == self._cli:
                    self.status = os.waitstatus_to_exitcode(exited[1])

    def look(self) -> bool:
        """Bring the list up to date. Returns whether anyone is left."""
        self.reap()
        found = set(self._warden.children(recursive=True))
        for orphan in self._members - found:
            with suppress(self._gone):
                if orphan.is_running() and orphan.status() != "zombie":
                    found.update([orphan, *orphan.children(recursive=True)])
        self._members = found
        return bool(found)

    def end(self) -> None:
        """A process that survives this belongs to another user."""
        for number in (signal.SIGTERM, signal.SIGKILL):
            deadline = time.monotonic() + _GRACE_SECONDS
            signalled: set[object] = set()
            while self.look() and time.monotonic() < deadline:
                for member in self._members - signalled:
                    signalled.add(member)
                    with suppress(self._gone):
                        member.send_signal(number)
                time.sleep(0.02)


def main(lifeline: int, command: list[str]) -> int:
    os.set_inheritable(lifeline, False)
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    adopting = adopt_orphans()
    try:
        family = Family(command)
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return 127
    poll = select.poll()
    poll.register(lifeline, select.POLLIN)
    poll.register(signals, select.POLLIN)
    while family.status is None:
        ready = dict(poll.poll(None if adopting else _LOOK_SECONDS * 1000))
        if lifeline in ready or (ready and set(os.read(signals, 4096)) != {signal.SIGCHLD}):
            break
        if adopting:
            family.reap()
        else:
            family.look()
    family.end()
    status = family.status or 0
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.path.append(sys.argv[1])  # Where golemd found psutil.
    sys.exit(main(int(sys.argv[2]), sys.argv[3:]))
