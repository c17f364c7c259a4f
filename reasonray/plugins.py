"""Building an environment or a method from its name in a job."""

import importlib
import importlib.util
import inspect
import sys
import tempfile
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from reasonray.config.schema import Plugin
from reasonray.errors import UserError, suggest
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
    },
    "method": {"rest": "reasonray.methods.rest:Rest"},
}
NEEDS: dict[Kind, tuple[str, ...]] = {"env": ("prepare", "start", "open"), "method": ("roles", "round")}


def build(kind: Kind, plugin: Plugin) -> Any:
    factory = _find(kind, plugin.name)
    parameters = inspect.signature(factory, eval_str=True).parameters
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
                raise UserError(f"{kind}.{name}: {error.errors()[0]['msg']}, not {value!r}") from None
    try:
        built = factory(**options)
    except (TypeError, ValueError) as error:
        raise UserError(f"{kind}: {plugin.name}: {error}") from None
    if missing := [name for name in NEEDS[kind] if not hasattr(built, name)]:
        raise UserError(f"{kind}: {plugin.name} has no `{missing[0]}`; see docs/extending.md")
    return built


def source(plugin: Plugin) -> bytes:
    """A user's file, to send to workers; nothing for a built-in."""
    file, colon, _ = plugin.name.rpartition(":")
    return Path(file).read_bytes() if colon else b""


def receive(plugin: Plugin, text: bytes) -> Plugin:
    """The plug-in on a worker, whose node may lack the driver's file, or hold an edited one."""
    file, _, name = plugin.name.rpartition(":")
    if not text or (Path(file).is_file() and Path(file).read_bytes() == text):
        return plugin
    (copy := Path(tempfile.mkdtemp(prefix="reasonray-"), Path(file).name)).write_bytes(text)
    return plugin.model_copy(update={"name": f"{copy}:{name}"})


def source_digest(plugin: Plugin) -> str:
    """What a resumed run compares: a file's contents, wherever it lies now."""
    file, colon, name = plugin.name.rpartition(":")
    return f"{name}:{digest(Path(file).read_bytes().hex())}" if colon else name


def _find(kind: Kind, name: str) -> Any:
    if name in BUILT_IN[kind]:
        module_name, _, attribute = BUILT_IN[kind][name].partition(":")
        return getattr(importlib.import_module(module_name), attribute)
    file, colon, attribute = name.rpartition(":")
    if not colon:
        raise UserError(f"unknown {kind} '{name}'; {suggest(name, [*BUILT_IN[kind], 'path.py:Class'])}")
    module = _import(Path(file))
    if not hasattr(module, attribute):
        classes = [name for name, value in vars(module).items() if inspect.isclass(value)]
        raise UserError(f"{file} has no '{attribute}'; {suggest(attribute, classes)}")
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
