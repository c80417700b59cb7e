"""The command line. It parses, calls FeedbackStore, and prints."""

from . import service  # isort: skip
from . import reading, data, operating, checking, maintenance, serve  # isort: skip
from .app import app

__all__ = ["app", "checking", "data", "maintenance", "operating", "reading", "serve", "service"]
