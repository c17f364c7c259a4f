"""LM² (Juneja et al. 2024): a trained decomposer and verifier lead a frozen solver through sub-questions."""

import asyncio
from functools import partial
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from reasonray.config.schema import Job
from reasonray.core.errors import UserError
from reasonray.core.records import GENERATOR, VERIFIER, Episode, Example, Outcome
from reasonray.envs.diagnosis.verifier import numbered
from reasonray.methods.base import Method, Procedure, Round
from reasonray.methods.lm2 import lessons
from reasonray.methods.lm2.decomposer import DECOMPOSER, TEACHER, Plan, socratic
from reasonray.methods.lm2.lessons import MODEL_LABELLED, SYNTHETIC
from reasonray.methods.lm2.loop import ErrorClass, Feedback, Loop
from reasonray.methods.ppo import in_segments
from reasonray.methods.rest import attempt
from reasonray.methods.verify import verify, verify_all
from reasonray.rollout import Group

PAPERS_KL = 0.01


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
        self._loop = Loop(verifier != "none", concepts, feedback, rejecting, max_steps, retries, gamma, final_reward)
        self._teacher, verifiers = teacher, (VERIFIER,) * self._loop.verifies
        self.eval_roles = (GENERATOR, DECOMPOSER, *verifiers)
        self.roles = self.eval_roles + (TEACHER,) * teacher
        self.trains = (VERIFIER, DECOMPOSER) if verifier == "trained" else (DECOMPOSER,)
        self.eval_procedures = {"plain": Procedure(self.plain, (GENERATOR, *verifiers))}
        if verifiers:
            self.eval_procedures["planted"] = Procedure(on_planted_errors, verifiers, needs_gold=True)

    def configure(self, job: Job, guides: bool) -> Job:
        if job.ppo and not (self._loop.verifies or self._loop.final_reward):
            raise UserError("ppo: without a verifier there is no reward; set method.final_reward")
        return job.model_copy(
            update={
                "ppo": job.ppo and job.ppo.model_copy(update={"kl": PAPERS_KL}),
                "evaluation": job.evaluation.model_copy(update={"procedures": ["plain"]}),
            }
        )

    async def round(self, r: Round) -> None:
        labelled = await r.explore("label", self.label, assisted=self._teacher)
        for role in self.trains:
            await r.train(role, partial(taught, role), labelled)

    async def ppo_round(self, r: Round) -> None:
        await r.reinforce(DECOMPOSER, self.eval_program, by_sub_question, self.eval_roles)

    async def eval_program(self, group: Group) -> list[Episode]:
        traces = await asyncio.gather(*(self._loop.solve(group, sample) for sample in range(group.samples)))
        return [episode for trace in traces for episode in (trace.answer, *trace.asides)]

    async def label(self, group: Group) -> list[Episode]:
        """Lessons from the teacher or a Socratic solution at first. Later, or with neither, from verified traces."""
        if not (opening := await group.problem()):
            return [await group.play()]  # which records the error
        problem, plan, played = opening[-1]["content"], socratic(group.task.solution or ""), list[Episode]()
        label = SYNTHETIC
        if self._teacher:
            (plan, played), label = await lessons.taught_plan(group, problem), MODEL_LABELLED
        elif group.round > 1 or not plan.pairs:
            traces = await asyncio.gather(*(self._loop.solve(group, sample) for sample in range(group.samples)))
            played = [episode for trace in traces for episode in (trace.answer, *trace.asides)]
            if own := [trace.plan for trace in traces if trace.plan.pairs and group.accepts(trace.answer)]:
                plan, label = min(own, key=lambda plan: len(plan.pairs)), MODEL_LABELLED
        if plan.pairs:
            played.append(lessons.plan_lesson(group, problem, plan, self._loop.concepts, label))
        if VERIFIER in self.trains and self._teacher:
            markings, asides = await lessons.taught_errors(group, lessons.solutions(group, problem, plan))
            played += asides + lessons.marking_lessons(group, markings, MODEL_LABELLED)
        elif VERIFIER in self.trains:
            markings = lessons.planted(group, lessons.solutions(group, problem, plan))
            played += lessons.marking_lessons(group, markings, SYNTHETIC)
        return played

    async def plain(self, group: Group) -> list[Episode]:
        """The solver's own chain of thought. Verdicts on it show how far the verifier agrees with the environment."""
        tries = await attempt(group)
        share = sum(episode.outcome == Outcome.CORRECT for episode in tries) / len(tries)
        group.measure("chain of thought", share, tries, share=1 / len(tries))
        return [*tries, *(await verify_all(group, tries) if self._loop.verifies else ())]


def taught(role: str, group: Group) -> list[Example]:
    own = [aside for aside in group.asides if aside.role == role and aside.label in (SYNTHETIC, MODEL_LABELLED)]
    for lesson in own:
        group.count(f"{lesson.label} examples")
    return [group.example(lesson) for lesson in own]


def by_sub_question(group: Group) -> list[Example]:
    return [
        in_segments(group, aside, [len(turn.completion_ids) for turn in aside.turns], aside.rewards)
        for aside in group.asides
        if aside.rewards
    ]


async def on_planted_errors(group: Group) -> list[Episode]:
    """Verdicts on the task's reference solution, as it is and with errors planted. They are the same every round."""
    problem = opening[-1]["content"] if (opening := await group.problem()) else ""
    plan = socratic(group.task.solution or "") if problem else Plan()
    markings = lessons.planted(group, lessons.solutions(group, problem, plan)) if problem else []
    verdicts = (
        verify(group, str(number), question, numbered(steps), truth=found.correct)
        for number, (question, steps, found) in enumerate(markings)
    )
    return [episode for _, episode in await asyncio.gather(*verdicts)]
