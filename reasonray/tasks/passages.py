"""The text that a row's question is about: its `passage` and its `context`."""

import json
from collections.abc import Collection, Mapping
from typing import Any

PASSAGE_COLUMNS = ("passage", "context")


def passages(row: Mapping[str, Any], question: str, shown: Collection[str] = ()) -> str:
    """The paragraphs to put before a question, each with a blank line after it.

    What the question holds already is left out, and so is what the columns that are `shown` elsewhere hold.
    """
    seen = [question, *(_text(row.get(column)) for column in PASSAGE_COLUMNS if column in shown)]
    above = ""
    for column in PASSAGE_COLUMNS:
        text = _text(row.get(column))
        if text and not any(_spaced(text) in _spaced(other) for other in seen):
            above += f"{text}\n\n"
            seen.append(text)
    return above


def _text(value: Any) -> str:
    if value is None or value == {}:
        return ""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, list):
        texts = [_text(item) for item in value]
        return "\n\n".join(text for text in texts if text)
    return json.dumps(value, ensure_ascii=False, default=str)


def _spaced(text: str) -> str:
    """The text with one space around each word, so that whole words are compared, however the lines are broken."""
    return f" {' '.join(text.split())} "
