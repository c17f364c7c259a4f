"""What LM²'s teacher is asked for, a plan or a solution with an error, and how its replies are read."""

import re
from collections.abc import Sequence

from reasonray.core.records import Message
from reasonray.envs.diagnosis.verifier import TYPES, numbered, parts
from reasonray.methods.lm2.decomposer import Plan, chat

PLAN_SYSTEM = (
    'Break a problem down for a student. First write a line "Concepts:" with the theorems and formulas that it '
    'needs. Then, for each step, write a line "Q:" with one sub-question, and after "A:" its worked answer. '
    "The last answer states the problem's final answer in the form that it asks for, or else in \\boxed{}."
)
ERROR_SYSTEM = (
    "You make exercises in marking. Rewrite a right solution from the given step on, so that this step holds one "
    "believable error and the later ones follow from it. Nothing in it may hint at the error. Write each step on "
    'one line, after "Step N:". End with a line "Reason:" that says what is wrong.'
)

# "Q:", "A2:" or "**Q1:**", at the start of a line
_PLAN_HEADING = re.compile(r"^[*# ]{0,6}(?P<letter>[QA])\d{0,2}\*{0,2}:\*{0,2}", re.MULTILINE)
# "Step 3: text" or "**Step 3:** text"
_STEP_LINE = re.compile(r"^\W{0,4}Step (?P<number>\d{1,4})\W{0,2}:\*{0,2} *(?P<text>\S.*)", re.MULTILINE)


def ask_plan(problem: str, solution: str | None) -> list[Message]:
    return chat(PLAN_SYSTEM, f"{problem}\n\nA right solution:\n{solution}" if solution else problem)


def read_plan(reply: str) -> Plan:
    """The plan in a reply. It is empty unless questions and answers alternate, and none of them is blank."""
    _, *pieces = _PLAN_HEADING.split(reply)  # each heading's letter, and then the text under it
    letters = pieces[::2]
    texts = [text.strip() for text in pieces[1::2]]
    if not all(texts) or letters != ["Q", "A"] * (len(letters) // 2):
        return Plan()
    questions = [" ".join(text.split()) for text in texts[::2]]
    answers = texts[1::2]
    return Plan(_under_heading(reply, "Concepts"), list(zip(questions, answers, strict=True)))


def ask_error(question: str, steps: Sequence[str], step: int, error_type: int) -> list[Message]:
    request = f"Spoil step {step}, so that {TYPES[error_type]}."
    return chat(ERROR_SYSTEM, "\n".join([question, "", *numbered(steps), "", request]))


def read_error(reply: str, step: int) -> tuple[list[str], str]:
    """The rewritten steps from that one on, and the reason why it is wrong. Either may be empty."""
    steps = dict(_STEP_LINE.findall(reply))
    rewritten = []
    if str(step) in steps:
        rewritten = [text for number, text in steps.items() if int(number) >= step]
    return rewritten, _under_heading(reply, "Reason")


def _under_heading(reply: str, heading: str) -> str:
    return next(iter(parts(reply, heading)), "").strip()
