"""The ladder: a task that plain attempts fail climbs through the other methods' pieces until one solves it."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, get_args

from pydantic import PositiveInt

from reasonray.config.schema import Job
from reasonray.core.errors import UserError
from reasonray.core.records import GENERATOR, Episode, Example, Outcome, Turn
from reasonray.methods.base import Method, Round
from reasonray.methods.guided import HINTED, guide, unaware
from reasonray.methods.lm2.decomposer import DECOMPOSER
from reasonray.methods.lm2.loop import Loop
from reasonray.methods.rerest import REFLECTOR, reflect
from reasonray.methods.retry import failed, standalone
from reasonray.methods.smart import Smart
from reasonray.methods.smart.strategies import Strategies
from reasonray.rollout import Group, Player, Way
from reasonray.rollout.conversation import Conversation
from reasonray.rollout.player import way_taken
from reasonray.rollout.prompts import TurnPrompt

Rung = Literal["strategy", "reflection", "decomposition", "guidance"]
ROLES = {
    "strategy": [GENERATOR],
    "reflection": [REFLECTOR],
    "decomposition": [GENERATOR, DECOMPOSER],
    "guidance": [GENERATOR],
}
CLIMBED, HELD_BACK, WRITTEN = "tasks that climbed", "tasks held back by the budget", "tasks whose answer guidance wrote"
EVENLY = 0.2  # of the budget, so that a rung that did badly once is still measured
LOOP = Loop(verifies=False, concepts=False, max_steps=4)


@dataclass(frozen=True)
class Record:
    """What a rung did in the last round in which a task climbed it."""

    tasks: int
    tokens: int
    solved: int


def shares(rungs: Sequence[str], records: Mapping[str, Record]) -> dict[str, float]:
    """Of the budget, by newly solved tasks per token. A rung that is not measured yet counts as the best.

    Before any is measured, the lowest comes first.
    """
    yields = {rung: record.solved / max(1, record.tokens) for rung, record in records.items()}
    weights = {rung: yields.get(rung, max(yields.values(), default=rung == rungs[0])) for rung in rungs}
    even, total = 1 / len(rungs) if rungs else 0, sum(weights.values())
    return {rung: EVENLY * even + (1 - EVENLY) * weight / total if total else even for rung, weight in weights.items()}


class FreePlayer(Player):
    """Answers as the model likes. A first reply that begins as one of the ways does has taken that way."""

    def __init__(self, conversation: Conversation, ways: Sequence[Way]) -> None:
        super().__init__(conversation)
        self._ways = ways

    async def write(self, prompt: TurnPrompt, number: int) -> Turn | None:
        turn = await super().write(prompt, number)
        if turn and number == 0:
            self.way = way_taken(turn.text, self._ways)
        return turn


class Ladder(Method):
    trains = (GENERATOR,)

    def __init__(
        self,
        rungs: list[Rung] | None = None,
        budget: PositiveInt | None = None,
        strategies: Strategies | None = None,
        shots: PositiveInt = 4,
    ) -> None:
        if rungs and len(set(rungs)) < len(rungs):
            raise ValueError("a rung is listed twice")
        self._listed, self._budget, self._own_strategies = rungs is not None, budget, bool(strategies)
        self._smart, self._records = Smart(strategies, shots), dict[str, Record]()
        self._rungs = rungs = rungs or []
        self.needs_guidance = "guidance" in rungs
        self.roles = tuple(dict.fromkeys([GENERATOR, *(role for rung in rungs for role in ROLES[rung])]))
        self.warm_roles = self.roles[1:]
        self.runs_programs = "strategy" in rungs and self._smart.runs_programs

    def configure(self, job: Job, guides: bool) -> Job:
        # A model from scratch cannot read instructions, and a pool serves one base at a time.
        reads, fits = job.architecture is None, not job.train.full or bool(job.role(DECOMPOSER).engine)
        if self._listed:
            if "decomposition" in self._rungs and job.rounds and not fits:
                raise UserError("method.rungs: decomposition needs roles.decomposer.engine with train.full")
            return job
        supported = {
            "strategy": self._own_strategies or (reads and job.env.name == "math"),
            "reflection": reads,
            "decomposition": reads and fits and job.env.name in ("math", "choice"),
            "guidance": guides,
        }
        rungs = [rung for rung in get_args(Rung) if supported[rung]]
        return job.model_copy(update={"method": job.method.model_copy(update={"rungs": rungs})})

    async def round(self, r: Round) -> None:
        self._records = self._records if r.number > 1 else {}
        stages = [await r.explore("attempt", self.eval_program, roles=[GENERATOR])]
        first, planned = stages[0].tally, shares(self._rungs, self._records)
        budget = left = self._budget or first.completion_tokens
        unsolved = first.tasks - first.solved
        for rung in self._rungs:
            # What the rungs below left over passes up, and what they overspent starves none.
            allowed = planned[rung] * max(budget, left / sum(planned.values()))
            known = self._records.get(rung, Record(first.episodes, first.completion_tokens * self._replies(rung), 0))
            program = partial(self.climb, rung, allowed * known.tasks / max(1, known.tokens * unsolved))
            stages.append(await r.explore(rung, program, over=stages, roles=ROLES[rung], assisted=rung == "guidance"))
            tally = stages[-1].tally
            if climbed := tally.counts.get(CLIMBED):
                solved = tally.rescued - tally.counts.get(WRITTEN, 0)
                self._records[rung] = Record(climbed, tally.completion_tokens, solved)
            left, unsolved = left - tally.completion_tokens, unsolved - tally.rescued
            del planned[rung]
        tried = next((stage.tally.labels for stage in stages if stage.name == "strategy"), {})
        rates = {name: part.correct / part.n for name, part in tried.items()}
        await r.train(GENERATOR, partial(self.accepted, rates=rates), *stages)

    def _replies(self, rung: Rung) -> int:
        """What a climb is taken to cost, in attempts, until it is measured."""
        return {"strategy": len(self._smart.ways()), "decomposition": 2 * LOOP.max_steps + 1}.get(rung, 2)

    async def eval_program(self, group: Group) -> list[Episode]:
        """Plain attempts, unless the model has learned to begin with a strategy."""
        ways = self._smart.ways() if "strategy" in self._rungs else ()
        players = [FreePlayer(group.conversation(GENERATOR, sample), ways) for sample in range(group.samples)]
        return await asyncio.gather(*(player.play() for player in players))

    async def climb(self, rung: Rung, chance: float, group: Group) -> list[Episode]:
        failures = failed(group, (episode for episode in group.earlier if not episode.parent_id))
        if not failures or any(episode.outcome == Outcome.CORRECT for episode in group.earlier):
            return []
        if group.random(f"{rung} {group.round}").random() >= chance:
            group.count(HELD_BACK)
            return []
        group.count(CLIMBED)
        failure = max(failures, key=lambda episode: (episode.reward, episode.outcome == Outcome.WRONG))
        if rung == "reflection":
            return [await reflect(group, failure)]
        return await {"strategy": self._switch, "decomposition": _decompose, "guidance": _guide}[rung](group, failure)

    async def _switch(self, group: Group, failure: Episode) -> list[Episode]:
        """Every strategy that the failure did not take. To stop at a success would teach whichever is listed first."""
        names = enumerate(self._smart.untried([failure]))
        tries = await asyncio.gather(*(self._smart.play(group, n, [name], teach=True) for n, name in names))
        return [replace(episode, parent_id=failure.episode_id) for episode in tries]

    def accepted(self, group: Group, rates: Mapping[str, float] | None = None) -> list[Example]:
        """Of strategies that solved a task equally well, the one with the best success rate this round is learned.

        To learn them all would leave the model no reason to choose the one that works most often.
        """
        tries = [e for e in group.earlier if e.stage == "strategy" and self._smart.followed(e)]
        rank = {e.episode_id: (e.reward, (rates or {}).get(e.label or "", 0)) for e in standalone(group, tries)}
        beaten = {e.episode_id for e in tries} - {name for name in rank if rank[name] == max(rank.values())}
        own = [e for e in group.earlier if e.stage != "guidance" and e.episode_id not in beaten]
        guided = [episode for episode in group.earlier if episode.stage == "guidance"]
        return self._smart.accepted(group, own) + unaware(group, guided)


async def _decompose(group: Group, failure: Episode) -> list[Episode]:
    """A right answer leans on its sub-answers, so they are joined to it, and the whole is graded as one reply."""
    trace = await LOOP.solve(group, parent=failure)
    if trace.answer.outcome != Outcome.CORRECT or not trace.plan.pairs:
        return [trace.answer, *trace.asides]
    script = [turn.text for turn in trace.answer.turns]
    script[0] = "\n".join([*(answer for _, answer in trace.plan.pairs), script[0]])
    whole = await group.play(sample=1, parent=failure, script=script)
    return [whole, replace(trace.answer, outcome=Outcome.UNGRADED, reward=0.0), *trace.asides]


async def _guide(group: Group, failure: Episode) -> list[Episode]:
    tries = await guide(group, [failure])
    if tries and (last := tries[-1]).outcome == Outcome.CORRECT:
        given = [group.renderer(GENERATOR).decode(turn.completion_ids[: turn.given]) for turn in last.turns]
        shown = last.label == HINTED or (await group.play(sample=-1, script=given)).outcome == Outcome.CORRECT
        group.count(WRITTEN, shown)
    return tries
