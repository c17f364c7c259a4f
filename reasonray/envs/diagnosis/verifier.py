"""The prompts of a verifier, and how its diagnosis is written and read. The headings are MR-GSM8K's.

A verifier marks a solution and explains its first error. A judge then says whether that explanation is right.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from reasonray.core.records import Message
from reasonray.models.reasoning import final_answer

# The error classes, by the numbers that a verifier writes: four types of error, four positions, and no error.
CONCEPT = 1
CALCULATION = 2
PROCEDURE = 3
MISREAD = 4
FIRST_STEP = 5
FIRST_HALF = 6
SECOND_HALF = 7
LAST_STEP = 8
SOUND = 9

TYPES = {
    CONCEPT: "a concept is misunderstood or misapplied",
    CALCULATION: "a calculation slips",
    PROCEDURE: "the procedure is followed wrongly",
    MISREAD: "the question is misunderstood",
}
POSITIONS = {FIRST_STEP, FIRST_HALF, SECOND_HALF, LAST_STEP}

_TYPES_LISTED = "; ".join(f"{number}: {meaning}" for number, meaning in TYPES.items())
SYSTEM = f"""You mark a solution as a careful teacher would. Its first error is the first step that leaves the path to \
the right answer. A step that is only needless is no error. Reply in five parts, each on a new line after its heading.
"Step-by-step Evaluation:" takes your check of each step in turn.
"Final Judgement:" takes one word, correct or wrong.
"First Error Step:" takes that step's number, or N/A.
"Error Classes:" takes the numbers of all that apply. {_TYPES_LISTED}; \
5: the error is in the first step; 6: in the first half; 7: in the second half; 8: in the last step; 9: there is none.
"Error Analysis:" takes what is wrong in that step, or N/A."""

_MARKUP = r"[\s*_`\"'\[\]()<>#-]{0,12}"  # Markdown, brackets and bullets around a heading or a value
_STEP_NUMBER = re.compile(rf"(?:step{_MARKUP})?(\d{{1,4}})(?!\.?\d)", re.IGNORECASE)  # "3" or "Step 3", not "2.5"
_MAX_STEP = 9999  # the highest that _STEP_NUMBER reads
# "wrong", "incorrect", "isn't correct", "not entirely correct" or "partly correct"
_WRONG = re.compile(r"\b(?:wrong|incorrect|(?:not|\w+n't|partially|partly)\W+(?:\w+ly\s+|quite\s+)?correct)\b", re.I)
_CORRECT = re.compile(r"\bcorrect\b", re.IGNORECASE)
_NEGATION = re.compile(r"\b(?:not|nothing|no|neither)\b", re.IGNORECASE)
_FIRST_CLAUSE = r"[^\n.,;(]*"
_REST_OF_REPLY = r"[\s\S]*"


@dataclass(frozen=True)
class Diagnosis:
    """The marking of one solution. `str` gives it as a verifier should write it."""

    correct: bool | None  # None: the reply has no verdict, which is never a pass
    step: int | None = None  # the first wrong one, from 1
    classes: frozenset[int] = frozenset()
    reason: str = ""
    checks: str = ""  # the evaluation that leads up to the verdict

    def __str__(self) -> str:
        return (
            f"Step-by-step Evaluation: {self.checks or self.reason or 'Every step holds.'}\n"
            f"Final Judgement: {'correct' if self.correct else 'wrong'}\n"
            f"First Error Step: {self.step or 'N/A'}\n"
            f"Error Classes: {', '.join(map(str, sorted(self.classes))) or 'N/A'}\n"
            f"Error Analysis: {self.reason or 'N/A'}"
        )


def split_steps(solution: str) -> list[str]:
    """Each line that is not blank is a step."""
    return [line.rstrip() for line in solution.splitlines() if line.strip()]


def numbered(steps: Sequence[str]) -> list[str]:
    return [f"Step {number}: {step}" for number, step in enumerate(steps, 1)]


def asking(question: str, steps: Sequence[str]) -> list[Message]:
    """The prompt that asks a verifier to mark a solution. The steps have their numbers already."""
    return [Message(role="system", content=SYSTEM), Message(role="user", content="\n".join([question, "", *steps]))]


def position(step: int, steps: int) -> int:
    """The position class of an error in this step, of a solution that has so many."""
    if step == 1:
        return FIRST_STEP
    if step >= steps:
        return LAST_STEP
    return FIRST_HALF if 2 * step <= steps else SECOND_HALF


def read(reply: str, steps: int = 0) -> Diagnosis:
    """The diagnosis in a verifier's reply. Given the number of `steps`, a missing position class is filled in."""
    reply = final_answer(reply) or ""
    correct = decision(reply, "Final Judge?ment")
    if correct is None:
        return Diagnosis(None)
    if correct:
        return Diagnosis(True, classes=frozenset({SOUND}))

    step = _first_error_step(reply)
    listed_classes = " ".join(parts(reply, "Error Classes"))
    classes = {int(number) for number in re.findall(r"\b[1-8]\b", listed_classes)}
    if step and steps and not classes & POSITIONS:
        classes.add(position(step, steps))
    analyses = parts(reply, "Error Analysis", _REST_OF_REPLY)
    reason = analyses[0].strip() if analyses else ""
    return Diagnosis(False, step, frozenset(classes), reason)


def decision(reply: str, heading: str) -> bool | None:
    """The first clear `correct` or `wrong` after a heading. Words count whole, since "incorrect" holds "correct"."""
    for text in parts(reply, heading, _FIRST_CLAUSE):
        text = text.replace("_", " ").replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
        rest = _WRONG.sub("", text)
        says_wrong = bool(_WRONG.search(text))
        says_correct = bool(_CORRECT.search(rest))
        if says_wrong != says_correct and not _NEGATION.search(rest):
            return says_correct
    return None


def parts(reply: str, heading: str, value: str = ".*") -> list[str]:
    """What follows each "Heading:" in a reply. `heading` and `value` are patterns; by default a value is one line."""
    return re.findall(rf"(?i){heading}{_MARKUP}[:\N{{FULLWIDTH COLON}}]{_MARKUP}({value})", reply)


def blanks(steps: int, reply: str) -> tuple[str, list[str]] | None:
    """The first heading that a verifier's reply leaves unanswered, and the answers that it may take. Else None."""
    diagnosis = read(reply)
    if diagnosis.correct is None:
        return "Final Judgement:", [" wrong", " correct"]
    if diagnosis.correct:
        return None
    if diagnosis.step is None and steps:
        return "First Error Step:", [f" {number}." for number in range(1, min(steps, _MAX_STEP) + 1)]
    if not diagnosis.classes:
        return "Error Classes:", [f" {number}" for number in TYPES]
    return None


def judging(question: str, steps: Sequence[str], truth: Diagnosis, reason: str) -> list[Message]:
    """The prompt that asks a judge whether a verifier's `reason` names the true first error."""
    system = (
        "A solution has a known first error. Say in your own words what the reference explanation means, and compare "
        'the marker\'s with it. End with a line "Final Decision:" and one word: correct if the marker names the same '
        "error, or else wrong."
    )
    facts = f"First wrong step: {truth.step}\nReference explanation: {truth.reason}\nMarker's explanation: {reason}"
    user = "\n".join([question, "", *steps, "", facts])
    return [Message(role="system", content=system), Message(role="user", content=user)]


def judged(reply: str) -> bool | None:
    """Whether a judge's reply accepts the explanation. None if it does not say."""
    return decision(final_answer(reply) or "", "Final Decision")


def judge_blank(reply: str) -> tuple[str, list[str]] | None:
    """What `blanks` gives, for a judge's reply."""
    if judged(reply) is None:
        return "Final Decision:", [" wrong", " correct"]
    return None


def _first_error_step(reply: str) -> int | None:
    for text in parts(reply, "First Error Step"):
        if number := _STEP_NUMBER.match(text):
            return int(number[1])
    return None
