"""The export of Open WebUI's Evaluations page: ratings, each with a copy of its chat."""

from collections.abc import Iterator

from pydantic import AliasPath, Field

from ...errors import InputError
from ..open_webui_chat import Chat, Shape, Vote, validated
from ..reading import Cells, Entry, Options, Reader
from ..source import Source

NAME = "Open WebUI's ratings"
COLUMNS = ("chat_id", "model_id", "sibling_model_ids")


class _Rating(Shape):
    id: str
    user_id: str | None = None
    data: Vote | None
    created_at: float | str | None = None
    updated_at: float | str | None = None
    message_id: str | None = Field(None, validation_alias=AliasPath("meta", "message_id"))
    chat: Chat | None = Field(None, validation_alias=AliasPath("snapshot", "chat", "chat"))


def recognises(cells: Cells) -> bool:
    data = cells.get("data")
    return "snapshot" in cells or cells.keys() >= set(COLUMNS) or (isinstance(data, dict) and "rating" in data)


def reader(source: Source, options: Options) -> Reader:
    if not any("snapshot" in row.cells for row in source.rows()):
        raise InputError(
            f"{source.path} lists Open WebUI's ratings without their conversations: "
            "export them as JSON from its admin panel, under Evaluations"
        )
    return Reader(_read, newest_first=True)


def _read(cells: Cells) -> Iterator[Entry]:
    rating = validated(_Rating, cells, "rating")
    time, chat = rating.updated_at or rating.created_at, rating.chat or Chat.model_validate({})
    return chat.entries(rating.id, rating.message_id, rating.data or Vote(), time, ts=time, user=rating.user_id)
