"""The user's own files that a plug-in needs, found by reading its source. Nothing here runs it."""

import ast
import importlib.util
import re
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache
from importlib.machinery import PathFinder
from pathlib import Path

from reasonray.core.errors import LIBRARY_FOLDERS

# Given a top-level module's name, the folder that holds it, or None if it is not the user's.
Locate = Callable[[str], Path | None]

_PLAIN_NAME = re.compile(r"\w[\w .()+-]{0,100}")  # of a file or folder that is neither hidden nor `..`


def is_library(name: str) -> bool:
    """Whether a top-level module is Python's or an installed one. A file of that name never takes its place."""
    if name in sys.stdlib_module_names or name == "reasonray":
        return True
    library_folders = [entry for entry in sys.path if Path(entry).name in LIBRARY_FOLDERS]
    spec = PathFinder.find_spec(name, library_folders)
    return spec is not None and spec.origin is not None


def beside(file: Path) -> Locate:
    """Looks for the user's modules in the file's own folder."""
    return lambda name: None if is_library(name) else file.parent


def anywhere(file: Path) -> Locate:
    """Looks beside the file, or else where Python finds it, as for a package that is installed to be edited."""

    def locate(name: str) -> Path | None:
        if is_library(name):
            return None
        if (file.parent / f"{name}.py").is_file() or (file.parent / name / "__init__.py").is_file():
            return file.parent
        return folder_of(name) or file.parent

    return locate


def folder_of(name: str) -> Path | None:
    """The folder from which Python imports a top-level module."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    if spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations))).parent
    return Path(spec.origin).parent if spec.origin and spec.has_location else None


def modules_of(file: Path, locate: Locate, name: str | None = None) -> dict[str, Path]:
    """A file and all that it imports, directly or not, by their paths below the folder that they are imported from."""
    found = {name or file.name: file}
    waiting = list(found)
    while waiting:
        importer = waiting.pop()
        package = importer.split("/")[:-1]
        for level, parts in _imports_of(found[importer].read_bytes()):
            root: Path | None
            if level:  # `from . import x` is read from the importer's own place
                parts = package[: max(0, len(package) - level + 1)] + parts
                root = found[importer].parents[len(package)]
            else:
                root = locate(parts[0])
            if root is None:
                continue
            for relative in module_files(parts):
                if relative not in found and (root / relative).is_file():
                    found[relative] = root / relative
                    waiting.append(relative)
    return found


def data_of(modules: dict[str, Path]) -> dict[str, Path]:
    """The files that modules name relative to themselves, as in `Path(__file__).with_name("answers.json")`."""
    found = {}
    for name, module in modules.items():
        for relative in _paths_relative_to_module(module):
            # Hidden files hold credentials, and what lies above the folder is not beside the module.
            is_plain = all(_PLAIN_NAME.fullmatch(part) for part in relative.split("/"))
            if is_plain and (module.parent / relative).is_file():
                found[Path(name).parent.joinpath(relative).as_posix()] = module.parent / relative
    return {name: file for name, file in found.items() if name not in modules}


def module_files(parts: list[str]) -> Iterator[str]:
    """The files that importing a dotted name may run."""
    for end in range(1, len(parts) + 1):
        yield "/".join(parts[:end]) + ".py"
        yield "/".join(parts[:end]) + "/__init__.py"


@lru_cache(maxsize=256)  # a run asks about each file several times
def _imports_of(source: bytes) -> list[tuple[int, list[str]]]:
    return list(_imports(_parse(source)))


def _imports(tree: ast.AST) -> Iterator[tuple[int, list[str]]]:
    """Each import's number of leading dots, and its dotted name. Those inside functions count too."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                yield from ((0, alias.name.split(".")) for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                parent = module.split(".") if module else []
                yield from ((level, [*parent, alias.name]) for alias in names)
            case ast.Call(
                func=ast.Attribute(attr="import_module") | ast.Name(id="import_module" | "__import__"),
                args=[ast.Constant(value=str(name)), *_],
            ) if all(part.isidentifier() for part in name.split(".")):
                yield 0, name.split(".")


def _paths_relative_to_module(file: Path) -> Iterator[str]:
    """The text in each expression that uses `__file__`, or a variable that was made from it."""
    source = file.read_bytes()
    if b"__file__" not in source:  # as for most modules, and the search is slow
        return
    tree = _parse(source)
    anchors = {"__file__"}

    def anchored(node: ast.AST) -> bool:
        return any(isinstance(part, ast.Name) and part.id in anchors for part in ast.walk(node))

    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and anchored(node.value):
            anchors |= {target.id for target in node.targets if isinstance(target, ast.Name)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Call | ast.BinOp) and anchored(node):
            constants = [part for part in ast.walk(node) if isinstance(part, ast.Constant)]
            constants.sort(key=lambda constant: (constant.lineno, constant.col_offset))
            yield "/".join(constant.value for constant in constants if isinstance(constant.value, str))


def _parse(source: bytes) -> ast.AST:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):  # importing it will say so, with the line
        return ast.Module([], [])
