"""Refuses tests that a right program would fail only because it runs in a process of its own."""

import ast

from reasonray.core.errors import Unusable
from reasonray.envs.code.syntax import bound, mention, walk

_LIBRARIES = {"pandas", "torch", "matplotlib"}  # their objects do not cross as data
_PATCHING = {"patch", "mock.patch", "monkeypatch", "mocker", "autouse"}
_STREAMS = {
    "capsys",
    "capfd",
    "caplog",
    "sys.stdin",
    "redirect_stdout",
    "redirect_stderr",
    "contextlib.redirect_stdout",
}
_FILES = {"tmp_path", "tmpdir", "tempfile", "open"}
_NEEDS_SAME_PROCESS = _LIBRARIES | _PATCHING | _STREAMS | _FILES | {"asyncio", "inspect"}


def check_separable(body: list[ast.stmt], program_names: set[str]) -> None:
    """Raises Unusable if the tests look into the program's process or share its files."""
    nodes = walk(body)
    used = {node.id for node in nodes if isinstance(node, ast.Name)} - bound(nodes) - program_names
    for node in nodes:
        match node:
            case ast.Attribute(owner, attribute, context):
                used.add(f"{mention(owner)}.{attribute}")
                if mention(owner) == "sys" and attribute == "stdout" and isinstance(context, ast.Store):
                    used.add("redirect_stdout")
            case ast.arg(name) if name not in ("patch", "open"):  # a parameter may ask for a fixture
                used.add(name)
            case ast.keyword("autouse"):
                used.add("autouse")
            case ast.alias(name) if name.partition(".")[0] in _LIBRARIES:
                used.add(name.partition(".")[0])
            case ast.Await():
                used.add("asyncio")
    if unusable := used & _NEEDS_SAME_PROCESS:
        raise Unusable(f"its tests use `{min(unusable)}`, which needs the program in the tests' own process")
