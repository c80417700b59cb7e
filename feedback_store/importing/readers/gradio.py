"""The CSV file in which Gradio's chat interface keeps likes and flags."""

import re
from collections.abc import Iterator

from .. import cells as reading_cells
from ..messages import messages_in
from ..reading import BadRowError, Cells, Entry, Options, Reader
from ..source import Source
from ..table import Table

NAME = "Gradio's flagged chats"
COLUMNS = ("conversation", "index", "value", "flag", "timestamp")
_FIELDS = {"prompt": "conversation", "value": "value", "time": "timestamp"}


def recognises(cells: Cells) -> bool:
    return cells.keys() >= set(COLUMNS)


def reader(source: Source, options: Options) -> Reader:
    table = Table(_FIELDS, options=options, day_first=options.day_first)

    def read(cells: Cells) -> Iterator[Entry | str]:
        # Gradio writes four cells under its five names.
        flag, time = (cells["flag"], cells["timestamp"]) if cells["timestamp"] else (cells["value"], cells["flag"])
        messages, index = messages_in(cells["conversation"]), re.match(r"\W*(\d{1,9})", str(cells["index"]))
        if messages is None:
            raise BadRowError("its conversation is not the JSON of a list of messages")
        if index is None or int(index[1]) >= len(messages):
            raise BadRowError("its index names no message in its conversation")
        if reading_cells.verdicts("", [reading_cells.word(flag)], options) is None:
            yield "a flag that is neither a like nor a dislike, which --up and --down can name"
        elif messages[int(index[1])]["role"] != "assistant":
            yield "a flag on a message that is not the model's"
        else:
            yield from table.read({"conversation": messages[: int(index[1]) + 1], "value": flag, "timestamp": time})

    return Reader(read)
