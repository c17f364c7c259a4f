"""LM² (Juneja et al. 2024): a trained decomposer and verifier lead a frozen solver through sub-questions.

The decomposer asks one sub-question at a time, the solver answers it, and the verifier says whether that answer may be
built on (`loop`). A round fine-tunes the decomposer on plans, and the verifier on marked solutions (`lessons`). With
the job's `ppo`, the verifier's marks then reward the decomposer for each sub-question. The solver is the generator.
"""

import asyncio
from functools import partial
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from reasonray.config.schema import Job
from reasonray.core.errors import UserError
from reasonray.core.records import GENERATOR, TEACHER, VERIFIER, Episode, Example, Outcome
from reasonray.envs.diagnosis.verifier import numbered
from reasonray.methods.base import Method, Procedure, Round
from reasonray.methods.lm2 import lessons
from reasonray.methods.lm2.decomposer import DECOMPOSER, Plan, socratic
from reasonray.methods.lm2.lessons import MODEL_LABELLED, SYNTHETIC
from reasonray.methods.lm2.loop import ErrorClass, Feedback, Loop, Trace
from reasonray.methods.ppo import in_segments
from reasonray.methods.rest import attempt
from reasonray.methods.verify import verify, verify_all
from reasonray.rollout import Group

DEFAULT_KL = 0.01  # the paper's


class Lm2(Method):
    def __init__(
        self,
        teacher: bool = False,
        verifier: Literal["trained", "frozen", "none"] = "trained",
        concepts: bool = True,
        feedback: Feedback = "classes",
        rejecting: frozenset[ErrorClass] = Loop.rejecting,
        max_steps: PositiveInt = Loop.max_steps,
        retries: NonNegativeInt = Loop.retries,
        gamma: Annotated[float, Field(gt=0, le=1)] = Loop.gamma,
        final_reward: NonNegativeFloat = Loop.final_reward,
    ) -> None:
        self._has_teacher = teacher
        self._loop = Loop(
            verifies=verifier != "none",
            concepts=concepts,
            feedback=feedback,
            rejecting=rejecting,
            max_steps=max_steps,
            retries=retries,
            gamma=gamma,
            final_reward=final_reward,
        )
        verifier_roles = (VERIFIER,) if self._loop.verifies else ()
        self.eval_roles = (GENERATOR, DECOMPOSER, *verifier_roles)
        self.roles = (*self.eval_roles, TEACHER) if teacher else self.eval_roles
        self.trains = (VERIFIER, DECOMPOSER) if verifier == "trained" else (DECOMPOSER,)
        self.eval_procedures = {"plain": Procedure(self.chain_of_thought, (GENERATOR, *verifier_roles))}
        if self._loop.verifies:
            self.eval_procedures["planted"] = Procedure(verify_planted_errors, verifier_roles, needs_gold=True)

    async def round(self, r: Round) -> None:
        labelled = await r.explore("label", self.write_lessons, assisted=self._has_teacher)
        for role in self.trains:
            await r.train(role, partial(lesson_examples, role), labelled)

    async def ppo_round(self, r: Round) -> None:
        await r.reinforce(DECOMPOSER, self.eval_program, rewarded_sub_questions, self.eval_roles)

    async def eval_program(self, group: Group) -> list[Episode]:
        return [episode for trace in await self._solve_samples(group) for episode in trace.episodes]

    def configure(self, job: Job, guides: bool) -> Job:
        if job.ppo and not (self._loop.verifies or self._loop.final_reward):
            raise UserError("ppo: without a verifier there is no reward; set method.final_reward")
        ppo = job.ppo.model_copy(update={"kl": DEFAULT_KL}) if job.ppo else None
        evaluation = job.evaluation.model_copy(update={"procedures": ["plain"]})
        return job.model_copy(update={"ppo": ppo, "evaluation": evaluation})

    async def write_lessons(self, group: Group) -> list[Episode]:
        """A task's lessons for the decomposer and the verifier, after the episodes that it took to make them."""
        opening = await group.problem()
        if not opening:
            return [await group.play()]  # which records the error
        problem = opening[-1]["content"]

        plan, label, episodes = await self._find_plan(group, problem)
        if plan.pairs:
            episodes.append(lessons.plan_lesson(group, problem, plan, self._loop.concepts, label))
        if VERIFIER in self.trains:
            episodes += await self._verifier_lessons(group, problem, plan)
        return episodes

    async def _find_plan(self, group: Group, problem: str) -> tuple[Plan, str, list[Episode]]:
        """The plan to learn, the label that says where it came from, and the episodes that were played to find it.

        A teacher writes it, if there is one. Otherwise the first round reads it from a Socratic solution. Later, or
        where there is no such solution, the shortest plan with which the loop solves the task is preferred.
        """
        if self._has_teacher:
            plan, episodes = await lessons.teacher_plan(group, problem)
            return plan, MODEL_LABELLED, episodes

        reference = socratic(group.task.solution or "")
        if reference.pairs and group.round <= 1:
            return reference, SYNTHETIC, []

        traces = await self._solve_samples(group)
        episodes = [episode for trace in traces for episode in trace.episodes]
        answers = [trace.answer for trace in traces]
        successful = [trace.plan for trace in traces if trace.plan.pairs and group.accepts(trace.answer, answers)]
        if not successful:
            return reference, SYNTHETIC, episodes
        shortest = min(successful, key=lambda plan: len(plan.pairs))
        return shortest, MODEL_LABELLED, episodes

    async def _verifier_lessons(self, group: Group, problem: str, plan: Plan) -> list[Episode]:
        """Right solutions, and the same with an error, which the teacher writes or a rule plants."""
        solutions = lessons.right_solutions(group, problem, plan)
        if self._has_teacher:
            markings, asides = await lessons.teacher_errors(group, solutions)
            return asides + lessons.marking_lessons(group, markings, MODEL_LABELLED)
        return lessons.marking_lessons(group, lessons.planted_errors(group, solutions), SYNTHETIC)

    async def _solve_samples(self, group: Group) -> list[Trace]:
        return await asyncio.gather(*(self._loop.solve(group, sample) for sample in range(group.samples)))

    async def chain_of_thought(self, group: Group) -> list[Episode]:
        """The solver's answers without help. Verdicts on them show how far the verifier agrees with the environment."""
        tries = await attempt(group)
        accuracy = sum(episode.outcome == Outcome.CORRECT for episode in tries) / len(tries)
        group.measure("chain of thought", accuracy, tries, share=1 / len(tries))
        verdicts = await verify_all(group, tries) if self._loop.verifies else []
        return [*tries, *verdicts]


def lesson_examples(role: str, group: Group) -> list[Example]:
    """The lessons that were written for a role."""
    examples = []
    for aside in group.asides:
        if aside.role == role and aside.label in (SYNTHETIC, MODEL_LABELLED):
            group.count(f"{aside.label} examples")
            examples.append(group.example(aside))
    return examples


def rewarded_sub_questions(group: Group) -> list[Example]:
    """The decomposer's examples for PPO. Each of its turns is one action."""
    examples: list[Example] = []
    for aside in group.asides:
        if aside.rewards:
            lengths = [len(turn.completion_ids) for turn in aside.turns]
            examples.append(in_segments(group, aside, lengths, aside.rewards))
    return examples


async def verify_planted_errors(group: Group) -> list[Episode]:
    """Verdicts on the task's reference solution, as it is and with errors planted. They are the same every round."""
    opening = await group.problem()
    problem = opening[-1]["content"] if opening else ""
    if not problem:
        return []
    solutions = lessons.right_solutions(group, problem, socratic(group.task.solution or ""))
    verdicts = [
        verify(group, str(number), marking.question, numbered(marking.steps), truth=marking.diagnosis.correct)
        for number, marking in enumerate(lessons.planted_errors(group, solutions))
    ]
    return [episode for _, episode in await asyncio.gather(*verdicts)]
