"""Grades a Countdown reply, which is either a search trace or an ordinary reply with arithmetic in it."""

from reasonray.core.records import Outcome, Verdict
from reasonray.envs.countdown import compact, reading, trace
from reasonray.envs.countdown.puzzle import Puzzle
from reasonray.envs.countdown.replay import WrongSolution, check_solution


def grade(puzzle: Puzzle, reply: str) -> Verdict:
    """Each solution that a reply offers must be right."""
    try:
        for steps in _offered_solutions(reply, puzzle):
            check_solution(steps, puzzle)
    except WrongSolution as error:
        return Verdict(0.0, Outcome.WRONG, str(error))
    except ValueError as error:
        return Verdict(0.0, Outcome.UNPARSED, f"No answer could be read: {error}.")
    return Verdict(1.0, Outcome.CORRECT, "The target is reached.")


def _offered_solutions(reply: str, puzzle: Puzzle) -> list[list[str]]:
    is_compact = reply.partition("\n")[0] == compact.FIRST_LINE
    path = compact.claimed_path(reply) if is_compact else trace.claimed_path(reply)
    if path is not None:
        return [path]
    if is_compact or trace.STATE in reply:
        raise WrongSolution("The search ended without reaching the goal.")
    return reading.offered_solutions(reply, puzzle)
