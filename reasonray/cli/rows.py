"""From a command's options to an environment and its tasks, for the commands that take no job."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from reasonray.config.load import parse_value
from reasonray.config.locations import locate_tasks
from reasonray.config.schema import Plugin, Source
from reasonray.config.short_forms import expand_env
from reasonray.core.errors import UserError, suggest
from reasonray.core.records import Task
from reasonray.envs.runtime.load import build_env
from reasonray.envs.runtime.read import read_for


def env_plugin(name: str, options: list[str]) -> Plugin:
    env = values("--option", options) | {"name": name}
    expand_env(env, Path.cwd(), "--option")
    return Plugin.model_validate(env)


def values(flag: str, items: list[str]) -> dict[str, Any]:
    return {key: parse_value(f"{flag} {key}", text) for key, text in _pairs(flag, items).items()}


def source_of(
    file: str,
    config: str | None = None,
    split: str | None = None,
    columns: Sequence[str] = (),
    limit: int | None = None,
) -> Source:
    mapping = _pairs("--column", columns)
    fields = get_args(get_args(Source.model_fields["columns"].annotation)[0])
    for field in mapping:
        if field not in fields:
            raise UserError(f"--column: a task has no field '{field}'; {suggest(field, fields)}")
    path = locate_tasks(file, Path.cwd())
    try:
        return Source.model_validate(
            {"path": path, "config": config, "split": split, "columns": mapping, "limit": limit}
        )
    except ValidationError as error:
        raise UserError(f"FILE: {error.errors()[0]['msg']}") from None


def read(
    file: str,
    env: str,
    config: str | None,
    split: str | None,
    columns: list[str],
    *,
    graded: bool = False,
    options: list[str] | None = None,
    limit: int | None = None,
) -> tuple[Plugin, list[Task]]:
    plugin = env_plugin(env, options or [])
    source = source_of(file, config, split, columns, limit)
    note = None if graded else _note  # `grade` prints a line for every row
    return plugin, read_for(build_env(plugin), source, graded=graded, note=note)


def _note(text: str) -> None:
    from reasonray.driver.display import inert

    print(inert(text), file=sys.stderr)


def _pairs(flag: str, items: Sequence[str]) -> dict[str, str]:
    if bare := [item for item in items if "=" not in item]:
        raise UserError(f"{flag}: '{bare[0]}' has no value; write {flag} {bare[0]}=...")
    return dict(item.partition("=")[::2] for item in items)
