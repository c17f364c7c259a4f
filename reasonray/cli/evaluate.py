"""`eval`: a run of no rounds, which starts from the weights to be scored."""

import shutil
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from reasonray.cli.trust import require_trust
from reasonray.config.load import load_job
from reasonray.config.locations import locate, split_plugin
from reasonray.config.schema import Job
from reasonray.config.sources import sources_of
from reasonray.core.errors import RunError, UserError
from reasonray.core.records import Episode, Policy, eval_stage
from reasonray.driver.display import inert
from reasonray.driver.prepare import NEW_MODEL, Prepared, prepare
from reasonray.evaluation.summary import Score, Summary
from reasonray.launch import launch
from reasonray.results.folder import RunFolder
from reasonray.store.files import SCRATCH, Store
from reasonray.store.identity import LOG_FILE, RUN_FILE, read_run
from reasonray.store.manifests import Allocation, Stage
from reasonray.store.progress import read_record
from reasonray.store.tables import read_episodes
from reasonray.store.trust import original

NO_TRAINING = [
    "rounds=0",
    "warm_start=null",
    "patience=null",
    "ppo=null",
    "tasks.train=null",
    "tasks.validation=null",
    "trackers=[]",
]


def evaluate(
    target: str, overrides: list[str], number: int | None, address: str | None, tables: bool, trusted: bool = False
) -> dict[str, Score]:
    source, weights = find_target(target, number)
    with scratch_run(source, weights, overrides, trust_check(target, source, trusted)) as prepared:
        if _is_run(target):
            _check_held_out(RunFolder(target), prepared)
        return launch(prepared, address, tables=tables).rounds[0].eval


def find_target(target: str, number: int | None) -> tuple[Any, dict[str, Policy]]:
    """The job that a run, a job file or a model stands for, and its trained roles' weights."""
    if _is_run(target):
        run = RunFolder(target)
        weights = run.weights(number)
        if number is None and run.summary.helped is False:
            problem = f"Training did not help in {target}, so this is the model that it started from."
            print(inert(f"{problem} --round N takes a trained one."), file=sys.stderr)
        return _job_of(run), weights
    if number is not None:
        raise UserError(f"--round: {target} is not a run folder")
    return target if target.endswith((".yaml", ".yml")) else {"model": target, "tasks": {}}, {}


def trust_check(target: str, source: Any, trusted: bool) -> Callable[[Job], None] | None:
    """For `scratch_run`. `source` is what `find_target` gave."""
    if trusted or not _is_run(target):
        return None
    return partial(require_trust, target, load_job(source, NO_TRAINING))


def _check_held_out(run: RunFolder, prepared: Prepared) -> None:
    """A file is split anew each time, and with other rows, or other columns shown, it falls differently."""
    for name, source in prepared.job.tasks.eval.items():
        own = run.job.tasks.eval.get(name)
        if not (own and own.part and source.part and original(own.path) == source.path):
            continue
        stage = Stage(round=0, name=eval_stage(name), kind="explore")
        held_out = {task for chunk in read_record(run.store, stage.allocation, Allocation).chunks for task in chunk}
        if not own.limit and any(task.id not in held_out for task in prepared.tasks.eval[name]):
            raise UserError(
                f"{source.path} now splits otherwise than for {run.store.uri}, so tasks that it trained on would be "
                "scored. Undo the change to the file or the job; tasks.eval.limit=N scores fewer, and --tasks others"
            )


def _is_run(target: str) -> bool:
    return Store(locate(target, Path.cwd())).exists(RUN_FILE)


def _job_of(run: RunFolder) -> dict[str, Any]:
    """A run's job, with the models that it had, and the files that were sent to a cluster back in their places."""
    raw = read_run(run.store, secrets=True)[0].model_dump(mode="json")
    for key, settings in (("model", raw), *((f"roles.{role}.model", own) for role, own in raw["roles"].items())):
        if settings["model"]:
            settings["revision"] = run.fingerprints.get(key, "").partition("@")[2] or None
    if run.job.architecture is not None:  # its tokenizer came from the warm start's tasks
        raw |= {"architecture": None, "model": str(run.store.fetch(NEW_MODEL))}
    for source in sources_of(raw):
        source["path"] = original(source["path"])
    for plugin in (raw["env"], raw["method"]):
        file, name = split_plugin(plugin["name"])
        if file:
            plugin["name"] = f"{original(file)}:{name}"
    return raw


@contextmanager
def scratch_run(
    source: Any, weights: dict[str, Policy], overrides: list[str], check: Callable[[Job], None] | None = None
) -> Iterator[Prepared]:
    """A run to launch. Its folder is deleted afterwards, unless the overrides name an `output`.

    `check` sees the job before any of its code is loaded.
    """
    # In the current folder, which other nodes are likelier to share than this machine's temporary one.
    scratch = Path.cwd() / f"eval-{uuid.uuid4().hex[:8]}"
    job = load_job(source, [*NO_TRAINING, f"output={scratch}", *overrides])
    if not job.tasks.eval:
        raise UserError(
            f"'{job.model}' is not a run or a job with eval tasks; for a model, name them with --tasks FILE"
        )
    if check:
        check(job)
    try:
        yield prepare(job, weights)
    except RunError as error:
        scratch = scratch / SCRATCH  # the rest is kept for its log
        raise RunError(f"{error}\n{job.output}/{LOG_FILE} has the details.") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def episodes_of(store: Store, number: int, name: str) -> Iterator[Episode]:
    stage = Stage(round=number, name=name, kind="explore")
    for file in sorted(store.names(stage.folder)):
        yield from read_episodes(store, f"{stage.folder}/{file}")


def read_summary(store: Store) -> Summary:
    (run := RunFolder(store.uri)).round()  # refuses a run that has finished none
    return run.summary
