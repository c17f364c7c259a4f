"""How an eval set changed over a run, task by task. The terminal, the report and the card all take it from here."""

from dataclasses import dataclass
from statistics import fmean

from reasonray.core.errors import UserError
from reasonray.core.records import Outcome
from reasonray.evaluation.paired import Difference, difference
from reasonray.evaluation.sides import teacher_stages
from reasonray.evaluation.summary import VALIDATION, RoundSummary, Score, Summary
from reasonray.store.files import Store
from reasonray.store.manifests import Stage
from reasonray.store.progress import read_record
from reasonray.store.tables import read_format, read_table


@dataclass(frozen=True)
class TaskScore:
    """Means over a task's answers."""

    accuracy: float
    reward: float
    right_when_cut: float
    errored: bool  # an answer was never graded, so the means say nothing of the model


@dataclass(frozen=True)
class Gain:
    """The change in one eval set, or in one source of the validation set, between two of a run's results."""

    name: str  # of the set
    source: str | None
    before: RoundSummary
    after: RoundSummary
    accuracy: Difference
    reward: Difference | None  # where rewards are graded
    gained: list[str]  # task ids
    lost: list[str]
    finishing: float  # the accuracy gained on answers that had been right but cut off
    same_version: bool  # graders and prompts change between formats, and would pass for the model's doing

    @property
    def label(self) -> str:
        return self.source or self.name

    @property
    def scores(self) -> tuple[Score, Score]:
        """The set's score before, and after."""
        return self.before.score_of(self.name, self.source), self.after.score_of(self.name, self.source)

    @property
    def has_accuracy(self) -> bool:
        return all(score.has_accuracy for score in self.scores)

    @property
    def verdict(self) -> str:
        if not self.same_version:
            return "no verdict, since an earlier version scored the start; score both rounds again with `eval`"
        return (self.reward or self.accuracy).verdict


def measure(
    store: Store,
    summary: Summary,
    name: str,
    since: RoundSummary | None = None,
    until: RoundSummary | None = None,
    source: str | None = None,
) -> Gain:
    """The gain on an eval set: by default, from the start to the round that the run is judged by."""
    since = since or summary.start
    until = until or summary.judged
    before, after = without_errors([task_scores(store, summary, result, name, source) for result in (since, until)])
    accuracy = {task: after[task].accuracy - before[task].accuracy for task in before}
    reward = {task: after[task].reward - before[task].reward for task in before}
    is_graded = summary.is_graded(name, source)
    changes = reward if is_graded else accuracy
    no_longer_cut = {task: before[task].right_when_cut - after[task].right_when_cut for task in before}
    formats = {read_format(store, _stage(summary, result, name, source).file(0)) for result in (since, until)}
    return Gain(
        name=name,
        source=source,
        before=since,
        after=until,
        accuracy=difference(list(accuracy.values()), 0),
        reward=difference(list(reward.values()), 0) if is_graded else None,
        gained=[task for task, change in changes.items() if change > 1e-9],
        lost=[task for task, change in changes.items() if change < -1e-9],
        finishing=fmean(max(0.0, min(no_longer_cut[task], accuracy[task])) for task in before),
        same_version=len(formats) == 1,
    )


def measure_sources(store: Store, summary: Summary) -> list[Gain]:
    """The gain on each source that the validation tasks mix."""
    return [measure(store, summary, VALIDATION, source=source) for source in summary.sources]


def gap_to_teacher(store: Store, summary: Summary, name: str) -> Difference:
    """The score of the round that the run is judged by, less the teacher's. In reward, where rewards are graded."""
    stage = Stage(round=0, name=teacher_stages(summary)[name].name, kind="explore")
    student = task_scores(store, summary, summary.judged, name)
    teacher, student = without_errors([_scores_in(store, stage, name, len(student)), student])
    if summary.is_graded(name):
        return difference([student[task].reward - teacher[task].reward for task in student], 0)
    return difference([student[task].accuracy - teacher[task].accuracy for task in student], 0)


def without_errors(sides: list[dict[str, TaskScore]]) -> list[dict[str, TaskScore]]:
    """Give a task that has an error on any side the same score on all sides, so that it counts as unchanged."""
    errored = {task: score for side in sides for task, score in side.items() if score.errored}
    return [side | errored for side in sides]


def task_scores(
    store: Store, summary: Summary, result: RoundSummary, name: str, source: str | None = None
) -> dict[str, TaskScore]:
    """A result's score on each task of a set or of one of its sources, in the order of their ids."""
    return _scores_in(store, _stage(summary, result, name, source), name, result.score_of(name, source).n, source)


def _scores_in(store: Store, stage: Stage, name: str, expected: int, source: str | None = None) -> dict[str, TaskScore]:
    """`name` is that of the set that the stage scored, and `expected` the number of its tasks."""
    stage = read_record(store, stage.manifest, Stage)
    prefix = f"{source}/" if source else ""  # of the task ids
    answers: dict[str, list[dict]] = {}
    for file in stage.files:
        table = read_table(store, file).select(["task_id", "outcome", "reward", "right_when_cut"])
        for row in table.to_pylist():
            if row["outcome"] != Outcome.UNGRADED and row["task_id"].startswith(prefix):
                answers.setdefault(row["task_id"], []).append(row)
    if len(answers) != expected:
        raise UserError(
            f"{store.uri}: its {stage.folder} has episodes for {len(answers)} of the {expected} tasks of '{name}'"
        )
    return {
        task: TaskScore(
            accuracy=fmean(row["outcome"] == Outcome.CORRECT for row in rows),
            reward=fmean(row["reward"] for row in rows),
            right_when_cut=fmean(row["right_when_cut"] for row in rows),
            errored=any(row["outcome"] in (Outcome.ERROR, Outcome.UNKNOWN) for row in rows),
        )
        for task, rows in sorted(answers.items())
    }


def episodes_folder(summary: Summary, result: RoundSummary, name: str) -> str:
    return _stage(summary, result, name).folder


def _stage(summary: Summary, result: RoundSummary, name: str, source: str | None = None) -> Stage:
    """Enough of the stage that scored a set to find its files."""
    return Stage(round=result.round, name=summary.stage_of(result, name, source).name, kind="explore")
