"""The chats that anchor steps may use: those that nobody objected to."""

from sqlalchemy import func, select

from ..db.keys import id_of
from ..db.query import hinted, parameter, values
from ..db.schema import chats, lines, records
from ..db.transaction import Transaction
from ..lines import text_of
from ..rules.anchoring import Chat
from ..rules.kinds import Stance
from ..rules.superseding import question_hash
from . import stored_lines

_COUNT = values(int, select(func.coalesce(func.max(chats.c.number), 0)))
_NUMBERED = stored_lines.query(
    stored_lines.LINES.select_from(chats.join(lines, lines.c.id == chats.c.line)).where(
        chats.c.number == parameter("number")
    )
)
_objections = select(records.c.id).where(records.c.question == parameter("question"), records.c.stance != Stance.UP)
_OBJECTION = values(int, hinted(_objections.limit(1), records, "fs_records_question"))


def count(tx: Transaction) -> int:
    return tx.one(_COUNT)


def line_of(tx: Transaction, number: int) -> stored_lines.StoredLine | None:
    return tx.first(_NUMBERED, number=number)


def chat_in(line: stored_lines.StoredLine | None) -> Chat | None:
    """None if it is erased, or lacks its prompt or its response."""
    if line is None:
        return None
    fields = line.fields()
    prompt, response = text_of(fields.get("prompt")), text_of(fields.get("response"))
    return Chat(id_of(line.key), prompt, response) if prompt and response and response.strip() else None


def usable(tx: Transaction, candidate: int | Chat) -> Chat | None:
    """For a logged chat's number, or a built-in chat."""
    chat = candidate if isinstance(candidate, Chat) else chat_in(line_of(tx, candidate))
    return chat if chat and tx.first(_OBJECTION, question=question_hash(chat.prompt)) is None else None
