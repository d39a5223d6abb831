"""A file holds its own checksum, so that the two are replaced in one step and every file keeps its plain format.

A writer puts `BLANK` under `KEY` in the file's last mebibyte, where its format has room for a note. The checksum is
the CRC-32 of the whole file with that blank, and then takes the place of its zeros.
"""

from __future__ import annotations

import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

KEY = "geoswift_checksum"
BLANK = "geoswift-crc32:00000000"

_PREFIX = BLANK.rstrip("0").encode()
_TAIL_BYTES = 1 << 20


def filled_in(tail: bytes, earlier: int = 0) -> bytes:
    """A file's end with the checksum in its blank. `earlier` is the CRC-32 of all before it."""
    start = tail.rindex(BLANK.encode())
    return b"%b%b%08x%b" % (tail[:start], _PREFIX, zlib.crc32(tail, earlier), tail[start + len(BLANK) :])


class _Sink(io.RawIOBase):
    """Passes on all that it is given but the end, which holds the blank."""

    def __init__(self, stream: BinaryIO) -> None:
        self.stream, self.tail, self.checksum = stream, b"", 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.stream.tell() + len(self.tail)

    def write(self, content: Any) -> int:
        content = memoryview(content).cast("B")
        for start in range(0, len(content), 8 * _TAIL_BYTES):
            held = self.tail + content[start : start + 8 * _TAIL_BYTES]
            passed, self.tail = memoryview(held)[:-_TAIL_BYTES], held[-_TAIL_BYTES:]
            self.checksum = zlib.crc32(passed, self.checksum)
            self.stream.write(passed)
        return len(content)


@contextmanager
def filling_in(stream: BinaryIO) -> Iterator[io.RawIOBase]:
    """As `filled_in`, for a file that is written piece by piece."""
    yield (sink := _Sink(stream))
    stream.write(filled_in(sink.tail, sink.checksum))


def check(file: BinaryIO) -> bool:
    """Whether the file has a checksum. Raises a `ValueError` if it differs from that."""
    head = file.read(_TAIL_BYTES)
    start = file.seek(max(0, file.seek(0, io.SEEK_END) - _TAIL_BYTES))
    tail = file.read()
    before, prefix, after = tail.rpartition(_PREFIX)
    if not prefix:
        # Either mark shows that there was a checksum, so no damage to one makes the file pass for an old one.
        if KEY.encode() in head or KEY.encode() in tail:
            raise ValueError("the checksum is lost")
        return False
    earlier = file.seek(0)
    for offset in range(0, start, _TAIL_BYTES):
        earlier = zlib.crc32(file.read(min(_TAIL_BYTES, start - offset)), earlier)
    if filled_in(before + BLANK.encode() + after[len(BLANK) - len(_PREFIX) :], earlier) != tail:
        raise ValueError("the checksum differs")
    return True
