"""Repairs or refuses checks that cannot fail, such as `assert (f(2) == 6, "message")`."""

import ast

from reasonray.envs.code.syntax import names_in, walk


def mend_asserts(body: list[ast.stmt]) -> None:
    """Change such checks in place to do what was meant, or raise ValueError where that is not clear."""
    for node in walk(body):
        match node:
            # assert (f(2) == 6, "message")
            case ast.Assert(ast.Tuple([condition, message]), None) if _is_message(message):
                node.test = condition
                node.msg = message
            case ast.Assert(condition) if _is_always_true(condition):
                raise ValueError(f"`{_excerpt(node)}` is always true")
            # assert f(2), 6
            case ast.Assert(ast.Call() as call, ast.expr() as message) if _is_plain_value(message):
                meant = f"assert {ast.unparse(call)} == {ast.unparse(message)}"
                raise ValueError(f"`{_excerpt(node)}` compares nothing; write `{meant[:80]}`")
            # f(2) == 6
            case ast.Expr(ast.Compare()):
                raise ValueError(f"tests without `assert`, such as `{_excerpt(node)}`, check nothing")
            # def test_f(): return f(2) == 6
            case ast.FunctionDef(name, _, [*_, ast.Return(ast.Compare() as condition)]) if name.startswith("test"):
                node.body[-1:] = [ast.Assert(condition, None), ast.Return(ast.Constant(True))]
            case ast.Try():
                _expose_asserts(node)


def _expose_asserts(block: ast.Try) -> None:
    """Let a failed assert out of a `try` whose handler would only print it, or pass over it."""
    for handler in block.handlers:
        catches_asserts = not handler.type or names_in(handler.type) & {"AssertionError", "Exception", "BaseException"}
        if not catches_asserts or not all(map(_does_nothing, handler.body)):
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
    if isinstance(node, ast.Name | ast.JoinedStr):
        return True
    return _holds_text(node) and not isinstance(node, ast.Compare)


def _holds_text(node: ast.expr) -> bool:
    return any(isinstance(part, ast.Constant) and isinstance(part.value, str) for part in ast.walk(node))


def _is_plain_value(node: ast.expr) -> bool:
    return not names_in(node) and not _holds_text(node)


def _excerpt(node: ast.AST) -> str:
    return ast.unparse(node)[:80]
