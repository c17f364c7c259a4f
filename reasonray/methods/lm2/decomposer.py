"""What LM²'s decomposer, solver and teacher are told, and how their replies are read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from reasonray.core.records import Message
from reasonray.envs.diagnosis.planting import operations
from reasonray.envs.diagnosis.verifier import TYPES, numbered, parts

DECOMPOSER = "decomposer"  # the role that asks the sub-questions
TEACHER = "teacher"  # the role that writes lessons; it is never trained

SYSTEM = (
    "You help a solver with a problem, and never solve it yourself. Reply in one line. When asked for concepts, list "
    "the theorems and formulas that it needs, with commas between them. When asked for a question, ask the one "
    "sub-question that should come next, or write Done if the answers so far are enough."
)
CONCEPTS, NEXT, DONE = "Concepts?", "Next question?", "Done"
SOLVER = "Answer the last question alone, briefly, and show the working."
FINAL = "So what is the answer to the problem?"

Pair = tuple[str, str]  # a sub-question and its answer


@dataclass
class Plan:
    concepts: str = ""
    pairs: list[Pair] = field(default_factory=list)

    def known(self, problem: str, pairs: int | None = None, *, concepts: bool = True) -> str:
        """The problem, and what has been found out about it."""
        lines = [f"Concepts: {self.concepts}"] if self.concepts and concepts else []
        return "\n".join([problem, *lines, *(f"Q: {q}\nA: {a}" for q, a in self.pairs[:pairs])])


def opening(problem: str, concepts: bool) -> list[Message]:
    return chat(SYSTEM, f"{problem}\n{CONCEPTS if concepts else NEXT}")


def accepted(answer: str) -> str:
    return f"Answer: {answer}\n{NEXT}"


def rejected(reason: str) -> str:
    return " ".join(filter(None, ["Its answer was rejected.", reason, "Ask it another way."]))


def line(reply: str) -> str:
    """A reply's first line, or nothing if the decomposer is done."""
    first = next(iter(reply.strip().splitlines()), "")
    return "" if re.fullmatch(rf"(?i)\W*{DONE}\W*", first) else first


def socratic(solution: str) -> Plan:
    """GSM8K's Socratic form has `sub-question ** answer` on each line. Its concepts are the operations that it uses."""
    return Plan(", ".join(operations(solution)), re.findall(r"(?m)^(.+\?) \*\* (.+)$", solution))


def ask_plan(problem: str, solution: str | None) -> list[Message]:
    system = (
        'Break a problem down for a student. First write a line "Concepts:" with the theorems and formulas that it '
        'needs. Then, for each step, write a line "Q:" with one sub-question, and after "A:" its worked answer. '
        "The last answer states the problem's final answer in the form that it asks for, or else in \\boxed{}."
    )
    return chat(system, f"{problem}\n\nA right solution:\n{solution}" if solution else problem)


def read_plan(reply: str) -> Plan:
    _, *marked = re.split(r"(?m)^[*# ]{0,6}([QA])\d{0,2}\*{0,2}:\*{0,2}", reply)
    kinds, texts = marked[::2], [text.strip() for text in marked[1::2]]
    if not all(texts) or kinds != ["Q", "A"] * (len(kinds) // 2):
        return Plan()
    questions = (" ".join(text.split()) for text in texts[::2])
    return Plan(next(iter(parts(reply, "Concepts")), "").strip(), list(zip(questions, texts[1::2], strict=True)))


def ask_error(question: str, steps: Sequence[str], step: int, kind: int) -> list[Message]:
    system = (
        "You make exercises in marking. Rewrite a right solution from the given step on, so that this step holds one "
        "believable error and the later ones follow from it. Nothing in it may hint at the error. Write each step on "
        'one line, after "Step N:". End with a line "Reason:" that says what is wrong.'
    )
    return chat(system, "\n".join([question, "", *numbered(steps), "", f"Spoil step {step}, so that {TYPES[kind]}."]))


def read_error(reply: str, step: int) -> tuple[list[str], str]:
    """The steps from that one on, and the reason. Either may be empty."""
    steps = dict(re.findall(r"(?m)^\W{0,4}Step (\d{1,4})\W{0,2}:\*{0,2} *(\S.*)", reply))
    rewritten = [text for number, text in steps.items() if int(number) >= step] if str(step) in steps else []
    return rewritten, next(iter(parts(reply, "Reason")), "").strip()


def chat(system: str, user: str) -> list[Message]:
    return [Message(role="system", content=system), Message(role="user", content=user)]
