"""The train stage: have the back end train a policy on stored examples, and commit the new weights."""

import logging
import time

from reasonray.config.training import Train
from reasonray.core.errors import DamagedFile
from reasonray.core.records import Policy, TrainResult, derive_seed
from reasonray.core.tally import Tally
from reasonray.driver.run import Run
from reasonray.store import tables
from reasonray.store.files import REMEDY
from reasonray.store.manifests import Stage, round_name
from reasonray.store.weights import write_origin
from reasonray.training.requests import Objective, TrainProgress, TrainRequest

log = logging.getLogger(__name__)


def train_request(
    run: Run,
    stage: Stage,
    files: list[str],
    start: Policy,
    settings: Train,
    objective: Objective,
    suffix: str = "",
) -> TrainRequest:
    """`files` hold its examples. A `suffix` tells apart the weights of several steps in one round."""
    assert stage.role
    folder = "models" if settings.full else "adapters"
    return TrainRequest(
        weights=run.prepared.models[stage.role].weights,
        files=files,
        start=start,
        output=f"{folder}/{stage.role}/{round_name(stage.round)}{suffix}",
        settings=settings,
        seed=derive_seed(run.job.seed, stage.round, stage.name),
        objective=objective,
        wanted_steps=run.prepared.method.wanted_steps if stage.round else None,
    )


async def train(run: Run, stage: Stage, request: TrainRequest, steps_before: int, *, is_past: bool) -> Stage:
    """Return the sealed stage, whose `training` has the new policy. Trackers count steps on from `steps_before`.

    `is_past` says that the run has gone on from this round's training, so that the stage should be sealed.
    """
    if sealed := run.ledger.open(stage):
        return sealed
    if is_past:  # new weights would be given the old ones' scores
        raise DamagedFile(f"{run.store.location(stage.manifest)} is missing, and later work rests on it; {REMEDY}")
    run.ledger.require_weights([request.start])

    started = time.time()
    result = await _watched(run, stage, request, steps_before)
    write_origin(run.store, request.output, stage.round)
    tally = Tally(examples=result.examples, seconds=time.time() - started)
    return run.ledger.seal(stage.model_copy(update={"tally": tally, "training": result}))


async def _watched(run: Run, stage: Stage, request: TrainRequest, steps_before: int) -> TrainResult:
    """Train, with each step's loss in the log, the trackers and the progress bar."""

    def report(progress: TrainProgress) -> None:
        assert stage.role
        log.info("%s: step %d/%d, loss %.4f", request.output, progress.step, progress.steps, progress.loss)
        run.track("loss", stage.role, progress.loss, steps_before + progress.step)
        bar.update(progress.step, f"loss {progress.loss:.3f}", progress.steps)

    with run.bar(stage, None, 0, "steps") as bar:
        try:
            return await run.backend.train(request, report)
        except Exception:
            for file in request.files:  # a damaged one is the cause to show, in place of the trainer's trace
                tables.read_tally(run.store, file)
            raise
