"""Program of thought: a reply's program runs in the sandbox, and its last line of output is the answer."""

import functools

from reasonray.core.errors import RunError, UserError
from reasonray.core.records import Outcome, Verdict
from reasonray.envs.code import NO_PROGRAM, extract_program
from reasonray.sandbox.checker import shorten
from reasonray.sandbox.client import PATIENCE, Sandbox

PROGRAM_SECONDS = 5.0


def printed_answer(reply: str, seconds: float = PROGRAM_SECONDS) -> str | Verdict:
    """The last line that a reply's program prints, or the verdict on a reply whose program gives none."""
    program = extract_program(reply, [])
    if not program:
        return NO_PROGRAM
    result = _sandbox().run(program, seconds)
    if result.limit:
        outcome = Outcome.TIMEOUT if result.limit == "time" else Outcome.WRONG
        return Verdict(0.0, outcome, f"The program broke the {result.limit} limit.")
    if result.exit_code:
        return Verdict(0.0, Outcome.WRONG, f"The program failed. {shorten(result.stderr.strip())}")
    last_line = result.stdout.strip().rpartition("\n")[2]
    return last_line or Verdict(0.0, Outcome.UNPARSED, "The program printed nothing.")


def open_sandbox() -> Sandbox:
    """A sandbox for a method's programs. Where there can be none, the job is refused."""
    try:
        return Sandbox(patience=PATIENCE)
    except RunError as error:
        reason = str(error).partition(" To give")[0]  # that advice is for the `code` environment
        raise UserError(f"method: {reason} Leave out the strategies that run programs") from None


def can_run_programs() -> bool:
    try:
        open_sandbox().close()
    except UserError:
        return False
    return True


_sandbox = functools.cache(open_sandbox)
