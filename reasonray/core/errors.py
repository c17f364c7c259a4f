"""The failures that are shown as a message instead of a traceback."""

import difflib
import traceback
from collections.abc import Iterable


class UserError(Exception):
    """A mistake in the job, the tasks or the command. The message names the file, row or key."""


class Unusable(ValueError):
    """A row that a published data set is known to hold, and that cannot be a task. It is left out, with a note."""


class DamagedFile(UserError):
    """A file of a run folder that is no longer as the run wrote it."""


class MissingFile(DamagedFile, FileNotFoundError):
    pass


class RunError(Exception):
    """A run had to stop. What it committed stands, and the same command resumes it."""


class StorageError(RunError):
    pass


def suggest(name: str, valid: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest valid one, or else all of them."""
    valid = list(valid)
    if nearest := difflib.get_close_matches(name, valid, n=1):
        return f"did you mean '{nearest[0]}'?"
    return f"choose from: {', '.join(valid)}" if valid else "there are none"


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def describe(error: BaseException) -> str:
    """An exception from a user's code, with the line that raised it."""
    frames = traceback.extract_tb(error.__traceback__)
    where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {first_line(error)}{where}"
