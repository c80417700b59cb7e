"""Templates. All that they print is escaped, and its control codes are spelt out."""

import re
import shlex
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup, escape

from ..audit.timeline import OUTCOME_GROUPS
from ..config import Settings
from ..formats import counted, printable
from ..history.overview import ACTIVITIES
from ..history.shapes import SHAPES
from ..rules.fields import Verdict
from ..rules.kinds import KIND_FILTERS
from ..rules.statuses import SLOW_TO_STICK, RecordStatus
from ..rules.steps import StepKind
from ..times import show_duration, show_time
from .diff import MAX_CHARACTERS
from .queries import Errors, link
from .visits import Visit

DONE_COOKIE = "done"
"""Carries what a form has done to the page that it leads back to."""
_COMMAND = re.compile(r"feedback-store |(?:run|ingest|import|resume|reset|exclude|rollback|audit|list|serve)\b")
_CODE = re.compile(r"(^```.*?(?:^```[^\n]*\n?|\Z))|(`[^`\n]+`)", re.DOTALL | re.MULTILINE)
_SNIPPET_CHARACTERS = 300
_TONES = {
    "good": ("replaying", "eligible", "learned", "replayed", "anchored", "trained", "remembered", "up", "resume"),
    "busy": (
        "busy",
        "in_flight",
        "catching_up",
        "reserved",
        "enqueued",
        "waiting",
        "capped",
        "tested",
        "checked",
        "saved",
    ),
    "warn": (
        "held",
        "hold",
        "pause",
        "excluded",
        "exclude",
        "backing_off",
        "refused",
        "unknown",
        "forgotten",
        "restored",
    ),
    "bad": (
        "gap",
        "died",
        "stalled",
        "error",
        "unreachable",
        "conflict",
        "failed",
        "unreplayable",
        "down",
        "trainer_down",
    ),
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words}


def page(visit: Visit, name: str, errors: Errors | None = None, **context: Any) -> HTMLResponse:
    done, offset = visit.request.cookies.get(DONE_COOKIE), datetime.now(UTC).astimezone(visit.zone).utcoffset()
    common = {
        "visit": visit,
        "db": visit.store.settings.db,
        "errors": errors or {},
        "done": done and unquote(done),
        "offset_minutes": int(offset.total_seconds() // 60) if offset else 0,
    }
    response = HTMLResponse(_templates.get_template(f"{name}.html").render(common | context), 400 if errors else 200)
    if done:
        response.delete_cookie(DONE_COOKIE)
    return response


def _as_shown(value: Any) -> Any:
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value.replace("\r\n", "\n"))
    return "" if value is None else value


def _snippet(text: str | None) -> str | None:
    return text[:_SNIPPET_CHARACTERS] + "…" if text and len(text) > _SNIPPET_CHARACTERS else text


@pass_context
def _with_code(context: Context, message: str) -> Markup:
    """Our messages put commands in backticks. They are completed with the store, unless that is the default one."""
    db: Path = context["db"]
    option = "" if db == Settings.model_fields["db"].default.resolve() else f" --db {shlex.quote(str(db))}"
    parts = re.split(r"`([^`]+)`", _as_shown(message))
    return Markup().join(
        Markup("<code>{}</code>").format(part + option * bool(_COMMAND.match(part))) if place % 2 else part
        for place, part in enumerate(parts)
    )


def _written(text: str) -> Markup:
    """Every character stays. What Markdown calls code is only set apart, so that it keeps its direction."""

    def set_apart(found: re.Match[str]) -> str:
        return f'<code class="block">{found[0]}</code>' if found[1] else f"<code>{found[0]}</code>"

    return Markup(_CODE.sub(set_apart, str(escape(_as_shown(text)))))


@pass_context
def _time(context: Context, seconds: float) -> str:
    return show_time(seconds, context["visit"].zone)


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    finalize=_as_shown,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(
    time=_time,
    duration=show_duration,
    counted=counted,
    number="{:,}".format,
    figure=lambda value: None if value is None else f"{value:.4g}",
    percent=lambda share: f"{100 * share:.3g}%",
    snippet=_snippet,
    with_code=_with_code,
    written=_written,
    tone=lambda word: _TONE_OF.get(word, "plain"),
)
_templates.globals.update(
    link=link,
    ACTIVITIES=ACTIVITIES,
    KINDS=KIND_FILTERS,
    MAX_CHARACTERS=MAX_CHARACTERS,
    OUTCOME_GROUPS=OUTCOME_GROUPS,
    SHAPES=SHAPES,
    SLOW_TO_STICK=SLOW_TO_STICK,
    STEP_KINDS=list(StepKind),
    STATUSES=list(RecordStatus),
    VERDICTS=list(Verdict),
)
