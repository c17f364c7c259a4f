"""Pickling what no worker can import: a notebook's or a script's functions, with all that they use."""

import hashlib
import inspect
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any

import cloudpickle

from reasonray.config.dependencies import is_library
from reasonray.core.errors import LIBRARY_FOLDERS, PLUGIN_MODULE

# What a function does, without the file and the lines where it stands.
_CODE_PARTS = (
    "co_code",
    "co_consts",
    "co_names",
    "co_varnames",
    "co_freevars",
    "co_argcount",
    "co_posonlyargcount",
    "co_kwonlyargcount",
    "co_exceptiontable",
)


def pickled(value: Any) -> bytes:
    with _own_modules_by_value():
        return _dump(_SendingPickler, value)


def content_digest(value: Any) -> str:
    """It changes with the code and with any value that the code uses, and not with the cell, the path or the process.

    The hash in `datasets` would not do: it takes in every loaded part of a package that is installed to be edited.
    """
    with _own_modules_by_value():
        return _digest(value).hex()[:32]


class _SendingPickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if reduced is NotImplemented:
            return reduced
        make, arguments, *rest = reduced
        if inspect.isfunction(value):
            _, module_globals, *_ = arguments
            if module_globals.get("__name__") == "__main__":  # or tracebacks would leave its lines out
                module_globals["__name__"] = f"{PLUGIN_MODULE}main"
        elif rest:
            # A class with a tracking id would be loaded into the user's own, whose methods would then keep old globals.
            *definition, _tracking_id, extra = arguments
            arguments = (*definition, None, extra)
        return make, arguments, *rest


class _ComparingPickler(_SendingPickler):
    """Writes equal things alike. What it writes cannot be loaded."""

    def persistent_id(self, value: Any) -> Any:
        if type(value) is str:  # a pickle shows whether two equal strings are one object
            return value.encode(errors="surrogatepass")
        if type(value) in (set, frozenset):  # their order differs from process to process
            return sorted(map(_digest, value))
        if isinstance(value, CodeType):
            return [getattr(value, part) for part in _CODE_PARTS]
        return None

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if reduced is NotImplemented or not inspect.isfunction(value):
            return reduced
        attributes, slots = reduced[2]
        slots.pop("_cloudpickle_submodules", None)  # those that happen to be loaded
        return dict, (), (value.__code__, attributes, slots)


def _digest(value: Any) -> bytes:
    return hashlib.sha256(_dump(_ComparingPickler, value)).digest()


def _dump(pickler: type[cloudpickle.Pickler], value: Any) -> bytes:
    stream = io.BytesIO()
    pickler(stream).dump(value)
    return stream.getvalue()


@contextmanager
def _own_modules_by_value() -> Iterator[None]:
    """A module beside a notebook is not on a worker's path, so its functions go whole and not by name."""
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [module for name, module in list(sys.modules.items()) if name not in registered and _is_own(name, module)]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _is_own(name: str, module: Any) -> bool:
    """Whether a loaded module is the user's Python file, and no installed one."""
    members = vars(module) if inspect.ismodule(module) else {}  # a lazy module would load what it is asked for
    file = str(members.get("__file__"))
    if members.get("__name__") != name or name == "__main__" or not file.endswith(".py"):
        return False
    is_installed = any(folder in file for folder in LIBRARY_FOLDERS)
    return not is_installed and not is_library(name.partition(".")[0])
