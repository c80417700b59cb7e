"""The 63-bit hashes by which equal texts are found without reading them."""

from typing import Any, Literal

from xxhash import xxh3_64_intdigest

from .lines import identifier_of


def checksum(data: bytes) -> int:
    """63 bits, to fit an SQLite integer."""
    return xxh3_64_intdigest(data) >> 1


def hash_of(*texts: str) -> int:
    # No UTF-8 text holds the byte 0xFF, so different texts never join alike.
    return xxh3_64_intdigest(b"\xff".join(map(str.encode, texts))) >> 1


def exchange_hash(prompt: Any, response: Any) -> int | None:
    """Names one prompt with one response, which is what `erase` goes by."""
    return hash_of(prompt, response if type(response) is str else "") if prompt and type(prompt) is str else None


def link_hash(family: Literal["chat", "step", "import"], identifier: Any) -> int | None:
    """Finds a chat by its `response_id`, a step by its `batch_id` or an imported rating by its `import_id`."""
    name = identifier if type(identifier) is str else identifier_of(identifier)
    return checksum(f"{family}:{name}".encode()) if name else None
