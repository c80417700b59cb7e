"""Runs the command in a process of its own, forked from one that has loaded the code, which is most of its time."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_SLOW_TO_LOAD = ("cli", "replay.access", "replay.loops", "replay.job", "audit.verify", "history.status")
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["alembic.command", *(f"feedback_store.{name}" for name in _SLOW_TO_LOAD)])


def run(arguments, input="", timeout=120):
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("in", "out", "err")]
        for stream, content in zip(streams, (input, "", ""), strict=True):
            stream.write_text(content)
        process = _context.Process(target=_become_command, args=(arguments, Path.cwd(), dict(os.environ), streams))
        process.start()
        process.join(timeout)
        if process.exitcode is None:
            process.kill()
        return subprocess.CompletedProcess(arguments, process.exitcode, streams[1].read_text(), streams[2].read_text())


def _become_command(arguments, folder, environment, streams):
    from feedback_store.__main__ import main

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    for descriptor, stream in enumerate(streams):
        os.dup2(os.open(stream, os.O_RDWR), descriptor)
    sys.stdin, sys.argv = os.fdopen(0), ["feedback-store", *arguments]
    main()
