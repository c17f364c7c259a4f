"""Words what Pydantic finds wrong with a job, or with a plug-in's option, for the person who wrote it."""

import difflib
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from reasonray.config.keys import ANY_NAME, ANY_PLACE, SOURCE_LISTS, field_at, keys_inside, section_of, walk
from reasonray.config.schema import Plugin, Source, Tasks, TaskSource
from reasonray.core.errors import suggest
from reasonray.core.records import GENERATOR

_NOT_A_MAPPING = ("model_type", "dict_type")
_NOT_A_LIST = ("list_type", "tuple_type")
_MAX_SHOWN = 80  # characters of a wrong value
_MAX_SUGGESTED = 3

# What a section may be, where a plain string stands for its mapping.
_SHORT_FORMS: dict[Any, str] = {
    Plugin: "a name or `path.py:name`, or a mapping with `name` and options",
    TaskSource: "one path, or a mapping with `path`",
    Tasks: "one path, or a mapping with `train`, `validation` or `eval`",
}
_LIST_FORMS = "one path, a mapping with `path`, or a list of those"
_EVAL_FORMS = "one path, a mapping with `path`, or a mapping of names to sources"
# The keys here for what TRL, PEFT and Transformers call by other names. Spelling would suggest the wrong ones.
_KEYS_BY_OTHER_NAMES = {
    "dataset": "tasks",
    "dataset_name": "tasks",
    "lora_alpha": "train.lora.alpha",
    "lr": "train.learning_rate",
    "max_completion_length": "sampling.max_tokens",
    "max_new_tokens": "sampling.max_tokens",
    "model_name_or_path": "model",
    "num_generations": "sampling.samples",
    "num_train_epochs": "train.epochs",
    "output_dir": "output",
    "r": "train.lora.rank",
    "reward_funcs": "env",
    "system_prompt": f"roles.{GENERATOR}.system",
    "target_modules": "train.lora.targets",
    "test": "tasks.eval",
}
# The keys that `tasks: FILE` moves, as the user wrote them.
_AS_WRITTEN = {"tasks.train.part.rows": "tasks.limit", "tasks.train.part.seed": "tasks.seed"}


def best_clue(error: ValidationError) -> ErrorDetails:
    """The first problem, or else an unknown key: a misspelt key also shows up as a missing one."""
    return min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")


def key_path(problem: ErrorDetails) -> list[str]:
    """The key of the job that a problem lies at, as the user wrote it."""
    path = _schema_path(problem)
    if path[:3] == ["tasks", "eval", "eval"]:  # the name that the schema gives a single eval set
        del path[2]
    dotted = ".".join(path)
    return _AS_WRITTEN[dotted].split(".") if dotted in _AS_WRITTEN else path


def explain(problem: ErrorDetails) -> str:
    """One line about a problem with a job."""
    path = _schema_path(problem)
    dotted = ".".join(key_path(problem))
    if problem["type"] == "extra_forbidden":
        return f"unknown key '{dotted}'; {_intended_key(path)}"
    if problem["type"] == "missing":
        return f"{dotted} is missing; {_what_to_give(path)}"
    if problem["type"] in _NOT_A_MAPPING and path[:-1] == ["tasks", "eval"] and path[-1] in TaskSource.model_fields:
        return f"{dotted}: tasks.eval has no `path`; add one, or for a named set write tasks.eval.NAME.{path[-1]}"
    if problem["type"] in _NOT_A_MAPPING:
        return f"{dotted}: should be {_valid_forms(path)}, {_instead(problem['input'])}"
    if problem["loc"][-1:] == ("[key]",):
        section, _, key = dotted.rpartition(".")
        return f"{section}: each key {_expectation(problem)}, not '{key}'"
    reason = _reason(problem, problem["input"])
    return f"{dotted}: {reason}" if dotted else reason


def explain_option(key: str, error: ValidationError, shown_value: Any) -> str:
    """One line about a wrong option of a plug-in. `shown_value` is its value, or what stands in for a secret."""
    problem = best_clue(error)
    is_unknown_key = problem["type"] == "extra_forbidden"
    if problem["loc"] and isinstance(problem["loc"][0], int):  # an item of a list
        dotted = ".".join([key, *map(str, problem["loc"])])
        return f"unknown key '{dotted}'" if is_unknown_key else f"{dotted}: {_expectation(problem)}"
    if is_unknown_key:
        return f"{key}: unknown key '{problem['loc'][-1]}'"
    # For a union, Pydantic gives one problem for each alternative. One may have fitted but for a key inside it.
    for inner in error.errors():
        if inner["loc"][-2:-1] == (Source.__name__,):
            name = inner["loc"][-1]
            return f"{key}.{name} is missing" if inner["type"] == "missing" else f"{key}.{name}: {_expectation(inner)}"
    alternatives = dict.fromkeys(map(_expectation, error.errors()))
    if len(alternatives) == 1:
        return f"{key}: {_reason(problem, shown_value)}"
    wanted = ", or ".join(alternatives).replace(", or should be ", ", or ")
    return f"{key}: {wanted}, {_instead(shown_value)}"


def _schema_path(problem: ErrorDetails) -> list[str]:
    return [str(part) for part in problem["loc"] if part != "[key]"]


def _expectation(problem: ErrorDetails) -> str:
    if problem["type"] in _NOT_A_MAPPING:
        return "should be a mapping"
    if problem["type"] in _NOT_A_LIST:
        return "should be a list"
    if problem["type"].endswith("_parsing") or problem["type"] == "int_from_float":
        return problem["msg"].removeprefix("Input ").partition(",")[0]  # the rest only says so again
    if problem["type"] == "string_too_short":
        return "should be some text"
    return problem["msg"].removeprefix("Value error, ").removeprefix("Input ")


def _reason(problem: ErrorDetails, value: Any) -> str:
    if problem["type"] == "value_error":  # one of the schema's own sentences
        return _expectation(problem)
    reason = f"{_expectation(problem)}, {_instead(value)}"
    if problem["type"] in _NOT_A_LIST and isinstance(value, str | int | float):
        return f"{reason}; put it in square brackets"
    if problem["type"] == "string_type" and value is not None:
        return f"{reason}; put quotes around text"
    return reason


def _instead(value: Any) -> str:
    if value is None or value == "":
        return "and is empty"
    shown = repr(value)
    return f"not {shown}" if len(shown) <= _MAX_SHOWN else f"not {shown[:_MAX_SHOWN]}..."


def _valid_forms(path: list[str]) -> str:
    """All that may stand at a key whose value was no mapping."""
    if path == ["tasks", "eval"]:
        return _EVAL_FORMS
    if path == ["tasks"]:
        return f"{_SHORT_FORMS[Tasks]} (a list of sources to mix goes under `train`)"
    if ".".join(path) in SOURCE_LISTS:
        return _LIST_FORMS
    field = field_at(path) or field_at(path[:-1])  # an entry of a mapping or a list has no field of its own
    section = section_of(field.annotation) if field else None
    if section in _SHORT_FORMS:
        return _SHORT_FORMS[section]
    if path == ["roles"]:
        return f"a mapping with keys such as `{GENERATOR}`"
    if keys := list(keys_inside(path)):
        return f"a mapping with keys such as `{keys[0]}`"
    return "a mapping"


def _what_to_give(path: list[str]) -> str:
    if path == ["tasks"]:
        return f"give {_SHORT_FORMS[Tasks]}"
    field = field_at(path) or Plugin.model_fields["name"]  # the keys of a plug-in are not listed
    description = str(field.description).rstrip(".")
    return f"it is {description[0].lower()}{description[1:]}"


def _intended_key(path: list[str]) -> str:
    """For an unknown key: the key that is spelt like it, or the sections in which a key of that name belongs."""
    name = path[-1]
    if name in _KEYS_BY_OTHER_NAMES:
        return f"did you mean '{_KEYS_BY_OTHER_NAMES[name]}'?"
    siblings = list(keys_inside(path[:-1]))
    if path[:-1] == ["tasks"]:  # `tasks: FILE` also takes the keys of a source
        siblings += [key for key in Source.model_fields if key != "part"]
    elsewhere = [_as_example(key) for key, _ in walk() if key.rpartition(".")[2] == name]
    if path[0] != "tasks" and name not in Source.model_fields:  # the job's own setting is meant, and not one source's
        elsewhere = [key for key in elsewhere if not key.startswith(("tasks.", "warm_start.tasks."))] or elsewhere
    if not elsewhere:
        return suggest(name, siblings)
    spelt_alike = difflib.get_close_matches(name, siblings, n=1, cutoff=0.8)
    if name in elsewhere:  # a key of the top level, whose dotted form is just what was typed
        if spelt_alike:
            return suggest(name, spelt_alike)
        parent = ".".join(path[:-1]).replace("tasks.eval.eval", "tasks.eval")
        return f"it belongs at the top level of the job, and not under `{parent}`"

    elsewhere.sort(key=lambda key: key.split(".")[0] != path[0])  # those in the same section come first
    candidates = spelt_alike + elsewhere
    quoted = [f"'{key}'" for key in candidates[:_MAX_SUGGESTED]]
    return f"did you mean {' or '.join(quoted)}?"


def _as_example(key: str) -> str:
    """A key of the schema as one that can be typed."""
    key = key.replace(f"roles.{ANY_NAME}.", f"roles.{GENERATOR}.").replace(f".{ANY_NAME}.", ".")
    return key.replace(f".{ANY_PLACE}.", ".0.")
