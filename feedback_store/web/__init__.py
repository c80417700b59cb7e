"""The dashboard and the metrics. They parse, call FeedbackStore, and render."""

from .app import create_app
from .server import listen, serve

__all__ = ["create_app", "listen", "serve"]
