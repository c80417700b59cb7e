"""Reads a log's lines by byte offset, in bounded memory. It never writes."""

import codecs
import gzip
import os
import stat
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from ..hashes import checksum
from ..lines import MAX_LINE_BYTES, BadLineError, parse_line

BLOCK_BYTES = 4 * 2**20
BLANK = b" \t\r\n\0"
_BLOCK_LINES = 50_000


class Fingerprint(NamedTuple):
    """Enough of a mirrored line to find it in a file again."""

    offset: int
    size: int
    checksum: int
    whole: bool  # a JSON object: it cannot be the beginning of a longer line

    @property
    def end(self) -> int:
        return self.offset + self.size


@dataclass
class Block:
    lines: list[tuple[int, bytes]] = field(default_factory=list)  # offset, and bytes without the line end
    oversized: Fingerprint | None = None  # in place of lines
    end: int = 0  # where the next read starts
    at_end: bool = True  # only an unfinished line, if anything, follows

    def __bool__(self) -> bool:
        return bool(self.lines or self.oversized)


class LogFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            # Without O_NONBLOCK, opening a named pipe would hang.
            self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            raise InputError(f"cannot read the log {path}: {error.strerror}; check the path") from error
        mode = self.stat().st_mode
        if not stat.S_ISREG(mode):
            os.close(self._descriptor)
            what = "a folder" if stat.S_ISDIR(mode) else "not a regular file"
            raise InputError(f"{path} is {what}: give the log file itself, such as trajectory.jsonl")
        self._packed = os.fdopen(self._descriptor, "rb")
        self._gzip = gzip.GzipFile(fileobj=self._packed) if os.pread(self._descriptor, 2, 0) == b"\x1f\x8b" else None
        # Seeking back in gzip starts from the top, so keep the last bytes read and the lines already found.
        self._window_start, self._window = 0, b""
        self._found: set[Fingerprint] = set()

    def close(self) -> None:
        self._packed.close()

    def stat(self) -> os.stat_result:
        return os.fstat(self._descriptor)

    def on_disk(self, offset: int) -> int:
        """How far into the file itself reading has come."""
        return self._packed.tell() if self._gzip else offset

    def near_end(self, size: int) -> int:
        """An offset from which the last lines can be read."""
        return 0 if self._gzip else max(self.stat().st_size - size, 0)

    def read(self, offset: int, size: int) -> bytes:
        try:
            return self._unpack(self._gzip, offset, size) if self._gzip else os.pread(self._descriptor, size, offset)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{self.path} is a damaged or unfinished gzip file ({error}): copy it again") from error
        except OSError as error:
            raise InputError(f"cannot read the log {self.path}: {error.strerror}") from error

    def has(self, line: Fingerprint) -> bool:
        if line in self._found:
            return True
        found = checksum(self.read(line.offset, min(line.size, MAX_LINE_BYTES))) == line.checksum and (
            line.whole or self.read(line.end, 1) in b"\r\n"
        )
        if found and self._gzip and len(self._found) < 1000:
            self._found.add(line)
        return found

    def has_lost(self, line: Fingerprint) -> bool:
        """For a line that it had a moment ago. A gzip file is not rewritten in place, and looking back is slow."""
        return self._gzip is None and not self.has(line)

    def is_blank(self, start: int, end: int) -> bool:
        return not any(
            self.read(offset, min(end - offset, BLOCK_BYTES)).removeprefix(codecs.BOM_UTF8).strip(BLANK)
            for offset in range(start, end, BLOCK_BYTES)
        )

    def blocks(self, offset: int, size: int = BLOCK_BYTES) -> Iterator[Block]:
        """The complete, non-blank lines from `offset`. Only the last block can be empty."""
        while True:
            block = self._block(offset, size)
            if block or block.at_end:
                yield block
            if block.at_end:
                return
            offset = block.end
            del block  # or two would be in memory at once

    def _block(self, offset: int, size: int) -> Block:
        data = self.read(offset, size)
        if data[:1] == b"\0":  # truncated under a writer that went on at its old offset
            return Block(end=offset + len(data) - len(data.lstrip(b"\0")), at_end=False)
        if len(data) == size and b"\n" not in data:
            size = MAX_LINE_BYTES + len(b"\r\n")
            data = self.read(offset, size)
        pieces = data.split(b"\n", _BLOCK_LINES)
        rest = pieces.pop()
        at_end = len(data) < size and len(pieces) < _BLOCK_LINES
        if len((pieces[0] if pieces else rest).rstrip(b"\r")) > MAX_LINE_BYTES or not (pieces or at_end):
            return self._oversized(offset, checksum(data[:MAX_LINE_BYTES]))
        lines = []
        for piece in pieces:
            if piece[:1] == b"{" or piece.removeprefix(codecs.BOM_UTF8).strip(BLANK):
                lines.append((offset, piece.rstrip(b"\r")))
            offset += len(piece) + 1
        if at_end and _is_object(rest):
            lines.append((offset, rest.rstrip(b"\r")))
            offset += len(rest)
        return Block(lines, None, offset, at_end)

    def _oversized(self, offset: int, start_checksum: int) -> Block:
        position = offset + MAX_LINE_BYTES
        while data := self.read(position, BLOCK_BYTES):
            if (found := data.find(b"\n")) >= 0:
                end = position + found
                return Block([], Fingerprint(offset, end - offset, start_checksum, whole=False), end + 1, at_end=False)
            position += len(data)
        return Block(end=offset)

    def _unpack(self, packed: gzip.GzipFile, offset: int, size: int) -> bytes:
        skip = offset - self._window_start
        if not 0 <= skip <= len(self._window):
            packed.seek(offset)
            self._window_start, self._window, skip = offset, b"", 0
        if (missing := skip + size - len(self._window)) > 0:
            kept = self._window[skip:]
            self._window_start, self._window, skip = offset, kept + packed.read(missing), 0
        return self._window[skip : skip + size]


def _is_object(raw: bytes) -> bool:
    if not raw.rstrip(BLANK).endswith(b"}"):
        return False
    try:
        parse_line(raw)
    except BadLineError:
        return False
    return True
