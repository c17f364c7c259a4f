"""What the verifier is asked, and how its verdict is written and read. Its headings are MR-GSM8K's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from reasonray.core.records import Message
from reasonray.models.renderer import final_answer

CONCEPT, CALCULATION, PROCEDURE, MISREAD, FIRST_STEP, FIRST_HALF, SECOND_HALF, LAST_STEP, SOUND = range(1, 10)
TYPES = {
    CONCEPT: "a concept is misunderstood or misapplied",
    CALCULATION: "a calculation slips",
    PROCEDURE: "the procedure is followed wrongly",
    MISREAD: "the question is misunderstood",
}
POSITIONS = {FIRST_STEP, FIRST_HALF, SECOND_HALF, LAST_STEP}

SYSTEM = f"""You mark a solution as a careful teacher would. Its first error is the first step that leaves the path to \
the right answer. A step that is only needless is no error. Reply in five parts, each on a new line after its heading.
"Step-by-step Evaluation:" takes your check of each step in turn.
"Final Judgement:" takes one word, correct or wrong.
"First Error Step:" takes that step's number, or N/A.
"Error Classes:" takes the numbers of all that apply. {"; ".join(f"{n}: {text}" for n, text in TYPES.items())}; \
5: the error is in the first step; 6: in the first half; 7: in the second half; 8: in the last step; 9: there is none.
"Error Analysis:" takes what is wrong in that step, or N/A."""

_DRESS = r"[\s*_`\"'\[\]()<>#-]{0,12}"  # Markdown, brackets and bullets round a heading or a value
_WRONG = re.compile(r"\b(?:wrong|incorrect|(?:not|\w+n't|partially|partly)\W+(?:\w+ly\s+|quite\s+)?correct)\b", re.I)


@dataclass(frozen=True)
class Diagnosis:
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
    return [line.rstrip() for line in solution.splitlines() if line.strip()]


def numbered(steps: Sequence[str]) -> list[str]:
    return [f"Step {number}: {step}" for number, step in enumerate(steps, 1)]


def asking(question: str, steps: Sequence[str]) -> list[Message]:
    """The steps have their numbers already."""
    return [Message(role="system", content=SYSTEM), Message(role="user", content="\n".join([question, "", *steps]))]


def position(step: int, steps: int) -> int:
    return FIRST_STEP if step == 1 else LAST_STEP if step >= steps else FIRST_HALF if 2 * step <= steps else SECOND_HALF


def read(reply: str, steps: int = 0) -> Diagnosis:
    """Given the number of `steps`, the class of the error's position follows from its step."""
    reply = final_answer(reply) or ""
    if (correct := decision(reply, "Final Judge?ment")) is None:
        return Diagnosis(None)
    if correct:
        return Diagnosis(True, classes=frozenset({SOUND}))
    named = (re.match(rf"(?i)(?:step{_DRESS})?(\d{{1,4}})(?!\.?\d)", text) for text in parts(reply, "First Error Step"))
    step = next((int(found[1]) for found in named if found), None)
    classes = {int(n) for text in parts(reply, "Error Classes") for n in re.findall(r"\b[1-8]\b", text)}
    if step and steps and not classes & POSITIONS:
        classes.add(position(step, steps))
    reason = next(iter(parts(reply, "Error Analysis", r"[\s\S]*")), "")
    return Diagnosis(False, step, frozenset(classes), reason.strip())


def decision(reply: str, heading: str) -> bool | None:
    """The first clear `correct` or `wrong` after a heading. Words count whole, since "incorrect" holds "correct"."""
    for text in parts(reply, heading, r"[^\n.,;(]*"):
        text = text.replace("_", " ").replace("\u2019", "'")
        wrong, right = bool(_WRONG.search(text)), bool(re.search(r"(?i)\bcorrect\b", _WRONG.sub("", text)))
        if wrong != right and not re.search(r"(?i)\b(?:not|nothing|no|neither)\b", _WRONG.sub("", text)):
            return right
    return None


def parts(reply: str, heading: str, value: str = ".*") -> list[str]:
    return re.findall(rf"(?i){heading}{_DRESS}[:\uff1a]{_DRESS}({value})", reply)


def blanks(steps: int, reply: str) -> tuple[str, list[str]] | None:
    """With `steps` bound, a `Form`."""
    found = read(reply)
    if found.correct is None:
        return "Final Judgement:", [" wrong", " correct"]
    if not found.correct and found.step is None and steps:
        return "First Error Step:", [f" {number}." for number in range(1, min(steps, 9999) + 1)]
    if not found.correct and not found.classes:
        return "Error Classes:", [f" {number}" for number in TYPES]
    return None


def judging(question: str, steps: Sequence[str], truth: Diagnosis, reason: str) -> list[Message]:
    system = (
        "A solution has a known first error. Say in your own words what the reference explanation means, and compare "
        'the marker\'s with it. End with a line "Final Decision:" and one word: correct if the marker names the same '
        "error, or else wrong."
    )
    facts = f"First wrong step: {truth.step}\nReference explanation: {truth.reason}\nMarker's explanation: {reason}"
    return [Message(role="system", content=system), asking(question, [*steps, "", facts])[-1]]


def judged(reply: str) -> bool | None:
    return decision(final_answer(reply) or "", "Final Decision")


def judge_blank(reply: str) -> tuple[str, list[str]] | None:
    return ("Final Decision:", [" wrong", " correct"]) if judged(reply) is None else None
