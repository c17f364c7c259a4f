"""The limits on a source's size, and streams that keep to them. All of its tasks are held in memory."""

import io
from collections.abc import Iterator
from typing import IO, Any

MAX_ROWS = 2_000_000
MAX_BYTES = 2 * 2**30  # unpacked
MAX_WHOLE = 256 * 2**20  # of what is parsed in one piece: a workbook, an XML file, or a row of JSON
MAX_ROW = 16 * 2**20  # characters

_ADVICE = "split it, or read its first rows with `limit` or --limit"
TOO_MANY = f"a source may hold at most {MAX_ROWS:,} rows; {_ADVICE}"
TOO_LARGE = f"a source may hold at most {MAX_BYTES // 2**30} GiB, unpacked; {_ADVICE}"
TOO_LARGE_WHOLE = f"a workbook or an XML file may hold at most {MAX_WHOLE // 2**20} MiB, unpacked; save it as CSV"
TOO_LONG = f"a row may hold at most {MAX_ROW:,} characters"

_CHUNK = 2**20


class PastLimit(Exception):
    """A source is too large. Whoever catches this adds the source's name to the message."""


def check_rows(count: int) -> None:
    if count > MAX_ROWS:
        raise PastLimit(TOO_MANY)


def check_size(unpacked: int) -> None:
    if unpacked > MAX_BYTES:
        raise PastLimit(TOO_LARGE)


def chunks(stream: IO[bytes]) -> Iterator[bytes]:
    bounded = _Bounded(stream)
    while chunk := bounded.read(_CHUNK):
        yield chunk


def text_of(stream: IO[bytes]) -> IO[str]:
    return io.TextIOWrapper(io.BufferedReader(_Bounded(stream), _CHUNK), encoding="utf-8-sig")


def read_whole(stream: IO[bytes]) -> bytes:
    content = bytearray()
    for chunk in chunks(stream):
        content += chunk
        if len(content) > MAX_WHOLE:
            raise PastLimit(TOO_LARGE_WHOLE)
    return bytes(content)


class _Bounded(io.RawIOBase):
    """A stream that counts the bytes read, since a compressed file does not say how much it holds."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._bytes_read = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._stream.read(len(buffer))
        self._bytes_read += len(chunk)
        check_size(self._bytes_read)
        buffer[: len(chunk)] = chunk
        return len(chunk)
