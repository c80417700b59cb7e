"""How text is cut into the words that search finds. The index and the query must cut alike."""

import re
import unicodedata

# FTS5 would take a whole Chinese or Thai sentence for one word, and `C++` for `C`. So each character of those
# scripts, and each symbol, becomes a word of its own, and a query looks for them side by side.
_STANDS_ALONE = re.compile(
    r"[#$+<=>^`|~\u00a2-\u00a9\u00ac-\u00b1\u00d7\u00f7\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
    r"\u20a0-\ud7ff\uf900-\ufaff\U0001f000-\U0003ffff]"
)


def spaced(text: str | None) -> str | None:
    if text is None:
        return None
    plain = unicodedata.normalize("NFKC", text).casefold().replace("\0", " ").replace("\ufe0f", "")
    return _STANDS_ALONE.sub(r" \g<0> ", plain)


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
