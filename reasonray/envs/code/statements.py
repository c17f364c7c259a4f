"""Brings tests in any style to plain statements, without `check(candidate)`, a main guard or imports of the program."""

import ast
import importlib.util
import re
import sys

from reasonray.envs.code.syntax import FUNCTION, bound, loaded, names_in, walk

# What tests call the module that they import the program from.
_PROGRAM_MODULE = re.compile(r"main|program|candidate|submission|answer|app|src|\w*solution\w*|(your|my)_\w+")


def inline_check(body: list[ast.stmt], entry_point: str) -> tuple[list[ast.stmt], str]:
    """Put the body of HumanEval's `check(candidate)` in the function's place, so that its asserts are separate tests.

    Returns the statements, and the expression that the candidate stands for, which is empty if there is none.
    """
    check = next((node for node in body if isinstance(node, ast.FunctionDef) and node.name == "check"), None)
    if not check or len(check.args.args) != 1:
        undefined = loaded(walk(body)) - bound(walk(body))
        if entry_point and "candidate" in undefined:
            return _substituted(body, "candidate", entry_point), entry_point
        return body, ""

    rest = [node for node in body if node is not check]
    calls = [node for node in rest if "check" in names_in(node)]
    match calls:
        case []:
            candidate = entry_point
        case [ast.Expr(ast.Call(ast.Name("check"), [ast.Name() | ast.Attribute() as argument]))]:
            assignments = [node for node in rest if isinstance(node, ast.Assign)]
            if names_in(argument) & bound(walk(assignments)):  # it is given a variable of the tests
                return body, ""
            candidate = ast.unparse(argument)
        case _:  # it is a helper that is given results
            return body, ""
    if not candidate:
        raise ValueError("nothing calls `check`; name the function that it tests in `entry_point`")

    rest = [node for node in rest if node not in calls]
    if any(isinstance(node, ast.Return) for node in _nodes_in_scope(check)):  # it must then stay a function
        call = ast.parse(f"check({candidate})").body
        return [*rest, check, *call], candidate
    parameter = check.args.args[0].arg
    return rest + _substituted(check.body, parameter, candidate), candidate


def _substituted(body: list[ast.stmt], variable: str, expression: str) -> list[ast.stmt]:
    class Substitute(ast.NodeTransformer):
        def visit_Name(self, name: ast.Name) -> ast.expr:
            return ast.parse(expression, mode="eval").body if name.id == variable else name

    return [Substitute().visit(node) for node in body]


def _nodes_in_scope(node: ast.AST) -> list[ast.AST]:
    """A node's descendants, apart from inner functions and what they hold."""
    children = [child for child in ast.iter_child_nodes(node) if not isinstance(child, FUNCTION)]
    return children + [inner for child in children for inner in _nodes_in_scope(child)]


def unguarded(body: list[ast.stmt]) -> list[ast.stmt]:
    """The statements that do something, with the body of `if __name__ == "__main__":` at the top level."""
    statements: list[ast.stmt] = []
    for node in body:
        if isinstance(node, ast.If) and "__name__" in names_in(node.test):
            statements += node.body
        else:
            statements.append(node)
    defined = {node.name for node in statements if isinstance(node, FUNCTION)}
    return [node for node in statements if not _is_idle(node, defined)]


def _is_idle(node: ast.stmt, defined: set[str]) -> bool:
    match node:
        case ast.Assert(ast.Constant(True)) | ast.Expr(ast.Constant() | ast.Name() | ast.List([])):
            return True
        case ast.Expr(ast.Call(ast.Name("main"))):  # unittest's
            return "main" not in defined
        case ast.Expr(ast.Call()):  # a framework's runner
            return bool(re.search(r"\b(unittest|pytest)\.main\(|TextTestRunner", ast.unparse(node)))
    return False


def drop_program_imports(body: list[ast.stmt], mentioned: set[str]) -> tuple[list[ast.stmt], set[str]]:
    """The statements without their imports of the program, and the names that those imported.

    `mentioned` holds the task's words. An unknown module counts as the program if one of them is imported from it.
    """
    dropper = _ImportDropper(mentioned)
    statements = [dropper.visit(node) for node in body]
    return [node for node in statements if not isinstance(node, ast.Pass)], dropper.names


class _ImportDropper(ast.NodeTransformer):
    """Replaces imports of the program with `pass`, and `solution.f` with `f`. Collects the imported `names`."""

    def __init__(self, mentioned: set[str]) -> None:
        self.names: set[str] = set()
        self._mentioned = mentioned
        self._modules: set[str] = set()

    def visit_Import(self, node: ast.Import) -> ast.stmt:
        programs = [alias for alias in node.names if _PROGRAM_MODULE.fullmatch(alias.name)]
        self._modules |= {alias.asname or alias.name for alias in programs}
        node.names = [alias for alias in node.names if alias not in programs]
        return node if node.names else ast.Pass()

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.stmt:
        if not self._is_from_program(node):
            return node
        self.names |= {alias.name for alias in node.names} - {"*"}
        renamed = [alias for alias in node.names if alias.asname]
        if not renamed:
            return ast.Pass()
        # `from solution import f as g` becomes `g = f`.
        targets = ", ".join(str(alias.asname) for alias in renamed)
        values = ", ".join(alias.name for alias in renamed)
        return ast.parse(f"{targets} = {values}").body[0]

    def _is_from_program(self, node: ast.ImportFrom) -> bool:
        package = (node.module or "").partition(".")[0]
        if package in sys.stdlib_module_names:
            return False
        is_relative = node.level > 0
        if is_relative or _PROGRAM_MODULE.fullmatch(package):
            return True
        task_mentions_one = any(alias.name in self._mentioned for alias in node.names)
        return task_mentions_one and not importlib.util.find_spec(package)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if isinstance(node.value, ast.Name) and node.value.id in self._modules:
            self.names.add(node.attr)
            return ast.Name(node.attr, node.ctx)
        return self.generic_visit(node)
