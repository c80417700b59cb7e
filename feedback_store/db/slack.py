"""Zeroes the bytes of a range of pages that SQLite does not use: python slack.py STORE FIRST LAST

`secure_delete` clears what is deleted, but not the copy that is left when a row moves to another page. The layout is
that of https://www.sqlite.org/fileformat2.html. The caller holds the write lock, and has checkpointed the whole WAL.
This is a program of its own because closing any descriptor of a store drops every lock that the process has on it.
"""

import os
import struct
import sys
from collections.abc import Iterator

_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}  # by the first byte of a b-tree page
_MAX_PAGES = 2**25  # beyond this, an overflow page could begin with such a byte
NOT_SUPPORTED = 3


def _unused_in(page: bytes) -> Iterator[tuple[int, int]]:
    if page[0] in _HEADER_BYTES:
        block, cells, content = struct.unpack_from(">HHH", page, 1)
        yield _HEADER_BYTES[page[0]] + 2 * cells, content or 65536
        while block:
            following, size = struct.unpack_from(">HH", page, block)
            yield block + 4, block + size
            block = following if following > block else 0


def _free_pages(file: int, page_size: int, trunk: int) -> tuple[dict[int, int], set[int]]:
    """The pages that list free ones, each with the bytes that it uses, and the pages listed."""
    trunks: dict[int, int] = {}
    leaves: set[int] = set()
    while trunk and trunk not in trunks:
        page = os.pread(file, page_size, (trunk - 1) * page_size)
        following, count = struct.unpack_from(">II", page)
        leaves.update(struct.unpack_from(f">{count}I", page, 8))
        trunks[trunk], trunk = 8 + 4 * count, following
    return trunks, leaves


def scrub(file: int, first: int, last: int) -> int:
    header = os.pread(file, 100, 0)
    page_size = int.from_bytes(header[16:18])
    page_size = 65536 if page_size == 1 else page_size
    pages, has_reserved_bytes, auto_vacuums = os.fstat(file).st_size // page_size, header[20], any(header[52:56])
    if pages >= _MAX_PAGES or has_reserved_bytes or auto_vacuums:
        return NOT_SUPPORTED
    trunks, leaves = _free_pages(file, page_size, int.from_bytes(header[32:36]))
    for number in range(max(first, 2), min(last, pages) + 1):  # the first page holds only the schema
        offset = (number - 1) * page_size
        page = os.pread(file, page_size, offset)
        is_free = number in leaves or number in trunks
        for start, end in [(trunks.get(number, 0), page_size)] if is_free else _unused_in(page):
            if start < end <= page_size and page[start:end] != (zeros := bytes(end - start)):
                os.pwrite(file, zeros, offset + start)
    os.fsync(file)
    return 0


if __name__ == "__main__":
    sys.exit(scrub(os.open(sys.argv[1], os.O_RDWR), int(sys.argv[2]), int(sys.argv[3])))
