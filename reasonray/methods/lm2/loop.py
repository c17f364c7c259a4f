"""LM²'s loop: the decomposer asks, the solver answers, and the verifier says which answers may be built on."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import Field

from reasonray.core.records import GENERATOR, Episode, Message, Outcome
from reasonray.envs.diagnosis import verifier
from reasonray.envs.diagnosis.verifier import Diagnosis
from reasonray.methods.lm2 import decomposer
from reasonray.methods.lm2.decomposer import DECOMPOSER, Plan
from reasonray.methods.verify import verify
from reasonray.rollout import Brief, Group, Player
from reasonray.tasks.messages import context
from reasonray.tasks.prompt import in_context

REWARDS = {1: -0.15, 2: -0.05, 3: -0.15, 4: -0.20, 5: -0.20, 6: -0.12, 7: -0.08, 8: -0.05, 9: 1.0}  # by class
Feedback = Literal["classes", "type", "position", "binary"]
ErrorClass = Annotated[int, Field(ge=1, le=8)]


@dataclass(frozen=True)
class Trace:
    plan: Plan  # with the accepted pairs alone
    answer: Episode
    asides: list[Episode]


@dataclass(frozen=True)
class Loop:
    verifies: bool = True
    concepts: bool = True
    feedback: Feedback = "classes"
    rejecting: frozenset[int] = frozenset({1, 3, 4, 5})
    max_steps: int = 8
    retries: int = 2
    gamma: float = 0.9
    final_reward: float = 0.0

    def rejects(self, found: Diagnosis) -> bool:
        if found.correct:
            return False
        return self.feedback == "binary" or not found.classes or bool(found.classes & self.rejecting)

    def reward(self, k: int, found: Diagnosis) -> float:
        """Of the k-th sub-question, from 1. A verdict that cannot be read is no fault of the decomposer's."""
        if found.correct is False and (self.feedback == "binary" or not found.classes):
            return self.gamma**k * min(REWARDS.values())
        ignored = {"type": verifier.POSITIONS, "position": set(verifier.TYPES)}.get(self.feedback, set())
        return self.gamma**k * sum(REWARDS[number] for number in found.classes - ignored)

    async def solve(self, group: Group, sample: int = 0, parent: Episode | None = None) -> Trace:
        if not (opening := await group.problem()):
            return Trace(Plan(), await group.play(sample=sample, parent=parent), [])  # which records the error
        problem, plan, steps = opening[-1]["content"], Plan(), list[Episode]()
        lead, rewards, tries = group.aside(DECOMPOSER, "plan", sample, greedy=False), dict[int, float](), 0
        said: str | list[Message] = group.word(DECOMPOSER, decomposer.opening(problem, self.concepts))
        if self.concepts:
            plan.concepts, said = decomposer.line(await lead.ask(said)), decomposer.NEXT

        while len(plan.pairs) < self.max_steps and (question := decomposer.line(await lead.ask(said))):
            solver = group.aside(GENERATOR, f"step-{len(lead.turns)}", sample)
            answer = await solver.ask(_for_solver(group, f"{plan.known(problem)}\nQ: {question}"))
            steps.append(solver.episode(lead.episode()))
            found = Diagnosis(bool(answer) or None)
            if self.verifies and answer:
                name, lines = f"{sample}-step-{len(lead.turns)}", verifier.numbered(verifier.split_steps(answer))
                shown = f"{plan.known(problem, concepts=False)}\nQ: {question}"
                found, verdict = await verify(group, name, shown, lines, parent=steps[-1])
                steps.append(verdict)
                rewards[len(lead.turns) - 1] = self.reward(len(plan.pairs) + 1, found)
            if not self.rejects(found):
                group.count("sub-answers accepted")
                plan.pairs.append((question, answer))
                said, tries = decomposer.accepted(answer), 0
                continue
            group.count("sub-answers rejected")
            if (tries := tries + 1) > self.retries:
                group.count("decompositions given up")
                break
            said = decomposer.rejected("" if self.feedback == "binary" else found.reason)

        last = f"{plan.known(problem)}\nQ: {decomposer.FINAL}" if plan.pairs else plan.known(problem)
        brief = Brief([*opening[:-1], Message(role="user", content=last)])
        final = await Player(group.conversation(GENERATOR, sample, temperature=0), brief).play(parent)
        by_turn = [rewards.get(turn, 0.0) for turn in range(len(lead.turns))]
        if by_turn:
            by_turn[-1] += self.final_reward * final.reward
        led = lead.episode(final, reward=sum(by_turn), rewards=by_turn)
        return Trace(plan, final, [replace(led, rewards=None) if final.outcome == Outcome.ERROR else led, *steps])


def _for_solver(group: Group, text: str) -> list[Message]:
    """A sub-question. The generator's template has worded the problem in it already."""
    system = group.job.role(GENERATOR).system
    if system is None:
        system = decomposer.SOLVER
    asked = decomposer.chat(system, text) if system else [Message(role="user", content=text)]
    return in_context(asked, context(group.task.row))
