"""The verifier, for any method: dropping right answers with wrong reasoning, and picking the best of n.

The environment grades only an answer. The verifier is a role that marks the steps which led to it, without the gold
answer. Each of its verdicts is stored as an episode, whose parent is the episode that it marked.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from reasonray.core.records import VERIFIER, Episode, Example, Message, Outcome
from reasonray.envs.diagnosis import verifier
from reasonray.envs.diagnosis.verifier import Diagnosis
from reasonray.methods.base import Builder, Method, Procedure
from reasonray.methods.retry import first_attempt
from reasonray.methods.retry.reflection import transcript
from reasonray.rollout import Group
from reasonray.rollout.estimates import commonest
from reasonray.rollout.prompts import question_of
from reasonray.rollout.ranking import FINISHED, beats_another

LABELS = {True: "passed", False: "failed", None: "unparsed"}  # of a verdict's episode


def procedures(method: Method) -> dict[str, Procedure]:
    """A method's evaluation procedures, and `best`, which every method has."""
    return {**method.eval_procedures, "best": Procedure(best_of_n, [VERIFIER], picks=True)}


async def verify(
    group: Group,
    name: str,
    question: str,
    steps: Sequence[str],
    *,
    truth: bool | None = None,
    parent: Episode | None = None,
    examples: Sequence[Message] = (),
) -> tuple[Diagnosis, Episode]:
    """A verdict on numbered steps. The verifier never sees the `truth`, which only measures it."""
    settings = group.job.verifier
    aside = group.aside(VERIFIER, name, max_tokens=settings.max_tokens)
    form = partial(verifier.blanks, len(steps)) if settings.constrained else None
    opening = group.word(VERIFIER, verifier.asking(question, steps))
    reply = await aside.ask(opening, form, examples)
    diagnosis = verifier.read(reply, len(steps))

    group.count("verdicts that had to be constrained", sum(bool(turn.given) for turn in aside.turns))
    group.count("verdicts that could not be read", diagnosis.correct is None)
    if truth is not None:
        group.record_judgement(truth, diagnosis.correct)
    return diagnosis, aside.episode(parent, label=LABELS[diagnosis.correct])


async def verify_all(group: Group, episodes: Sequence[Episode] | None = None) -> list[Episode]:
    """A verdict on each distinct finished answer. The wrong ones too, or its agreement would be unknown."""
    distinct: dict[str, Episode] = {}
    for episode in group.earlier if episodes is None else episodes:
        if episode.played and episode.outcome in (*FINISHED, Outcome.UNKNOWN):
            distinct.setdefault(episode.text, episode)

    async def verdict_on(number: int, episode: Episode) -> Episode:
        question = question_of(first_attempt(group, episode).turns[0].messages)
        steps = verifier.numbered(verifier.split_steps(transcript(episode)))
        is_known = episode.outcome in (Outcome.CORRECT, Outcome.WRONG)
        truth = episode.outcome == Outcome.CORRECT if is_known else None
        _, verdict = await verify(group, str(number), question, steps, truth=truth, parent=episode)
        return verdict

    return await asyncio.gather(*(verdict_on(number, episode) for number, episode in enumerate(distinct.values())))


def passed(episodes: Sequence[Episode], verdicts: Sequence[Episode]) -> list[Episode]:
    """The episodes that the verifier passed. A verdict holds for every episode with the same text."""
    passed_ids = {verdict.parent_id for verdict in verdicts if verdict.label == LABELS[True]}
    passed_texts = {episode.text for episode in episodes if episode.episode_id in passed_ids}
    return [episode for episode in episodes if episode.text in passed_texts]


def vetted(build: Builder, group: Group) -> list[Example]:
    """What `build` makes, when an answer that the verifier did not pass counts as unusable."""
    kept = passed(group.earlier, group.asides)
    failed = [episode for episode in group.earlier if episode not in kept and episode.outcome in FINISHED]
    group.count("accepted answers that the verifier dropped", sum(map(group.accepts, failed)))
    # One that only beats another could be the best that is left.
    dropped = [episode for episode in failed if group.accepts(episode) or beats_another(episode, group.earlier)]
    lowest = min([0.0, *(episode.reward for episode in group.earlier)])
    group.earlier = [
        replace(episode, outcome=Outcome.UNPARSED, reward=lowest) if episode in dropped else episode
        for episode in group.earlier
    ]
    return build(group)


def pick(episodes: Sequence[Episode], verdicts: Sequence[Episode]) -> Episode:
    """The commonest of the answers that were passed, or of all if none was."""
    candidates = passed(episodes, verdicts) or episodes
    return commonest(candidates) or candidates[0]


async def best_of_n(group: Group) -> list[Episode]:
    """Score the task by the answer that the verifier picks, at the cost of all the answers and verdicts."""
    verdicts = await verify_all(group)
    is_correct = pick(group.earlier, verdicts).outcome == Outcome.CORRECT
    spent = [*group.earlier, *group.asides, *verdicts]
    group.measure(f"the verifier's best of {len(group.earlier)}", is_correct, spent)
    return verdicts
