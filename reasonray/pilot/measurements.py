"""What a pilot has measured. A fault may end it early, so everything starts out empty."""

from dataclasses import dataclass, field

from reasonray.core.records import Episode, TrainResult
from reasonray.driver.observations import Observations
from reasonray.driver.resources import Resources
from reasonray.pilot.pace import Capacity, Pace, Timed, Work
from reasonray.store.manifests import Stage


@dataclass(frozen=True)
class PlayedStage:
    """A stage of the small run."""

    stage: Stage
    episodes: list[Episode]
    capacity: Capacity

    @property
    def timed(self) -> Timed:
        return Timed(Work.of(self.episodes), self.capacity, self.stage.tally.seconds)

    @property
    def policies(self) -> set[str]:
        """The names of the policies that wrote in it."""
        return {turn.policy for episode in self.episodes if episode.completion_tokens for turn in episode.turns}


@dataclass(frozen=True)
class Stress:
    """A few training steps of full passes, at the longest example that the job can have."""

    length: int  # of that example
    result: TrainResult
    seconds_per_token: float  # on all workers together
    overhead_seconds: float  # of a training request, besides its steps: starting workers, and storing the weights
    return_seconds: float  # until the engines answered with the new weights


@dataclass
class Measurements:
    plan: Resources | None = None
    start_seconds: float = 0  # until the first reply, with a trainer that starts early ready too
    first_pace: Pace | None = None  # on the weights that the job begins with
    tuned_pace: Pace | None = None  # with an adapter, or on a fine-tuned base
    stages: list[PlayedStage] = field(default_factory=list)  # in the order in which they ran
    finished_run: bool = False
    stress: Stress | None = None
    observed: Observations = field(default_factory=Observations)
    failure: Exception | None = None
