"""`evaluate`: a target's scores on eval sets."""

from collections.abc import Sequence

from reasonray.core.errors import UserError
from reasonray.core.records import eval_stage
from reasonray.driver.evaluating import evaluate
from reasonray.driver.prepare import Prepared, prepare
from reasonray.driver.rounds import write_summary
from reasonray.driver.run import Run
from reasonray.evaluation.summary import RoundSummary, Score, Summary
from reasonray.inference.target import Target
from reasonray.inference.untrained import as_its_run_would_be
from reasonray.inference.workspace import Workspace
from reasonray.results.folder import RunFolder
from reasonray.store.identity import begun_in
from reasonray.store.manifests import Allocation, Stage
from reasonray.store.progress import read_record
from reasonray.store.trust import original


def score_target(target: Target, overrides: Sequence[str], address: str | None, tables: bool) -> dict[str, Score]:
    workspace = Workspace()
    job = target.job([workspace.override, *overrides])
    if not job.tasks.eval:
        raise UserError(
            f"'{job.model}' is not a run or a job with eval tasks; for a model, name them with --tasks FILE"
        )
    target.approve(job)
    prepared = prepare(as_its_run_would_be(target, job, overrides), target.weights)
    if target.run:
        _check_held_out(target.run, prepared)
    with workspace.open(prepared, address, tables=tables) as session:
        return session.complete(score_and_record(session.run)).eval


async def score_and_record(run: Run) -> RoundSummary:
    """Score the given weights. They are recorded as a round 0, so that `compare` and `report` read the folder."""
    result = await evaluate(run, 0, run.prepared.policies)
    summary = Summary(format=begun_in(run.store), finished=True, rounds=[result])
    write_summary(run, summary)
    run.display.round(result, summary, title="Tasks")
    return result


def _check_held_out(run: RunFolder, prepared: Prepared) -> None:
    """A file is split anew each time, and with other rows, or other columns shown, it falls differently."""
    for name, source in prepared.job.tasks.eval.items():
        recorded = run.job.tasks.eval.get(name)
        if not (recorded and recorded.part and source.part and original(recorded.path) == source.path):
            continue
        stage = Stage(round=0, name=eval_stage(name), kind="explore")
        held_out = {task for chunk in read_record(run.store, stage.allocation, Allocation).chunks for task in chunk}
        if not recorded.limit and any(task.id not in held_out for task in prepared.tasks.eval[name]):
            raise UserError(
                f"{source.path} now splits otherwise than for {run.store.uri}, so tasks that it trained on would be "
                "scored. Undo the change to the file or the job; tasks.eval.limit=N scores fewer, and --tasks others"
            )
