"""Where a run's curves go, besides its own folder."""

import importlib.util
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal, Protocol

from reasonray.config.schema import Job
from reasonray.config.secrets import without_secrets
from reasonray.core.errors import UserError
from reasonray.core.records import digest
from reasonray.store.files import Store

Metric = Literal["loss", "acceptance", "accuracy", "reward", "rl"]

_MODULES = {"tensorboard": "tensorboardX", "wandb": "wandb"}  # what each tracker imports
_WANDB_AXES: dict[Metric, str] = {
    "loss": "step",
    "acceptance": "round",
    "accuracy": "round",
    "reward": "round",
    "rl": "rl_step",
}


class Tracker(Protocol):
    """A service that draws a run's curves."""

    def log(self, metric: Metric, label: str, value: float, step: int) -> None:
        """`label` is a role, a set or a figure. `step` is the round, the role's update, or the step of a series."""


class TensorBoard:
    """Writes event files into the run folder's `tensorboard/`."""

    def __init__(self, store: Store, stack: ExitStack) -> None:
        from tensorboardX import SummaryWriter

        folder = store.path("tensorboard")
        if not store.local:  # an object store cannot append, so the events go there at the end
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            stack.callback(self._upload, store, Path(folder))
        self._writer = stack.enter_context(SummaryWriter(folder, flush_secs=10))

    def log(self, metric: Metric, label: str, value: float, step: int) -> None:
        self._writer.add_scalar(f"{metric}/{label}", value, step)

    def _upload(self, store: Store, folder: Path) -> None:
        for file in folder.iterdir():
            store.write(f"tensorboard/{file.name}", file.read_bytes())


class WeightsAndBiases:
    """Logs to one W&B run for each run folder, which a resumed run continues."""

    def __init__(self, store: Store, job: Job, stack: ExitStack) -> None:
        import wandb

        project = os.environ.get("WANDB_PROJECT", "reasonray")
        config = without_secrets(job).model_dump(mode="json")
        # W&B would also upload the command line and the terminal's output, either of which may hold a key.
        quiet = wandb.Settings(console="off", x_disable_meta=True)
        self._run = wandb.init(
            project=project, name=store.name, id=digest(store.uri), resume="allow", config=config, settings=quiet
        )
        stack.callback(self._run.finish)
        for metric, axis in _WANDB_AXES.items():
            self._run.define_metric(f"{metric}/*", step_metric=axis)

    def log(self, metric: Metric, label: str, value: float, step: int) -> None:
        self._run.log({f"{metric}/{label}": value, _WANDB_AXES[metric]: step})


def check_trackers(job: Job) -> None:
    """Refuses a job whose trackers are not installed."""
    for name in job.trackers:
        if importlib.util.find_spec(_MODULES[name]) is None:
            raise UserError(
                f"trackers: {name} is not installed; install the `{name}` extra: pip install 'reasonray[{name}]'"
            )


@contextmanager
def open_trackers(job: Job, store: Store) -> Iterator[list[Tracker]]:
    with ExitStack() as stack:
        yield [
            TensorBoard(store, stack) if name == "tensorboard" else WeightsAndBiases(store, job, stack)
            for name in job.trackers
        ]
