"""How often a trainer's model has been changed, and by whom."""

from operator import sub
from typing import NamedTuple


class Changes(NamedTuple):
    """Running totals. Two that are equal describe the same weights, and `since` gives what lies between two others."""

    replays: int = 0
    anchors: int = 0
    counted: int = 0
    """Others' steps, going by the trainer's own count."""
    logged: int = 0
    """Others' steps, going by the log. Either witness may miss some."""
    restarts: int = 0
    """Those that may have changed the weights."""
    replacements: int = 0
    """Times that the weights were lost or restored."""

    def since(self, earlier: "Changes") -> "Changes":
        return Changes(*map(sub, self, earlier))

    @property
    def ours(self) -> int:
        return self.replays + self.anchors

    @property
    def others(self) -> int:
        return max(self.counted, self.logged, 0)

    @property
    def only_ours(self) -> bool:
        return not (self.others or self.restarts or self.replacements)
