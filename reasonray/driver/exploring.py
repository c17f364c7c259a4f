"""The explore stage: play a program on tasks with given policies, and stop if too many episodes end in an error."""

from dataclasses import replace
from functools import partial

from reasonray.core.errors import RunError
from reasonray.core.records import VALIDATION_KEY, Outcome
from reasonray.core.tally import Tally
from reasonray.driver.chunks import ChunkedStage, StageInputs
from reasonray.driver.run import Run
from reasonray.methods.base import Program
from reasonray.rollout.requests import ChunkRequest
from reasonray.store.manifests import Stage
from reasonray.tasks.split import FEWEST_VALIDATION


async def explore(run: Run, stage: Stage, program: Program, inputs: StageInputs) -> Stage:
    """Store the episodes that `program` plays on each task, and return the sealed stage."""
    stage = stage.model_copy(update={"over": [source.name for source in inputs.over]})
    inputs = replace(inputs, policies={**inputs.policies, **run.prepared.judge_policies(inputs.tasks)})
    sealed = run.ledger.open(stage)
    if sealed and not _should_replay(run, sealed, inputs):
        return sealed

    chunked = ChunkedStage(run, stage, program, inputs)
    limit = _ErrorLimit(stage, len(inputs.tasks), run.job.limits.max_error_share, inputs.spare_errors)
    # Errors that stopped the run are played again, or it could never get past them. So are those in a score.
    if stage.evaluates or limit.is_passed(sum(chunked.done.values(), Tally())):
        chunked.done = {number: tally for number, tally in chunked.done.items() if not tally.error}
    if not chunked.is_complete:
        run.ledger.require_weights(inputs.policies.values())
    describe = partial(_describe, stage)
    finished = await chunked.finish(partial(_play_chunk, run), describe, limit.check)

    total = finished.tally
    if errors := total.count(Outcome.ERROR):
        run.display.note(
            f"{errors} episodes of round {stage.round} {stage.name} ended in an error. The first: {total.error}"
        )
    for measure in total.measures.values():  # or a way of answering would gain by the tasks that it crashes on
        measure.n += total.skipped
    return run.ledger.seal(finished)


async def _play_chunk(run: Run, request: ChunkRequest) -> Tally:
    """A score would keep its errors, whose cause may have passed, so a chunk of one gets a second try."""
    tally = await run.backend.run_chunk(request)
    if request.stage.evaluates and tally.count(Outcome.ERROR):
        tally = await run.backend.run_chunk(request)
    return tally


def _should_replay(run: Run, sealed: Stage, inputs: StageInputs) -> bool:
    """An error in a score counts as a failure, and so passes for a gain in the next round. A resume plays it again."""
    if not (sealed.evaluates and sealed.tally.count(Outcome.ERROR)):
        return False
    if sealed.scores == VALIDATION_KEY and (run.job.patience or run.job.follow_up):
        return False  # the run's later course rests on this score
    has_episodes = all(run.store.exists(source.folder) for source in inputs.over)
    return has_episodes and not run.ledger.missing_weights(inputs.policies.values())


class _ErrorLimit:
    """`limits.max_error_share`, for one stage."""

    def __init__(self, stage: Stage, tasks: int, share: float, spare_errors: float) -> None:
        self._stage = stage
        self._tasks = tasks
        self._share = share
        self._spare_errors = spare_errors

    def is_passed(self, total: Tally) -> bool:
        """Whether the errors so far already pass the limit for the whole stage."""
        share = self._share
        if share and self._stage.evaluates and self._tasks >= FEWEST_VALIDATION:
            share = max(share, 1.001 / self._tasks)  # or one bad row would stop every resume
        episodes = max(total.episodes, total.tasks)  # a stage that builds on another plays none for most tasks
        errors = total.count(Outcome.ERROR) - self._spare_errors
        return errors * total.tasks > share * episodes * self._tasks

    def check(self, total: Tally) -> None:
        if self.is_passed(total):
            raise RunError(
                f"{total.count(Outcome.ERROR)} of {total.episodes} episodes of stage '{self._stage.name}' ended in an "
                f"error, which passes limits.max_error_share ({self._share:g}); a resumed run plays them again. "
                f"The first: {total.error}"
            )


def _describe(stage: Stage, total: Tally) -> str:
    correct = total.count(Outcome.CORRECT)
    if stage.assisted:
        return f"{correct} solved with help"
    if total.count(Outcome.SCORED):
        return f"mean reward {total.mean_reward:.3f}"
    if agreed := total.count(Outcome.AGREED):
        return f"{agreed / total.episodes:.0%} agreed with a majority"
    if total.episodes and not total.unlabelled:
        return f"{correct / total.episodes:.0%} correct"
    replies = sum(part.n for part in total.roles.values())
    return "1 reply" if replies == 1 else f"{replies} replies"
