"""The command line. It parses, calls FeedbackStore, and prints."""

from . import service  # isort: skip
from . import serve, reading, data, operating, maintenance  # isort: skip
from .app import app

__all__ = ["app", "data", "maintenance", "operating", "reading", "serve", "service"]
