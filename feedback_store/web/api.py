"""`POST /api/feedback`, for programs in any language."""

from typing import Annotated

from fastapi import APIRouter, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from ..config import first_problem
from ..errors import UsageError
from . import bodies
from .visits import Visiting

PREFIX = "/api/"
router = APIRouter()
_Name = Annotated[str, BeforeValidator(lambda given: str(given) if type(given) is int else given)]


class _Feedback(BaseModel):
    """The arguments of `add_feedback`, which checks what they say."""

    model_config = ConfigDict(extra="forbid", strict=True)

    kind: str
    prompt: str
    response: str | None = None
    value: str | bool | int | None = None
    better_response: str | None = None
    critique: str | None = None
    weight: float | None = None
    response_id: _Name | None = None
    time: str | float | None = None
    model: str | None = None
    user: _Name | None = None
    id: _Name | None = None


@router.post(f"{PREFIX}feedback")
async def add(visit: Visiting) -> Response:
    try:
        given = _Feedback.model_validate_json(await bodies.read(visit, "application/json"))
    except ValidationError as error:
        name, problem = first_problem(error)
        field = name.partition(".")[0] or None
        raise UsageError(f"{field or 'the body'}: {problem}", field) from None
    return JSONResponse({"id": await run_in_threadpool(visit.store.add_feedback, **given.model_dump())}, 201)
