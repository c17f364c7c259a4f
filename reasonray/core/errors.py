"""The failures that are shown as a message instead of a traceback, and the helpers that word such messages."""

import difflib
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import FrameType, TracebackType

PLUGIN_MODULE = "reasonray_plugin_"  # how the name begins that a user's file is imported under
LIBRARY_FOLDERS = ("site-packages", "dist-packages")

# The packages that hold built-in plug-ins, and the modules in them that only call a plug-in.
_BUILT_IN_PLUGINS = ("reasonray.envs.", "reasonray.methods.")
_PLUGIN_CALLERS = ("reasonray.envs.base", "reasonray.envs.reward", "reasonray.envs.runtime", "reasonray.methods.base")


class UserError(Exception):
    """A mistake in the job, the tasks or the command. The message names the file, row or key."""


class Unusable(ValueError):
    """A row that a published data set is known to hold, and that cannot be a task. It is left out, with a note."""


class Untrusted(UserError):
    """A run folder that someone else made names code, and the caller has not said that it may run."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.problem}. If you trust whoever made the folder, add --trust (in Python, trust=True)"


class DamagedFile(UserError):
    """A file of a run folder that is not as the run wrote it."""


class MissingFile(DamagedFile, FileNotFoundError):
    """A file of a run folder that the run wrote, and that is gone."""


class RunError(Exception):
    """A run had to stop. What it committed stands, and the same command resumes it."""


class MethodFailed(Exception):
    """A user's method raised in a worker. The message has the line, which a traceback would lose on its way back."""


class StorageError(RunError):
    """The run folder could not be read or written."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest valid one, or else all of them.

    The name itself is never offered: whatever was wrong, it was not the spelling.
    """
    others = [other for other in dict.fromkeys(valid) if other != name]
    if nearest := difflib.get_close_matches(name, others, n=1):
        return f"did you mean '{nearest[0]}'?"
    return f"choose from: {', '.join(others)}" if others else "there are none"


def first_line(error: BaseException) -> str:
    """The first line of an exception's message, or its type's name if it has no message."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__


def describe(error: BaseException) -> str:
    """An exception from a plug-in in one line, with the place in the plug-in that it came from."""
    summary = type(error).__name__
    if str(error).strip():
        summary += f": {first_line(error)}"
    place = raised_at(error)
    return f"{summary} ({place})" if place else summary


def raised_at(error: BaseException) -> str | None:
    """The file and the last line of the plug-in that an exception passed through, and not of a library below it."""
    steps = list(traceback.walk_tb(_from_plugin(error)))
    if not steps:
        return None
    plugin_package = _package(steps[0][0])
    places = [
        f"{frame.f_code.co_filename}, line {line}"
        for frame, line in steps
        if _package(frame) == plugin_package or not _is_library(frame)
    ]
    return places[-1]


def plugin_traceback(error: BaseException) -> str:
    """An exception's traceback from the plug-in's first frame on, without the frames that called the plug-in.

    An error that arose outside the plug-in, such as the refusal of what it returned, has no frames.
    """
    if isinstance(error, UserError):
        return str(error)
    return "".join(traceback.format_exception(type(error), error, _from_plugin(error)))


def is_from_users_file(error: BaseException) -> bool:
    """Whether an exception passed through a file that the job names as `path.py:name`."""
    return any(_module(frame).startswith(PLUGIN_MODULE) for frame, _ in traceback.walk_tb(error.__traceback__))


def _from_plugin(error: BaseException) -> TracebackType | None:
    """The traceback from the first frame of the user's file, or else from the first that does more than call."""
    in_users_file = is_from_users_file(error)
    entry = error.__traceback__
    while entry:
        frame = entry.tb_frame
        is_caller = _is_library(frame) if in_users_file else _only_calls(frame)
        if not is_caller:
            break
        entry = entry.tb_next
    return entry


def _only_calls(frame: FrameType) -> bool:
    """Whether a frame is Python's own, or that of a part of this package that is no built-in plug-in."""
    if _package(frame) == "reasonray":
        return _module(frame).startswith(_PLUGIN_CALLERS) or not _module(frame).startswith(_BUILT_IN_PLUGINS)
    return _package(frame) in sys.stdlib_module_names


def _is_library(frame: FrameType) -> bool:
    """Whether a frame is Python's, this package's, an installed package's, or that of the command's own script."""
    if _module(frame).startswith(PLUGIN_MODULE):
        return False
    if _package(frame) in ("reasonray", "__main__") or _package(frame) in sys.stdlib_module_names:
        return True
    return any(folder in LIBRARY_FOLDERS for folder in Path(frame.f_code.co_filename).parts)


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def _package(frame: FrameType) -> str:
    return _module(frame).partition(".")[0]
