"""A job's settings, as a report lists them."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from reasonray.config.schema import Job
from reasonray.config.secrets import without_secrets
from reasonray.results.folder import short

MAX_CHARACTERS = 300
_LOCATIONS = ("model", "adapter", "path", "name")  # a report is passed around, so it leaves their folders out


class Setting(NamedTuple):
    key: str
    value: str
    default: bool


def settings(job: Job) -> list[Setting]:
    """Every key that has a value, except `output`."""
    job = without_secrets(job)
    chosen = dict(_flat(job.model_dump(mode="json", exclude_defaults=True)))
    found = []
    for key, value in _flat(job.model_dump(mode="json", exclude={"output"})):
        if value in (None, []):
            continue
        if not isinstance(value, str):
            text = json.dumps(value, ensure_ascii=False)
        elif key.rpartition(".")[2] in _LOCATIONS:
            text = short(value)
        else:
            text = value
        if len(text) > MAX_CHARACTERS:
            text = f"{text[:MAX_CHARACTERS]}…"
        as_written = key.replace("tasks.eval.eval.", "tasks.eval.")  # a job's only eval set is named `eval`
        found.append(Setting(as_written, text, default=key not in chosen))
    return found


def _flat(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Nested settings by their dotted keys. The items of a list of mappings are numbered."""
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        yield key, value
        return
    for name, item in value.items():
        yield from _flat(item, f"{key}.{name}" if key else name)
