"""A reviewer's correction of the answer that a record is about."""

from ..db import journal
from ..db.engine import Database
from ..db.keys import id_of
from ..db.selection import find_key
from ..errors import UsageError
from ..ingest import deriving, own_log, stored_lines
from ..lines import text_of
from ..rules.fields import answer_of

_ABOUT_THE_QUESTION = ("prompt", "response", "history", "model", "unusable")


def correct(db: Database, record: str | int, better_response: str) -> str:
    if not better_response.strip():
        raise UsageError("the correction is empty: write what the model should have answered", "better_response")
    with db.write() as tx:
        [line] = stored_lines.at(tx, [find_key(tx, record)])
        fields = deriving.complete(tx, line.key, line.parsed, line.fields()).fields
        if answer_of(better_response) == answer_of(text_of(fields.get("response")) or ""):
            raise UsageError("the correction is the same as the response: change it", "better_response")
        given = {name: fields.get(name) for name in _ABOUT_THE_QUESTION} | {"better_response": better_response}
        key = own_log.add_within(tx, "rewrite", given)
        journal.write(tx, journal.Action.CORRECT, f"{id_of(key)} corrects {id_of(line.key)}", actor=journal.operator())
    return id_of(key)
