"""The built-in `python` tool: a program runs in the sandbox, and what it prints is the result."""

from reasonray.envs.tools.running import ToolFailure
from reasonray.envs.tools.toolbox import Described
from reasonray.sandbox.client import PATIENCE, Sandbox

_TOOL = {
    "type": "function",
    "function": {
        "name": "python",
        "description": "Runs a Python program, and returns what it prints. Nothing is kept between calls.",
        "parameters": {
            "type": "object",
            "properties": {"code": {"type": "string", "description": "The program."}},
            "required": ["code"],
        },
    },
}
# Models that learnt from notebooks expect the value of a last expression to be shown. This runs inside the sandbox.
_AS_IN_A_NOTEBOOK = """import ast
tree = ast.parse({code!r}, "<program>")
last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
names = {{"__name__": "__main__"}}
exec(compile(tree, "<program>", "exec"), names)
value = last and eval(compile(ast.Expression(last.value), "<program>", "eval"), names)
if value is not None:
    print(value)
"""


class Python:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.described = Described(self._run, _TOOL, keeps_time=True)

    def start(self) -> None:
        self._sandbox = Sandbox(patience=PATIENCE)

    def _run(self, code: str) -> str:
        result = self._sandbox.run(_AS_IN_A_NOTEBOOK.format(code=code), self._seconds)
        if result.limit:
            raise ToolFailure(f"The program broke the {result.limit} limit.")
        if result.exit_code:
            raise ToolFailure(result.stderr.strip().rpartition("\n")[2] or "The program failed.")
        return result.stdout.strip() or "The program printed nothing."
