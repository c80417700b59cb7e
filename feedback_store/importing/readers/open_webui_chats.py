"""Open WebUI's export of all chats, in which a rated message carries its own vote."""

from collections.abc import Iterator

from ..open_webui_chat import Chat, Shape, validated
from ..reading import Cells, Entry, Options, Reader
from ..source import Source

NAME = "Open WebUI's chats"
COLUMNS = ()


class _Stored(Shape):
    id: str | None = None
    user_id: str | None = None
    updated_at: float | None = None
    chat: Chat


def recognises(cells: Cells) -> bool:
    return isinstance(chat := cells.get("chat"), dict) and "history" in chat


def reader(source: Source, options: Options) -> Reader:
    return Reader(_read)


def _read(cells: Cells) -> Iterator[Entry | str]:
    stored = validated(_Stored, cells, "chat")
    votes = [(name, one, one.annotation) for name, one in (stored.chat.messages or {}).items() if one.annotation]
    rated = [(name, message, vote) for name, message, vote in votes if "rating" in vote.model_fields_set]
    if not rated:
        yield "a chat that nobody rated"
    for name, message, vote in rated:
        # The vote's own time is not kept, and the chat's moves on with every message.
        about = {"ts": message.timestamp or stored.updated_at, "user": stored.user_id}
        yield from stored.chat.entries(
            message.feedback_id or f"{stored.id}/{name}", name, vote, stored.updated_at, **about
        )
