"""The report's warnings, about trends that quietly spoil self-training."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from reasonray.core.intervals import wilson
from reasonray.core.records import Outcome
from reasonray.evaluation.summary import StageSummary, Summary

COLLAPSED_REPEATS = 0.5  # a smaller share of repeats is no collapse, however it rose
# The smallest changes in a share that deserve a warning.
REPEATS_RISE = 0.2
TRUNCATED_RISE = 0.05
ACCURACY_MOVE = 0.03


class Share(NamedTuple):
    """A share that one round measured on so many tasks."""

    round: int
    value: float
    tasks: int

    def __str__(self) -> str:
        return f"{self.value:.0%} in round {self.round}"

    def exceeds(self, other: "Share", margin: float) -> bool:
        """Whether it is higher by the margin, and by more than the luck of the draw."""
        low, _ = wilson(self.value, self.tasks)
        return self.value - other.value >= margin and low > other.value


def warnings(summary: Summary) -> Iterator[str]:
    yield from _collapsing_diversity(summary)
    yield from _growing_truncation(summary)
    yield from _overfitting(summary)


def training_accuracy(summary: Summary) -> dict[str, list[Share]]:
    """By stage, each round's accuracy on its training tasks."""

    def accuracy(stage: StageSummary) -> float | None:
        return stage.share(Outcome.CORRECT) if stage.has_accuracy and not stage.evaluates else None

    return _by_stage(summary, accuracy)


def _collapsing_diversity(summary: Summary) -> Iterator[str]:
    for name, shares in _by_stage(summary, _share_of_repeats).items():
        first, last = shares[0], shares[-1]
        if last.exceeds(first, REPEATS_RISE) and last.value >= COLLAPSED_REPEATS:
            yield (
                f"Diversity is collapsing: in stage {name}, the share of a task's further samples that repeat an "
                f"earlier one went from {first} to {last}. A higher sampling.temperature or fewer train.epochs help."
            )


def _growing_truncation(summary: Summary) -> Iterator[str]:
    for name, shares in _by_stage(summary, lambda stage: stage.share(Outcome.TRUNCATED)).items():
        first, last = shares[0], shares[-1]
        if last.exceeds(first, TRUNCATED_RISE):
            yield (
                f"Truncation is growing: in stage {name}, cut-off replies went from {first} to {last}. "
                "Read some: if they do not loop, raise sampling.max_tokens."
            )


def _overfitting(summary: Summary) -> Iterator[str]:
    trained = training_accuracy(summary).values()
    rising = next((shares for shares in trained if shares[-1].value - shares[0].value >= ACCURACY_MOVE), None)
    if rising is None:
        return
    for name in summary.rounds[0].scores:
        if summary.is_trained_on(name):
            continue
        held_out = [
            Share(result.round, result.scores[name].accuracy, result.scores[name].n) for result in summary.rounds
        ]
        peak = max(held_out, key=lambda share: share.value)
        if peak.exceeds(held_out[-1], ACCURACY_MOVE):
            yield (
                f"Training accuracy rose from {rising[0]} to {rising[-1]}, while held-out accuracy on {name} fell "
                f"from {peak} to {held_out[-1]}. The model may be memorising its tasks or exploiting the grader."
            )


def _by_stage(summary: Summary, measure: Callable[[StageSummary], float | None]) -> dict[str, list[Share]]:
    """A measure over the rounds, for each stage in which the model made first attempts without help."""
    series: dict[str, list[Share]] = {}
    for result in summary.rounds:
        for stage in result.stages:
            builds_on_others = stage.rescued is not None
            is_warm_start = result.round == 0 and not stage.evaluates  # its replies are given
            if builds_on_others or is_warm_start or stage.assisted or not stage.episodes:
                continue
            value = measure(stage)
            if value is not None:
                series.setdefault(stage.name, []).append(Share(result.round, value, stage.tasks))
    return series


def _share_of_repeats(stage: StageSummary) -> float | None:
    """Among the samples of a training task after its first, the share that repeat an earlier one."""
    further_samples = stage.episodes - stage.tasks
    if stage.evaluates or further_samples <= 0:
        return None
    return stage.duplicates / further_samples
