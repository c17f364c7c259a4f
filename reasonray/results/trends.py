"""Warnings of what quietly spoils self-training."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from reasonray.core.records import Outcome
from reasonray.evaluation.summary import VALIDATION, StageSummary, Summary, wilson

REPEATS = 0.5  # fewer repeats than this are no collapse, however they rose
REPEATS_RISE, TRUNCATED_RISE, ACCURACY_MOVE = 0.2, 0.05, 0.03


class Share(NamedTuple):
    round: int
    value: float
    tasks: int

    def __str__(self) -> str:
        return f"{self.value:.0%} in round {self.round}"

    def exceeds(self, other: "Share", margin: float) -> bool:
        """By the margin, and by more than the luck of the draw."""
        return self.value - other.value >= margin and wilson(self.value, self.tasks)[0] > other.value


def warnings(summary: Summary) -> Iterator[str]:
    for name, shares in _series(summary, _repeats).items():
        if (last := shares[-1]).exceeds(first := shares[0], REPEATS_RISE) and last.value >= REPEATS:
            yield (
                f"Diversity is collapsing: in stage {name}, the share of a task's further samples that repeat an "
                f"earlier one went from {first} to {last}. A higher sampling.temperature or fewer train.epochs help."
            )
    for name, shares in _series(summary, lambda stage: _share(stage, Outcome.TRUNCATED)).items():
        if (last := shares[-1]).exceeds(first := shares[0], TRUNCATED_RISE):
            yield (
                f"Truncation is growing: in stage {name}, cut-off replies went from {first} to {last}. "
                "Read some: if they do not loop, raise sampling.max_tokens."
            )
    trained = training_accuracy(summary).values()
    rises = [(shares[0], shares[-1]) for shares in trained if shares[-1].value - shares[0].value >= ACCURACY_MOVE]
    for name in summary.rounds[0].scores if rises else ():
        if name == VALIDATION and summary.chosen_by == "training":
            continue
        held = [Share(r.round, r.scores[name].accuracy, r.scores[name].n) for r in summary.rounds]
        if (peak := max(held, key=lambda share: share.value)).exceeds(held[-1], ACCURACY_MOVE):
            yield (
                f"Training accuracy rose from {rises[0][0]} to {rises[0][1]}, while held-out accuracy on {name} fell "
                f"from {peak} to {held[-1]}. The model may be memorising its tasks or exploiting the grader."
            )


def training_accuracy(summary: Summary) -> dict[str, list[Share]]:
    return _series(summary, lambda stage: None if stage.evaluates else _share(stage, Outcome.CORRECT))


def _series(summary: Summary, measure: Callable[[StageSummary], float | None]) -> dict[str, list[Share]]:
    """By round, for each stage of first attempts without help. A warm start's are given, so they are none."""
    found: dict[str, list[Share]] = {}
    for result in summary.rounds:
        for stage in result.stages:
            first = stage.rescued is None and not stage.assisted and (result.round or stage.evaluates)
            if first and any(stage.outcomes.values()) and (value := measure(stage)) is not None:
                found.setdefault(stage.name, []).append(Share(result.round, value, stage.tasks))
    return found


def _share(stage: StageSummary, outcome: Outcome) -> float:
    return stage.outcomes[outcome] / sum(stage.outcomes.values())


def _repeats(stage: StageSummary) -> float | None:
    further = sum(stage.outcomes.values()) - stage.tasks
    return stage.duplicates / further if further > 0 and not stage.evaluates else None
