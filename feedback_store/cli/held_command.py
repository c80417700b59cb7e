"""Runs the command of `hold`, so that to the caller it looks as if nothing stood between them."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import NoReturn

import typer

from . import output

_PASSED_ON = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_PR_SET_PDEATHSIG = 1


def run_child(arguments: list[str]) -> int:
    """Returns its exit status, or minus the signal that ended it."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _: object) -> None:
        if child is None:
            early.append(number)
        elif not (number in _FROM_KEYBOARD and _in_foreground()):  # the terminal sends those to both of us
            child.send_signal(number)

    for number in _PASSED_ON:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, pass_on)
    try:
        child = subprocess.Popen(arguments, close_fds=False, preexec_fn=_die_with_parent)
    except OSError as error:
        output.tell(f"error: cannot run {arguments[0]}: {error.strerror}")
        return 127 if isinstance(error, FileNotFoundError) else 126
    for pending in early:
        child.send_signal(pending)
    return child.wait()


def end_like(status: int) -> NoReturn:
    if status < 0:
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    raise typer.Exit(status if status >= 0 else 128 - status)


def _in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:  # noqa: PTH123
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _die_with_parent() -> None:
    """SIGKILL ends the hold and cannot be passed on, so the kernel has to end the command."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
