"""A series of PPO or group RL: what its steps do, and what it remembers from one step and round to the next."""

import itertools
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

from reasonray.config.schema import Sampling
from reasonray.config.training import GROUP_SIZE, ON_POLICY, SeriesName
from reasonray.core.errors import UserError
from reasonray.core.records import Outcome, Policy, Task
from reasonray.core.tally import StepCounts, Tally
from reasonray.driver.curriculum import Curriculum
from reasonray.driver.prepare import Prepared
from reasonray.evaluation.steps import CollapseWatch
from reasonray.store.manifests import Stage, round_name
from reasonray.training.requests import GrpoStep, PpoStep, SeriesStep, TrainRequest

GROUP_LEARNING_RATE = 1e-4
MAX_TASKS_PER_STEP = 32
MIN_TASKS_PER_STEP = 2
WANTED_STEPS = 24  # in a round, which a small set gets by taking fewer tasks in each
# `limits.max_error_share` holds over about so many episodes, since one error would pass it in a small step.
ERROR_WINDOW = 256


@dataclass(frozen=True)
class Shape:
    """The sizes of a series, with the job's defaults filled in."""

    steps: int  # of each round where it is the job's method, and else in all
    tasks_per_step: int
    sampling: Sampling
    ahead: int  # the most updates by which the policy that samples may lag


def shape_of(prepared: Prepared, name: SeriesName) -> Shape:
    job = prepared.job
    available = len(prepared.tasks.train)
    if name == "ppo" and job.ppo:
        sampling = job.sampling.model_copy(update=ON_POLICY | {"samples": 1})
        return Shape(job.ppo.steps, min(available, job.ppo.tasks_per_step), sampling, ahead=0)
    if name == "ppo" or not job.grpo:
        raise UserError(f"{name}: this method needs it; `{name}: {{}}` takes the defaults")

    round_tasks = len(prepared.round_tasks(1))
    default_size = min(MAX_TASKS_PER_STEP, max(MIN_TASKS_PER_STEP, round_tasks // WANTED_STEPS))
    size = min(available, job.grpo.tasks_per_step or default_size)
    samples = job.grpo.samples or (job.sampling.samples if job.is_grpo else GROUP_SIZE)
    sampling = job.sampling.model_copy(update=ON_POLICY | {"samples": samples})
    return Shape(job.grpo.steps or math.ceil(round_tasks / size), size, sampling, job.grpo.ahead)


@dataclass(frozen=True)
class Draw:
    """What a step is to sample."""

    tasks: list[Task]
    passed_over: list[float]  # the last rewards of the tasks that sat out their turn
    solved_in: dict[str, str]  # by task id, an episode file with an earlier success
    spare_errors: float  # what earlier steps have left of their allowance


@dataclass(frozen=True)
class Sampled:
    """A step's sealed stages, up to its examples."""

    draw: Draw
    attempts: Stage
    helped: Stage | None
    selected: Stage

    @property
    def stages(self) -> list[Stage]:
        return [stage for stage in (self.attempts, self.helped, self.selected) if stage]


class Series:
    """None of this is stored. A resumed run rebuilds it as it passes through the steps that are sealed."""

    def __init__(self, prepared: Prepared, name: SeriesName, role: str, first_round: int, start: Policy) -> None:
        self.name = name
        self.start = start
        self.shape = shape_of(prepared, name)
        self.steps = 0  # that are done
        self.watch = CollapseWatch()
        self._job = prepared.job
        self._label = f"{role}-{name}-{round_name(first_round)}"
        stretch = max(1, len(prepared.tasks.train) - 1)  # the largest window that is shuffled
        windows = (prepared.window(number, stretch, name) for number in itertools.count(1))
        self._curriculum = Curriculum(itertools.chain.from_iterable(windows), self.shape.tasks_per_step)
        self._unrecorded: deque[tuple[int, Sampled]] = deque()
        self._spare_errors = self._job.limits.max_error_share * ERROR_WINDOW
        self._last_update = 0
        self._unsaved: list[TrainRequest] = []

    def draw(self, number: int) -> Draw:
        """Steps are drawn in order. Each knows only what it would if it ran ahead, so no back end changes its tasks."""
        while self._unrecorded and self._unrecorded[0][0] < number - self.shape.ahead:
            self._record(self._unrecorded.popleft()[1])
        tasks, passed_over = self._curriculum.draw()
        return Draw(tasks, passed_over, self._curriculum.solved_in(tasks), self._spare_errors)

    def sampled(self, number: int, sampled: Sampled) -> None:
        self.steps = number
        self._unrecorded.append((number, sampled))

    def objective(self, selected: Tally) -> PpoStep | GrpoStep:
        job = self._job
        if self.name == "ppo":
            assert job.ppo
            return PpoStep(job.ppo)
        assert job.grpo
        general_rate = job.train.learning_rate if job.is_grpo else None
        return GrpoStep(job.grpo.learning_rate or general_rate or GROUP_LEARNING_RATE, selected.step.tokens)

    def place(self, request: TrainRequest, ends_round: bool) -> TrainRequest:
        """The request as the series' latest step. The first adapter is probed, and so is one that ends a round."""
        probed = ends_round or not self._last_update
        step = SeriesStep(self._label, self.steps, self._last_update, tuple(self._unsaved), ends_round, probed)
        return replace(request, step=step)

    def trained(self, request: TrainRequest, learning_rates: Sequence[float], saved: bool) -> None:
        """`saved` says that the series' checkpoint holds this step."""
        assert request.step
        self._last_update = request.step.number
        objective = request.objective
        assert isinstance(objective, PpoStep | GrpoStep)
        if learning_rates:  # a resume may have changed the job's, and an update must be repeated as it was made
            objective = objective.at(learning_rates)
        self._unsaved.append(replace(request, objective=objective, step=replace(request.step, unsaved=())))
        if saved:
            self._unsaved.clear()

    def _record(self, sampled: Sampled) -> None:
        attempts = sampled.attempts.tally
        share = self._job.limits.max_error_share
        unused = share * attempts.episodes - attempts.count(Outcome.ERROR)
        self._spare_errors = max(0.0, min(share * ERROR_WINDOW, self._spare_errors + unused))
        if self.shape.sampling.samples > 1:  # one right answer does not show that a task is always solved
            helped = sampled.helped.tally.step if sampled.helped else StepCounts()
            self._curriculum.record(sampled.draw.tasks, attempts.step, helped)


def summed(stages: Sequence[Stage]) -> list[Stage]:
    """One stage for each kind of a series' stages, which sums up its steps."""
    by_series: dict[str, list[Stage]] = {}
    for stage in sorted(stages, key=lambda stage: (stage.kind, stage.assisted)):
        by_series.setdefault(stage.reported_name, []).append(stage)
    return [_sum(steps) for steps in by_series.values()]


def _sum(steps: list[Stage]) -> Stage:
    last = steps[-1]
    tally = sum((step.tally.model_copy(update={"step": StepCounts()}) for step in steps), Tally())
    tally.seconds = sum(step.tally.seconds for step in steps)  # they ran one after another
    losses = [loss for step in steps if step.training for loss in step.training.losses]
    training = replace(last.training, losses=losses) if last.training else None
    return last.model_copy(update={"name": last.reported_name, "chunks": 0, "tally": tally, "training": training})
