"""All printing. Stored text is never markup, and its control codes are spelt out."""

import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, is_dataclass
from functools import cache
from io import StringIO
from itertools import chain, islice
from typing import Any

from ..errors import FeedbackStoreError
from ..formats import as_text, json_line, printable
from ..progress import Progress

_ROWS_TO_MEASURE = 200
_NARROWEST_COLUMN = 12
_WIDEST_PADDING = 60
_SNIPPET_CHARACTERS = 80


def say(text: str = "") -> None:
    """A result."""
    print(printable(text))


def tell(text: str) -> None:
    """A message."""
    print(one_line(text), file=sys.stderr)


def confirm(question: str, otherwise: str) -> None:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise FeedbackStoreError(f"{otherwise}: answer y, or give --yes")


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", " ")


def snip(text: str | None) -> str | None:
    return text[: _SNIPPET_CHARACTERS - 1] + "…" if text and len(text) > _SNIPPET_CHARACTERS else text


def say_json(value: Any) -> None:
    print(json_line(_plain(value)))


def say_json_rows(rows: Iterable[Any]) -> None:
    separator = "["
    for row in rows:
        sys.stdout.write(separator + json_line(_plain(row)))
        separator = ",\n"
    print("[]" if separator == "[" else "]")


def _plain(value: Any) -> Any:
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else value


class RawOutput(StringIO):
    """Data for a pipe passes untouched. For a terminal, control codes are spelt out."""

    def write(self, text: str) -> int:
        return sys.stdout.write(printable(text.replace("\r\n", "\n")) if sys.stdout.isatty() else text)


def say_fields(fields: Mapping[str, Any]) -> None:
    width = max(map(len, fields)) + 2
    for name, value in fields.items():
        if value not in (None, ""):
            say(name.ljust(width) + as_text(value).replace("\n", "\n" + " " * width))


def say_table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Streams, which rich's tables cannot. On a terminal, long cells are cut to fit."""
    from rich.cells import cell_len, set_cell_size

    lines = ([one_line(as_text(cell)) for cell in row] for row in chain([columns], rows))
    first = list(islice(lines, _ROWS_TO_MEASURE))
    widths = [max(cell_len(cell[:1000]) for cell in column) for column in zip(*first, strict=True)]
    cutting = sys.stdout.isatty()
    room = shutil.get_terminal_size().columns - 2 * (len(widths) - 1)
    flexible = [place for place, name in enumerate(columns) if name not in ("id", "time")] or [0]
    while (
        cutting and sum(widths) > room and widths[widest := max(flexible, key=widths.__getitem__)] > _NARROWEST_COLUMN
    ):
        widths[widest] -= 1

    def fit(cell: str, width: int) -> str:
        length = cell_len(cell[:1000])
        if cutting and length > width >= _NARROWEST_COLUMN:
            return set_cell_size(cell[:1000], width - 1) + "…"
        return cell + " " * ((width if cutting else min(width, _WIDEST_PADDING)) - length)

    for line in chain(first, lines):
        print("  ".join(map(fit, line, widths)).rstrip())


@contextmanager
def progress_bar() -> Iterator[Progress | None]:
    """Appears on a terminal once there is progress to report, and goes when that work is done."""
    with ExitStack() as showing:

        @cache
        def start() -> Any:
            from rich.console import Console
            from rich.progress import Progress as Bar

            bar = Bar(console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False)
            showing.callback(start.cache_clear)
            return showing.enter_context(bar), bar.add_task("Catching up")

        def report(done: int, total: int) -> None:
            if done >= total:
                showing.close()
            else:
                bar, task = start()
                bar.update(task, completed=done, total=total)

        yield report if sys.stderr.isatty() else None
