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
from reasonray.rollout.aside import Aside
from reasonray.tasks.messages import context
from reasonray.tasks.prompt import in_context

# What a sub-question earns for each class that the verifier gives its answer.
REWARDS = {
    verifier.CONCEPT: -0.15,
    verifier.CALCULATION: -0.05,
    verifier.PROCEDURE: -0.15,
    verifier.MISREAD: -0.20,
    verifier.FIRST_STEP: -0.20,
    verifier.FIRST_HALF: -0.12,
    verifier.SECOND_HALF: -0.08,
    verifier.LAST_STEP: -0.05,
    verifier.SOUND: 1.0,
}
Feedback = Literal["classes", "type", "position", "binary"]  # which of an error's classes count; binary: none
ErrorClass = Annotated[int, Field(ge=1, le=8)]


@dataclass(frozen=True)
class Trace:
    """One run of the loop."""

    plan: Plan  # with the accepted pairs alone; empty if it was given up
    answer: Episode
    asides: list[Episode]  # the decomposer's conversation, and then the sub-answers and their verdicts

    @property
    def episodes(self) -> list[Episode]:
        return [self.answer, *self.asides]


@dataclass(frozen=True)
class Loop:
    verifies: bool = True
    concepts: bool = True  # the decomposer first lists what the problem needs
    feedback: Feedback = "classes"
    # The classes of error for which a sub-question is asked again.
    rejecting: frozenset[int] = frozenset({verifier.CONCEPT, verifier.PROCEDURE, verifier.MISREAD, verifier.FIRST_STEP})
    max_steps: int = 8
    retries: int = 2  # of one step
    gamma: float = 0.9  # discounts a later step's reward
    final_reward: float = 1.0  # the weight of the environment's reward; 0 gives the paper's rewards

    async def solve(self, group: Group, sample: int = 0, parent: Episode | None = None) -> Trace:
        """Decompose the task, and then have the solver answer it with the accepted sub-answers in view."""
        opening = await group.problem()
        if not opening:
            return Trace(Plan(), await group.play(sample=sample, parent=parent), [])  # which records the error
        problem = opening[-1]["content"]

        asker = group.aside(DECOMPOSER, "plan", sample, greedy=False)
        plan, steps, rewards_by_turn = await self._decompose(group, asker, problem, sample)

        request = plan.asking(problem, decomposer.FINAL) if plan.pairs else plan.progress(problem)
        brief = Brief([*opening[:-1], Message(role="user", content=request)])
        answer = await Player(group.conversation(GENERATOR, sample, temperature=0), brief).play(parent)

        rewards = [rewards_by_turn.get(turn, 0.0) for turn in range(len(asker.turns))]
        if rewards and self.final_reward:
            rewards = _sharing_one_reward(rewards)
            rewards[-1] += self.final_reward * answer.reward
        decomposition = asker.episode(answer, reward=sum(rewards), rewards=rewards)
        if answer.outcome == Outcome.ERROR:
            decomposition = replace(decomposition, rewards=None)  # so that PPO leaves it out
        return Trace(plan, answer, [decomposition, *steps])

    async def _decompose(
        self, group: Group, asker: Aside, problem: str, sample: int
    ) -> tuple[Plan, list[Episode], dict[int, float]]:
        """The accepted plan; every sub-answer and verdict; and the rewards, by the number of the decomposer's turn."""
        plan = Plan()
        steps: list[Episode] = []
        rewards: dict[int, float] = {}
        prompt: str | list[Message] = group.word(DECOMPOSER, decomposer.opening(problem, self.concepts))
        if self.concepts:
            plan.concepts = decomposer.read_line(await asker.ask(prompt))
            prompt = decomposer.NEXT

        rejections = 0  # in a row
        while len(plan.pairs) < self.max_steps:
            question = decomposer.read_line(await asker.ask(prompt))
            if not question:
                break
            step_name = f"step-{len(asker.turns)}"
            solver = group.aside(GENERATOR, step_name, sample)
            answer = await solver.ask(_solver_opening(group, plan.asking(problem, question)))
            steps.append(solver.episode(asker.episode()))

            diagnosis = Diagnosis(correct=True if answer else None)
            if self.verifies and answer:
                shown = plan.asking(problem, question, concepts=False)
                lines = verifier.numbered(verifier.split_steps(answer))
                diagnosis, verdict = await verify(group, f"{sample}-{step_name}", shown, lines, parent=steps[-1])
                steps.append(verdict)
                rewards[len(asker.turns) - 1] = self.reward(len(plan.pairs) + 1, diagnosis)

            if self.rejects(diagnosis):
                group.count("sub-answers rejected")
                rejections += 1
                if rejections > self.retries:
                    group.count("decompositions given up")
                    # Shown half a plan, a solver takes its last answer for the problem's, and does worse than alone.
                    return Plan(), steps, rewards
                prompt = decomposer.after_rejecting("" if self.feedback == "binary" else diagnosis.reason)
            else:
                group.count("sub-answers accepted")
                rejections = 0
                plan.pairs.append((question, answer))
                prompt = decomposer.after_accepting(answer)
        return plan, steps, rewards

    def rejects(self, diagnosis: Diagnosis) -> bool:
        """Whether a sub-answer is dropped, and its question asked another way."""
        if diagnosis.correct:
            return False
        return self._is_unclassified(diagnosis) or bool(diagnosis.classes & self.rejecting)

    def reward(self, step: int, diagnosis: Diagnosis) -> float:
        """The reward of a step, counted from 1. A verdict that cannot be read is no fault of the decomposer's."""
        discount = self.gamma**step
        if diagnosis.correct is False and self._is_unclassified(diagnosis):
            return discount * min(REWARDS.values())
        ignored: set[int] = set()
        if self.feedback == "type":
            ignored = verifier.POSITIONS
        elif self.feedback == "position":
            ignored = set(verifier.TYPES)
        return discount * sum(REWARDS[error_class] for error_class in diagnosis.classes - ignored)

    def _is_unclassified(self, diagnosis: Diagnosis) -> bool:
        return self.feedback == "binary" or not diagnosis.classes


def _sharing_one_reward(rewards: list[float]) -> list[float]:
    """The sound sub-answers earn the mean of their rewards. With the sum, trivial questions would outbid the answer."""
    sound = sum(reward > 0 for reward in rewards)
    return [reward / sound if reward > 0 else reward for reward in rewards]


def _solver_opening(group: Group, text: str) -> list[Message]:
    """The messages that ask a sub-question. The generator's template has worded the problem in `text` already."""
    system = group.job.role(GENERATOR).system
    if system is None:
        system = decomposer.SOLVER_SYSTEM
    messages = decomposer.chat(system, text) if system else [Message(role="user", content=text)]
    return in_context(messages, context(group.task.row))
