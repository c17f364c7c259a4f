"""Spells out a job's short forms, such as `env: math` for `env: {name: math}`, and makes its paths absolute.

This works in place on the job as it was read, before it is checked. So a value may have any type, and what has the
wrong one is left for the schema to refuse.
"""

import re
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import Any

from reasonray.config.built_ins import parts_of
from reasonray.config.documents import read_documents
from reasonray.config.locations import EVERY_NAME, GENERATED, locate, locate_plugin, locate_tasks, split_plugin
from reasonray.config.schema import SCRATCH_MODEL, SERVED_MODEL
from reasonray.config.sources import PARTS, SPLIT_KEYS, env_sources
from reasonray.core.errors import UserError
from reasonray.core.records import GENERATOR

Raw = dict[str, Any]  # a job, or a section of one, that is not checked yet


def expand(raw: Raw, folder: Path, label: str) -> None:
    """Relative paths start at `folder`. A message about a mistake begins with `label`."""
    _locate_weights(raw, folder)
    _read_templates(raw, folder, label)
    _locate_key(raw, "output", folder)
    _split_one_source(raw, label)
    sources = _task_sources(raw)
    for section in (raw, *sources):
        _join_functions(section, "env", label)
        _join_functions(section.get("env"), "name", label)
    envs = [_long_form(section, "env", "name") for section in (raw, *sources)]
    _locate_name(_long_form(raw, "method", "name"), folder)
    envs += [part for env in envs for part in expand_env(env, folder, label)]
    for source in sources + [source for env in envs for source in env_sources(env)]:
        if _is_path(source.get("path")):
            source["path"] = locate_tasks(str(source["path"]), folder)


def expand_env(env: Raw, folder: Path, label: str) -> list[Raw]:
    """For an environment in long form. Returns the plug-ins among its options."""
    parts = [_part(env, option, label) for option in parts_of(env)]
    for plugin in (env, *parts):
        _locate_name(plugin, folder)
        read_documents(plugin, folder)
    return parts


def _locate_name(plugin: Raw, folder: Path) -> None:
    if isinstance(plugin.get("name"), str):
        plugin["name"] = locate_plugin(plugin["name"], folder)


def split_parts(raw: Raw) -> list[Raw]:
    """The `part` of each source that has one."""
    return [source["part"] for source in _split_sources(raw)]


def _join_functions(section: Any, key: str, label: str) -> None:
    """`[mine.py:one, mine.py:other]` stands for `mine.py:one,other`."""
    names = section.get(key) if isinstance(section, dict) else None
    if not (isinstance(names, list) and names and all(isinstance(name, str) and ":" in name for name in names)):
        return
    files, functions = zip(*map(split_plugin, names), strict=True)
    if len(set(files)) > 1:
        raise UserError(f"{label}: env: several functions come from one file; import the others into {files[0]}")
    section[key] = f"{files[0]}:{','.join(functions)}"


def _part(env: Raw, option: str, label: str) -> Raw:
    """A plug-in among an environment's options, in long form. A Python file alone stands for all that it offers."""
    _join_functions(env, option, label)
    part = _long_form(env, option, "name")
    if not isinstance(part.get("name"), str):
        raise UserError(f"{label}: env.{option}: should be a name, such as mine.py:one, or have one under `name`")
    if part["name"].endswith(".py"):
        part["name"] += f":{EVERY_NAME}"
    return part


def _locate_weights(raw: Raw, folder: Path) -> None:
    roles = raw["roles"] if isinstance(raw.get("roles"), dict) else {}
    placeholder = None  # the `model` of a job that needs none
    if raw.get("architecture") is not None:
        placeholder = SCRATCH_MODEL
    elif isinstance(roles.get(GENERATOR), dict) and roles[GENERATOR].get("endpoint"):
        placeholder = SERVED_MODEL
    if not placeholder or raw.setdefault("model", placeholder) != placeholder:
        _locate_key(raw, "model", folder, hub=True)
    _locate_key(raw, "adapter", folder, hub=True)

    for role in roles.values():
        if isinstance(role, dict):
            _locate_key(role, "model", folder, hub=True)
            _locate_key(role, "adapter", folder, hub=True)


def _read_templates(raw: Raw, folder: Path, label: str) -> None:
    """Put each chat template's text in place of its file, so that it goes wherever the job goes."""
    roles = raw["roles"] if isinstance(raw.get("roles"), dict) else {}
    sections = {"": raw} | {f"roles.{name}.": role for name, role in roles.items() if isinstance(role, dict)}
    for prefix, section in sections.items():
        given = section.get("chat_template")
        if not _is_path(given) or is_jinja(str(given)):
            continue
        path = locate(str(given), folder)
        try:
            text = Path(path).read_text(encoding="utf-8")
        except (OSError, ValueError):
            raise UserError(f"{label}: {prefix}chat_template: neither Jinja nor a text file: {path:.200}") from None
        if not is_jinja(text):
            raise UserError(f"{label}: {prefix}chat_template: {path} holds no Jinja template")
        section["chat_template"] = text


def is_jinja(text: str) -> bool:
    return "{{" in text or "{%" in text


def _locate_key(section: Raw, key: str, folder: Path, *, hub: bool = False) -> None:
    if _is_path(section.get(key)):
        section[key] = locate(str(section[key]), folder, hub=hub)


def _is_path(value: Any) -> bool:
    return isinstance(value, str | PathLike | int)  # YAML reads a folder named 2024 as a number


def _long_form(section: Any, key: str, inner_key: str) -> Raw:
    """The mapping at a key, where `key: text` becomes `key: {inner_key: text}`. Empty if no mapping is there."""
    if not isinstance(section, dict):
        return {}
    if isinstance(section.get(key), str | PathLike):
        section[key] = {inner_key: str(section[key])}
    value = section.get(key)
    return value if isinstance(value, dict) else {}


def _task_sources(raw: Raw) -> list[Raw]:
    """Every source of tasks, in long form."""
    tasks = raw.get("tasks")
    eval_sets = _long_form(tasks, "eval", "path")
    if isinstance(tasks, dict) and list(eval_sets) == ["eval"]:  # how a run folder's job.yaml names one set
        tasks["eval"] = eval_sets["eval"]
    sources = [*_listed(tasks, "train"), *_listed(tasks, "validation"), *_listed(raw.get("warm_start"), "tasks")]
    eval_sets = _long_form(tasks, "eval", "path")
    if "path" in eval_sets:
        return [*sources, eval_sets]
    return sources + [_long_form(eval_sets, name, "path") for name in eval_sets]


def _listed(section: Any, key: str) -> list[Raw]:
    """The source at a key, or each in the list that is there, in long form. Those in a list are given names."""
    if not (isinstance(section, dict) and isinstance(section.get(key), list)):
        return [_long_form(section, key, "path")]
    section[key] = [{"path": str(item)} if isinstance(item, str | PathLike) else item for item in section[key]]
    sources = [item for item in section[key] if isinstance(item, dict)]
    _name_sources(sources)
    return sources


def _name_sources(sources: list[Raw]) -> None:
    """Each gets the first of its possible names that no other could have. The job keeps it, wherever the file goes."""
    options = [_possible_names(source) for source in sources]
    for number, (source, names) in enumerate(zip(sources, options, strict=True), 1):
        if source.get("name") is None:
            distinct = [name for name in names if sum(name in others for others in options) == 1]
            source["name"] = distinct[0] if distinct else f"{next(iter(names), 'source')}-{number}"


def _possible_names(source: Raw) -> list[str]:
    """The name that it was given, or else its file's, its configuration's, its folder's and its environment's."""
    if source.get("name") is not None:
        return [str(source["name"])]
    path = PurePosixPath(str(source["path"]).partition("?")[0] if _is_path(source.get("path")) else "")
    file = "" if str(path) == GENERATED else path.name.partition(".")[0]
    env = str(_long_form(source, "env", "name").get("name", "")).rpartition(":")[2]
    texts = [file, str(source.get("config") or ""), path.parent.name, env]
    words = [re.sub(r"[^\w-]+", "-", text).strip("-") for text in texts]
    return [word for word in words if word]


def _split_sources(raw: Raw) -> list[Raw]:
    return [source for source in _task_sources(raw) if isinstance(source.get("part"), dict)]


def _split_one_source(raw: Raw, label: str) -> None:
    """`tasks: FILE` stands for three sources, each a part of that file. A key of `tasks` itself goes to all three."""
    tasks = _long_form(raw, "tasks", "path")
    shared = {key: tasks.pop(key) for key in SPLIT_KEYS if key in tasks}
    if not shared:
        return
    if "path" in shared and "train" not in tasks:
        for name in PARTS:
            tasks.setdefault(name, {"path": shared["path"], "part": {"name": name}})

    sources = _split_sources(raw)
    if not sources:
        key = next(iter(shared))
        hint = "the job's seed goes at its top level" if key == "seed" else f"did you mean 'tasks.train.{key}'?"
        raise UserError(f"{label}: tasks.{key} is a key of one source that is split, as in `tasks: FILE`; {hint}")
    for source in sources:
        for key, value in shared.items():
            _set_shared_key(source, key, value)


def _set_shared_key(source: Raw, key: str, value: Any) -> None:
    if key == "limit":  # it limits the rows that are split, and not each part
        source["part"]["rows"] = value
    elif key == "seed":
        source["part"]["seed"] = value
    elif key == "columns" and isinstance(value, dict):
        source["columns"] = (source.get("columns") or {}) | value
    else:
        source[key] = value
