"""A correction against its response, word by word, at a cost that does not grow with the texts."""

import re
from dataclasses import dataclass

from rapidfuzz.distance import Indel, Postfix, Prefix

MAX_CHARACTERS = 20_000
_CONTEXT = 200
# Chinese and Japanese have no spaces, so there each character is a word.
_WORD = re.compile(r"[^\W\u3040-\u30ff\u3400-\u9fff]+|\s+|.")


@dataclass(frozen=True)
class Piece:
    same: str
    removed: str
    added: str


@dataclass(frozen=True)
class Diff:
    pieces: list[Piece]
    same_before: int
    """Characters left out at the start, where the texts agree."""
    same_after: int
    cut: bool
    """The part that differs is too long, and only its start was compared."""


def compare(old: str, new: str) -> Diff:
    before = after = 0
    if max(len(old), len(new)) > MAX_CHARACTERS:
        before = max(Prefix.similarity(old, new) - _CONTEXT, 0)
        old, new = old[before:], new[before:]
        after = max(Postfix.similarity(old, new) - _CONTEXT, 0)
        old, new = old[: len(old) - after], new[: len(new) - after]
    cut = max(len(old), len(new)) > MAX_CHARACTERS
    pieces = _pieces(_WORD.findall(old[:MAX_CHARACTERS]), _WORD.findall(new[:MAX_CHARACTERS]))
    if cut and len(pieces) > 1:
        pieces[-1] = Piece(pieces[-1].same, "", "")  # the cut itself makes the ends differ
    return Diff(pieces, before, 0 if cut else after, cut)


def _pieces(old: list[str], new: list[str]) -> list[Piece]:
    pieces, same, old_at, new_at = [], "", 0, 0
    for block in Indel.editops(old, new).as_matching_blocks():
        shared = "".join(old[block.a : block.a + block.size])
        # A shared space between two changes would shred one rewritten phrase into many.
        if shared.isspace():
            continue
        pieces.append(Piece(same, "".join(old[old_at : block.a]), "".join(new[new_at : block.b])))
        same, old_at, new_at = shared, block.a + block.size, block.b + block.size
    return [piece for piece in pieces if piece != Piece("", "", "")]
