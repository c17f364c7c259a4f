"""Helpers over `ast`: parsing the source in data sets, and finding the names that it uses, defines and imports."""

import ast
import warnings
from collections.abc import Iterable

FUNCTION = ast.FunctionDef | ast.AsyncFunctionDef


def parse(source: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # of invalid escapes, which data sets are full of
        return ast.parse(source)


def parse_or_none(source: str) -> ast.Module | None:
    try:
        return parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def unparse(statements: Iterable[ast.stmt]) -> str:
    return ast.unparse(ast.fix_missing_locations(ast.Module(list(statements), [])))


def walk(roots: Iterable[ast.AST]) -> list[ast.AST]:
    return [node for root in roots for node in ast.walk(root)]


def mention(node: ast.AST) -> str:
    """The name of a variable or of an attribute. Empty for any other node."""
    return getattr(node, "id", "") or getattr(node, "attr", "")


def loaded(nodes: Iterable[ast.AST]) -> set[str]:
    """The variables that these nodes read."""
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}


def names_in(root: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(root) if isinstance(node, ast.Name)}


def bound(nodes: Iterable[ast.AST]) -> set[str]:
    """The variables, parameters, functions and classes that these nodes define."""
    names = set()
    for node in nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif not isinstance(node, ast.alias) and getattr(node, "name", None):
            names.add(node.name)  # type: ignore[attr-defined]
    return names


def imports(nodes: Iterable[ast.AST]) -> dict[str, str]:
    """Each imported name, with the statement that imports it."""
    statements = {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                name = alias.asname or alias.name.partition(".")[0]
                statements[name] = ast.unparse(node)
    return statements


def shows(question: str, code: str) -> bool:
    """Whether a question holds this code, whatever its spacing and quotes."""
    return _squeezed(code) in _squeezed(question)


def _squeezed(text: str) -> str:
    return "".join(text.replace('"', "'").split())
