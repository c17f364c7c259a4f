"""What the user sees of a run: progress on standard error, and results on standard output."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from reasonray.core.records import Outcome
from reasonray.evaluation.summary import VALIDATION, Accuracy, RoundSummary, StageSummary, Summary
from reasonray.store.claim import Position
from reasonray.store.files import Store

LOG_EVERY = 30  # seconds between progress lines where there is no terminal to draw on
# What moves a terminal's cursor, reorders its text, or cannot be written to it.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """The text with its control characters spelt out, so that it cannot act on a terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


class Bar:
    def __init__(
        self, display: "Display", progress: Progress, label: str, total: int | None, done: int, unit: str
    ) -> None:
        self._display, self._progress, self._label, self._unit = display, progress, label, unit
        self._total, self._logged, self.status = total, time.monotonic(), ""
        self._begun, self._first = time.monotonic(), done
        display.position = Position(stage=label)
        self._id = progress.add_task(inert(label), total=total, completed=done, status="")

    def update(self, done: int, detail: str, total: int | None = None) -> None:
        self._total = total or self._total
        self.status = f"{done}/{self._total} {self._unit}, {detail}"
        self._first = done - 1 if total and not self._display.position.progress else self._first  # from a checkpoint
        seconds, gained = time.monotonic() - self._begun, done - self._first
        left = seconds * (self._total - done) / gained if self._total and gained > 0 else None
        self._display.position = Position(stage=self._label, progress=self.status, seconds=seconds, seconds_left=left)
        self._progress.update(self._id, completed=done, total=self._total, status=inert(self.status))
        if self._progress.disable and time.monotonic() - self._logged > LOG_EVERY:
            self._logged = time.monotonic()
            self._display.note(f"{self._label}: {self.status}")


class Display:
    def __init__(self, results: Console | None, progress: Console) -> None:
        self._results, self._console = results, progress
        self.position = Position()  # for `status`
        self._waited = -float(LOG_EVERY)
        self._draws = progress.is_terminal
        self._drawn: list[Progress] = []  # the bars on the terminal
        self._held_notes: list[str] | None = None  # a list while the display is paused

    @property
    def stream(self) -> IO[str]:
        """The real standard error."""
        return self._console.file

    def pause(self) -> None:
        """Leave the terminal to a debugger: take the bars off it, and hold notes back until `resume`."""
        self._held_notes = []
        for progress in list(self._drawn):
            progress.stop()

    def resume(self) -> None:
        notes = self._held_notes or []
        self._held_notes = None
        for text in notes:
            self.note(text)
        for progress in list(self._drawn):
            progress.start()

    def stop_drawing(self) -> None:
        """From here on, progress is told in lines, as where there is no terminal."""
        self._draws = False
        while self._drawn:
            self._drawn.pop().stop()

    def waiting(self, text: str) -> None:
        self.position = self.position.model_copy(update={"waiting": text})
        if time.monotonic() - self._waited > LOG_EVERY:
            self._waited = time.monotonic()
            self.note(text)

    def note(self, text: str) -> None:
        if self._held_notes is not None:
            self._held_notes.append(text)
            return
        self._console.print(inert(text), markup=False, highlight=False, emoji=False, soft_wrap=True)

    @contextmanager
    def bar(self, label: str, total: int | None, done: int, unit: str) -> Iterator[Bar]:
        progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(20),
            TextColumn("{task.fields[status]}", markup=False),
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not self._draws,
        )
        started = time.monotonic()
        if progress.disable:
            self.note(f"{label}: started")
        else:
            self._drawn.append(progress)
            if self._held_notes is None:
                progress.start()
        try:
            yield (bar := Bar(self, progress, label, total, done, unit))
        finally:
            if progress in self._drawn:
                self._drawn.remove(progress)
                progress.stop()
        self.note(f"{label}: {bar.status or 'done'}, {duration(time.monotonic() - started)}")

    def round(self, result: RoundSummary, summary: Summary) -> None:
        self._show(_round_table(result, summary))
        for stage in result.stages:
            if stage.assisted and (failures := stage.counts.get("failures")):
                self._show(f"{stage.name}, yield (not accuracy): {stage.outcomes[Outcome.CORRECT] / failures:.1%}")
            elif stage.rescued is not None and not stage.evaluates and any(stage.outcomes.values()):
                self._show(f"{stage.name}, tasks solved that no first attempt did: {stage.rescued}")
            if len(spent := {r: part for r, part in stage.roles.items() if part.prompt_tokens}) > 1:
                each = (f"{role} {p.prompt_tokens:,.0f} + {p.completion_tokens:,.0f}" for role, p in spent.items())
                self._show(f"{stage.name}, tokens: {'; '.join(each)}")
            if stage.agreement:
                warning = "" if stage.agreement.low > 0 else ". Warning: that is no better than chance"
                self._show(f"{stage.name}, the verifier: {stage.agreement}{warning}")
            for what in filter(stage.counts.get, sorted(stage.counts)):
                self._show(f"{stage.name}, {what}: {stage.counts[what]}")
        for name, score in result.scores.items():
            if score.too_long:
                self._show(f"{name}: {score.too_long} of {score.n} prompts are too long for the context, and score 0")
        self._show("" if result.before_warm_start else "; ".join(_totals(result)) + "\n")

    def conclusion(self, summary: Summary, store: Store) -> None:
        """Which weights to use, and last the verdict of each eval set, as the report has it."""
        if not self._results or summary.rounds[-1] is summary.start:
            return
        from reasonray.evaluation import gains, verdict  # SciPy is slow to import, and `status` has no use for it

        self._show(verdict.choice(summary))
        for line in verdict.weights(summary, store):
            self._show(line)
        for name in summary.start.eval:
            if summary.base and summary.judged.round:
                self._show(verdict.headline(gains.measure(store, summary, name, since=summary.rounds[0])))
            gain = gains.measure(store, summary, name)
            for line in verdict.account(gain):
                self._show(f"{name}: {line}")
            # An eval set may well show no difference, or a gain, in a round that validation has turned down.
            turned_down = " That round is not chosen: training did not help." if summary.helped is False else ""
            self._show(verdict.headline(gain) + turned_down)

    def _show(self, item: Table | str) -> None:
        if not self._results:
            return
        if isinstance(item, str):
            self._results.print(inert(item), markup=False, highlight=False, emoji=False, soft_wrap=True)
        else:
            self._results.print(item)


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def _round_table(result: RoundSummary, summary: Summary) -> Table:
    columns = ["n", "accuracy", "95% interval", "with cut-off"]
    if summary.graded:
        columns.append("reward")
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    table.add_column("Base model" if result.before_warm_start else f"Round {result.round}")
    for column in columns:
        table.add_column(column, justify="right", no_wrap=True)
    table.add_column("other outcomes")

    def add(name: str, cells: dict[str, str], other: str = "") -> None:
        texts = [name, *(cells.get(column, "") for column in columns), other]
        table.add_row(*(Text(inert(text)) for text in texts))

    def add_labels(stage: StageSummary) -> None:
        for label, part in sorted(stage.labels.items()):
            share = part.n / sum(stage.outcomes.values())
            add(f"  {label} ({share:.0%})", {"n": str(part.n), "accuracy": f"{part.correct / part.n:.1%}"})

    stages = {stage.name: stage for stage in result.stages}
    for name, score in result.scores.items():
        more = {"with cut-off": f"{score.accuracy_with_cut_off:.1%}", "reward": f"{score.reward:.3f}"}
        trained_on = name == VALIDATION and summary.chosen_by == "training"
        add("training tasks" if trained_on else name, _cells(score) | more, _shares(score.outcomes))
        for value, part in score.breakdown.items():
            add(f"  {value}", _cells(part))
        add_labels(stages[result.stage_of(name)])
        for way, measure in score.measures.items():
            cost = f"{measure.prompt_tokens / measure.n:,.0f} + {measure.completion_tokens / measure.n:,.0f}"
            add(f"  {way}", _cells(measure), f"{cost} tokens a task")
    for stage in _unaided(result):
        episodes = sum(stage.outcomes.values())
        share = stage.outcomes[Outcome.CORRECT] / episodes
        add(stage.name, {"n": str(episodes), "accuracy": f"{share:.1%}"}, _shares(stage.outcomes))
        add_labels(stage)
    return table


def _unaided(result: RoundSummary) -> list[StageSummary]:
    """The stages that played training tasks without help."""
    played = [stage for stage in result.stages if any(stage.outcomes.values())]
    return [stage for stage in played if not (stage.evaluates or stage.assisted)]


def _totals(result: RoundSummary) -> Iterator[str]:
    for stage in _unaided(result):
        if stage.rescued is None:
            repeats = stage.duplicates / sum(stage.outcomes.values())
            yield f"{stage.solved} of {stage.tasks} tasks solved, {repeats:.0%} duplicates"
    if result.round or result.examples:
        yield f"{result.examples} examples kept"
    read = sum(stage.prompt_tokens for stage in result.stages)
    written = sum(stage.completion_tokens for stage in result.stages)
    yield f"{read:,} prompt + {written:,} new tokens"
    yield duration(result.seconds)


def _cells(score: Accuracy) -> dict[str, str]:
    return {
        "n": str(score.n),
        "accuracy": f"{score.accuracy:.1%}",
        "95% interval": f"{score.low:.1%} - {score.high:.1%}",
    }


def _shares(outcomes: dict[Outcome, int]) -> str:
    total = sum(outcomes.values())
    shares = {name: n / total for name, n in outcomes.items() if n and name != Outcome.CORRECT}
    return ", ".join(
        f"{share:.0%}\u00a0{name}" if share >= 0.01 else f"<1%\u00a0{name}" for name, share in shares.items()
    )
