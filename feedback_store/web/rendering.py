"""Templates. All that they print is escaped, and its control codes are spelt out."""

import re
from typing import Any

from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from ..audit.timeline import OUTCOMES
from ..formats import counted, printable
from ..history.export import FORMATS
from ..history.overview import ACTIVITIES
from ..rules.fields import Verdict
from ..rules.kinds import KIND_FILTERS
from ..rules.statuses import RecordStatus
from ..times import show_duration, show_time
from .diff import MAX_CHARACTERS
from .queries import link

_SNIPPET_CHARACTERS = 200
_TONES = {
    "good": ("replaying", "eligible", "learned", "replayed", "anchored", "trained", "remembered", "up", "resume"),
    "busy": ("busy", "in_flight", "catching_up", "reserved", "enqueued", "waiting", "capped", "tested"),
    "warn": ("held", "hold", "pause", "excluded", "exclude", "backing_off", "refused", "unknown", "forgotten"),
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


def page(name: str, **context: Any) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(f"{name}.html").render(context))


def _as_shown(value: Any) -> Any:
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value.replace("\r\n", "\n"))
    return "" if value is None else value


def _snippet(text: str | None) -> str | None:
    return text[:_SNIPPET_CHARACTERS] + "…" if text and len(text) > _SNIPPET_CHARACTERS else text


def _with_code(message: str) -> Markup:
    """Our messages put commands in backticks."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(_as_shown(message)))))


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
    time=show_time,
    duration=show_duration,
    counted=counted,
    number="{:,}".format,
    figure=lambda value: None if value is None else f"{value:.4g}",
    percent=lambda share: f"{100 * share:.3g}%",
    snippet=_snippet,
    with_code=_with_code,
    tone=lambda word: _TONE_OF.get(word, "plain"),
)
_templates.globals.update(
    link=link,
    ACTIVITIES=ACTIVITIES,
    FORMATS=FORMATS,
    KINDS=KIND_FILTERS,
    MAX_CHARACTERS=MAX_CHARACTERS,
    OUTCOMES=OUTCOMES,
    STATUSES=list(RecordStatus),
    VERDICTS=list(Verdict),
)
