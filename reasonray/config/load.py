"""From a job file and `key=value` overrides to a checked `Job` with absolute paths.

Loading never imports a user's plug-in: the job may come from a run folder that is not trusted yet.
"""

import copy
import re
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from reasonray.config.keys import SOURCE_LISTS, field_at
from reasonray.config.mistakes import best_clue, explain, key_path
from reasonray.config.namesakes import copy_settings, training_sources
from reasonray.config.schema import Job, TaskSource
from reasonray.config.section import Location
from reasonray.config.short_forms import expand, split_parts
from reasonray.config.sources import PARTS
from reasonray.core.errors import UserError, first_line, suggest

_QUOTED = re.compile(r"""(["']).*\1""", re.DOTALL)


def load_job(job: str | PathLike[str] | Mapping[str, Any], overrides: Sequence[str] = ()) -> Job:
    """`job` is a job file or its contents. Its paths start at the file's folder, and an override's at the current."""
    if isinstance(job, Mapping):
        raw = copy.deepcopy(dict(job))
        label = name = "job"
        folder = Path.cwd()
    else:
        path = Path(job).expanduser()
        raw = _read(path)
        label = str(job)
        name = path.stem
        folder = path.absolute().parent

    raw.setdefault("output", f"runs/{name}")
    for key in ("env", "method"):  # so that an override can add an option to the default one
        raw.setdefault(key, Job.model_fields[key].default.name)
    expand(raw, folder, label)
    training = training_sources(raw)
    for override in overrides:
        _apply(raw, override)
        expand(raw, Path.cwd(), "override")  # the file's own paths are absolute by this point
        training |= training_sources(raw)  # a set still takes the settings of one that an override drops
    copy_settings(raw, training)

    # The resolved job names the seed of its split, so that `eval RUN seed=1` still scores tasks that were held out.
    seed = validate_job(raw, label, overrides).seed
    for part in split_parts(raw):
        part.setdefault("seed", seed)
    return validate_job(raw, label, overrides)


def dump_job(job: Job) -> str:
    return yaml.safe_dump(job.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def parse_value(key: str, text: str) -> Any:
    """The value of a `key=value` on the command line."""
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError):
        raise UserError(f"{key}: {text} is not valid YAML; put quotes around text") from None


def validate_job(raw: dict[str, Any], label: str, overrides: Sequence[str] = ()) -> Job:
    """`label` begins the message about a mistake, unless one of the `overrides` made it."""
    try:
        return Job.model_validate(raw)
    except ValidationError as error:
        problem = best_clue(error)
    if any(_overlaps(key_path(problem), override) for override in overrides):
        label = "override"  # the file is not to blame
    raise UserError(f"{label}: {explain(problem)}")


def _overlaps(path: list[str], override: str) -> bool:
    """Whether the override sets this key, one above it, or one inside it."""
    overridden = override.partition("=")[0].split(".")
    if _is_split_key(overridden) and not _is_split_key(path):
        overridden.insert(1, "train")  # the first of the parts that it was copied to
    if ".".join(path[:2]) in SOURCE_LISTS and path[2:] and path[2].isdigit() and overridden[2:]:
        overridden[2] = path[2]  # the override may have called the source by its name
    shared = min(len(path), len(overridden))
    return shared > 0 and path[:shared] == overridden[:shared]


class _Loader(yaml.SafeLoader):
    """Refuses a key that is set twice, of which YAML would quietly keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is set twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


# By the words of PyYAML's complaint, what a person has usually done.
_YAML_ADVICE = {
    "character '\\t'": "indent with spaces, not tabs",
    "mapping values are not allowed": "check the indentation, and put quotes around text that holds ': '",
    "could not find expected ':'": "write `key: value`, with a space after the colon",
    "unhashable key": "put quotes around text that begins with '{'",
    "unknown escape character": "put single quotes around text that holds a backslash",
    "expected escape sequence": "put single quotes around text that holds a backslash",
    "expected '<document start>'": "a job file is one mapping, with keys such as `model:` and `tasks:`",
    "expected <block end>": "check the indentation, and put quotes around text that begins with a bracket or a quote",
}


def _read(path: Path) -> dict[str, Any]:
    try:
        raw = yaml.load(path.read_bytes(), _Loader)
    except IsADirectoryError:
        raise UserError(f"{path}: this is a folder; give the job file in it, such as {path / 'job.yaml'}") from None
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        raise UserError(_explain_yaml(path, error)) from None
    except yaml.YAMLError as error:
        raise UserError(f"{path}: not UTF-8 text: {first_line(error)}") from None
    except ValueError as error:  # such as a date that does not exist
        raise UserError(f"{path}: {error}; put quotes around text") from None
    if not isinstance(raw, dict):
        raise UserError(f"{path}: a job file holds keys such as `model:` and `tasks:`, and this has none")
    return raw


def _explain_yaml(path: Path, error: yaml.MarkedYAMLError) -> str:
    place = f"{path}, line {error.problem_mark.line + 1}" if error.problem_mark else str(path)
    reason = str(error.problem)
    # A bracket or a quote that is left open is noticed only further down.
    if error.context_mark and error.problem_mark and error.context_mark.line != error.problem_mark.line:
        reason += f", {error.context} from line {error.context_mark.line + 1}"
    for complaint, advice in _YAML_ADVICE.items():
        if complaint in reason:
            return f"{place}: {reason}; {advice}"
    return f"{place}: {reason}"


def _apply(raw: dict[str, Any], override: str) -> None:
    dotted, equals, text = override.partition("=")
    if not equals or not dotted:
        raise UserError(f"'{override}' is not an override; write key=value, as in sampling.samples=8")
    path = dotted.split(".")
    section = raw
    keys = path  # those below `section`
    sources = _list_of_sources(raw, path)
    if sources is not None:
        place = _place_of_source(sources, path)
        section = sources[place]
        keys = path[3:]
        path = [*path[:2], str(place), *keys]
    for depth, name in enumerate(keys[:-1], len(path) - len(keys) + 1):
        if section.get(name) is None:
            section[name] = {}
        section = section[name]
        if not isinstance(section, dict):
            parent = ".".join(dotted.split(".")[:depth])
            raise UserError(f"override: {dotted}: '{parent}' has no keys inside it; set all of it, as {parent}=VALUE")

    # Where a key takes text, "no", "007" and "Be brief: #1" stay as typed.
    as_typed = _takes_text(path) and text != "null" and not _QUOTED.fullmatch(text)
    section[path[-1]] = text if as_typed else parse_value(dotted, text)


def _list_of_sources(raw: dict[str, Any], path: list[str]) -> list[dict[str, Any]] | None:
    """The list that a key leads into, as `tasks.train.sums.weight` does."""
    if len(path) < 3 or ".".join(path[:2]) not in SOURCE_LISTS or not isinstance(raw.get(path[0]), dict):
        return None
    given = raw[path[0]].get(path[1])
    return [source for source in given if isinstance(source, dict)] if isinstance(given, list) else None


def _place_of_source(sources: list[dict[str, Any]], path: list[str]) -> int:
    """An override names a source by its name, or by its place from 0."""
    names = [str(source["name"]) for source in sources]
    places = {str(place): place for place in range(len(names))} | {name: place for place, name in enumerate(names)}
    dotted = ".".join(path)
    parent = ".".join(path[:2])
    if path[2] in places and len(path) > 3:
        return places[path[2]]
    if path[2] in places:
        raise UserError(f"override: {dotted}: set one key of this source, as in {dotted}.path=FILE")
    if path[2] in TaskSource.model_fields and names:
        example = ".".join([parent, names[0], *path[2:]])
        raise UserError(f"override: {dotted}: {parent} is a list, so name one of its sources, as in {example}")
    raise UserError(f"override: {dotted}: {parent} has no source '{path[2]}'; {suggest(path[2], names)}")


def _is_split_key(path: list[str]) -> bool:
    """Whether a key belongs to the one source of `tasks: FILE`, as `tasks.limit` does."""
    return len(path) > 1 and path[0] == "tasks" and path[1] not in PARTS


def _takes_text(path: list[str]) -> bool:
    if len(path) == 2 and _is_split_key(path):
        path = ["tasks", "train", path[1]]
    field = field_at(path)
    return field is not None and field.annotation in (str, str | None, Location | None)
