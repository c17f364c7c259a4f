"""Building an environment or a method from its name in a job."""

import importlib.util
import inspect
import pkgutil
import sys
import tempfile
import traceback
from collections.abc import Mapping
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from reasonray.config.load import split_plugin
from reasonray.config.schema import Plugin
from reasonray.errors import UserError, describe, suggest
from reasonray.records import digest

Kind = Literal["env", "method"]

BUILT_IN: dict[Kind, dict[str, str]] = {
    "env": {
        "math": "reasonray.envs.math:Math",
        "choice": "reasonray.envs.choice:Choice",
        "code": "reasonray.envs.code:Code",
        "countdown": "reasonray.envs.countdown:Countdown",
        "hotpot": "reasonray.envs.hotpot:Hotpot",
        "alfworld": "reasonray.envs.alfworld:Alfworld",
        "visual": "reasonray.envs.visual:Visual",
        "layout": "reasonray.envs.layout:Layout",
        "diagnosis": "reasonray.envs.diagnosis:Diagnosing",
    },
    "method": {
        "rest": "reasonray.methods.rest:Rest",
        "rerest": "reasonray.methods.rerest:ReRest",
        "guided": "reasonray.methods.guided:Guided",
        "smart": "reasonray.methods.smart:Smart",
        "lm2": "reasonray.methods.lm2:Lm2",
        "ladder": "reasonray.methods.ladder:Ladder",
        "diagnose": "reasonray.methods.diagnose:Diagnose",
    },
}
NEEDS: dict[Kind, tuple[str, ...]] = {"env": ("prepare", "start", "open"), "method": ("roles", "round")}


def build(kind: Kind, plugin: Plugin) -> Any:
    if not callable(factory := find(kind, plugin.name)):
        raise UserError(f"{kind}: {plugin.name} is not a class or a function")
    options = checked_options(kind, plugin, inspect.signature(factory, eval_str=True).parameters)
    try:
        built = factory(**options)
    except (TypeError, ValueError) as error:
        raise UserError(f"{kind}: {plugin.name}: {error}") from None
    if missing := [name for name in NEEDS[kind] if not hasattr(built, name)]:
        raise UserError(f"{kind}: {plugin.name} has no `{missing[0]}`; see docs/extending.md")
    return built


def checked_options(kind: Kind, plugin: Plugin, parameters: Mapping[str, inspect.Parameter]) -> dict[str, Any]:
    options = dict(plugin.options)
    for name, value in options.items():
        if name not in parameters:
            if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
                continue
            raise UserError(f"unknown key '{kind}.{name}'; {suggest(name, parameters)}")
        if parameters[name].annotation is not inspect.Parameter.empty:
            try:
                options[name] = TypeAdapter(parameters[name].annotation).validate_python(value)
            except ValidationError as error:
                raise UserError(f"{kind}.{name}{_problem(error, value)}") from None
    return options


def _problem(error: ValidationError, value: Any) -> str:
    first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    if not (first["loc"] and isinstance(first["loc"][0], int)):
        return f": {first['msg']}, not {value!r}"
    return "".join(f".{part}" for part in first["loc"]) + f": {first['msg'].removeprefix('Value error, ')}"


def source(plugin: Plugin) -> bytes:
    """A user's file, to send to workers; nothing for a built-in or an entry point."""
    file, _ = split_plugin(plugin.name)
    return Path(file).read_bytes() if file else b""


def receive(plugin: Plugin, text: bytes) -> Plugin:
    """The plug-in on a worker, whose node may lack the driver's file, or hold an edited one."""
    file, name = split_plugin(plugin.name)
    if not text or (Path(file).is_file() and source(plugin) == text):
        return plugin
    (copy := Path(tempfile.mkdtemp(prefix="reasonray-"), Path(file).name)).write_bytes(text)
    return plugin.model_copy(update={"name": f"{copy}:{name}"})


def source_digest(plugin: Plugin) -> str:
    """What a resumed run compares: a file's contents, wherever it lies now."""
    file, name = split_plugin(plugin.name)
    return f"{name}:{digest(source(plugin).hex())}" if file else name


def find(kind: Kind, name: str) -> Any:
    """The class or function that a name stands for."""
    if name in BUILT_IN[kind]:
        return pkgutil.resolve_name(BUILT_IN[kind][name])
    file, attribute = split_plugin(name)
    if not file:
        installed = entry_points(group=f"reasonray.{kind}s")
        if name not in installed.names:
            known = [*BUILT_IN[kind], *sorted(installed.names), "path.py:name"]
            raise UserError(f"unknown {kind} '{name}'; {suggest(name, known)}")
        try:
            return installed[name].load()
        except Exception as error:
            raise UserError(f"{kind}: loading {installed[name].value} raised {describe(error)}") from error
    module = _import(Path(file))
    if not hasattr(module, attribute):
        own = [name for name, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise UserError(f"{file} has no '{attribute}'; {suggest(attribute, own)}")
    return getattr(module, attribute)


def _import(path: Path) -> ModuleType:
    if not path.is_file():
        raise UserError(f"{path}: no such file")
    # Named by content, so that every process that loads the file can unpickle its functions.
    name = f"reasonray_plugin_{digest(path.read_bytes().hex())}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None:
            raise UserError(f"{path}: not a Python file")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except Exception as error:
            del sys.modules[name]
            lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
            where = f", line {lines[-1]}" if lines else ""
            raise UserError(f"{path}{where}: {type(error).__name__}: {error}") from error
    return sys.modules[name]
