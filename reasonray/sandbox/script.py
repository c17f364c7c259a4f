"""Running source text inside the sandbox, and saying briefly how it failed."""

import sys
import traceback
from types import ModuleType

_sources: dict[str, str] = {}  # by the file name that their frames carry


def new_module(name: str) -> ModuleType:
    sys.modules[name] = ModuleType(name)
    return sys.modules[name]


def execute(source: str, module: ModuleType) -> None:
    """Run source text in a module, and remember it so that `describe` can quote its lines."""
    filename = f"<program {len(_sources)}>"
    _sources[filename] = source
    exec(compile(source, filename, "exec"), vars(module))


def describe(error: BaseException) -> str:
    """The exception, and the last line of the program that it passed through."""
    if isinstance(error, SyntaxError) and error.text:
        return f"{type(error).__name__}: {error.msg} (at `{error.text.strip()}`)"
    message = traceback.format_exception_only(error)[-1].strip()
    last_line = ""
    for frame, line_number in traceback.walk_tb(error.__traceback__):
        if source := _sources.get(frame.f_code.co_filename):
            lines = source.split("\n")
            last_line = "".join(lines[line_number - 1 : line_number]).strip()  # empty if there is no such line
        elif frame.f_code is execute.__code__:
            last_line = ""  # the lines so far only led to the program
    return f"{message} (at `{last_line}`)" if last_line else message
