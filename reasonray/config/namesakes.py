"""A set or a source with the name of a training source is posed and graded as that one is, unless it says otherwise.

So a model is measured behind the prompt that it was trained with. This works in place, on an unchecked job.
"""

import copy
from typing import Any

from reasonray.config.short_forms import Raw
from reasonray.config.task_sources import TASK_SETTINGS


def training_sources(raw: Raw) -> dict[str, Raw]:
    """Those in the list `tasks.train`, by name."""
    return _by_name(_section(raw, "tasks").get("train"))


def copy_settings(raw: Raw, training: dict[str, Raw]) -> None:
    """Give each namesake of a training source the settings that it lacks. One in another environment takes none."""
    tasks = _section(raw, "tasks")
    eval_sets = {} if "path" in _section(tasks, "eval") else _section(tasks, "eval")
    for others in (eval_sets, _by_name(tasks.get("validation")), _by_name(_section(raw, "warm_start").get("tasks"))):
        for name, other in others.items():
            source = training.get(str(name))
            if source is None or not isinstance(other, dict):
                continue
            if other.get("env") is not None and _env_name(other, raw) != _env_name(source, raw):
                continue
            for key in TASK_SETTINGS:
                if other.get(key) is None and source.get(key) is not None:
                    other[key] = copy.deepcopy(source[key])


def _env_name(source: Raw, raw: Raw) -> Any:
    return (_section(source, "env") or _section(raw, "env")).get("name")


def _by_name(sources: Any) -> dict[str, Raw]:
    if not isinstance(sources, list):
        return {}
    return {str(source["name"]): source for source in sources if isinstance(source, dict)}


def _section(raw: Raw, key: str) -> Raw:
    return raw[key] if isinstance(raw.get(key), dict) else {}
