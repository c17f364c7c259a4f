"""Rows that hold a chat in place of a question."""

import json
import re
from typing import Any


def unfold_chat(row: dict[str, Any], column: str, answered: bool) -> dict[str, Any]:
    """The row with its chat as plain columns. `answered` says that it has an answer of its own."""
    try:
        chat = json.loads(row[column]) if isinstance(row[column], str) else row[column]
        roles, texts = (
            [str(message["role"]).strip().lower() for message in chat],
            [_content(message["content"]) for message in chat],
        )
    except (ValueError, TypeError, KeyError):
        raise ValueError(
            f"'{column}' should be a JSON list of messages, each with a `role` and text `content`"
        ) from None
    if not re.fullmatch("(system )?user( assistant)?", " ".join(roles)):
        turns = ", ".join(roles)[:100] or "none"
        raise ValueError(
            f"a task is one user message, with at most a system message and a reply; '{column}' has {turns}"
        )
    said = dict(zip(roles, texts, strict=True))
    # A reply in sentences is a worked solution, in which an environment may find the answer.
    prose = re.search(r"\s\S*[.!]\Z|answer is", said.get("assistant", "").strip())
    names = {"system": "system", "user": "question", "assistant": "solution" if prose else "answer"}
    names |= {"assistant": "response"} if answered else {}
    return {names[role]: text for role, text in said.items()} | {k: v for k, v in row.items() if k != column}


def _content(content: Any) -> str:
    return "\n".join(part["text"] for part in content) if isinstance(content, list) else str(content or "")
