"""Re-ReST (Dou et al. 2024): a reflector repairs failed attempts, and the generator trains on those too."""

import asyncio
from itertools import cycle
from typing import Literal

from reasonray.core.records import GENERATOR, Episode, Example
from reasonray.methods.base import Method, Procedure, Round
from reasonray.methods.rest import attempt
from reasonray.methods.retry import as_first_attempts, failed, first_attempt, recall, standalone
from reasonray.methods.retry.reflection import AGAIN, NOTE_PREFILL, NOTE_TOKENS, REVIEW
from reasonray.rollout import Brief, Group, Note
from reasonray.rollout.estimates import vote

REFLECTOR = "reflector"  # the role that repairs failed attempts


class ReRest(Method):
    roles = warm_roles = (GENERATOR, REFLECTOR)

    def __init__(self, reflector: Literal["trained", "prompted"] = "trained", unsolved_only: bool = False) -> None:
        self._trained, self._unsolved_only = reflector == "trained", unsolved_only
        self.trains = self.roles if self._trained else (GENERATOR,)
        self.eval_procedures = {"reflection": Procedure(reflect_and_vote, self.roles, votes=True)}

    async def round(self, r: Round) -> None:
        tries = await r.explore("attempt", attempt, roles=[GENERATOR])
        if self._trained:
            drafts = await r.explore("draft", self.repair, over=[tries], roles=[REFLECTOR])
            await r.train(REFLECTOR, corrections, tries, drafts)
        repairs = await r.explore("repair", self.repair, over=[tries], roles=[REFLECTOR])
        await r.train(GENERATOR, as_first_attempts, tries, repairs)

    async def repair(self, group: Group) -> list[Episode]:
        if self._unsolved_only and group.select(group.earlier):
            return []
        return await asyncio.gather(*(reflect(group, failure) for failure in failed(group, group.earlier)))


async def reflect(group: Group, earlier: Episode, *, graded: bool = True) -> Episode:
    """A new episode, with the earlier one in view. A reflector that is not trained first writes itself a note."""
    if group.trained(REFLECTOR):
        brief = Brief(recall(group, REFLECTOR, [earlier], AGAIN, graded=graded))
    else:
        note = Note(NOTE_PREFILL, NOTE_TOKENS, f"{AGAIN}\n\n{earlier.turns[0].messages[-1]['content']}")
        brief = Brief(recall(group, REFLECTOR, [earlier], REVIEW, graded=graded), note=note)
    return await group.play(REFLECTOR, sample=earlier.sample, parent=earlier, brief=brief)


def corrections(group: Group) -> list[Example]:
    """The reflector's examples: a failure and the generator's own success; a failure and its repair."""
    tries = [episode for episode in group.earlier if not episode.parent_id]
    failures = {episode.text: episode for episode in failed(group, tries)}.values()
    pairs = list(zip(failures, cycle(group.select(tries))))[: group.max_examples]
    repairs = group.select(standalone(group, (episode for episode in group.earlier if episode.parent_id)))
    pairs += [(first_attempt(group, repair), repair) for repair in repairs]
    return [group.example(good, recall(group, REFLECTOR, [bad], AGAIN, then=good)) for bad, good in pairs]


async def reflect_and_vote(group: Group) -> list[Episode]:
    """Reflect on every answer, told nothing of its grade, and set that beside as many more plain answers."""
    first, n = group.earlier, len(group.earlier)
    more, reflections = await asyncio.gather(
        asyncio.gather(*(group.play(sample=n + episode.sample) for episode in first)),
        asyncio.gather(*(reflect(group, episode, graded=False) for episode in first if episode.played)),
    )
    group.measure(f"vote of {2 * n}", vote([*first, *more]), [*first, *more])
    group.measure(f"vote of {n} and {n} reflections", vote([*first, *reflections]), [*first, *reflections])
    return [*more, *reflections]
