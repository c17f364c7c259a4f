"""A job from Python may hold rows and functions themselves. Each is written to a file, which the job then names.

So the rest of a run sees only files, whichever process or node reads them. The files lie in the user's cache, in
folders that are named by their contents.
"""

import inspect
import re
from collections.abc import Mapping
from os import PathLike
from typing import Any

from reasonray.config.built_ins import parts_of
from reasonray.config.schema import Tasks, TaskSource
from reasonray.core.errors import UserError
from reasonray.driver.in_memory.functions import Code, save_code
from reasonray.driver.in_memory.rows import is_rows, save_rows
from reasonray.envs.base import Environment

_SPLITS = {"train": "train", "validation": "validation", "valid": "validation", "dev": "validation", "test": "eval"}
_SOURCES = ("tasks", "warm_start.tasks")
_PLUGIN_KEY = re.compile(r"(method|((tasks|warm_start)\..*)?\benv)(\.name)?")  # a source may have an `env` too
_SETTINGS = TaskSource.model_fields.keys() - {"path"}


def as_files(value: Any, key: str = "") -> Any:
    """A job, or its value at a dotted key, with a file's name in place of everything that only memory holds."""
    if key == "tasks" and _is_data_set_dict(value):
        value = _by_use(value)
    if _names_a_source(key) and is_rows(value):
        return save_rows(value, key.removesuffix(".path"))
    if _PLUGIN_KEY.fullmatch(key) and not isinstance(value, str | PathLike | Mapping | None):
        return _as_plugin(value, key)
    if callable(value):
        raise UserError(f"{key}: only `env` and `method` can be functions; to pass one to those, use functools.partial")
    if _PLUGIN_KEY.fullmatch(key) and isinstance(value, Mapping):
        value = _with_parts_saved(value, key)
    if isinstance(value, Mapping):
        return {name: as_files(item, f"{key}.{name}" if key else name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_files(item, f"{key}.{place}") for place, item in enumerate(value)]
    return value


def _as_plugin(value: Any, key: str) -> Any:
    named = _as_code(value)
    return save_code(dict([named]), key)[0] if named else value  # the schema refuses any other value


def _with_parts_saved(env: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    """An environment whose options are plug-ins too, such as tools and the reward that reads what they did."""
    codes = {option: named[1] for option in parts_of(env) if (named := _as_code(env[option]))}
    return {**env, **dict(zip(codes, save_code(codes, key), strict=True))} if codes else env


def _as_code(value: Any) -> tuple[str, Code] | None:
    """A name and what to save under it, for a function, a class, an instance, or a list of functions."""
    if isinstance(value, Environment) or _is_a_method(value):
        return type(value).__name__, lambda: value
    if callable(value):
        return getattr(value, "__name__", "function"), value
    if isinstance(value, list | tuple) and value and all(map(callable, value)):
        return "rewards", list(value)
    return None


def _names_a_source(key: str) -> bool:
    """Whether a job has a source or its path here, and not one of a source's other settings."""
    for top in _SOURCES:
        if key == top or key.startswith(f"{top}."):
            return _SETTINGS.isdisjoint(key.removeprefix(top).split("."))
    return False


def _is_a_method(value: Any) -> bool:
    return not inspect.isclass(value) and inspect.iscoroutinefunction(getattr(value, "round", None))


def _is_data_set_dict(value: Any) -> bool:
    return type(value).__module__.startswith("datasets.") and isinstance(value, Mapping)


def _by_use(splits: Mapping[str, Any]) -> Any:
    """The job's `tasks` for a `DatasetDict`. One that has a single split is split as any one source is."""
    if len(splits) == 1:
        return next(iter(splits.values()))
    tasks = {_SPLITS.get(name, name): rows for name, rows in splits.items()}
    if len(tasks) < len(splits) or not tasks.keys() <= Tasks.model_fields.keys():
        raise UserError(
            f"tasks: which of the splits {', '.join(splits)} are for what? "
            'Name them, as in {"train": data["train"], "eval": data["test"]}'
        )
    return tasks
