"""What sampling costs on this hardware, so that a small stage's time can be scaled to a large one's.

Time does not grow in proportion to tasks: a decoding step costs nearly as much with one row as with many, so a small
stage is mostly steps, and a large one mostly tokens.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from scipy.optimize import nnls

from reasonray.core.records import Episode


@dataclass(frozen=True)
class Work:
    """What a stage asks of its engines."""

    episodes: float
    longest: int  # the most tokens that one episode wrote, one after another
    completion_tokens: float
    prompt_tokens: float  # with a prompt counted once for all its samples

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> Self:
        sampled = [episode for episode in episodes if episode.completion_tokens]
        prompts = {(episode.task_id, tuple(turn.prompt_ids)) for episode in sampled for turn in episode.turns}
        return cls(
            episodes=len(sampled),
            longest=max((episode.completion_tokens for episode in sampled), default=0),
            completion_tokens=sum(episode.completion_tokens for episode in sampled),
            prompt_tokens=sum(len(ids) for _, ids in prompts),
        )

    def scaled(self, tasks: float, samples: float = 1) -> Self:
        """The work of so many times the tasks, and so many times the samples of each."""
        factor = tasks * samples
        return replace(
            self,
            episodes=self.episodes * factor,
            completion_tokens=self.completion_tokens * factor,
            prompt_tokens=self.prompt_tokens * tasks,
        )


@dataclass(frozen=True)
class Capacity:
    """The engines that share a stage's work."""

    replicas: int
    max_batch: int  # of each replica

    @property
    def rows(self) -> int:
        return self.replicas * self.max_batch

    def counts(self, work: Work) -> tuple[float, float, float]:
        """The decoding steps, completion tokens and prompt tokens of the busiest replica."""
        steps: float = work.longest
        if work.episodes > self.rows:  # full batches, and then the tail of the last replies
            steps = max(steps, work.completion_tokens / self.rows + work.longest / 2)
        replicas = max(1, min(self.replicas, work.episodes))
        return steps, work.completion_tokens / replicas, work.prompt_tokens / replicas


@dataclass(frozen=True)
class Timed:
    """How long some work took on some engines."""

    work: Work
    capacity: Capacity
    seconds: float


@dataclass(frozen=True)
class Pace:
    """The prices of sampling, in seconds."""

    per_step: float
    per_completion_token: float
    per_prompt_token: float

    @classmethod
    def fit(cls, stages: Sequence[Timed]) -> Self:
        """The prices that best explain these stages' times, with each stage's error taken relative to its time."""
        rows = [[count / stage.seconds for count in stage.capacity.counts(stage.work)] for stage in stages]
        prices, _ = nnls(rows, [1.0] * len(stages))
        return cls(*map(float, prices))

    def seconds(self, work: Work, capacity: Capacity) -> float:
        steps, completion_tokens, prompt_tokens = capacity.counts(work)
        return (
            steps * self.per_step
            + completion_tokens * self.per_completion_token
            + prompt_tokens * self.per_prompt_token
        )

    def max_tasks(self, one_task: Work, capacity: Capacity, seconds: float, limit: int) -> int:
        """How many such tasks fit in so many seconds, from 1 to `limit`."""
        for count in range(limit, 1, -1):
            if self.seconds(one_task.scaled(count), capacity) <= seconds:
                return count
        return 1
