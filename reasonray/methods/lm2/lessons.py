"""Supervised data for the decomposer and the verifier: from a teacher, or made by rule from right solutions.

A lesson is a stored conversation whose replies were supplied, and which its role is trained on.
"""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from reasonray.core.records import TEACHER, VERIFIER, Episode, Message, Outcome
from reasonray.envs.diagnosis import planting, verifier
from reasonray.envs.diagnosis.verifier import Diagnosis
from reasonray.methods.lm2 import decomposer, teacher
from reasonray.methods.lm2.decomposer import DECOMPOSER, Plan
from reasonray.rollout import Group

# A lesson's label says where it came from.
SYNTHETIC = "synthetic"
MODEL_LABELLED = "model-labelled"


class Solution(NamedTuple):
    """A question, and the steps of a right answer."""

    question: str
    steps: list[str]


class Marking(NamedTuple):
    """An answer that may be wrong, and what a verifier should say of it."""

    question: str
    steps: list[str]
    diagnosis: Diagnosis


def plan_lesson(group: Group, problem: str, plan: Plan, concepts: bool, label: str) -> Episode:
    """The whole plan as one conversation, so that every sub-question is trained on behind those before it."""
    aside = group.aside(DECOMPOSER, "lesson")
    prompt: str | list[Message] = group.word(DECOMPOSER, decomposer.opening(problem, concepts))
    if concepts:
        aside.recite(prompt, plan.concepts or "none")
        prompt = decomposer.NEXT
    for question, answer in plan.pairs:
        aside.recite(prompt, question)
        prompt = decomposer.after_accepting(answer)
    aside.recite(prompt, decomposer.DONE)
    return aside.episode(label=label)


def marking_lessons(group: Group, markings: Sequence[Marking], label: str) -> list[Episode]:
    """One lesson for the verifier from each marking."""
    lessons = []
    for number, marking in enumerate(markings):
        aside = group.aside(VERIFIER, f"lesson-{number}")
        request = verifier.asking(marking.question, verifier.numbered(marking.steps))
        aside.recite(group.word(VERIFIER, request), str(marking.diagnosis))
        lessons.append(aside.episode(label=label))
    return lessons


def right_solutions(group: Group, problem: str, plan: Plan) -> list[Solution]:
    """The whole solution, and one sub-answer as the loop would show it. With no plan, the task's own solution."""
    if not plan.pairs:
        steps = verifier.split_steps(group.task.solution or "")
        return [Solution(problem, steps)] if steps else []

    all_steps = [step for _, answer in plan.pairs for step in verifier.split_steps(answer)]
    index = group.random("pair").randrange(len(plan.pairs))
    sub_question, sub_answer = plan.pairs[index]
    before = Plan(pairs=plan.pairs[:index])
    return [
        Solution(problem, all_steps),
        Solution(before.asking(problem, sub_question), verifier.split_steps(sub_answer)),
    ]


def planted_errors(group: Group, solutions: Sequence[Solution]) -> list[Marking]:
    """Each solution both as it is and with an error, or else not at all, so that the classes stay balanced."""
    markings = []
    for question, steps in solutions:
        sound = planting.sound(steps)
        if not sound:
            continue
        if planted := planting.plant(question, steps, group.random(question)):
            wrong_steps, diagnosis = planted
            markings += [Marking(question, steps, sound), Marking(question, wrong_steps, diagnosis)]
    return markings


async def teacher_plan(group: Group, problem: str) -> tuple[Plan, list[Episode]]:
    """The teacher's plan and the episodes behind it. The plan is empty unless its last answer is accepted."""
    aside = group.aside(TEACHER, "plan", max_tokens=group.job.verifier.max_tokens)
    reply = await aside.ask(group.word(TEACHER, teacher.ask_plan(problem, group.task.solution)))
    plan = teacher.read_plan(reply)
    episodes = [aside.episode()]

    is_right = False
    if plan.pairs:
        _, last_answer = plan.pairs[-1]
        graded = await group.play(script=[last_answer], parent=episodes[0])
        unaided = await _unaided_answers(group, graded)
        episodes += [graded, *unaided]
        is_right = group.accepts(graded, unaided)
    group.count("teacher's plans left out", not is_right)
    return (plan if is_right else Plan()), episodes


async def _unaided_answers(group: Group, graded: Episode) -> list[Episode]:
    """The solver's own answers, if the teacher's has a score that means nothing until it is set against others."""
    if graded.outcome != Outcome.SCORED or group.job.select.min_reward is not None:
        return []
    return await asyncio.gather(*(group.play(sample=sample) for sample in range(1, group.samples + 1)))


async def teacher_errors(group: Group, solutions: Sequence[Solution]) -> tuple[list[Marking], list[Episode]]:
    """Each solution as it is and with an error that the teacher wrote; and the conversations with the teacher."""
    markings: list[Marking] = []
    episodes = []
    for number, (question, steps) in enumerate(solutions):
        rng = group.random(question)
        step = rng.randint(1, len(steps))
        error_type = rng.choice(list(verifier.TYPES))
        aside = group.aside(TEACHER, "error", number, max_tokens=group.job.verifier.max_tokens)
        reply = await aside.ask(group.word(TEACHER, teacher.ask_error(question, steps, step, error_type)))
        episodes.append(aside.episode())

        rewritten, reason = teacher.read_error(reply, step)
        step_changed = bool(rewritten) and rewritten[0].split() != steps[step - 1].split()
        if not (step_changed and reason):
            group.count("teacher's errors left out")
            continue
        wrong_steps = [*steps[: step - 1], *rewritten]
        classes = frozenset({error_type, verifier.position(step, len(wrong_steps))})
        markings.append(Marking(question, steps, Diagnosis(True, classes=frozenset({verifier.SOUND}))))
        markings.append(Marking(question, wrong_steps, Diagnosis(False, step, classes, reason)))
    return markings, episodes
