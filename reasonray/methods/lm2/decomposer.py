"""What LM²'s decomposer and solver are told, how the decomposer's replies are read, and the plan that they make."""

import re
from dataclasses import dataclass, field

from reasonray.core.records import Message
from reasonray.envs.diagnosis.planting import operations

DECOMPOSER = "decomposer"  # the role that asks the sub-questions

SYSTEM = (
    "You help a solver with a problem, and never solve it yourself. Reply in one line. When asked for concepts, list "
    "the theorems and formulas that it needs, with commas between them. When asked for a question, ask the one "
    "sub-question that should come next, or write Done if the answers so far are enough."
)
CONCEPTS = "Concepts?"
NEXT = "Next question?"
DONE = "Done"

SOLVER_SYSTEM = "Answer the last question alone, briefly, and show the working."
FINAL = "So what is the answer to the problem?"

_ONLY_DONE = re.compile(rf"\W*{DONE}\W*", re.IGNORECASE)  # "Done", "done." or "**Done**"
_SOCRATIC_LINE = re.compile(r"^(?P<question>.+\?) \*\* (?P<answer>.+)$", re.MULTILINE)  # "How many? ** 2 + 2 = 4"

Pair = tuple[str, str]  # a sub-question and its answer


@dataclass
class Plan:
    """The concepts that a problem needs, and its sub-questions so far, with their answers."""

    concepts: str = ""
    pairs: list[Pair] = field(default_factory=list)

    def progress(self, problem: str, *, concepts: bool = True) -> str:
        """The problem, and what has been found out about it."""
        lines = [problem]
        if concepts and self.concepts:
            lines.append(f"Concepts: {self.concepts}")
        lines += [f"Q: {question}\nA: {answer}" for question, answer in self.pairs]
        return "\n".join(lines)

    def asking(self, problem: str, question: str, *, concepts: bool = True) -> str:
        """The progress so far, and then one more question."""
        return f"{self.progress(problem, concepts=concepts)}\nQ: {question}"


def opening(problem: str, concepts: bool) -> list[Message]:
    first_request = CONCEPTS if concepts else NEXT
    return chat(SYSTEM, f"{problem}\n{first_request}")


def after_accepting(answer: str) -> str:
    return f"Answer: {answer}\n{NEXT}"


def after_rejecting(reason: str) -> str:
    sentences = ["Its answer was rejected.", reason, "Ask it another way."]
    return " ".join(sentence for sentence in sentences if sentence)


def read_line(reply: str) -> str:
    """A reply's first line, or nothing if the decomposer is done."""
    lines = reply.strip().splitlines()
    if not lines or _ONLY_DONE.fullmatch(lines[0]):
        return ""
    return lines[0]


def socratic(solution: str) -> Plan:
    """The plan in a solution of GSM8K's Socratic form. Its concepts are the operations that it uses."""
    return Plan(", ".join(operations(solution)), _SOCRATIC_LINE.findall(solution))


def chat(system: str, user: str) -> list[Message]:
    return [Message(role="system", content=system), Message(role="user", content=user)]
