"""Saves a store of the newest format, with rows in every table: python tests/save_store.py

Run it once for each new format. test_upgrades.py opens every saved store.
"""

import gzip
import tempfile
from pathlib import Path

from support import DATA, HOUR, SAMPLE, Anchored, Clock, append, drain, votes, write

from feedback_store import FeedbackStore, Filter, Outcome

with tempfile.TemporaryDirectory(prefix="saved-store-") as name:
    folder, clock, model = Path(name), Clock(1_798_870_000.0), Anchored()
    log = write(folder / "trajectory.jsonl", [SAMPLE.read_bytes(), b"a torn line\n"])
    settings = {"idle_replay_threshold_s": 0, "trainer_name": "saved", "seed": 1}
    with FeedbackStore(folder / "db", clock=clock, **settings) as store:
        with store.replayer(log, trainer=model) as replayer:
            drain(replayer)
            write(log, [*SAMPLE.read_bytes().splitlines(keepends=True)[:5], *votes(3)])
            store.add_feedback("binary", prompt="a\0b", response="r", value="down")
            store.exclude(Filter(kind="preferred"), reason="a reason")
            store.reset(Filter(kind="rewrite"))
            store.erase(Filter(search="Norway"))
            store.list(Filter(search="cat"))
            with store.hold("a hold"):
                replayer.tick()
            clock.advance(25 * HOUR)
            append(log, [{"kind": "train_step"}])
            model.known.clear()
            model.reply = Outcome("failed", error="an error")
            drain(replayer)
        store.verify(log)
        revision = store.revision()[0]
    with (DATA / "stores" / f"{revision}.db.gz").open("xb") as file:
        file.write(gzip.compress((folder / "db").read_bytes(), mtime=0))
