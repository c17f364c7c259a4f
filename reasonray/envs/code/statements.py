"""Brings tests in any style to plain statements: `check(candidate)`, imports of the solution, and loose asserts."""

import ast
import importlib.util
import re
import sys

from reasonray.core.errors import Unusable
from reasonray.envs.code.syntax import FUNCTION, bound, loaded, mention, names_in, walk

_PROGRAM_MODULE = re.compile(r"main|program|candidate|submission|answer|app|src|\w*solution\w*|(your|my)_\w+")
# These look into the program's process or share its files, and the tests run in another.
_SAME_PROCESS = {
    *("patch", "monkeypatch", "mocker", "capsys", "capfd", "caplog", "redirect_stdout", "redirect_stderr", "autouse"),
    *("tmp_path", "tmpdir", "tempfile", "open", "asyncio", "inspect", "pandas", "torch", "matplotlib"),
    *("sys.stdin", "mock.patch", "contextlib.redirect_stdout"),
}


def inline_check(body: list[ast.stmt], entry_point: str) -> tuple[list[ast.stmt], str]:
    """The statements with the body of `check(candidate)` in its place, and what the candidate is."""
    check = next((node for node in body if isinstance(node, ast.FunctionDef) and node.name == "check"), None)
    if not check or len(check.args.args) != 1:
        if entry_point and "candidate" in loaded(walk(body)) - bound(walk(body)):
            return _substituted(body, "candidate", entry_point), entry_point
        return body, ""
    rest = [node for node in body if node is not check]
    calls = [node for node in rest if "check" in names_in(node)]
    match calls:
        case []:
            candidate = entry_point
        case [ast.Expr(ast.Call(ast.Name("check"), [ast.Name() | ast.Attribute() as argument]))]:
            candidate = ast.unparse(argument)
            if names_in(argument) & bound(walk(node for node in rest if isinstance(node, ast.Assign))):
                return body, ""
        case _:  # a helper that is given results
            return body, ""
    if not candidate:
        raise ValueError("nothing calls `check`; name the function that it tests in `entry_point`")
    rest = [node for node in rest if node not in calls]
    if any(isinstance(node, ast.Return) for node in _own_nodes(check)):
        return [*rest, check, *ast.parse(f"check({candidate})").body], candidate
    return rest + _substituted(check.body, check.args.args[0].arg, candidate), candidate


def _substituted(body: list[ast.stmt], variable: str, expression: str) -> list[ast.stmt]:
    class Substitute(ast.NodeTransformer):
        def visit_Name(self, name: ast.Name) -> ast.expr:
            return ast.parse(expression, mode="eval").body if name.id == variable else name

    return [Substitute().visit(node) for node in body]


def _own_nodes(node: ast.AST) -> list[ast.AST]:
    """Those outside inner functions."""
    children = [child for child in ast.iter_child_nodes(node) if not isinstance(child, FUNCTION)]
    return children + [inner for child in children for inner in _own_nodes(child)]


def unguarded(body: list[ast.stmt]) -> list[ast.stmt]:
    """With the body of `if __name__ == "__main__":` at the top level, and without what checks nothing."""
    statements: list[ast.stmt] = []
    for node in body:
        guard = isinstance(node, ast.If) and "__name__" in names_in(node.test)
        statements += node.body if isinstance(node, ast.If) and guard else [node]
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


def drop_program_imports(body: list[ast.stmt], known: set[str]) -> tuple[list[ast.stmt], set[str]]:
    """The statements without their imports of the program, and the names that those took. It defines `known`."""
    dropper = _ImportDropper(known)
    statements = [dropper.visit(node) for node in body]
    return [node for node in statements if not isinstance(node, ast.Pass)], dropper.names


class _ImportDropper(ast.NodeTransformer):
    def __init__(self, known: set[str]) -> None:
        self.names: set[str] = set()
        self._known = known
        self._modules: set[str] = set()

    def visit_Import(self, node: ast.Import) -> ast.stmt:
        programs = [alias for alias in node.names if _PROGRAM_MODULE.fullmatch(alias.name)]
        self._modules |= {alias.asname or alias.name for alias in programs}
        node.names = [alias for alias in node.names if alias not in programs]
        return node if node.names else ast.Pass()

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.stmt:
        package = (node.module or "").partition(".")[0]
        names = {alias.name for alias in node.names}
        if package in sys.stdlib_module_names:
            return node
        by_name = node.level or _PROGRAM_MODULE.fullmatch(package)
        if not by_name and (not names & self._known or importlib.util.find_spec(package)):
            return node
        self.names |= names - {"*"}
        renamed = [alias for alias in node.names if alias.asname]
        if not renamed:
            return ast.Pass()
        targets = ", ".join(str(alias.asname) for alias in renamed)
        return ast.parse(f"{targets} = {', '.join(alias.name for alias in renamed)}").body[0]

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if isinstance(node.value, ast.Name) and node.value.id in self._modules:
            self.names.add(node.attr)
            return ast.Name(node.attr, node.ctx)
        return self.generic_visit(node)


def mend_asserts(body: list[ast.stmt]) -> None:
    """Make checks that cannot fail do what was meant, or refuse them where that is not clear."""
    for node in walk(body):
        match node:
            case ast.Assert(ast.Tuple([condition, message]), None) if _is_message(message):
                node.test = condition
                node.msg = message
            case ast.Assert(condition) if _is_always_true(condition):
                raise ValueError(f"`{_brief(node)}` is always true")
            case ast.Assert(ast.Call() as call, ast.expr() as message) if _is_value(message):
                meant = f"assert {ast.unparse(call)} == {ast.unparse(message)}"
                raise ValueError(f"`{_brief(node)}` compares nothing; write `{meant[:80]}`")
            case ast.Expr(ast.Compare()):
                raise ValueError(f"tests without `assert`, such as `{_brief(node)}`, check nothing")
            case ast.FunctionDef(name, _, [*_, ast.Return(ast.Compare() as condition)]) if name.startswith("test"):
                node.body[-1:] = [ast.Assert(condition, None), ast.Return(ast.Constant(True))]
            case ast.Try():
                _expose_asserts(node)


def _expose_asserts(block: ast.Try) -> None:
    """Where a handler would only print a failed assert, or pass over it."""
    for handler in block.handlers:
        catches = not handler.type or names_in(handler.type) & {"AssertionError", "Exception", "BaseException"}
        if not catches or not all(map(_does_nothing, handler.body)):
            continue
        match block.body:
            case [_, *_, ast.Assert(ast.Constant(False))]:  # the program is expected to raise before this
                block.orelse.insert(0, block.body.pop())
                return
            case statements if any(isinstance(node, ast.Assert) for node in walk(statements)):
                handler.body = [ast.Raise()]


def _does_nothing(node: ast.stmt) -> bool:
    match node:
        case ast.Pass() | ast.Continue() | ast.Expr(ast.Call(ast.Name("print"))):
            return True
    return False


def _is_always_true(condition: ast.expr) -> bool:
    match condition:
        case ast.Tuple([_, *_]) | ast.List([_, *_]) | ast.Set() | ast.GeneratorExp() | ast.Lambda():
            return True
        case ast.ListComp(ast.Compare()) | ast.JoinedStr():
            return True
        case ast.Constant(str(text)):
            return bool(text)
    return False


def _is_message(node: ast.expr) -> bool:
    return isinstance(node, ast.Name | ast.JoinedStr) or (_is_text(node) and not isinstance(node, ast.Compare))


def _is_text(node: ast.expr) -> bool:
    return any(isinstance(part, ast.Constant) and isinstance(part.value, str) for part in ast.walk(node))


def _is_value(node: ast.expr) -> bool:
    return not names_in(node) and not _is_text(node)


def _brief(node: ast.AST) -> str:
    return ast.unparse(node)[:80]


def check_separable(body: list[ast.stmt], program_names: set[str]) -> None:
    """Refuse tests that a right program would fail only because it runs in a process of its own."""
    nodes = walk(body)
    used = {node.id for node in nodes if isinstance(node, ast.Name)} - bound(nodes) - program_names
    for node in nodes:
        match node:
            case ast.Attribute(owner, attribute, context):
                used.add(f"{mention(owner)}.{attribute}")
                if mention(owner) == "sys" and attribute == "stdout" and isinstance(context, ast.Store):
                    used.add("redirect_stdout")
            case ast.arg(name) if name not in ("patch", "open"):
                used.add(name)
            case ast.keyword("autouse"):
                used.add("autouse")
            case ast.alias(name) if name.partition(".")[0] in ("pandas", "torch", "matplotlib"):
                used.add(name.partition(".")[0])
            case ast.Await():
                used.add("asyncio")
    if unusable := used & _SAME_PROCESS:
        raise Unusable(f"its tests use `{min(unusable)}`, which needs the program in the tests' own process")
