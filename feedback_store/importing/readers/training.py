"""Training files: TRL's for SFT, KTO and DPO, and OpenAI's for chats and preferences."""

from collections.abc import Iterator

from ..messages import messages_in
from ..reading import BadRowError, Cells, Entry, Options, Reader
from ..source import Source
from ..table import Table

NAME = "a training file of TRL or OpenAI"
COLUMNS = ()
_SHAPES = (
    {"prompt": "input", "better_response": "preferred_output", "response": "non_preferred_output"},
    {"prompt": "prompt", "better_response": "chosen", "response": "rejected"},
    {"prompt": "chosen", "better_response": "chosen", "response": "rejected"},
    {"prompt": "prompt", "response": "completion", "value": "label"},
    {"prompt": "prompt", "better_response": "completion"},
    {"prompt": "messages", "better_response": "messages"},
)
# Any other column might say that an answer is bad, and then it must not be taught.
_HARMLESS = {"id", "prompt_id", "source", "system", "tools", "parallel_tool_calls", "metadata"}


def recognises(cells: Cells) -> bool:
    return _shape_of(cells) is not None


def reader(source: Source, options: Options) -> Reader:
    return Reader(_read, _shape_of(next(source.rows()).cells) or {})


def _shape_of(cells: Cells) -> dict[str, str] | None:
    for shape in _SHAPES:
        needed = set(shape.values())
        is_pair = shape.keys() >= {"response", "better_response"}
        fits = cells.keys() >= needed and (is_pair or cells.keys() - _HARMLESS == needed)
        if (
            fits
            and (shape["prompt"] != "chosen" or messages_in(cells["chosen"]))
            and type(cells.get("label", True)) is bool
        ):
            return shape
    return None


def _read(cells: Cells) -> Iterator[Entry | str]:
    shape = _shape_of(cells)
    if shape is None:
        raise BadRowError(f"its fields ({', '.join(cells)}) are not those of the rows before: name them with --map")
    if messages := messages_in(cells.get("messages")):
        taught = [
            place for place, one in enumerate(messages, 1) if one["role"] == "assistant" and one.get("weight") != 0
        ]
        cells = cells | {
            "messages": messages[: max(taught, default=0)] or [one for one in messages if one["role"] != "assistant"]
        }
    if shape["prompt"] == "chosen":
        cells, shape = cells | {"prompt": (messages_in(cells["chosen"]) or [])[:-1]}, shape | {"prompt": "prompt"}
    return Table(shape | {"system": "system"}, exact=True).read(cells)
