"""How text is cut into the words that search finds. The index and the query must cut alike."""

import re
import sqlite3
import unicodedata
from collections.abc import Sequence

# FTS5 would take a whole Chinese or Thai sentence for one word, and `C++` for `C`. So each character of those
# scripts, and each symbol, becomes a word of its own, and a query looks for them side by side.
_STANDS_ALONE = (  # slow to compile, so that is left until a search
    r"[#$+<=>^`|~\u00a2-\u00a9\u00ac-\u00b1\u00d7\u00f7\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
    r"\u20a0-\ud7ff\uf900-\ufaff\U0001f000-\U0003ffff]"
)
_BASE_LETTERS = dict(zip("øłđħŧıðæœþ", [*"oldhtid", "ae", "oe", "th"], strict=True))
# Those letters, then the marks of Latin, Greek and Cyrillic (less the one that makes a short i), Hebrew and Arabic.
_ACCENTED = (
    f"[{''.join(_BASE_LETTERS)}\u0300-\u0305\u0307-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670]"
    "|(?<!\u0438)\u0306"
)
_TOKENIZER = "unicode61 remove_diacritics 2 categories 'L* N* M* S* Co' tokenchars '#'"  # as the migration has it
_ASCII_WORD = re.compile(r"[a-z0-9]+")


def spaced(text: str | None) -> str | None:
    if text is None:
        return None
    plain = unicodedata.normalize("NFKC", text).casefold().replace("\0", " ").replace("\ufe0f", "")
    return re.sub(_STANDS_ALONE, r" \g<0> ", plain if plain.isascii() else _without_accents(plain))


def _without_accents(text: str) -> str:
    """SQLite removes only those that Unicode can take off a Latin letter."""
    apart = unicodedata.normalize("NFD", text)
    return unicodedata.normalize("NFC", re.sub(_ACCENTED, lambda found: _BASE_LETTERS.get(found[0], ""), apart))


def query(search: str) -> tuple[str, list[str]]:
    """An FTS5 query for all of the words, and the bare punctuation that has to be looked for without the index."""
    phrases, punctuation = [], []
    for word in search.split():
        cut = spaced(word) or ""
        if any(character == "#" or unicodedata.category(character)[0] in "LNS" for character in cut):
            phrases.append('"' + cut.replace('"', '""') + '"')
        elif word not in punctuation:
            punctuation.append(word)
    return " ".join(phrases), punctuation


class Matcher:
    """Finds a search in texts that are not in the index, exactly as the index would. No search matches all."""

    def __init__(self, search: str | None) -> None:
        self._query, self._punctuation = query(search or "")
        self._fragments = _ASCII_WORD.findall(spaced(search) or "") if search and search.isascii() else []
        self._scratch = sqlite3.connect(":memory:")
        self._scratch.execute(f'CREATE VIRTUAL TABLE texts USING fts5(text, tokenize = "{_TOKENIZER}")')

    def close(self) -> None:
        self._scratch.close()

    def matches(self, texts: Sequence[str]) -> bool:
        whole = "\n".join(texts)
        if not all(text in whole for text in self._punctuation):
            return False
        if not self._query:
            return True
        # Most texts can be ruled out far sooner than SQLite could index them.
        letters = whole.lower() if whole.isascii() else spaced(whole) or ""
        if not all(fragment in letters for fragment in self._fragments):
            return False
        try:
            self._scratch.executemany("INSERT INTO texts (text) VALUES (?)", [(spaced(whole),)])
            return self._scratch.execute("SELECT 1 FROM texts(?)", (self._query,)).fetchone() is not None
        finally:
            self._scratch.rollback()
