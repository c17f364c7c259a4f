"""Grades a reply to an exam question. Partial credit and the tolerance for numbers are JEEBench's."""

import re
from fractions import Fraction

from reasonray.core.records import Outcome, Verdict
from reasonray.envs.answers.option_letters import Options, chosen_letters
from reasonray.envs.math import final_number

# A reply that chooses some of the right options, and no wrong one, earns this for each.
_CREDIT_PER_OPTION = 0.25
_MAX_PARTIAL_CREDIT = 0.75


def grade_letters(gold: str, options: Options, response: str) -> Verdict:
    chosen = chosen_letters(response, options)
    if chosen is None:
        return Verdict(0.0, Outcome.UNPARSED, "No option was chosen. End with a letter in \\boxed{}.")
    given = "".join(chosen.parts)
    if chosen.hedged:
        return Verdict(0.0, Outcome.WRONG, f"The reply does not decide between {' and '.join(given)}.")
    if set(given) < set(gold):
        reward = min(_CREDIT_PER_OPTION * len(given), _MAX_PARTIAL_CREDIT)
        return Verdict(reward, Outcome.WRONG, f"{given} is only part of the answer.", given)
    return _verdict(given == gold, given)


def grade_number(gold: str | None, response: str) -> Verdict:
    number = final_number(response)
    if number is None:
        return Verdict(0.0, Outcome.UNPARSED, "No one final number was found.")
    is_right = bool(gold and abs(number - Fraction(gold)) <= Fraction(1, 10 ** decimal_places(gold)))
    return _verdict(is_right, f"{float(number):g}")


def decimal_places(gold: str) -> int:
    """The places that are marked: two, or enough for two significant digits of a number below 0.1."""
    small = re.fullmatch(r"[+-]?0*\.(?P<zeros>0+)[1-9]\d*", gold)
    return len(small["zeros"]) + 2 if small else 2


def _verdict(is_right: bool, given: str) -> Verdict:
    if is_right:
        return Verdict(1.0, Outcome.CORRECT, "The final answer is correct.", given)
    return Verdict(0.0, Outcome.WRONG, f"The final answer, {given}, is wrong.", given)
