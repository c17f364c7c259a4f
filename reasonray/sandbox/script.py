"""Running source text inside the sandbox, and saying briefly how it failed."""

import sys
import traceback
from types import ModuleType

_sources: dict[str, str] = {}  # by the file name that their frames carry


def new_module(name: str) -> ModuleType:
    sys.modules[name] = ModuleType(name)
    return sys.modules[name]


def execute(source: str, module: ModuleType) -> None:
    _sources[file := f"<program {len(_sources)}>"] = source
    exec(compile(source, file, "exec"), vars(module))


def describe(error: BaseException) -> str:
    """The exception, and the last line of the program that it passed through."""
    if isinstance(error, SyntaxError) and error.text:
        return f"{type(error).__name__}: {error.msg} (at `{error.text.strip()}`)"
    text, where = traceback.format_exception_only(error)[-1].strip(), ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if source := _sources.get(frame.f_code.co_filename):
            where = "".join(source.split("\n")[line - 1 : line]).strip()
        elif frame.f_code is execute.__code__:
            where = ""  # the lines so far only led to the program
    return f"{text} (at `{where}`)" if where else text
