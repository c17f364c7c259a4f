"""Rows from JSON, read one at a time, so that the first rows of a large file cost little."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import IO, Any

from reasonray.core.errors import UserError, first_line
from reasonray.tasks import limits

_CHUNK = 2**20  # characters
_CUT_TOKEN = 16  # an error this near the end of the buffer may be a token that goes on after it
_NOT_SPACE = re.compile(r"\S")


def json_rows(path: str, text: IO[str], *, skim: bool = False) -> Iterator[tuple[str, dict[str, Any]]]:
    """An array of objects, or objects one after another, whatever the file's suffix says.

    With `skim`, the rows are read more quickly, and are good only for counting.
    """
    decoder = json.JSONDecoder()
    if not skim:
        decoder = json.JSONDecoder(parse_float=_AsTyped, object_pairs_hook=_without_conflicts)
    scanner = _Scanner(path, text, decoder)
    while first := scanner.peek():
        found = _array_items(scanner) if first == "[" else [(f"line {scanner.line}", scanner.value())]
        for place, row in found:
            if not isinstance(row, dict):
                raise UserError(f"{path}, {place}: a task is a JSON object, not {str(row)[:40]!r}")
            yield place, row


def _array_items(scanner: "_Scanner") -> Iterator[tuple[str, Any]]:
    scanner.take("[")
    if scanner.peek() == "]":
        scanner.take("]")
        return
    for number in itertools.count(1):
        yield f"row {number}", scanner.value(in_array=True)
        if scanner.take(",]") == "]":
            return


class _Scanner:
    """Reads JSON values from a stream through a buffer, and knows which line it is on."""

    def __init__(self, path: str, text: IO[str], decoder: json.JSONDecoder) -> None:
        self.line = 1
        self._path = path
        self._text = text
        self._decoder = decoder
        self._buffer = ""
        self._position = 0

    def peek(self) -> str:
        """The next character that is not white space, or nothing at the end."""
        skipped = 0
        while True:
            if found := _NOT_SPACE.search(self._buffer, self._position):
                self._move_to(found.start())
                return found[0]
            skipped += len(self._buffer) - self._position
            if skipped > limits.MAX_ROW:
                raise self._error(self.line, limits.TOO_LONG)
            self._move_to(len(self._buffer))
            if not self._read_more():
                return ""

    def take(self, allowed: str) -> str:
        """Moves past the next character, which must be one of those allowed, and returns it."""
        character = self.peek()
        if not character or character not in allowed:
            raise self._error(self.line, f"not valid JSON: Expecting {' or '.join(map(repr, allowed))}")
        self._position += 1
        return character

    def value(self, in_array: bool = False) -> Any:
        """Moves past the next value, and returns it."""
        self.peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._buffer, self._position)
            except json.JSONDecodeError as error:
                is_cut_off = error.pos >= len(self._buffer) - _CUT_TOKEN or error.msg.startswith("Unterminated")
                if is_cut_off and self._read_more():
                    continue
                # A line that lacks its end fails on the next one, which is not to blame.
                lines_down = self._buffer.count("\n", self._position, error.pos) if in_array else 0
                raise self._error(self.line + lines_down, f"not valid JSON: {error.msg}") from None
            except (ValueError, RecursionError) as error:
                raise self._error(self.line, f"not readable as JSON: {first_line(error)}") from None
            self._move_to(end)
            return value

    def _move_to(self, position: int) -> None:
        self.line += self._buffer.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> bool:
        unread = len(self._buffer) - self._position
        # Far above the limit on a row, which counts what an environment keeps of it.
        if unread >= limits.MAX_WHOLE:
            raise self._error(self.line, limits.TOO_LONG)
        more = self._text.read(max(_CHUNK, unread))  # doubling keeps the work on a long value linear
        if more:
            self._buffer = self._buffer[self._position :] + more
            self._position = 0
        return bool(more)

    def _error(self, line: int, reason: str) -> UserError:
        return UserError(f"{self._path}, line {line}: {reason}")


class _AsTyped(float):
    """A JSON number that prints as it was typed, so that an answer of 0.10 or 1e3 is not rewritten."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __str__(self) -> str:
        return self.text


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An object. Of a key with two values, Python would quietly keep the last."""
    found = dict(pairs)
    if len(found) < len(pairs):
        for key, value in pairs:
            if value is not found[key] and value != found[key]:
                raise ValueError(f"the key '{key}' has two values")
    return found
