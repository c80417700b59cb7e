"""The version of the rules. A store whose records were derived under another is rebuilt when it is opened."""

from ..hashes import hash_of
from .kinds import KINDS
from .superseding import SUPERSEDES

# Raise this with any change to what a line gives or what a step picks, built-in chats included.
# The two tables speak for themselves.
GENERATION = 3

_TABLES = [(name, kind.objective, kind.stance) for name, kind in KINDS.items()], SUPERSEDES
RULES = f"{GENERATION}.{hash_of(repr(_TABLES)) % 16**6:06x}"


def is_newer(rules: str) -> bool:
    return int(rules.partition(".")[0]) > GENERATION
