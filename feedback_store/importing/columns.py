"""Works out which column of a table holds which field."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..errors import InputError, UsageError
from ..formats import either
from ..times import is_day_first
from . import cells
from .reading import Options
from .source import Row, Source, plain_name

USUAL_NAMES = {
    "prompt": "prompt question query input instruction user_message user_input user_query user_prompt "
    "messages conversation",
    "response": "response answer completion output reply assistant assistant_message bot_response model_response "
    "model_answer ai_response original_response rejected",
    "value": "value verdict rating vote label is_good is_correct is_helpful helpful thumbs thumb liked score stars",
    "better_response": "better_response better_answer correction corrected corrected_answer corrected_response "
    "correct_answer correct_response expected_answer ideal_answer rewrite chosen",
    "critique": "critique comment comments feedback_text feedback_comment note notes",
    "system": "system system_prompt",
    "history": "history",
    "context": "context contexts documents sources image images attachments files",
    "time": "time timestamp ts date datetime created_at",
    "model": "model model_id model_name",
    "user": "user user_id username user_name",
    "reason": "reason",
}
CONVERSATIONS = ("messages", "conversation")
_FIELD_OF = {name: field for field, names in USUAL_NAMES.items() for name in names.split()}
_TWO_FIELDS = {"feedback": ("value", "critique"), "correct": ("value", "better_response")}
_MAX_WORDS, _MAX_COLUMNS = 30, 200


def is_usual(column: str) -> bool:
    return column in _FIELD_OF or column in _TWO_FIELDS


@dataclass
class Survey:
    """What one pass over a table finds."""

    columns: dict[str, None] = field(default_factory=dict)
    words: dict[str, dict[str, None]] = field(default_factory=lambda: defaultdict(dict))
    """The first few different ones, of each column that may hold verdicts."""
    day_first: set[bool] = field(default_factory=set)
    """The orders that its dates prove."""


def named(options: Options) -> dict[str, str]:
    for name in options.columns:
        if plain_name(name) not in USUAL_NAMES:
            raise UsageError(f"--map has the field {name!r}, which should be {either(USUAL_NAMES)}")
    return {plain_name(name): plain_name(column) for name, column in options.columns.items()}


def survey(rows: Iterable[Row], given: dict[str, str]) -> Survey:
    found = Survey()
    verdicts = [given["value"]] if "value" in given else [*USUAL_NAMES["value"].split(), *_TWO_FIELDS]
    times = [given["time"]] if "time" in given else USUAL_NAMES["time"].split()
    for _, row in rows:
        if len(found.columns) < _MAX_COLUMNS:
            found.columns |= dict.fromkeys(filter(None, row))
        for column in row.keys() & verdicts:
            if len(found.words[column]) < _MAX_WORDS and not cells.is_blank(row[column]):
                found.words[column][cells.word(row[column])] = None
        for column in row.keys() & times:
            if (order := is_day_first(str(row[column]))) is not None:
                found.day_first.add(order)
    return found


def assign(source: Source, found: Survey, options: Options) -> dict[str, str]:
    """Each field's column. It raises InputError, with the option to add, wherever it would have to guess."""
    given, listing = named(options), f"its columns are {', '.join(found.columns)}"

    def refuse(problem: str) -> InputError:
        return InputError(f"{source.path} {problem}")

    for column in filter(None, given.values()):
        if column not in found.columns:
            raise refuse(f"has no column {column}: {listing}")
    candidates: dict[str, list[str]] = defaultdict(list)
    for column in found.columns:
        # A conversation holds the prompt even if its last message is mapped to another field.
        if column in _FIELD_OF and (column not in given.values() or column in CONVERSATIONS):
            candidates[_FIELD_OF[column]].append(column)
    for column in (_TWO_FIELDS.keys() & found.columns) - set(given.values()):
        one, other = _TWO_FIELDS[column]
        if column == "feedback" and cells.verdicts(column, found.words[column], options) is not None:
            candidates[one] += [column] * bool(found.words[column])
        elif column == "feedback" and (candidates[one] or given.get(one)):
            candidates[other].append(column)
        elif not given.keys() & {one, other}:
            raise refuse(
                f"has a column {column} that could be two fields: add --map {one}={column} or --map {other}={column}"
            )
    for name, columns in candidates.items():
        if len(columns) > 1 and name not in given and name != "context":
            raise refuse(
                f"has the columns {either(columns)} for the {name}: choose one, as in --map {name}={columns[0]}"
            )
    chosen = {name: columns[0] for name, columns in candidates.items() if columns} | given
    chosen = {name: chosen[name] for name in USUAL_NAMES if chosen.get(name)}
    if "prompt" not in chosen:
        raise refuse(f"has no column that we know for the prompt: add --map prompt=COLUMN ({listing})")
    if not chosen.keys() & {"value", "better_response", "critique"}:
        answers = chosen.get("response", chosen["prompt"])
        raise refuse(
            "has no column that we know for a verdict or a correction: add --map value=COLUMN, "
            f"or --map better_response={answers} if those answers are all right ({listing})"
        )
    return chosen
