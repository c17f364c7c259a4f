"""Rows in memory, as a JSONL file: a list of dictionaries, a `datasets` object or a pandas table."""

import datetime
import decimal
import hashlib
import itertools
import json
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from reasonray.config.schema import TaskSource
from reasonray.core.errors import UserError, first_line
from reasonray.store.files import cache_folder
from reasonray.tasks.limits import MAX_ROWS


def is_rows(value: Any) -> bool:
    """A list of a job's sources is not: each of its items is a path, rows, or a source's keys with `path`."""
    if isinstance(value, list | tuple):
        return not value or any(isinstance(item, Mapping) and not _is_source(item) for item in value)
    return _is_data_set(value) or _is_table(value)


def save_rows(rows: Any, key: str) -> str:
    """Returns the file's path. It is named for the job's key, and its line N is row N, so a message can point there."""
    root = memory_folder()
    contents = hashlib.sha256()
    with tempfile.TemporaryDirectory(dir=root) as staging:
        draft = Path(staging, f"{key.replace('/', '_')}.jsonl")
        with draft.open("wb") as file:
            number = 0
            for number, row in enumerate(itertools.islice(_each_row(rows), MAX_ROWS + 1), 1):
                line = _line(row, f"{key}, row {number}")
                contents.update(line)
                file.write(line)
        if not number:
            raise UserError(f"{key}: holds no tasks")
        if number > MAX_ROWS:
            raise UserError(f"{key}: a source may hold at most {MAX_ROWS:,} rows; take some, as with `.take(N)`")
        path = root / contents.hexdigest()[:16] / draft.name
        path.parent.mkdir(exist_ok=True)
        draft.replace(path)
    return str(path)


def memory_folder() -> Path:
    folder = cache_folder() / "from-python"
    folder.mkdir(mode=0o700, exist_ok=True)
    folder.chmod(0o700)  # also if it was there: a pickled function may hold a key
    return folder


def _is_source(item: Mapping[str, Any]) -> bool:
    return "path" in item and item.keys() <= TaskSource.model_fields.keys()


def _is_data_set(value: Any) -> bool:
    datasets = sys.modules.get("datasets")  # slow to import, and whoever has such an object has imported it
    return datasets is not None and isinstance(value, datasets.Dataset | datasets.IterableDataset)


def _is_table(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame)


def _each_row(rows: Any) -> Iterable[Any]:
    if _is_table(rows):
        return rows.astype(object).where(rows.notna(), None).to_dict("records")
    return rows


def _line(row: Any, place: str) -> bytes:
    if not isinstance(row, Mapping):
        raise UserError(f"{place}: a task is a dictionary, not {row!r:.60}")
    try:
        return json.dumps(dict(row), default=_as_json).encode() + b"\n"
    except (TypeError, ValueError, RecursionError) as error:
        raise UserError(f"{place}: {first_line(error)}") from None


def _as_json(value: Any) -> Any:
    if hasattr(value, "tolist"):  # of NumPy or torch
        return value.tolist()
    if isinstance(value, datetime.date | datetime.time | decimal.Decimal | Path):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it holds a {type(value).__name__}, which is no JSON; drop that column, or convert it")
