"""The figures of each step of PPO or group RL, and telling from them that a policy has collapsed."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel

from reasonray.core.records import Outcome, TrainResult
from reasonray.core.tally import Tally

# A collapse is judged on a window of at least so many steps and tasks.
WINDOW_STEPS = 3
WINDOW_TASKS = 64
STANDARD_ERRORS = 4  # by which the reward must fall. The best window is the luckiest of many, so two would not do


class StepSummary(BaseModel):
    """Episodes that had help count only in `helped`, `mismatch` and `capped`. None is what a step did not measure."""

    step: int
    reward: float
    entropy: float  # in nats a token: the mean surprisal of what was sampled
    length: float  # tokens that were sampled for an episode
    cut_off: float  # the share of episodes
    uniform: float | None = None  # the share of groups whose rewards were all equal
    helped: float | None = None  # the share of groups that were all wrong, and that help made mixed
    mismatch: float | None = None  # the mean distance between the sampler's and the trainer's log-probabilities
    capped: float | None = None  # the share of tokens whose importance weight was capped

    @property
    def figures(self) -> dict[str, float]:
        return self.model_dump(exclude={"step"}, exclude_none=True)

    def __str__(self) -> str:
        shares = ("cut_off", "uniform", "helped", "capped")
        formats = {"reward": ".3f", "entropy": ".2f", "length": ".0f", "mismatch": ".1e"} | dict.fromkeys(shares, ".0%")
        return ", ".join(f"{name.replace('_', ' ')} {value:{formats[name]}}" for name, value in self.figures.items())


def summarise_step(number: int, attempts: Tally, selected: Tally, training: TrainResult | None) -> StepSummary:
    groups = selected.step.groups
    ratios = training.ratios if training else None
    return StepSummary(
        step=number,
        reward=attempts.mean_reward,
        entropy=attempts.step.surprisal / max(1, attempts.step.tokens),
        length=attempts.step.tokens / max(1, attempts.episodes),
        cut_off=attempts.count(Outcome.TRUNCATED) / max(1, attempts.episodes),
        uniform=selected.step.uniform / groups if groups else None,
        helped=selected.step.helped / groups if groups else None,
        mismatch=ratios.mismatch if ratios else None,
        capped=ratios.capped if ratios else None,
    )


@dataclass(frozen=True)
class _Rewards:
    """Sums over tasks, of each one's mean reward and mean squared reward."""

    tasks: int
    total: float
    squares: float

    @property
    def mean(self) -> float:
        return self.total / self.tasks

    @property
    def variance_of_mean(self) -> float:
        """At most this, as if all answers to a task always earned the same."""
        return max(0.0, self.squares / self.tasks - self.mean**2) / self.tasks


class CollapseWatch:
    """A policy has collapsed when its reward has lost half of what it was at its best, and chance cannot explain it."""

    def __init__(self) -> None:
        self._window: deque[_Rewards] = deque()
        self._best: _Rewards | None = None

    def add(self, step: int, attempts: Tally, passed_over: Sequence[float]) -> str | None:
        """Returns the collapse in words, if there is one. `passed_over` has the last rewards of tasks that rest."""
        if not attempts.step.tokens:  # format 1 did not count what is needed
            return None
        mean_square = attempts.step.squared_rewards / attempts.judged
        self._window.append(
            _Rewards(
                tasks=attempts.tasks + len(passed_over),
                total=attempts.tasks * attempts.mean_reward + sum(passed_over),
                squares=attempts.tasks * mean_square + sum(reward**2 for reward in passed_over),
            )
        )
        while self._is_full(list(self._window)[1:]):
            self._window.popleft()
        window = list(self._window)
        if not self._is_full(window):
            return None

        now = _Rewards(
            tasks=sum(each.tasks for each in window),
            total=sum(each.total for each in window),
            squares=sum(each.squares for each in window),
        )
        if self._best is None or now.mean > self._best.mean:
            self._best = now
        fall = self._best.mean - now.mean
        noise = STANDARD_ERRORS * math.sqrt(self._best.variance_of_mean + now.variance_of_mean)
        if fall > max(noise, abs(self._best.mean) / 2):
            return f"the reward fell from {self._best.mean:.3g} to {now.mean:.3g} by step {step}"
        return None

    def _is_full(self, window: list[_Rewards]) -> bool:
        return len(window) >= WINDOW_STEPS and sum(each.tasks for each in window) >= WINDOW_TASKS
