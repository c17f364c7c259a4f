"""Supervised data for the decomposer and the verifier: from a teacher, or made by rule from right solutions."""

from collections.abc import Sequence

from reasonray.core.records import VERIFIER, Episode
from reasonray.envs.diagnosis import planting, verifier
from reasonray.envs.diagnosis.verifier import Diagnosis
from reasonray.methods.lm2 import decomposer
from reasonray.methods.lm2.decomposer import DECOMPOSER, TEACHER, Plan
from reasonray.rollout import Group

SYNTHETIC, MODEL_LABELLED = "synthetic", "model-labelled"  # the labels of the episodes that are trained on

Solution = tuple[str, list[str]]  # a question, and the steps of a right answer
Marking = tuple[str, list[str], Diagnosis]


def plan_lesson(group: Group, problem: str, plan: Plan, concepts: bool, label: str, sample: int = 0) -> Episode:
    """The whole plan as one talk, so that every sub-question is trained on behind those before it."""
    aside = group.aside(DECOMPOSER, "lesson", sample)
    questions = [question for question, _ in plan.pairs]
    replies = [*([plan.concepts or "none"] if concepts else []), *questions, decomposer.DONE]
    heard = [*([decomposer.NEXT] if concepts else []), *(decomposer.accepted(answer) for _, answer in plan.pairs)]
    aside.recite(group.word(DECOMPOSER, decomposer.opening(problem, concepts)), replies[0])
    for said, reply in zip(heard, replies[1:], strict=True):
        aside.recite(said, reply)
    return aside.episode(label=label)


def solutions(group: Group, problem: str, plan: Plan) -> list[Solution]:
    """The whole solution, and one sub-answer as the loop would show it."""
    if not plan.pairs:
        return [(problem, steps)] if (steps := verifier.split_steps(group.task.solution or "")) else []
    question, answer = plan.pairs[k := group.random("pair").randrange(len(plan.pairs))]
    whole = [step for _, answer in plan.pairs for step in verifier.split_steps(answer)]
    return [
        (problem, whole),
        (f"{plan.known(problem, k, concepts=False)}\nQ: {question}", verifier.split_steps(answer)),
    ]


def planted(group: Group, right: Sequence[Solution]) -> list[Marking]:
    """Each solution as it is and with an error, or not at all: the classes stay level."""
    markings = []
    for question, steps in right:
        if (sound := planting.sound(steps)) and (wrong := planting.plant(question, steps, group.random(question))):
            markings += [(question, steps, sound), (question, *wrong)]
    return markings


async def taught_plan(group: Group, problem: str) -> tuple[Plan, list[Episode]]:
    """The teacher's plan, if the environment accepts its last answer."""
    aside = group.aside(TEACHER, "plan", max_tokens=group.job.verifier.max_tokens)
    plan = decomposer.read_plan(await aside.ask(group.word(TEACHER, decomposer.ask_plan(problem, group.task.solution))))
    graded = [await group.play(script=[plan.pairs[-1][1]], parent=aside.episode())] if plan.pairs else []
    group.count("teacher's plans left out", not group.select(graded))
    return plan if group.select(graded) else Plan(), [aside.episode(), *graded]


async def taught_errors(group: Group, right: Sequence[Solution]) -> tuple[list[Marking], list[Episode]]:
    markings, asides = list[Marking](), []
    for number, (question, steps) in enumerate(right):
        rng, aside = (
            group.random(question),
            group.aside(TEACHER, "error", number, max_tokens=group.job.verifier.max_tokens),
        )
        step, kind = rng.randint(1, len(steps)), rng.choice(list(verifier.TYPES))
        reply = await aside.ask(group.word(TEACHER, decomposer.ask_error(question, steps, step, kind)))
        asides.append(aside.episode())
        rewritten, reason = decomposer.read_error(reply, step)
        if not (rewritten and reason) or rewritten[0].split() == steps[step - 1].split():
            group.count("teacher's errors left out")
            continue
        wrong = [*steps[: step - 1], *rewritten]
        found = Diagnosis(False, step, frozenset({kind, verifier.position(step, len(wrong))}), reason)
        markings += [(question, steps, Diagnosis(True, classes=frozenset({verifier.SOUND}))), (question, wrong, found)]
    return markings, asides


def marking_lessons(group: Group, markings: Sequence[Marking], label: str, sample: int = 0) -> list[Episode]:
    lessons = []
    for number, (question, steps, found) in enumerate(markings):
        aside = group.aside(VERIFIER, f"lesson-{number}", sample)
        aside.recite(group.word(VERIFIER, verifier.asking(question, verifier.numbered(steps))), str(found))
        lessons.append(aside.episode(label=label))
    return lessons
