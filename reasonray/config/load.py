"""From a job file and `key=value` overrides to a checked `Job` with absolute paths."""

import copy
import re
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from reasonray.config.keys import walk
from reasonray.config.schema import SCRATCH_MODEL, Job, Location
from reasonray.core.errors import UserError, first_line, suggest

HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
DATA_FILE = re.compile(r".*\.(jsonl|ndjson|json|csv|tsv|txt|parquet|xlsx?|xml|gz)", re.IGNORECASE)
GENERATED = "generated"  # in place of a task file: the environment makes the tasks
ENV_FILES = {"hotpot": ("documents",), "visual": ("scene_graphs", "images")}  # the options that name files
PARTS = ("train", "validation", "eval")  # of `tasks: FILE`
SPLIT_KEYS = ("path", "config", "split", "columns", "limit", "seed")  # what that one source takes


def load_job(job: str | PathLike[str] | Mapping[str, Any], overrides: Sequence[str] = ()) -> Job:
    if isinstance(job, Mapping):
        label, folder, name, raw = "job", Path.cwd(), "job", copy.deepcopy(dict(job))
    else:
        path = Path(job).expanduser()
        label, folder, name, raw = str(job), path.absolute().parent, path.stem, _read(path)
    raw.setdefault("output", f"runs/{name}")
    for key in ("env", "method"):  # so that an override can add an option to the default one
        raw.setdefault(key, Job.model_fields[key].default.name)
    _expand(raw, folder)
    for override in overrides:
        _assign(raw, override)
        _expand(raw, Path.cwd())  # the file's own paths are absolute by now
    parts = [source["part"] for source in _task_sources(raw) if isinstance(source.get("part"), dict)]
    seed = _validate(raw, label).seed
    for part in parts:  # the resolved job names it, so that `eval RUN seed=1` still scores tasks that were held out
        part.setdefault("seed", seed)
    return _validate(raw, label)


def _validate(raw: dict[str, Any], label: str) -> Job:
    try:
        return Job.model_validate(raw)
    except ValidationError as error:
        # A misspelt key also shows up as a missing one, and is the better clue.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise UserError(f"{label}: {_explain(first)}") from None


def dump_job(job: Job) -> str:
    return yaml.safe_dump(job.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def locate(location: str, folder: Path, *, hub: bool = False) -> str:
    """An absolute path. URIs stay, and with `hub` so does `owner/name` where no such path exists."""
    if not location or "://" in location:
        return location
    path = folder / Path(location).expanduser()
    if hub and HUB_NAME.fullmatch(location) and not DATA_FILE.fullmatch(location) and not path.exists():
        return location
    return str(path.resolve())


def locate_tasks(location: str, folder: Path) -> str:
    """As with a Hub name, a file or folder of that name comes first."""
    return (
        location if location == GENERATED and not (folder / location).exists() else locate(location, folder, hub=True)
    )


def split_plugin(name: str) -> tuple[str, str]:
    """The file and the name in `path.py:name`. A built-in or an entry point has no file."""
    return name.rpartition(":")[::2]


def locate_plugin(name: str, folder: Path) -> str:
    file, attribute = split_plugin(name)
    return f"{locate(file, folder)}:{attribute}" if file else name


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:  # YAML would quietly keep the last
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is set twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _read(path: Path) -> dict[str, Any]:
    try:
        raw = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{path}{line}: {error.problem}") from None
    except yaml.YAMLError as error:
        raise UserError(f"{path}: not UTF-8 text: {first_line(error)}") from None
    except ValueError as error:  # such as a date that does not exist
        raise UserError(f"{path}: {error}; put quotes around text") from None
    if not isinstance(raw, dict):
        raise UserError(f"{path}: a job file holds keys such as `model:` and `tasks:`, and this has none")
    return raw


def _expand(raw: dict[str, Any], folder: Path) -> None:
    """Spell out the short forms, so that overrides can reach inside them, and make paths absolute."""

    def anchor(parent: dict[str, Any], name: str, hub: bool) -> None:
        if isinstance(parent.get(name), str | PathLike | int):
            parent[name] = locate(str(parent[name]), folder, hub=hub)

    if raw.get("architecture") is not None:
        raw.setdefault("model", SCRATCH_MODEL)
    if raw.get("model") != SCRATCH_MODEL or raw.get("architecture") is None:
        anchor(raw, "model", hub=True)
    anchor(raw, "adapter", hub=False)
    anchor(raw, "output", hub=False)
    for role in raw["roles"].values() if isinstance(raw.get("roles"), dict) else ():
        for name in ("model", "adapter") if isinstance(role, dict) else ():
            anchor(role, name, hub=name == "model")
    for name in ("env", "method"):
        if isinstance((plugin := _long_form(raw, name, "name")).get("name"), str):
            plugin["name"] = locate_plugin(plugin["name"], folder)

    _split_one_source(raw)
    for source in _task_sources(raw) + env_sources(_long_form(raw, "env", "name")):
        if isinstance(source.get("path"), str | PathLike | int):
            source["path"] = locate_tasks(str(source["path"]), folder)


def _long_form(parent: Any, name: str, inner: str) -> dict[str, Any]:
    if not isinstance(parent, dict):
        return {}
    if isinstance(parent.get(name), str | PathLike):
        parent[name] = {inner: str(parent[name])}
    value = parent.get(name)
    return value if isinstance(value, dict) else {}


def _task_sources(raw: dict[str, Any]) -> list[dict[str, Any]]:
    """Every source of tasks, in long form."""
    tasks = raw.get("tasks")
    sets = _long_form(tasks, "eval", "path")
    if isinstance(tasks, dict) and list(sets) == ["eval"]:  # how a run folder's job.yaml names one set
        tasks["eval"] = sets["eval"]
    sources = [_long_form(tasks, name, "path") for name in PARTS]
    sources.append(_long_form(raw.get("warm_start"), "tasks", "path"))
    if "path" not in sets:
        sources += [_long_form(sets, name, "path") for name in sets]
    return sources


def _split_one_source(raw: dict[str, Any]) -> None:
    """`tasks: FILE` stands for three sources, each a part of that file. A key of `tasks` itself is one of all three."""
    tasks = _long_form(raw, "tasks", "path")
    shared = {name: tasks.pop(name) for name in SPLIT_KEYS if name in tasks}
    if not shared:
        return
    if "path" in shared and "train" not in tasks:
        for name in PARTS:
            tasks.setdefault(name, {"path": shared["path"], "part": {"name": name}})
    sources = [source for source in _task_sources(raw) if isinstance(source.get("part"), dict)]
    if not sources:
        name = next(iter(shared))
        hint = f"did you mean 'tasks.train.{name}'?" if name != "seed" else "did you mean 'seed'?"
        raise UserError(f"tasks.{name} is a key of one source that is split, as in `tasks: FILE`; {hint}")
    for source in sources:
        for name, value in shared.items():
            if name in ("limit", "seed"):
                source["part"]["rows" if name == "limit" else name] = value
            elif name == "columns" and isinstance(value, dict):
                source[name] = (source.get(name) or {}) | value
            else:
                source[name] = value


def env_sources(env: dict[str, Any]) -> list[dict[str, Any]]:
    """The files among a built-in environment's options, in long form. They are found and shipped as tasks are."""
    sources = []
    for option in filter(env.get, ENV_FILES.get(str(env.get("name")), ())):
        listed = env[option] if isinstance(env[option], list) else [env[option]]
        env[option] = [{"path": item} if isinstance(item, str) else item for item in listed]
        sources += [item for item in env[option] if isinstance(item, dict)]
    return sources


def _assign(raw: dict[str, Any], override: str) -> None:
    dotted, equals, text = override.partition("=")
    if not equals or not dotted:
        raise UserError(f"'{override}' is not an override; write key=value, as in sampling.samples=8")
    *parents, last = dotted.split(".")
    for name in parents:
        if raw.get(name) is None:
            raw[name] = {}
        raw = raw[name]
        if not isinstance(raw, dict):
            raise UserError(f"{dotted}: '{name}' has no keys inside it")
    # Where a key takes text, "no", "007" and "Be brief: #1" stay as typed.
    if _takes_text([*parents, last]) and text != "null" and not re.fullmatch(r"(?s)([\"']).*\1", text):
        raw[last] = text
        return
    raw[last] = parse_value(dotted, text)


def parse_value(key: str, text: str) -> Any:
    """The value of a `key=value` on the command line."""
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError):
        raise UserError(f"{key}: {text} is not valid YAML; put quotes around text") from None


def _explain(problem: ErrorDetails) -> str:
    parts = [str(part) for part in problem["loc"] if part != "[key]"]
    dotted = ".".join(parts).replace("tasks.eval.eval.", "tasks.eval.")
    dotted = re.sub(r"^tasks\.train\.part\.rows$", "tasks.limit", dotted)  # as the user wrote it
    match problem["type"]:
        case "extra_forbidden":
            return f"unknown key '{dotted}'; {_nearest_key(parts)}"
        case "missing":
            return f"{dotted} is missing"
        case "model_type" | "dict_type":
            return f"{dotted}: should be a mapping of keys, not {problem['input']!r}"
        case "value_error":
            reason = problem["msg"].removeprefix("Value error, ")
            return f"{dotted}: {reason}" if dotted else reason
    return f"{dotted}: {problem['msg'].removeprefix('Input ')}, not {problem['input']!r}"


def _beside(parts: list[str]) -> dict[str, FieldInfo]:
    """The valid keys of the section that a dotted key lies in."""
    return {
        key[-1]: field
        for key, field in ((dotted.split("."), field) for dotted, field in walk())
        if len(key) == len(parts)
        and all(ours in (theirs, "NAME", "N") for ours, theirs in zip(key[:-1], parts[:-1], strict=True))
    }


def _takes_text(parts: list[str]) -> bool:
    if len(parts) == 2 and parts[0] == "tasks" and parts[1] not in PARTS:  # a key of the one source that is split
        parts = ["tasks", "train", parts[1]]
    field = _beside(parts).get(parts[-1])
    return field is not None and field.annotation in (str, str | None, Location | None)


def _nearest_key(parts: list[str]) -> str:
    hint = suggest(parts[-1], [*_beside(parts), *(SPLIT_KEYS if parts[:-1] == ["tasks"] else ())])
    elsewhere = [key for key, _ in walk() if key.rpartition(".")[2] == parts[-1]]
    return f"did you mean '{elsewhere[0]}'?" if elsewhere and not hint.endswith("?") else hint
