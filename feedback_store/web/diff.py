"""A correction against its response, word by word, at a bounded cost."""

from dataclasses import dataclass

import regex
from rapidfuzz.distance import Levenshtein, Postfix, Prefix

MAX_CHARACTERS = 20_000
"""Of each text that a page shows, and of the changes in a diff."""
_MAX_COMPARED = 1_000_000
_MAX_EDITS = 10_000
_CONTEXT = 200
# \X is a whole character, with its marks. Chinese and Japanese have no spaces, so there each character is a word.
_WORD = regex.compile(r"(?:(?=[\w--[\p{Han}\p{Hiragana}\p{Katakana}]])\X)+|\s+|\X", regex.VERSION1)


@dataclass(frozen=True)
class Piece:
    same: str
    removed: str
    added: str
    skipped: int = 0
    """Characters that both texts have before this piece, and that are not shown."""


@dataclass(frozen=True)
class Diff:
    pieces: list[Piece]
    cut: bool
    """There are more changes than these."""


def compare(old: str, new: str) -> Diff:
    if max(len(old), len(new)) <= MAX_CHARACTERS:
        return Diff(_pieces(_WORD.findall(old), _WORD.findall(new)), cut=False)
    start = old.rfind(" ", 0, Prefix.similarity(old, new)) + 1
    end = max(Postfix.similarity(old[start:], new[start:]) - _CONTEXT, 0)
    middles = [text[start : len(text) - end] for text in (old, new)]
    words = [_WORD.findall(text[:_MAX_COMPARED]) for text in middles]
    cut = max(map(len, middles)) > _MAX_COMPARED
    if Levenshtein.distance(words[0], words[1], score_cutoff=_MAX_EDITS) > _MAX_EDITS:
        words, cut = [some[:_MAX_EDITS] for some in words], True
    first, *rest = _pieces(*words) or [Piece("", "", "")]
    pieces = [Piece(old[:start] + first.same, first.removed, first.added), *rest]
    if cut and rest:
        pieces.pop()  # the cut itself makes the ends differ
    elif not cut:
        pieces.append(Piece(old[len(old) - end :], "", ""))
    return _shortened(pieces, cut)


def _pieces(old: list[str], new: list[str]) -> list[Piece]:
    pieces, same, old_at, new_at = [], "", 0, 0
    for block in Levenshtein.editops(old, new, score_hint=_CONTEXT).as_matching_blocks():
        shared = "".join(old[block.a : block.a + block.size])
        # A shared space between two changes would shred one rewritten phrase into many.
        if shared.isspace() and block.a > old_at and block.b > new_at:
            continue
        pieces.append(Piece(same, "".join(old[old_at : block.a]), "".join(new[new_at : block.b])))
        same, old_at, new_at = shared, block.a + block.size, block.b + block.size
    return [piece for piece in pieces if piece != Piece("", "", "")]


def _shortened(pieces: list[Piece], cut: bool) -> Diff:
    """Keeps only the ends of what is the same, so that changes far apart are all shown."""
    shown: list[Piece] = []
    room = 2 * MAX_CHARACTERS
    for piece in pieces:
        if room <= 0:
            return Diff(shown, cut=True)
        same, skipped = piece.same, max(len(piece.same) - 2 * _CONTEXT, 0)
        if skipped:
            shown.append(Piece(same[:_CONTEXT], "", ""))
            same = same[-_CONTEXT:]
        shown.append(Piece(same, piece.removed[:MAX_CHARACTERS], piece.added[:MAX_CHARACTERS], skipped))
        cut |= max(len(piece.removed), len(piece.added)) > MAX_CHARACTERS
        room -= len(same) + len(piece.removed) + len(piece.added)
    return Diff(shown, cut)
