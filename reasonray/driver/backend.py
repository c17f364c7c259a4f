"""The protocol between the driver, which decides what to do, and a back end, which does it.

`backends/ray` meets it on a cluster, and `backends/local` in one process.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from reasonray.core.records import TrainResult
from reasonray.core.tally import Tally
from reasonray.driver.display import Display
from reasonray.driver.observations import Observations
from reasonray.driver.prepare import Prepared
from reasonray.driver.resources import Resources
from reasonray.driver.trackers import Tracker
from reasonray.rollout.requests import ChunkRequest
from reasonray.store.files import Store
from reasonray.training.requests import TrainProgress, TrainRequest


class Backend(Protocol):
    """Where a run samples and trains.

    Nothing starts before the first request, so a run that has nothing left to do costs nothing. Any request may
    be repeated, because its result is a file with a fixed name in the store.
    """

    # What the stages use.

    @property
    def chunks_at_once(self) -> int:
        """How many chunks the driver should have in flight to keep the engines busy."""

    async def run_chunk(self, request: ChunkRequest) -> Tally:
        """Play or select one chunk of a stage, commit its file to the store, and return its counts."""

    async def train(self, request: TrainRequest, report: Callable[[TrainProgress], None]) -> TrainResult:
        """Train one policy and store its weights. `report` is called on the event loop after each step.

        It may be called while chunks or another training are under way, and waits for whichever it must.
        """

    async def go_online(self) -> Resources:
        """Keep engines and trainer loaded together from now on, as a series needs. Nothing else may be under way."""

    async def drop(self, adapter: str) -> None:
        """Free whatever holds an adapter that no request will name again, besides the store."""

    # What the session uses.

    def attach(self, display: Display, marker: str) -> AbstractAsyncContextManager[None]:
        """Serve requests inside this context, and stop everything that was started on leaving it.

        `marker` names a file in the store, by which a worker on another machine can tell that it sees the same one.
        """

    @property
    def trackers(self) -> Sequence[Tracker]:
        """Where the back end itself publishes the run's curves, besides the job's own trackers."""

    # What the pilot uses.

    @property
    def plan(self) -> Resources:
        """How the job uses the GPUs that the back end has found."""

    async def settle(self) -> None:
        """Wait for whatever is starting in the background, which would slow what is timed."""

    async def observe(self) -> Observations:
        """What the engines and the trainer report: now for those that run, and as last seen for the others."""


# Makes a back end for a job and its store. It refuses a job that cannot run there, and starts nothing.
BackendFactory = Callable[[Prepared, Store], Backend]
