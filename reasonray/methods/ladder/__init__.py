"""The ladder: a task that plain attempts fail climbs through the other methods' pieces until one solves it.

Each piece is a rung: another strategy, a reflection, a decomposition, and the environment's guidance (`rungs`).
These share a budget of tokens by how much each solved before (`budget`). A promising strategy is tried on every
task, and replaces the first attempts if it beats them (`adoption`). A teacher, if the job names one, answers all that
is left. The generator is then trained on the successes, as if each had been its first attempt (`selection`).
"""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import get_args

from pydantic import PositiveInt

from reasonray.config.schema import Job
from reasonray.config.task_sources import env_names
from reasonray.core.errors import UserError
from reasonray.core.records import GENERATOR, TEACHER, Episode, Turn
from reasonray.envs.runtime.program import can_run_programs
from reasonray.methods.base import Method, Round
from reasonray.methods.ladder.adoption import ADOPTION, has_won, try_everywhere, worth_a_trial
from reasonray.methods.ladder.budget import Budget, Record
from reasonray.methods.ladder.rungs import ROLES, AnyRung, climb, expected_replies
from reasonray.methods.ladder.selection import Standings, best_successes
from reasonray.methods.lm2.decomposer import DECOMPOSER
from reasonray.methods.smart import Smart
from reasonray.methods.smart.strategies import Strategies, built_in
from reasonray.methods.teaching import ask_teacher, require_teacher
from reasonray.rollout import Group, Player, Way
from reasonray.rollout.conversation import Conversation
from reasonray.rollout.player import way_taken
from reasonray.rollout.prompts import TurnPrompt


class Ladder(Method):
    trains = (GENERATOR,)

    def __init__(
        self,
        rungs: list[AnyRung] | None = None,
        budget: PositiveInt | None = None,
        strategies: Strategies | None = None,
        shots: PositiveInt = 4,
    ) -> None:
        if rungs and len(set(rungs)) < len(rungs):
            raise ValueError("a rung is listed twice")
        if rungs and TEACHER in rungs[:-1]:
            raise ValueError("the teacher is the top rung, so list it last")
        self.scores_teacher = TEACHER in (rungs or [])
        self._rungs = [rung for rung in rungs or [] if rung != "teacher"]  # those that share the budget
        self._job_lists_rungs = rungs is not None
        self._job_lists_strategies = bool(strategies)
        self._budget_tokens = budget
        self._smart = Smart(strategies, shots)
        self._records: dict[str, Record] = {}  # by rung; a resumed run rebuilds them from the stages' tallies

        self.warm_roles = tuple(role for rung in self._rungs for role in ROLES[rung] if role != GENERATOR)
        self.roles = (GENERATOR, *self.warm_roles)
        if self.scores_teacher:
            self.roles += (TEACHER,)
        self.needs_guidance = "guidance" in self._rungs
        self.runs_programs = "strategy" in self._rungs and self._smart.runs_programs

    async def round(self, r: Round) -> None:
        if r.number <= 1:
            self._records = {}
        tries = await r.explore("attempt", self.eval_program, roles=[GENERATOR])
        budget = Budget(self._budget_tokens, self._rungs, self._records, tries.tally)

        stages = [tries]
        adopted = None
        for rung in self._rungs:
            chance = budget.chance_to_climb(rung, expected_replies(rung, self._smart))
            program = partial(climb, rung, chance, self._smart)
            stage = await r.explore(rung, program, over=stages, roles=ROLES[rung], assisted=rung == "guidance")
            budget.spend(rung, stage.tally)
            stages.append(stage)
            if rung == "strategy" and (candidate := worth_a_trial(tries.tally, stage.tally)):
                program = partial(try_everywhere, candidate, self._smart)
                trial = await r.explore(ADOPTION, program, over=stages, roles=[GENERATOR])
                adopted = candidate if has_won(tries.tally, trial.tally) else None
                budget.note_solved(trial.tally)
                stages.append(trial)
        self._records = budget.records
        if self.scores_teacher:
            stages.append(await ask_teacher(r, stages))

        await r.train(GENERATOR, partial(best_successes, self._smart, Standings.of(stages, adopted)), *stages)

    async def eval_program(self, group: Group) -> list[Episode]:
        """Plain attempts, unless the model has learned to begin with a strategy."""
        ways = self._smart.ways() if "strategy" in self._rungs else ()
        players = [FreePlayer(group.conversation(GENERATOR, sample), ways) for sample in range(group.samples)]
        return await asyncio.gather(*(player.play() for player in players))

    def configure(self, job: Job, guides: bool) -> Job:
        """A job that lists no rungs gets all those that its model, its environment and the machine support."""
        # A pool serves one base at a time, and full training gives the generator a base of its own.
        can_serve_decomposer = not job.train.full or bool(job.role(DECOMPOSER).engine)
        if self._job_lists_rungs:
            if self.scores_teacher:
                require_teacher(job, "the last of method.rungs")
            if "decomposition" in self._rungs and job.rounds and not can_serve_decomposer:
                raise UserError("method.rungs: decomposition needs roles.decomposer.engine with train.full")
            return self._with_runnable_strategies(job) if "strategy" in self._rungs else job

        reads_instructions = job.architecture is None  # a model from scratch cannot
        envs = set(env_names(job))  # a rung is played on every source's tasks
        supported = {
            "strategy": self._job_lists_strategies or (reads_instructions and envs == {"math"}),
            "reflection": reads_instructions,
            "decomposition": reads_instructions and can_serve_decomposer and envs <= {"math", "choice"},
            "guidance": guides,
            "teacher": TEACHER in job.roles,
        }
        job = _with_options(job, rungs=[rung for rung in get_args(AnyRung) if supported[rung]])
        return self._with_runnable_strategies(job) if supported["strategy"] else job

    def _with_runnable_strategies(self, job: Job) -> Job:
        if self._job_lists_strategies or can_run_programs():
            return job
        return _with_options(job, strategies=[name for name, strategy in built_in().items() if not strategy.program])


def _with_options(job: Job, **options: Sequence[str]) -> Job:
    return job.model_copy(update={"method": job.method.model_copy(update=options)})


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
