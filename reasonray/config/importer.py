"""Imports a user's Python file by its path, and lets it import the modules that lie beside it."""

import importlib.util
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from reasonray.config.dependencies import beside, is_library, modules_of
from reasonray.core.errors import PLUGIN_MODULE, UserError, first_line, raised_at
from reasonray.core.records import digest


def import_file(path: Path) -> ModuleType:
    """The file's module. It is run again only if it, or a module beside it that it imports, has changed."""
    if not path.is_file():
        raise UserError(f"{path}: no such file")
    modules = modules_of(path, beside(path))
    _HELPER_FINDER.offer(path, modules)
    # Named by content, so that every process that loads the file can unpickle its functions.
    name = f"{PLUGIN_MODULE}{_digest(modules)}"
    if name in sys.modules:
        return sys.modules[name]

    # As a package, so that `from .helper import x` works too.
    spec = importlib.util.spec_from_file_location(name, path, submodule_search_locations=[str(path.parent)])
    if spec is None or spec.loader is None:
        raise UserError(f"{path}: not a Python file")
    sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(sys.modules[name])
    except Exception as error:
        del sys.modules[name]
        raise UserError(_explain(path, error)) from error
    except SystemExit as error:
        del sys.modules[name]
        advice = 'put what it does as a script under `if __name__ == "__main__":`'
        raise UserError(f"{raised_at(error) or path}: the file exits when it is imported; {advice}") from error
    return sys.modules[name]


def _explain(path: Path, error: Exception) -> str:
    if isinstance(error, SyntaxError) and error.filename and error.lineno:  # no frame of that file has run
        return f"{error.filename}, line {error.lineno}: {type(error).__name__}: {error.msg}"
    reason = str(error) or first_line(error)
    if isinstance(error, ModuleNotFoundError):
        reason += "; install its package, and list that under `pip` for a cluster"
    return f"{raised_at(error) or path}: {type(error).__name__}: {reason}"


def _digest(modules: Mapping[str, Path]) -> str:
    return digest({name: path.read_bytes().hex() for name, path in modules.items()})


class _Offer(NamedTuple):
    folder: Path
    source_digest: str


class _HelperFinder:
    """An import hook for the modules that lie beside plug-ins.

    Unlike an entry in `sys.path`, it finds only those that are sent to workers. So no other file in the folder can
    take a library's place, or work on the driver alone.
    """

    def __init__(self) -> None:
        self._offers: dict[str, _Offer] = {}  # by top-level module name

    def offer(self, plugin_file: Path, modules: Mapping[str, Path]) -> None:
        """Makes these modules of a plug-in importable."""
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        helpers = {name: path for name, path in modules.items() if path != plugin_file}
        offer = _Offer(plugin_file.parent, _digest(helpers))
        for top_level in {name.partition("/")[0].removesuffix(".py") for name in helpers}:
            if is_library(top_level):  # `from .types import x` is no offer of `types`
                continue
            if self._offers.get(top_level, offer) != offer:  # it was edited, or another plug-in has one of that name
                _forget(top_level)
            self._offers[top_level] = offer
        importlib.invalidate_caches()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._offers:
            return None
        return PathFinder.find_spec(name, [str(self._offers[name].folder)])


def _forget(top_level: str) -> None:
    """Drops a module and its submodules, so that the next import runs them again."""
    for name in list(sys.modules):
        if name.partition(".")[0] == top_level:
            del sys.modules[name]


_HELPER_FINDER = _HelperFinder()
