import gc
import os
import signal
import subprocess

import pytest
from daemon import Daemon
from support import COMMAND, Clock

from feedback_store import FeedbackStore


def pytest_configure():
    # A shell's background job ignores SIGINT, and so would the commands that the tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """The slowest go first, or one core would be left to finish them alone."""
    items.sort(key=lambda item: item.path.name != "test_state_machine.py")


def pytest_collection_finish():
    # Or the garbage collector spends a tenth of the time looking at modules.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("FEEDBACK_STORE_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "trajectory.jsonl"


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def open_store(clock):
    """Opens feedback.db on the simulated clock, with no wait for idleness."""
    opened = []

    def open_store(db=None, **settings):
        opened.append(FeedbackStore(db, **{"clock": clock, "idle_replay_threshold_s": 0} | settings))
        return opened[-1]

    yield open_store
    for store in opened:
        store.close()


@pytest.fixture
def store(open_store):
    return open_store()


@pytest.fixture
def live_store():
    """On the real clock, for tests with other processes."""
    with FeedbackStore(idle_replay_threshold_s=0) as store:
        yield store


@pytest.fixture
def start():
    """Starts the command in the background, and kills it after the test."""
    processes = []

    def start(*arguments, command=COMMAND, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        processes.append(subprocess.Popen([*command, *map(str, arguments)], **options))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def daemon(log):
    daemon = Daemon(log)
    yield daemon
    daemon.stop()
