"""What the user sees of a run: progress on standard error, and results on standard output."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.table import Table

from reasonray.evaluation.summary import Accuracy, RoundSummary, Score, StageSummary, Summary
from reasonray.records import Outcome, eval_stage
from reasonray.store.claim import Position
from reasonray.store.files import Store

LOG_EVERY = 30  # seconds between progress lines where there is no terminal to draw on


class Bar:
    def __init__(
        self, display: "Display", progress: Progress, label: str, total: int | None, done: int, unit: str
    ) -> None:
        self._display, self._progress, self._label, self._unit = display, progress, label, unit
        self._total, self._logged, self.status = total, time.monotonic(), ""
        self._begun, self._first = time.monotonic(), done
        display.position = Position(stage=label)
        self._id = progress.add_task(label, total=total, completed=done, status="")

    def update(self, done: int, detail: str, total: int | None = None) -> None:
        self._total = total or self._total
        self.status = f"{done}/{self._total} {self._unit}" + f", {detail}" * self._display.scores
        self._first = done - 1 if total and not self._display.position.progress else self._first  # from a checkpoint
        seconds, gained = time.monotonic() - self._begun, done - self._first
        left = seconds * (self._total - done) / gained if self._total and gained > 0 else None
        self._display.position = Position(stage=self._label, progress=self.status, seconds=seconds, seconds_left=left)
        self._progress.update(self._id, completed=done, total=self._total, status=self.status)
        if self._progress.disable and time.monotonic() - self._logged > LOG_EVERY:
            self._logged = time.monotonic()
            self._display.note(f"{self._label}: {self.status}")


class Display:
    def __init__(self, results: Console | None, progress: Console, scores: bool = True) -> None:
        self._results, self._console = results, progress
        self.scores = scores  # they mean nothing for a task whose answer is not known
        self.position = Position()  # for `status`
        self._waited = -float(LOG_EVERY)

    def waiting(self, text: str) -> None:
        self.position = self.position.model_copy(update={"waiting": text})
        if time.monotonic() - self._waited > LOG_EVERY:
            self._waited = time.monotonic()
            self.note(text)

    def note(self, text: str) -> None:
        self._console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)

    @contextmanager
    def bar(self, label: str, total: int | None, done: int, unit: str) -> Iterator[Bar]:
        columns = (TextColumn("{task.description}"), BarColumn(20), TextColumn("{task.fields[status]}"))
        progress = Progress(
            *columns,
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not self._console.is_terminal,
        )
        started = time.monotonic()
        if progress.disable:
            self.note(f"{label}: started")
        else:
            progress.start()
        try:
            yield (bar := Bar(self, progress, label, total, done, unit))
        finally:
            if not progress.disable:
                progress.stop()
        self.note(f"{label}: {bar.status or 'done'}, {duration(time.monotonic() - started)}")

    def round(self, result: RoundSummary) -> None:
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        table.add_column(f"Round {result.round}")
        for name in ("n", "accuracy", "95% interval", "with cut-off"):
            table.add_column(name, justify="right", no_wrap=True)
        table.add_column("other outcomes")
        stages, lines = {stage.name: stage for stage in result.stages}, list[str]()
        for name, score in result.scores.items():
            table.add_row(name, *_cells(score), f"{score.accuracy_with_cut_off:.1%}", _shares(score.outcomes))
            for value, part in score.breakdown.items():
                table.add_row(f"  {value}", *_cells(part))
            _add_labels(table, stages.get(eval_stage(name)) or stages[name])
            for way, measure in score.measures.items():
                cost = f"{measure.prompt_tokens / measure.n:,.0f} + {measure.completion_tokens / measure.n:,.0f}"
                table.add_row(f"  {way}", *_cells(measure), "", f"{cost} tokens a task")
        for stage in result.stages:
            if not (stage.evaluates or stage.assisted) and (episodes := sum(stage.outcomes.values())):
                share = stage.outcomes[Outcome.CORRECT] / episodes
                table.add_row(stage.name, str(episodes), f"{share:.1%}", "", "", _shares(stage.outcomes))
                _add_labels(table, stage)
                if stage.rescued is None:
                    repeats = stage.duplicates / episodes
                    lines.append(f"{stage.solved} of {stage.tasks} tasks solved, {repeats:.0%} duplicates")
        if result.round or result.examples:
            lines.append(f"{result.examples} examples kept")
        read, written = (sum(getattr(s, f"{kind}_tokens") for s in result.stages) for kind in ("prompt", "completion"))
        lines += [f"{read:,} prompt + {written:,} new tokens", duration(result.seconds)]
        self._show(table)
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
        self._show("; ".join(lines) + "\n")

    def conclusion(self, summary: Summary, store: Store) -> None:
        first, best = summary.rounds[0], summary.rounds[summary.best_round]
        if len(summary.rounds) > 1:
            if best.validation:
                self._show(f"Round {best.round} is the best on the validation set.")
            for name, score in best.eval.items():
                self._show(f"{name}: {_gain(first.eval[name], score, best.round)}")
        for role, policy in best.policies.items():
            if policy.trained and len(summary.rounds) > 1:
                base = f", on {store.location(policy.base)}" if policy.base and policy.adapter else ""
                self._show(f"The {role}'s weights: {store.location(policy.name)}{base}")

    def _show(self, item: Table | str) -> None:
        if self._results:
            self._results.print(item, markup=False, highlight=False, emoji=False, soft_wrap=isinstance(item, str))


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def _cells(score: Accuracy) -> tuple[str, ...]:
    return str(score.n), f"{score.accuracy:.1%}", f"{score.low:.1%} - {score.high:.1%}"


def _add_labels(table: Table, stage: StageSummary) -> None:
    for label, part in sorted(stage.labels.items()):
        share = part.n / sum(stage.outcomes.values())
        table.add_row(f"  {label} ({share:.0%})", str(part.n), f"{part.correct / part.n:.1%}")


def _shares(outcomes: dict[Outcome, int]) -> str:
    total = sum(outcomes.values())
    shares = {name: n / total for name, n in outcomes.items() if n and name != Outcome.CORRECT}
    return ", ".join(
        f"{share:.0%}\u00a0{name}" if share >= 0.01 else f"<1%\u00a0{name}" for name, share in shares.items()
    )


def _gain(before: Score, after: Score, number: int) -> str:
    gain = 100 * (after.accuracy - before.accuracy)
    text = f"{before.accuracy:.1%} in round 0, {after.accuracy:.1%} in round {number}: {gain:+.1f} points."
    lenient = 100 * (after.accuracy_with_cut_off - before.accuracy_with_cut_off)
    if abs(gain - lenient) < 0.05:
        return text
    return (
        f"{text}\n  {gain - lenient:+.1f} from finishing within the token limit: right but cut-off answers went from "
        f"{before.accuracy_with_cut_off - before.accuracy:.1%} to {after.accuracy_with_cut_off - after.accuracy:.1%}.\n"
        f"  {lenient:+.1f} from reaching the right answer more often: {before.accuracy_with_cut_off:.1%} to "
        f"{after.accuracy_with_cut_off:.1%}, counting cut-off answers."
    )
