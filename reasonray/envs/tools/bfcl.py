"""The files of the Berkeley Function Calling Leaderboard, whose answers lie apart from its questions."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reasonray.config.schema import Source
from reasonray.tasks.rows import read_rows

ANSWERS = "possible_answer"  # the folder, beside the questions
_FILE = re.compile(r"BFCL_v\d+_(?P<category>\w+)\.json")
# Those in which one reply is right or wrong by its calls alone, and values have JSON's types.
_CATEGORY = re.compile(r"(live_)?(simple(_python)?|multiple|parallel(_multiple)?|irrelevance)")


def bfcl_rows(location: str) -> Iterator[dict[str, Any]] | None:
    """The rows of one file of questions, or of all those in a folder, with their answers. None for any other source."""
    if "://" in location:
        return None
    path = Path(location)
    if not path.is_dir():
        return _with_answers(path) if _FILE.fullmatch(path.name) else None
    files = [file for file in sorted(path.iterdir()) if _CATEGORY.fullmatch(_category(file))]
    return (row for file in files for row in _with_answers(file)) if files else None


def expects_no_call(row: dict[str, Any]) -> bool:
    return "function" in row and "irrelevance" in str(row.get("id"))


def _category(file: Path) -> str:
    named = _FILE.fullmatch(file.name)
    return named["category"] if named else ""


def _with_answers(file: Path) -> Iterator[dict[str, Any]]:
    answers_file = file.parent / ANSWERS / file.name
    answers = {row.get("id"): row for row in _rows(answers_file)} if answers_file.is_file() else {}
    for row in _rows(file):
        row = {"category": _category(file)} | answers.get(row.get("id"), {}) | row
        if "ground_truth" not in row and not expects_no_call(row):
            raise ValueError(
                f"'{row.get('id')}' has no answer in {ANSWERS}/{file.name}; "
                "to send both to a cluster, name the folder that holds them"
            )
        yield row


def _rows(file: Path) -> Iterator[dict[str, Any]]:
    return (row for _, row in read_rows(Source(path=str(file)), "train", ()))
