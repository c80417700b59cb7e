"""The command line. It parses, calls FeedbackStore, and prints."""

import sys

from . import service  # isort: skip
from . import serve, reading, data, operating, maintenance  # isort: skip
from .app import app

__all__ = ["app", "data", "main", "maintenance", "operating", "reading", "serve", "service"]


def main() -> None:
    # Exports and JSON are UTF-8 whatever the locale.
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    app(prog_name="feedback-store")
