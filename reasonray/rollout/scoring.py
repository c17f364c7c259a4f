"""The scoring step: it turns a task's `Pending` episodes into verdicts. `envs/scoring.py` has the contract.

Every `Player` passes through it, so a method needs no code for it. The episodes that a program plays at the same time
on one task are one group, whether they come from `play_samples` or from `asyncio.gather`.
"""

import asyncio
import re
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from reasonray.core.records import Episode, Message, Outcome, Verdict
from reasonray.core.tally import Confusion
from reasonray.envs.runtime.worker import Move
from reasonray.envs.scoring import RULING_HEADING, Attempt, Pending, Question
from reasonray.rollout.aside import Aside
from reasonray.rollout.batcher import Batcher
from reasonray.rollout.requests import Services

if TYPE_CHECKING:
    from reasonray.rollout.group import Group

REPLY_SHOWN = 200  # characters of a ruling that could not be read

# An episode that is played from within another's turn cannot wait for that one to end.
_within_episode = ContextVar("within_episode", default=False)


class GroupScorer:
    """Scores the episodes of one task in one stage."""

    def __init__(self, group: "Group", services: Services) -> None:
        self._group = weakref.proxy(group)  # or its episodes would stay in memory until a garbage collection
        self._services = services
        self._playing = 0
        self._all_ended = asyncio.Event()
        self._batcher = Batcher(self._score_together, one_at_a_time=True)
        self._earlier = [_verdict_of(episode) for episode in group.earlier]
        self._judgements: list[Episode] = []

    @contextmanager
    def playing(self) -> Iterator[None]:
        """Holds the group's scoring back while an episode is played."""
        self._playing += 1
        self._all_ended.clear()
        token = _within_episode.set(True)
        try:
            yield
        finally:
            _within_episode.reset(token)
            self._playing -= 1
            if not self._playing:
                self._all_ended.set()

    async def score(self, episode_id: str, pending: Pending, attempt: Attempt) -> Verdict:
        """Has an episode's questions answered, waits for the task's other episodes, and returns its verdict."""
        if pending.questions:
            if attempt.cut_off:  # no ruling could save it, so none is paid for
                return Verdict(0.0, Outcome.TRUNCATED)
            with self.playing():
                asking = (self._ask(episode_id, *numbered) for numbered in enumerate(pending.questions))
                rulings = await asyncio.gather(*asking)
            if errors := [ruling for ruling in rulings if isinstance(ruling, Verdict)]:
                return errors[0]
            attempt = replace(attempt, rulings=tuple(map(str, rulings)))

        while self._playing and not _within_episode.get():
            await self._all_ended.wait()
        verdict = await self._batcher(None, (episode_id, attempt))
        if pending.truth is not None and verdict.outcome != Outcome.ERROR:
            self._group.report().judge_confusion += Confusion.of(pending.truth, verdict.outcome == Outcome.CORRECT)
        return verdict

    def take_judgements(self) -> list[Episode]:
        """The judges' conversations since the last call, to be stored beside the episodes that they are about."""
        judgements = sorted(self._judgements, key=lambda episode: episode.episode_id)
        self._judgements = []
        return judgements

    async def _score_together(self, _: None, waiting: list[tuple[str, Attempt]]) -> list[Verdict]:
        by_id = dict(waiting)
        ids = sorted(by_id, key=lambda episode_id: (len(episode_id), episode_id))  # by sample, whichever ended first
        step, max_steps = self._progress()
        attempts = tuple(replace(by_id[episode_id], step=step, max_steps=max_steps) for episode_id in ids)
        move = Move(f"score/{ids[0]}", self._group.task, attempts=attempts, earlier=tuple(self._earlier))
        verdicts = dict(zip(ids, move.verdicts(await self._services.act(move)), strict=True))
        self._earlier += verdicts.values()
        return [verdicts[episode_id] for episode_id, _ in waiting]

    def _progress(self) -> tuple[int, int]:
        """The steps of a series that are done, or else the rounds, and all of them."""
        stage = self._services.request.stage
        if stage.progress:
            return stage.progress
        if self._group.job.generate:  # its rounds are batches of tasks, all for the same weights
            return 0, 1
        rounds = max(1, self._group.job.last_round)
        return rounds if stage.evaluates else max(0, stage.round - 1), rounds

    async def _ask(self, episode_id: str, number: int, question: Question) -> str | Verdict:
        """The role's choice, or an error. A model of the job's own is made to choose, and an endpoint cannot be."""
        judged = ".".join(episode_id.split("/")[-2:])  # its role and sample
        greedy: dict[str, Any] = {
            "temperature": 0,
            "top_p": 1.0,
            "top_k": None,
            "stop": [],
            "max_tokens": question.max_tokens,
        }
        conversation = self._group.conversation(question.role, 0, f"{judged}.{number}", **greedy)
        aside = Aside(conversation)
        reply = await aside.ask(self._worded(question), partial(_lacking_ruling, question.choices))
        self._judgements.append(aside.episode(parent_id=episode_id))

        if not aside.turns:
            problem = "had no room to answer: the question is too long for its context"
        elif aside.turns[-1].finish == "length" and conversation.model.endpoint:
            problem = f"was cut off before its verdict, by its context or its `max_tokens` of {question.max_tokens}"
        elif choice := read_ruling(reply, question.choices):
            return choice
        else:
            problem = f"gave no verdict, and ended with {reply[-REPLY_SHOWN:]!r}"
        return Verdict(0.0, Outcome.ERROR, f"The {question.role} {problem}.")

    def _worded(self, question: Question) -> list[Message]:
        """With the role's own system prompt and template. The task's earlier turns are not the judge's."""
        prompt = self._services.prompt(question.role)
        task = self._group.task
        shown = {column: value for column, value in task.row.items() if column in prompt.columns}
        return prompt.ask(replace(task, row=shown), question.messages)


def read_ruling(reply: str, choices: Sequence[str]) -> str | None:
    """The choice that a reply ends with. One further up may be quoted from the text that is being judged."""
    last_line = reply.strip().rpartition("\n")[2]
    bare = re.sub(r"[*_`#]", "", last_line).strip().rstrip(".!").lower()
    heading = re.escape(RULING_HEADING.lower())
    for choice in choices:
        if re.fullmatch(rf"(.*\b{heading}\s*)?{re.escape(choice.lower())}", bare):
            return choice
    return None


def _lacking_ruling(choices: Sequence[str], reply: str) -> tuple[str, Sequence[str]] | None:
    """A `Form`."""
    if read_ruling(reply, choices):
        return None
    return RULING_HEADING, [f" {choice}" for choice in choices]


def _verdict_of(episode: Episode) -> Verdict:
    return Verdict(episode.reward, episode.outcome, episode.feedback, episode.answer)
