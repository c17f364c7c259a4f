"""The select stage: make training examples of stored episodes, and stop if too many are too long."""

from reasonray.core.errors import RunError
from reasonray.driver.chunks import ChunkedStage, StageInputs
from reasonray.driver.run import Run
from reasonray.methods.base import Builder
from reasonray.store.manifests import Stage


async def select(run: Run, stage: Stage, build: Builder, inputs: StageInputs) -> Stage:
    """Store the examples that `build` makes for the one role in `inputs`, and return the sealed stage."""
    if sealed := run.ledger.open(stage):
        return sealed
    chunked = ChunkedStage(run, stage, build, inputs)
    finished = await chunked.finish(run.backend.run_chunk, lambda total: f"{total.examples} kept")

    overlong = finished.tally.overlong
    built = finished.tally.examples + overlong
    if overlong > run.job.limits.max_overlong_share * built:
        (role,) = inputs.policies
        length = run.job.train.max_length or run.prepared.models[role].context
        raise RunError(
            f"{overlong} of {built} examples are longer than {length} tokens. Raise limits.max_overlong_share "
            "to go on without them, or start anew with a larger train.max_length or engine.context"
        )
    return run.ledger.seal(finished)
