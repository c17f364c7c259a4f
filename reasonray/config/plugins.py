"""Building an environment or a method from its name in a job."""

import base64
import importlib.util
import inspect
import json
import pkgutil
import sys
import tempfile
import traceback
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from reasonray.config.imports import beside, data_of, is_library, modules_of
from reasonray.config.load import split_plugin
from reasonray.config.schema import Plugin
from reasonray.config.secrets import is_secret, require_secrets
from reasonray.core.errors import UserError, describe, suggest
from reasonray.core.records import digest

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
MOST_SENT_BYTES = 2**24  # a larger data file is not sent to workers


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
    require_secrets(kind, plugin)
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
                shown = "..." if is_secret(name, value) else value
                raise UserError(f"{kind}.{name}{_problem(error, shown)}") from None
    return options


def _problem(error: ValidationError, value: Any) -> str:
    first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    if not (first["loc"] and isinstance(first["loc"][0], int)):
        return f": {first['msg']}, not {value!r}"
    return "".join(f".{part}" for part in first["loc"]) + f": {first['msg'].removeprefix('Value error, ')}"


def files(plugin: Plugin) -> dict[str, Path]:
    """A user's file and what it needs from beside it, by their paths below its folder. Empty for any other plug-in."""
    file, _ = split_plugin(plugin.name)
    if not file:
        return {}
    modules = modules_of(Path(file), beside(Path(file)))
    return modules | {name: path for name, path in data_of(modules).items() if path.stat().st_size <= MOST_SENT_BYTES}


def source(plugin: Plugin) -> bytes:
    """Its `files`, to send to workers; nothing for a built-in or an entry point."""
    contents = {name: base64.b64encode(path.read_bytes()).decode() for name, path in files(plugin).items()}
    return json.dumps(contents).encode() if contents else b""


def receive(plugin: Plugin, sent: bytes) -> Plugin:
    """The plug-in on a worker, whose node may lack the driver's files, or hold edited ones."""
    if not sent:
        return plugin
    file, attribute = split_plugin(plugin.name)
    contents = {name: base64.b64decode(text) for name, text in json.loads(sent).items()}
    if all(_holds(Path(file).parent / name, content) for name, content in contents.items()):
        return plugin
    folder = Path(tempfile.mkdtemp(prefix="reasonray-"))
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return plugin.model_copy(update={"name": f"{folder / Path(file).name}:{attribute}"})


def _holds(path: Path, content: bytes) -> bool:
    """A file that has only grown is one that the plug-in keeps notes in."""
    if not path.is_file():
        return False
    return path.read_bytes() == content if path.suffix == ".py" else path.read_bytes().startswith(content)


def entry_point(kind: Kind, name: str) -> EntryPoint | None:
    """What an installed package offers under this name, unless the name is built in or a file's."""
    if name in BUILT_IN[kind] or split_plugin(name)[0]:
        return None
    return next(iter(entry_points(group=f"reasonray.{kind}s", name=name)), None)


def find(kind: Kind, name: str) -> Any:
    """The class or function that a name stands for."""
    if name in BUILT_IN[kind]:
        return pkgutil.resolve_name(BUILT_IN[kind][name])
    file, attribute = split_plugin(name)
    if not file:
        if not (installed := entry_point(kind, name)):
            known = [*BUILT_IN[kind], *sorted(entry_points(group=f"reasonray.{kind}s").names), "path.py:name"]
            raise UserError(f"unknown {kind} '{name}'; {suggest(name, known)}")
        try:
            return installed.load()
        except Exception as error:
            raise UserError(f"{kind}: loading {installed.value} raised {describe(error)}") from error
    module = _import(Path(file))
    if not hasattr(module, attribute):
        own = [name for name, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise UserError(f"{file} has no '{attribute}'; {suggest(attribute, own)}")
    return getattr(module, attribute)


class _Helpers:
    """Imports the modules that lie beside plug-ins. Only those that are sent to workers, so no other file can
    take a library's place, or work on the driver alone.
    """

    def __init__(self) -> None:
        self._offered: dict[str, tuple[Path, str]] = {}  # by top-level name, the folder and a digest of the source

    def offer(self, plugin: Path, modules: Mapping[str, Path]) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        helpers = {name: path for name, path in modules.items() if path != plugin}
        offer = (plugin.parent, _digest(helpers))
        tops = {name.partition("/")[0].removesuffix(".py") for name in helpers}
        for top in (top for top in tops if not is_library(top)):  # `from .types import x` is no offer of `types`
            if self._offered.get(top, offer) != offer:  # it was edited, or another plug-in has one of that name
                for loaded in [name for name in sys.modules if name.partition(".")[0] == top]:
                    del sys.modules[loaded]
            self._offered[top] = offer
        importlib.invalidate_caches()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [str(self._offered[name][0])]) if name in self._offered else None


_HELPERS = _Helpers()


def _digest(modules: Mapping[str, Path]) -> str:
    return digest({name: path.read_bytes().hex() for name, path in modules.items()})


def _import(path: Path) -> ModuleType:
    if not path.is_file():
        raise UserError(f"{path}: no such file")
    modules = modules_of(path, beside(path))
    _HELPERS.offer(path, modules)
    # Named by content, so that every process that loads the file can unpickle its functions.
    name = f"reasonray_plugin_{_digest(modules)}"
    if name not in sys.modules:
        # As a package, so that `from .helper import x` works too.
        spec = importlib.util.spec_from_file_location(name, path, submodule_search_locations=[str(path.parent)])
        if spec is None or spec.loader is None:
            raise UserError(f"{path}: not a Python file")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except Exception as error:
            del sys.modules[name]
            frames = [f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename) in modules.values()]
            where = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else path
            raise UserError(f"{where}: {type(error).__name__}: {error}") from error
    return sys.modules[name]
