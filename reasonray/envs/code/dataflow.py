"""Traces what the tests compare: the sides of each check, and which of the program's names each side comes from."""

import ast
from collections.abc import Iterator

from reasonray.envs.code.syntax import bound, mention, names_in, walk

Origins = dict[str, set[str]]  # for a name in the tests, the program's names that its value comes from


def trace_origins(nodes: list[ast.AST], names: set[str]) -> Origins:
    """The origins of the program's `names`, and of each variable that is computed from them."""
    origins = {name: {name} for name in names}
    for node in nodes:
        if not (isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr) and node.value):
            continue
        if reached := origins_of(node.value, origins):
            targets = bound(ast.walk(node)) - bound(ast.walk(node.value))
            for target in targets:
                origins.setdefault(target, set()).update(reached)
    return origins


def origins_of(expression: ast.expr, origins: Origins) -> set[str]:
    """The program's names that an expression's value comes from."""
    return {origin for name in names_in(expression) for origin in origins.get(name, ())}


def compared_sides(nodes: list[ast.AST]) -> Iterator[list[ast.expr]]:
    """The sides of each thing that is asserted. `x == True` has the one side `x`."""
    for node in nodes:
        if isinstance(node, ast.Assert):
            yield from _sides(node.test)
        elif isinstance(node, ast.Call):
            function = mention(node.func)
            if function in ("assertTrue", "assertFalse") and node.args:
                yield from _sides(node.args[0])
            elif function.startswith("assert") and len(node.args) > 1:
                yield node.args[:2]


def _sides(condition: ast.expr) -> Iterator[list[ast.expr]]:
    match condition:
        case ast.BoolOp(_, parts):
            for part in parts:
                yield from _sides(part)
        case ast.UnaryOp(ast.Not(), inner) | ast.Compare(inner, [_], [ast.Constant(bool())]):
            yield from _sides(inner)
        case ast.Call(ast.Name("all" | "any"), [ast.GeneratorExp(inner) | ast.ListComp(inner)]):
            yield from _sides(inner)
        case ast.Compare(_, [ast.Is() | ast.IsNot() | ast.NotIn()]):
            pass  # these hold no expected value
        case ast.Compare(left, _, rights):
            yield [left, *rights]
        case _:
            yield [condition]


def expects_from_arguments(body: list[ast.stmt], names: set[str]) -> bool:
    """Whether results are compared with values computed from the arguments, which are never checked themselves.

    Such tests must not see changed arguments: `xs.clear(); return []` would pass `f(xs) == sorted(xs)`.
    """
    nodes = walk(body)
    results = set(trace_origins(nodes, names))
    arguments = _argument_variables(nodes, results)
    expects = False
    for sides in compared_sides(nodes):
        names_by_side = [set(map(mention, ast.walk(side))) for side in sides]
        has_side_of_arguments = any(side & arguments and not side & results for side in names_by_side)
        if not has_side_of_arguments:
            continue
        has_constant_side = any(not side & (arguments | results) for side in names_by_side)
        has_result_side = any(side & results for side in names_by_side)
        if has_constant_side or not has_result_side:  # this checks an argument itself, as after an in-place sort
            return False
        expects = True
    return expects


def _argument_variables(nodes: list[ast.AST], results: set[str]) -> set[str]:
    """The tests' variables and attributes that are passed to the program."""
    calls = [node for node in nodes if isinstance(node, ast.Call) and names_in(node.func) & results]
    passed = [argument for call in calls for argument in [*call.args, *call.keywords]]
    passed_names = {name for argument in passed for name in names_in(argument)}
    variables = (passed_names & bound(nodes)) - results - {"self"}
    attributes = {argument.attr for argument in passed if isinstance(argument, ast.Attribute)}
    return variables | attributes
