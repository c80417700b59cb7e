"""Cuts long work into pieces, to bound a read or a commit."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

_Item = TypeVar("_Item")


def pieces(items: Iterable[_Item], size: int) -> Iterator[list[_Item]]:
    """`itertools.batched` needs Python 3.12."""
    rest = iter(items)
    while piece := list(islice(rest, size)):
        yield piece
