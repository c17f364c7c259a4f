"""What all of a run's stages share. It holds no policy: each stage is given the ones that it plays."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from rich.console import Console

from reasonray.config.schema import Job
from reasonray.driver.backend import Backend
from reasonray.driver.display import Bar, Display
from reasonray.driver.ledger import Ledger
from reasonray.driver.overlap import SharedClock
from reasonray.driver.prepare import Prepared
from reasonray.driver.trackers import Metric, Tracker
from reasonray.store.files import Store
from reasonray.store.manifests import Stage


@dataclass
class Run:
    prepared: Prepared
    store: Store
    backend: Backend
    display: Display
    trackers: Sequence[Tracker] = ()
    times_stages: bool = False  # as a pilot does, so each must have the engines to itself
    ledger: Ledger = field(init=False)
    clock: SharedClock = field(init=False)

    def __post_init__(self) -> None:
        self.ledger = Ledger(self.store)
        self.clock = SharedClock()

    @property
    def job(self) -> Job:
        return self.prepared.job

    @property
    def may_overlap(self) -> bool:
        """Whether stages may run side by side. Fully fine-tuned roles need other engines for each set of roles."""
        has_several_bases = self.job.train.full and len(self.prepared.models) > 1
        return not (self.times_stages or has_several_bases)

    def track(self, metric: Metric, label: str, value: float, step: int) -> None:
        for tracker in self.trackers:
            tracker.log(metric, label, value, step)

    def bar(self, stage: Stage, total: int | None, done: int, unit: str) -> AbstractContextManager[Bar]:
        """A stage's progress. The steps of a series show none, since the series has one bar for them all."""
        display = Display(None, Console(quiet=True)) if stage.series else self.display
        return display.bar(f"round {stage.round} {stage.name}", total, done, unit)
