"""Each function measures one kind of work, and yields the rows of its table, the header first."""

import json
import os
import re
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path

import httpx

from feedback_store import Activity, Decision, FeedbackStore, Filter, Outcome

from . import peers
from .inputs import RARE_WORD, Shape, write_export, write_log, write_table
from .timing import BIN, Cost, command, medians, process, seconds, show

Table = Iterator[tuple[str, ...]]
_POSTS = 3000
_TOKEN = "benchmark"
_UNUSUAL = (
    (Shape("long texts", length=40), 40),  # and by how much to cut the records, for a log of about the same size
    (Shape("mostly chats", chats=25), 10),
    (Shape("one group of votes", one_group=True), 1),
    (Shape("times out of order", shuffled=True), 1),
)


class Bench:
    def __init__(self, folder: Path, largest: int) -> None:
        self.folder = folder
        self.sizes = (1000, largest // 10, largest)

    def store(self, records: int) -> Path:
        return self.folder / f"typical-{records}.db"

    def real_model(self) -> Table:
        from .real_model import teach  # only this needs PyTorch

        return teach(self.folder)

    def ingest(self) -> Table:
        yield "Log", "Records", "Size", "`ingest`", "Memory", "Store / log", "sqlite-utils", "DuckDB", "Bare inserts"
        cases = [(Shape(), size) for size in self.sizes] + [(shape, self.sizes[1] // cut) for shape, cut in _UNUSUAL]
        for shape, records in cases:
            log = write_log(self.folder / f"{shape.name}-{records}.jsonl", records, shape)
            store, scratch = log.with_suffix(".db"), self.folder / "peer.db"
            loaders = (
                (store, BIN / "feedback-store", "ingest", log, "--db", store),
                (scratch, BIN / "sqlite-utils", "insert", scratch, "events", log, "--nl", "--alter"),
                (scratch, sys.executable, peers.__file__, "duckdb", log, scratch),
                (scratch, sys.executable, peers.__file__, "bare", log, scratch),
            )
            rounds = [[_afresh(*loader) for loader in loaders] for _ in range(1 if records == self.sizes[-1] else 3)]
            ours, *theirs = (sorted(costs)[len(costs) // 2] for costs in zip(*rounds, strict=True))
            yield (
                *(shape.name, f"{records:,}", f"{log.stat().st_size / 1e6:,.0f} MB", show(ours.seconds)),
                *(f"{ours.megabytes:.0f} MB", f"{store.stat().st_size / log.stat().st_size:.2f}"),
                *(f"{cost.seconds / ours.seconds:.2f}x" for cost in theirs),
            )

    def replay(self) -> Table:
        yield "Records", "One durable replay", "Against 1,000", "Parsing the log", "One SQL scan"
        with ExitStack() as stack:
            ticks = []
            for size in self.sizes:
                store = stack.enter_context(
                    FeedbackStore(self.store(size), idle_replay=True, idle_replay_threshold_s=0)
                )
                replayer = stack.enter_context(store.replayer(self.store(size).with_suffix(".jsonl")))
                replayer.tick()
                ticks.append(partial(_expect, replayer.tick, "replayed"))
            ours = medians(1500, *ticks)
        for size, own in zip(self.sizes, ours, strict=True):
            parsing, [scanning] = self._parsing(size), medians(5, partial(peers.pick_by_scanning, self.store(size)))
            yield f"{size:,}", show(own), f"{own / ours[0]:.2f}x", f"{parsing / own:,.0f}x", f"{scanning / own:,.1f}x"

    def whole_store(self) -> Table:
        _, small, large = self.sizes
        yield "Command", f"{small:,} records", f"{large:,} records", "Growth", "Memory"
        work = {
            "`export --format kto`": ("export", "--format", "kto"),
            "`export --format csv`": ("export", "--format", "csv"),
            "`verify`": ("verify",),
            "`db rebuild`": ("db", "rebuild"),
            "a policy change": ("replay", "--half-life", 48),
            "the first search, if no `run` has indexed the store": ("list", "--search", RARE_WORD),
        }
        for name, arguments in work.items():
            yield _growth(name, *(command(self.store(size), *arguments) for size in (small, large)))

    def importing(self) -> Table:
        yield "File", "Ratings", "Size", "`import`", "Memory", "sqlite-utils"
        scratch = self.folder / "peer.db"
        for name, suffix, write, options in (
            ("Open WebUI", "json", write_export, ()),
            ("CSV", "csv", write_table, ["--csv"]),
        ):
            for size in self.sizes if suffix == "csv" else self.sizes[:2]:
                file = write(self.folder / f"{suffix}-{size}.{suffix}", size)
                ours = command(file.with_suffix(".db"), "import", file)
                theirs = _afresh(scratch, BIN / "sqlite-utils", "insert", scratch, "rows", file, *options)
                yield (
                    *(name, f"{size:,}", f"{file.stat().st_size / 1e6:,.0f} MB", show(ours.seconds)),
                    *(f"{ours.megabytes:.0f} MB", f"{theirs.seconds / ours.seconds:.2f}x"),
                )

    def posting(self) -> Table:
        yield "Client", "Records a second"
        log = write_log(self.folder / "posted.jsonl", self.sizes[0], Shape())
        store = log.with_suffix(".db")
        command(store, "ingest", log)
        run = [BIN / "feedback-store", "run", log, "--replay", "--db", store]
        with subprocess.Popen(run, stdout=subprocess.DEVNULL) as running, _serving(store, "--allow-write") as client:
            try:
                for name, post in (("httpx", _post_with_httpx), ("http.client", _post_plainly)):
                    body = {"kind": "rewrite", "response": "r" * 500, "better_response": "b" * 200}
                    began = time.perf_counter()
                    post(client, (body | {"id": f"{name}{n}", "prompt": f"{name} {n}?"} for n in range(_POSTS)))
                    yield f"`{name}`", f"{_POSTS / (time.perf_counter() - began):,.0f}"
            finally:
                running.terminate()

    def reading(self) -> Table:
        yield "Interface", "Work", "1,000 records", f"{self.sizes[-1]:,} records", "Ratio"
        paths = self.store(1000), self.store(self.sizes[-1])
        with ExitStack() as stack:
            stores = [stack.enter_context(FeedbackStore(path)) for path in paths]
            clients = [stack.enter_context(_serving(path)) for path in paths]
            record = [store.list()[7]["id"] for store in stores]
            search, rare = Filter(search=RARE_WORD), Filter(kind="preferred", status="eligible")
            work: list[tuple[str, str, Callable[[int], object]]] = [
                ("CLI", "`status`", lambda n: command(paths[n], "status")),
                ("CLI", "`show`", lambda n: command(paths[n], "show", record[n])),
                ("CLI", "`list`", lambda n: command(paths[n], "list")),
                ("CLI", "a rare word", lambda n: command(paths[n], "list", "--search", RARE_WORD)),
                ("Python", "`status`", lambda n: stores[n].status()),
                ("Python", "`show`", lambda n: stores[n].show(record[n])),
                ("Python", "`list`", lambda n: stores[n].list()),
                ("Python", "`list` by kind and status", lambda n: stores[n].list(rare)),
                ("Python", "a rare word", lambda n: stores[n].list(search)),
            ]
            for page in ("/", "/feedback", f"/feedback?search={RARE_WORD}", "/feedback/ID", "/audit", "/metrics"):
                work.append(("Web", f"`{page}`", partial(_get, clients, record, page)))
            for interface, name, call in work:
                small, large = medians(9 if interface == "CLI" else 99, partial(call, 0), partial(call, 1))
                yield interface, name, show(small), show(large), f"{large / small:.2f}x"

    def running(self) -> Table:
        yield "Measure", "Result"
        middle = self.sizes[1]
        imports = partial(process, sys.executable, "-c", "import typer, sqlalchemy; from pydantic import BaseModel")
        floor, status = medians(21, imports, partial(command, self.store(1000), "status"))
        yield "Start-up of `status`, against importing typer, pydantic and SQLAlchemy", f"{status / floor:.2f}x"
        log = self.store(middle).with_suffix(".jsonl")
        with FeedbackStore(self.store(middle), idle_replay=True, idle_replay_threshold_s=86_400) as store:
            with store.scheduler(log):
                time.sleep(3)
                before = time.process_time()
                time.sleep(30)
                yield "The scheduler with nothing to do, share of a core", f"{(time.process_time() - before) / 30:.2%}"
            with store.replayer(log) as replayer:
                usage = []
                for ticks in (2000, middle):
                    for _ in range(ticks):
                        _expect(replayer.tick, "busy")
                    now = store.status()
                    usage.append((_resident_bytes(), now.store_bytes + now.wal_bytes))
            memory, disk = ((after - before) / 1e6 for before, after in zip(*usage, strict=True))
            yield f"Growth of memory and of the store over {middle:,} such ticks", f"{memory:.1f} MB, {disk:.1f} MB"
        command(self.store(middle), "db", "rebuild")  # which empties the index
        with FeedbackStore(self.store(middle)) as store, store.scheduler(log):
            began = time.perf_counter()
            while store.sql("SELECT id FROM fs_logs WHERE searchable IS NOT tail"):
                time.sleep(0.5)
            yield (
                f"The time that an idle scheduler takes to index {middle:,} records",
                show(time.perf_counter() - began),
            )
            search, status = (
                command(self.store(middle), *one).seconds for one in (("list", "--search", RARE_WORD), ["status"])
            )
            yield "The first search after that, against `status`", f"{search / status:.2f}x"
        replays = command(self.store(middle), "replay", "--count", middle // 10)
        yield f"`replay --count {middle // 10}`", show(replays.seconds)
        yield f"`verify` of those replays over {middle:,} records", show(command(self.store(middle), "verify").seconds)

    def teaching(self) -> Table:
        yield (
            "Records, and as many chats",
            "Learned",
            "Test, replay and anchor step",
            "Against 1,000",
            "Parsing the log",
        )
        sizes = self.sizes
        with ExitStack() as stack:
            ticks = []
            for size in sizes:
                model = _InstantModel()
                store = stack.enter_context(FeedbackStore(self.store(size), idle_replay_threshold_s=0))
                for kind in ("binary", "nl_critique"):
                    store.exclude(Filter(kind=kind))
                replayer = stack.enter_context(store.replayer(trainer=model))
                for _ in range(size // 10):
                    _expect(replayer.tick, "tested")
                model.knows = False
                ticks.append(partial(_until_replayed, replayer.tick))
            ours = medians(500, *ticks)
        for size, own in zip(sizes, ours, strict=True):
            yield (
                f"{size:,}",
                f"{size // 10:,}",
                show(own),
                f"{own / ours[0]:.2f}x",
                f"{self._parsing(size) / own:,.0f}x",
            )

    @cache  # noqa: B019
    def _parsing(self, size: int) -> float:
        log = self.store(size).with_suffix(".jsonl")
        return medians(1 if size == self.sizes[-1] else 5, partial(peers.pick_by_parsing, log))[0]

    def erasing(self) -> Table:
        _, small, large = self.sizes
        yield "Work", f"{small:,} records", f"{large:,} records", "Growth", "Memory"
        for name, arguments in (
            ("`erase` of one chat and its feedback", ["1:0"]),
            ("`erase --search`", ["--search", RARE_WORD]),
        ):
            yield _growth(name, *(command(self.store(size), "erase", *arguments, "--yes") for size in (small, large)))
        longest = []
        for size in (small, large):
            with (
                FeedbackStore(self.store(size), keep_chats_days=29.9, keep_feedback_days=29.9) as store,
                store.replayer() as replayer,
            ):
                ticks = [seconds(replayer.tick)]
                while not replayer.caught_up:
                    ticks.append(seconds(replayer.tick))
            longest.append(max(ticks))
        yield (
            "The longest tick while expiry starts and scrubs",
            *map(show, longest),
            f"{longest[1] / longest[0]:.1f}x",
            "",
        )


class _InstantModel:
    """It takes no time, so that all of a tick's time is the store's."""

    knows = True

    def activity(self) -> Activity:
        return Activity()

    def train(self, replay: object) -> Outcome:
        return Outcome("trained", loss=1.0)

    anchor = train

    def score(self, prompt: str, response: str) -> float:
        return float(self.knows)


def _until_replayed(tick: Callable[[], Decision]) -> None:
    """Every fifth tick is a recheck."""
    while (decision := tick()).outcome != "replayed":
        if decision.outcome != "tested":
            raise RuntimeError(f"expected a test or a replay, got {decision}")


def _afresh(database: Path, *arguments: object) -> Cost:
    database.unlink(missing_ok=True)
    return process(*arguments)


def _expect(tick: Callable[[], Decision], outcome: str) -> None:
    if (decision := tick()).outcome != outcome:
        raise RuntimeError(f"expected {outcome}, got {decision}")


@contextmanager
def _serving(store: Path, *options: str) -> Iterator[httpx.Client]:
    arguments = [BIN / "feedback-store", "serve", "--db", store, "--port", "0", *options]
    environment = os.environ | {"FEEDBACK_STORE_WEB_TOKEN": _TOKEN}
    with subprocess.Popen(arguments, env=environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            [url] = re.findall(r"http://[\d.:]+", server.stderr.readline())
            with httpx.Client(base_url=url, auth=("", _TOKEN), trust_env=False) as client:
                yield client
        finally:
            server.terminate()


def _post_with_httpx(client: httpx.Client, bodies: Iterator[dict[str, str]]) -> None:
    for body in bodies:
        client.post("/api/feedback", json=body).raise_for_status()


def _post_plainly(client: httpx.Client, bodies: Iterator[dict[str, str]]) -> None:
    headers = {"Authorization": f"Bearer {_TOKEN}", "Content-Type": "application/json"}
    with closing(HTTPConnection(client.base_url.host, client.base_url.port)) as connection:
        for body in bodies:
            connection.request("POST", "/api/feedback", json.dumps(body).encode(), headers)
            answer = connection.getresponse()
            text = answer.read()
            if answer.status != HTTPStatus.CREATED:
                raise RuntimeError(text)


def _get(clients: list[httpx.Client], records: list[str], page: str, which: int) -> None:
    clients[which].get(page.replace("ID", records[which])).raise_for_status()


def _growth(name: str, small: Cost, large: Cost) -> tuple[str, ...]:
    memory = f"{small.megabytes:,.0f} to {large.megabytes:,.0f} MB"
    return name, show(small.seconds), show(large.seconds), f"{large.seconds / small.seconds:.1f}x", memory


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
