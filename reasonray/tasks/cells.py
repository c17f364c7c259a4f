"""Reads the values in a row. A table holds them all as text, lists and objects included."""

import ast
import json
import math
import re
import warnings
from typing import Any

_MAX_LITERAL = 2**20  # characters; Python's parser needs far more memory than the text
_SURROGATE = re.compile("[\ud800-\udfff]")


def decoded(value: Any) -> Any:
    """The list or object that a text spells, in JSON or as pandas prints it. Any other value is returned as it is."""
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        if len(value) > _MAX_LITERAL:
            return value
    try:
        with warnings.catch_warnings(action="ignore"):  # about escapes in what turns out to be LaTeX
            # NumPy puts a line break between the items of an array, and no comma.
            return ast.literal_eval(re.sub(r"\}\n \{", "}, {", value.strip()))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return value


def nested(value: Any, keys: list[str]) -> Any:
    """What stands under these keys or list positions, whatever their case. KeyError if nothing does."""
    for key in keys:
        holder = decoded(value)
        if isinstance(holder, list):
            holder = dict(enumerate(holder))
        if not isinstance(holder, dict):
            raise KeyError(key)
        value = {str(name).lower(): item for name, item in holder.items()}[key]
    return value


def as_text(column: str, value: Any) -> str | None:
    """A field's text, or None if it is empty. A list of one item stands for the item."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, list | dict):
        raise ValueError(f"'{column}' should be text or a number, not {str(value)[:40]}")
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return None
    text = value.decode() if isinstance(value, bytes) else str(value)
    if not text.isascii() and _SURROGATE.search(text):
        raise ValueError(f"'{column}' holds half of a Unicode surrogate pair")
    return text.strip() or None


def plain(value: Any) -> Any:
    """A value that survives JSON, pickling and hashing unchanged."""
    if isinstance(value, dict):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, int):
        return value
    return str(value)


def size(value: Any) -> int:
    """About how many characters a value holds."""
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, dict):
        return sum(map(size, value.values()))
    if isinstance(value, list | tuple):
        return sum(map(size, value))
    return 1
