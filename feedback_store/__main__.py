"""Sets the process up for the command line. None of this touches a program that embeds the library."""

import gc
import signal
import sys

_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000
_SWITCH_INTERVAL_S = 0.0005  # or the thread that stores lines waits long for the one that parses them


def main() -> None:
    # Importing and ingesting make many objects and almost no garbage. By default, collecting takes a sixth of the time.
    gc.disable()
    from .cli import app

    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    gc.enable()
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]  # exports are UTF-8 whatever the locale
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda number, _: sys.exit(128 + number))  # unwinding removes half-written files
    app(prog_name="feedback-store")


if __name__ == "__main__":
    main()
