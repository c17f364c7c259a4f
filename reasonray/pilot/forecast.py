"""The whole job's time, from the small run's stages scaled to their real sizes."""

import math
from collections import Counter
from dataclasses import dataclass, replace

from reasonray.config.training import SeriesName
from reasonray.core.records import GENERATOR
from reasonray.driver.answer_spread import SPREAD_STAGE, SPREAD_TASKS
from reasonray.driver.evaluating import teacher_sets
from reasonray.driver.prepare import Prepared
from reasonray.driver.replay import earlier_examples
from reasonray.driver.series import shape_of
from reasonray.driver.warm_pairs import is_of_pairs
from reasonray.pilot.measurements import Measurements, PlayedStage
from reasonray.pilot.pace import Capacity, Pace
from reasonray.store.manifests import Stage
from reasonray.training import plan

# Passes over an example, in units of one forward and backward pass. DPO also scores its reference. PPO scores
# and then trains both actor and critic.
DPO_COST = 1.5
PPO_COST = 3.0


@dataclass
class Forecast:
    """The seconds that the whole job will spend on each kind of work."""

    starting: float = 0  # also handing the GPUs over, and storing and loading weights
    sampling: float = 0
    training: float = 0
    evaluating: float = 0

    @property
    def seconds(self) -> float:
        return self.starting + self.sampling + self.training + self.evaluating


class Forecaster:
    """Adds up the job's rounds. It assumes that replies stay as long, and are accepted as often, as in the pilot."""

    def __init__(self, whole: Prepared, measured: Measurements) -> None:
        assert measured.plan and measured.first_pace
        self._whole = whole
        self._job = whole.job
        self._measured = measured
        self._first_pace = measured.first_pace
        self._tuned_pace = measured.tuned_pace or measured.first_pace
        endpoint = whole.models[GENERATOR].endpoint
        max_batch = endpoint.concurrency if endpoint else measured.plan.max_batch
        self._capacity = Capacity(measured.plan.pools[GENERATOR].max_replicas, max_batch)
        self._first_weights = {policy.name for policy in whole.policies.values()} | {"base"}
        self._longest = max(played.timed.work.longest for played in measured.stages)
        self._correction = self._fit_correction()
        self._forecast = Forecast(starting=measured.start_seconds)
        self._tuned = False  # whether the job has trained anything yet

    def forecast(self) -> Forecast:
        job = self._job
        warm_epochs = job.warm_start.epochs if job.warm_start else None
        sets = self._whole.tasks
        of_pairs = [played for played in self._round(0) if is_of_pairs(played.stage)]
        others = [played for played in self._round(0) if not is_of_pairs(played.stage)]
        self._add_round(of_pairs, len(sets.pairs), Counter(), warm_epochs)
        self._add_round(others, len(sets.demonstrations), Counter(), warm_epochs)
        kept: Counter[str] = Counter()
        for number in range(1, job.rounds + 1):
            if job.is_grpo:
                self._add_series(self._round(1), "grpo")
            else:
                self._add_round(self._round(1), len(self._whole.round_tasks(number)), kept)
        if job.follow_up:
            self._add_series(self._round(min(1, job.rounds) + 1), job.follow_up)  # the small run has one round at most
        return self._forecast

    def _round(self, number: int) -> list[PlayedStage]:
        return [played for played in self._measured.stages if played.stage.round == number]

    def _add_round(self, stages: list[PlayedStage], tasks: int, kept: Counter[str], epochs: int | None = None) -> None:
        """`kept` holds the examples that earlier rounds left for training, by select stage."""
        evaluations = [played for played in stages if played.stage.evaluates]
        for played in stages:
            if played.stage.kind == "explore" and played not in evaluations:
                size = played.stage.tally.tasks if played.stage.tries_judges else tasks
                self._forecast.sampling += self._stage_seconds(played, size, self._tuned)
        for played in stages:
            if played.stage.kind == "select":
                self._forecast.sampling += self._stage_seconds(played, tasks, self._tuned)
                new = _expected_examples(played.stage, tasks)
                examples = new + round(earlier_examples(self._job.train, kept[played.stage.name], new))
                kept[played.stage.name] += new
                self._add_training(stages, played.stage, examples, epochs or self._job.train.epochs)
        self._add_evaluations(evaluations)

    def _add_series(self, stages: list[PlayedStage], name: SeriesName) -> None:
        shape = shape_of(self._whole, name)
        evaluations = [played for played in stages if played.stage.evaluates]
        steps = [played for played in stages if played not in evaluations]
        attempts = [played for played in steps if played.stage.series == name]
        scale = shape.steps / len(attempts)  # from the pilot's steps to the job's
        sampling = sum(
            self._stage_seconds(played, shape.tasks_per_step, tuned=True)
            for played in steps
            if played.stage.kind != "train"
        )

        stress = self._measured.stress
        assert stress and self._measured.plan
        seconds_per_token = stress.seconds_per_token * (PPO_COST if name == "ppo" else 1)
        trainings = [played.stage for played in steps if played.stage.training]
        tokens = sum(stage.training.tokens for stage in trainings if stage.training)
        training = tokens * seconds_per_token * shape.tasks_per_step / attempts[0].stage.tally.tasks
        if shape.ahead and self._measured.plan.overlaps:
            sampling = max(0, sampling - training)
        self._forecast.sampling += scale * sampling
        self._forecast.training += scale * training
        if len(trainings) > 1 and trainings[-1].training:  # the first also waited for the learner to start
            # What else an update took is the same for a step of any size: storing its adapter.
            computing = trainings[-1].training.tokens * seconds_per_token
            self._forecast.starting += shape.steps * max(0, trainings[-1].tally.seconds - computing)
        self._tuned = True
        self._add_evaluations(evaluations)

    def _add_evaluations(self, evaluations: list[PlayedStage]) -> None:
        sets = self._whole.tasks
        for played in evaluations:
            sizes = [len(tasks) for tasks in sets.eval.values()]
            if sets.validation and not played.stage.over:  # a procedure runs on the eval sets alone
                sizes.append(len(sets.validation))
            if played.stage.role:
                sizes = [len(tasks) for _, _, tasks in teacher_sets(self._whole)]
            if played.stage.name == SPREAD_STAGE:
                sizes = [min(SPREAD_TASKS, len(sets.train))]
            tuned = self._tuned and (played.stage.round > 0 or self._uses_tuned_weights(played))
            if sizes:
                self._forecast.evaluating += self._stage_seconds(played, sum(sizes), tuned)  # in shared batches

    def _add_training(self, stages: list[PlayedStage], selected: Stage, examples: int, epochs: int | None) -> None:
        stress = self._measured.stress
        if not (stress and examples):
            return
        role = selected.role
        assert role
        trainings = [played.stage.training for played in stages if played.stage.role == role]
        trained = next((training for training in trainings if training), None)
        if trained:
            tokens_per_example = trained.tokens / (trained.examples * trained.epochs)
        else:  # the pilot accepted nothing, so an example is taken to be as long as any episode
            episodes = [episode for played in stages for episode in played.episodes]
            turns = [turn for episode in episodes for turn in episode.turns]
            tokens_per_example = sum(len(turn.prompt_ids + turn.completion_ids) for turn in turns) / len(episodes)
        if not epochs:
            batch_size = self._job.train.batch_size or plan.default_batch_size(examples)
            wanted_steps = self._whole.method.wanted_steps if selected.round else None
            epochs = plan.default_epochs(examples, batch_size, wanted_steps)
        is_dpo = is_of_pairs(selected) or self._job.objective(role, selected.round) == "dpo"
        cost = DPO_COST if is_dpo else 1
        self._forecast.training += examples * epochs * tokens_per_example * stress.seconds_per_token * cost
        self._forecast.starting += stress.overhead_seconds + stress.return_seconds
        self._tuned = True

    def _stage_seconds(self, played: PlayedStage, tasks: int, tuned: bool) -> float:
        """How long a stage of the small run would take on so many tasks."""
        factor = tasks / played.stage.tally.tasks
        work = played.timed.work
        if not work.completion_tokens:  # no engine took part
            return played.stage.tally.seconds * factor
        correction = self._correction
        if self._has_other_engines(played):  # their pace is known from this stage alone
            correction = played.timed.seconds / self._pace(tuned).seconds(work, played.timed.capacity)
        work = work.scaled(factor)
        if factor > 1:  # among more tasks, one will write as much as any has
            work = replace(work, longest=self._longest)
        return correction * self._pace(tuned).seconds(work, self._capacity)

    def _pace(self, tuned: bool) -> Pace:
        return self._tuned_pace if tuned else self._first_pace

    def _has_other_engines(self, played: PlayedStage) -> bool:
        """Whether the generator's engines wrote none of it, as in a teacher's stage."""
        assert self._measured.plan
        pools = self._measured.plan.pools
        writers = [role for role, part in played.stage.tally.roles.items() if part.completion_tokens]
        return all(pools[role] != pools[GENERATOR] for role in writers)

    def _uses_tuned_weights(self, played: PlayedStage) -> bool:
        endpoints = {model.weights.name for model in self._whole.models.values() if model.endpoint}
        return bool(played.policies - self._first_weights - endpoints)

    def _fit_correction(self) -> float:
        """How much longer real stages took than the bursts' pace says, as contexts grow and whole replies are graded.

        A stage that may follow training is left out, since its time would include loading the new weights.
        """
        measured = 0.0
        predicted = 0.0
        for played in self._measured.stages:
            stage = played.stage
            timed = played.timed
            tuned = self._uses_tuned_weights(played)
            opens_round_1 = self._job.rounds >= 1 and stage.round == 1 and not (stage.over or stage.evaluates)
            may_follow_training = tuned and not opens_round_1
            if timed.work.completion_tokens and not (may_follow_training or self._has_other_engines(played)):
                measured += timed.seconds
                predicted += self._pace(tuned).seconds(timed.work, timed.capacity)
        return measured / predicted if predicted else 1.0


def _expected_examples(selected: Stage, tasks: int) -> int:
    """Where a few tasks gave no example, many more are still likely to give some."""
    untried = tasks - selected.tally.tasks
    examples_per_task = (selected.tally.examples or 0.5) / selected.tally.tasks
    return selected.tally.examples + math.floor(examples_per_task * untried + 0.5)
