"""A run's two streams: progress on standard error, and results on standard output. `scoreboard` words the results."""

import re
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from rich import box
from rich.console import Console
from rich.live import Live
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from reasonray.driver import scoreboard
from reasonray.evaluation.generation import Generation
from reasonray.evaluation.summary import RoundSummary, Summary
from reasonray.store.claim import Position
from reasonray.store.files import Store

LOG_EVERY = 30  # seconds between progress lines where there is no terminal to draw on
_CONTROL_CODES = "\x00-\x08\x0b-\x1f\x7f-\x9f"  # they move a terminal's cursor; tab and newline are allowed
_DIRECTION_MARKS = "\u202a-\u202e\u2066-\u2069"  # they reorder its text
_SURROGATES = "\ud800-\udfff"  # they cannot be written to it
_CONTROL = re.compile(f"[{_CONTROL_CODES}{_DIRECTION_MARKS}{_SURROGATES}]")


def inert(text: str) -> str:
    """The text with its control characters spelt out, so that it cannot act on a terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


class Bar:
    """One stage's progress. The oldest bar's is also the display's `position`."""

    def __init__(
        self, display: "Display", progress: Progress, label: str, total: int | None, done: int, unit: str
    ) -> None:
        self.status = ""
        self._display = display
        self._progress = progress
        self._label = label
        self._unit = unit
        self._total = total
        self._done_at_start = done
        self._is_updated = False
        self._started_at = time.monotonic()
        self._logged_at = self._started_at
        self.position = Position(stage=label)
        self._id = progress.add_task(inert(label), total=total, completed=done, status="")

    def remove(self) -> None:
        self._progress.remove_task(self._id)

    def update(self, done: int, detail: str, total: int | None = None) -> None:
        self._total = total or self._total
        self.status = f"{done}/{self._total} {self._unit}, {detail}"
        if total and not self._is_updated:  # training may go on from a checkpoint, whose steps took no time here
            self._done_at_start = done - 1
        self._is_updated = True

        seconds = time.monotonic() - self._started_at
        gained = done - self._done_at_start
        left = seconds * (self._total - done) / gained if self._total and gained > 0 else None
        self.position = Position(stage=self._label, progress=self.status, seconds=seconds, seconds_left=left)
        self._display.follow_oldest_bar()
        self._progress.update(self._id, completed=done, total=self._total, status=inert(self.status))
        if not self._display.draws and time.monotonic() - self._logged_at > self._display.tell_every:
            self._logged_at = time.monotonic()
            self._display.tell_progress(f"{self._label}: {self.status}")


class Display:
    tell_every: float = LOG_EVERY

    def __init__(self, results: Console | None, progress: Console) -> None:
        self._results = results  # None where the run prints no results
        self._console = progress
        self.position = Position()  # for `status`
        self._waiting_noted_at = -float(LOG_EVERY)
        self.draws = progress.is_terminal
        self._bars = Progress(  # of all the stages that are running
            TextColumn("{task.description}", markup=False),
            BarColumn(20),
            TextColumn("{task.fields[status]}", markup=False),
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            console=progress,
        )
        self._running: list[Bar] = []  # oldest first
        self._drawing: Live | None = None  # while they are on the terminal
        self._held_notes: list[str] | None = None  # a list while the display is paused

    @property
    def stream(self) -> IO[str]:
        """The real standard error."""
        return self._console.file

    def pause(self) -> None:
        """Leave the terminal to a debugger: take the bars off it, and hold notes back until `resume`."""
        self._held_notes = []
        self._show_or_hide_bars()

    def resume(self) -> None:
        notes = self._held_notes or []
        self._held_notes = None
        for text in notes:
            self.note(text)
        self._show_or_hide_bars()

    def stop_drawing(self) -> None:
        """From here on, progress is told in lines, as where there is no terminal."""
        self.draws = False
        self._show_or_hide_bars()

    def waiting(self, text: str) -> None:
        """Say what the run waits for. It may be called often, and writes a line only now and then."""
        self.position = self.position.model_copy(update={"waiting": text})
        if time.monotonic() - self._waiting_noted_at > LOG_EVERY:
            self._waiting_noted_at = time.monotonic()
            self.note(text)

    def tell_progress(self, text: str) -> None:
        """Where no bar is drawn."""
        self.note(text)

    def note(self, text: str) -> None:
        if self._held_notes is not None:
            self._held_notes.append(text)
            return
        _print_line(self._console, text)

    @contextmanager
    def bar(self, label: str, total: int | None, done: int, unit: str) -> Iterator[Bar]:
        started = time.monotonic()
        if not self.draws:
            self.note(f"{label}: started")
        bar = Bar(self, self._bars, label, total, done, unit)
        self._running.append(bar)
        self.follow_oldest_bar()
        self._show_or_hide_bars()
        try:
            yield bar
        finally:
            self._running.remove(bar)
            bar.remove()
            self.follow_oldest_bar()
            self._show_or_hide_bars()
        self.note(f"{label}: {bar.status or 'done'}, {duration(time.monotonic() - started)}")

    def round(self, result: RoundSummary, summary: Summary, title: str | None = None) -> None:
        """Print a round's table, its notes and its totals. A `title` takes the place of the round's number."""
        if not (self._results and (result.stages or result.scores)):  # round 0 may have had nothing to score
            return
        self._hide_bars()  # the results' stream may share their terminal
        self._results.print(_as_rich_table(scoreboard.round_table(result, summary, title)))
        for line in scoreboard.round_notes(result):
            _print_line(self._results, line)
        if not result.before_warm_start:  # the cost of scoring the base model is counted in round 0
            totals = [*scoreboard.round_totals(result), duration(result.seconds)]
            _print_line(self._results, "; ".join(totals))
        _print_line(self._results, "")
        self._show_or_hide_bars()

    def conclusion(self, summary: Summary, store: Store) -> None:
        """Print which weights to use, and the verdict of each eval set."""
        if self._results:
            for line in scoreboard.conclusion(summary, store):
                _print_line(self._results, line)

    def generation(self, made: Generation, store: Store) -> None:
        """Print what `generate` has made, and how to take it."""
        if not self._results:
            return
        for line in made.account():
            _print_line(self._results, line)
        if made.examples:
            _print_line(self._results, f"To write the data: reasonray export {shlex.quote(store.uri)} DIR --as chat")

    def follow_oldest_bar(self) -> None:
        if self._running:
            self.position = self._running[0].position

    def _show_or_hide_bars(self) -> None:
        if not (self.draws and self._running and self._held_notes is None):
            self._hide_bars()
        elif not self._drawing:  # a new one, since one that starts again erases as many lines as it last had
            self._drawing = Live(
                self._bars,
                console=self._console,
                transient=True,
                refresh_per_second=2,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._drawing.start(refresh=True)

    def _hide_bars(self) -> None:
        if self._drawing:
            self._drawing.stop()
            self._drawing = None


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def _print_line(console: Console, text: str) -> None:
    console.print(inert(text), markup=False, highlight=False, emoji=False, soft_wrap=True)


def _as_rich_table(scores: scoreboard.RoundTable) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    table.add_column(scores.title)
    for column in scores.columns:
        table.add_column(column, justify="right", no_wrap=True)
    table.add_column("other outcomes")
    for row in scores.rows:
        figures = [row.figures.get(column, "") for column in scores.columns]
        table.add_row(*(Text(inert(cell)) for cell in [row.name, *figures, row.other_outcomes]))
    return table
