"""A chat as Open WebUI stores it, and the feedback on one of its answers. Both of its exports have this."""

import re
from collections.abc import Iterator
from typing import Any, TypeVar

from pydantic import AliasPath, BaseModel, ConfigDict, Field, ValidationError

from ..config import first_problem
from ..hashes import checksum
from ..lines import REVISED_IMPORTS, encode_line
from ..rules.fields import Turn, answer_of, verdict_of
from ..rules.kinds import VERDICT_KIND
from .messages import text_in
from .reading import BadRowError, Cells, Entry, depends_on, feedback

_BLOCK = re.compile(r'<details type="(?:reasoning|tool_calls|code_interpreter)".*?(?:</details>\s*|\Z)', re.DOTALL)


class Shape(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)


_Shape = TypeVar("_Shape", bound=Shape)


class Vote(Shape):
    rating: str | int | float | bool | None = None
    comment: str | None = None
    reason: str | None = None
    model_id: str | None = None


class Message(Shape):
    parent: str | None = Field(None, validation_alias="parentId")
    role: str | None = None
    content: Any = None
    output: list[dict[str, Any]] | None = None
    original: str | None = Field(None, validation_alias="originalContent")
    files: Any = None
    sources: Any = None
    model: str | None = None
    timestamp: float | None = None
    annotation: Vote | None = None
    feedback_id: str | None = Field(None, validation_alias="feedbackId")

    @property
    def text(self) -> str:
        text = text_in(self.content)[0]
        if self.role != "assistant":
            return text
        said = (text_in(part.get("content"))[0] for part in self.output or () if part.get("type") == "message")
        return _answer_in(text) or _answer_in("\n".join(said))

    @property
    def needs(self) -> str | None:
        if self.files or text_in(self.content)[1]:
            return "an image or a file"
        return "documents or web pages that were looked up" if self.sources and not self.used_tools else None

    @property
    def used_tools(self) -> bool:
        return '<details type="tool_calls"' in str(self.content) or any(
            "call" in str(part.get("type")) for part in self.output or ()
        )


class Chat(Shape):
    system: Any = Field(None, validation_alias=AliasPath("params", "system"))
    messages: dict[str, Message] | None = Field(None, validation_alias=AliasPath("history", "messages"))

    def entries(self, name: str, message_id: str | None, vote: Vote, revised: object, **about: Any) -> Iterator[Entry]:
        """The vote on that message, and a correction if someone has edited it. `name` outlives a changed vote."""
        path = self._path_to(message_id)
        turns = [Turn(role=message.role or "user", content=message.text) for message in path]
        if isinstance(self.system, str) and self.system.strip():
            turns.insert(0, Turn(role="system", content=self.system))
        value = verdict_of(vote.rating) or vote.rating
        # Rows are edited in place, within the same second too, so the name alone tells no revision. An answer that is
        # more than its `content` counts too, so that a line which was stored from `content` alone is replaced.
        revision: list[object] = [revised, value, vote.comment or None]
        if any(one.original or one.needs or one.used_tools or (one.output and not one.content) for one in path):
            revision.append([turn["content"] for turn in turns])
        tag = f"{checksum(encode_line({'revision': revision})):x}"
        about |= {"response_id": message_id, "model": vote.model_id or (path[-1].model if path else None)}
        about["unusable"] = depends_on(next(filter(None, (message.needs for message in path)), None))
        question, response = [], None
        if [turn["role"] for turn in turns[-2:]] == ["user", "assistant"]:
            question, response = turns[:-1], turns[-1]["content"]
            if (original := _answer_in(path[-1].original or "")) and original != response:
                edit = {
                    "response": original,
                    "better_response": response,
                    "import_id": f"{REVISED_IMPORTS}{name}/edit:{tag}",
                }
                yield Entry(feedback(question, **edit, **about))
                response = response if value == "up" else original  # nobody edits an answer in order to dislike it
        said = {"value": value, "critique": vote.comment or None, "reason": vote.reason or None}
        line = feedback(question, response=response, import_id=f"{REVISED_IMPORTS}{name}:{tag}", **said, **about)
        yield Entry(line | {"feedback_kind": VERDICT_KIND})

    def _path_to(self, message_id: str | None) -> list[Message]:
        """From the root. The rated message need not be the chat's last."""
        unvisited, path = dict(self.messages or {}), []
        while message := unvisited.pop(message_id or "", None):
            path.append(message)
            message_id = message.parent
        return path[::-1]


def validated(shape: type[_Shape], cells: Cells, what: str) -> _Shape:
    try:
        return shape.model_validate(cells)
    except ValidationError as error:
        name, problem = first_problem(error)
        raise BadRowError(f"it is no {what} ({name or 'it'}: {problem})") from None


def _answer_in(text: str) -> str:
    """Open WebUI keeps reasoning and calls of tools in the text. The answer is what was rated."""
    bare = _BLOCK.sub("", text)
    return answer_of(bare) if bare != text or bare.lstrip().startswith("<think>") else text
