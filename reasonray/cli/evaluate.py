"""`eval`: a run of no rounds, which starts from the weights to be scored."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from reasonray.config.load import load_job, locate
from reasonray.errors import RunError, UserError
from reasonray.evaluation.summary import Score, Summary
from reasonray.launch import launch
from reasonray.prepare import NEW_MODEL, Prepared, prepare
from reasonray.records import GENERATOR, Episode, Policy
from reasonray.results.folder import RunFolder
from reasonray.store.files import SCRATCH, Store
from reasonray.store.identity import LOG_FILE, RUN_FILE
from reasonray.store.manifests import Stage
from reasonray.store.tables import read_episodes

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
    target: str, overrides: list[str], number: int | None, address: str | None, tables: bool
) -> dict[str, Score]:
    with scratch_run(*find_target(target, number), overrides) as prepared:
        return launch(prepared, address, tables=tables).rounds[0].eval


def find_target(target: str, number: int | None) -> tuple[Any, dict[str, Policy]]:
    """The job that a run, a job file or a model stands for, and its trained roles' weights."""
    if Store(locate(target, Path.cwd())).exists(RUN_FILE):
        run = RunFolder(target)
        source = run.job.model_dump(mode="json")
        for key, settings in (("model", source), *((f"roles.{r}.model", s) for r, s in source["roles"].items())):
            if settings["model"]:
                settings["revision"] = run.fingerprints.get(key, "").partition("@")[2] or None
        if run.job.architecture is not None:  # its tokenizer came from the warm start's tasks
            source |= {"architecture": None, "model": str(run.store.fetch(NEW_MODEL))}
        return source, run.weights(number)
    if number is not None:
        raise UserError(f"--round: {target} is not a run folder")
    return target if target.endswith((".yaml", ".yml")) else {"model": target, "tasks": {}}, {}


@contextmanager
def scratch_run(source: Any, weights: dict[str, Policy], overrides: list[str]) -> Iterator[Prepared]:
    """A run to launch. Its folder is deleted afterwards, unless the overrides name an `output`."""
    # In the current folder, which other nodes are likelier to share than this machine's temporary one.
    scratch = Path.cwd() / f"eval-{uuid.uuid4().hex[:8]}"
    job = load_job(source, [*NO_TRAINING, f"output={scratch}", *overrides])
    if not job.tasks.eval:
        raise UserError(
            f"'{job.model}' is not a run or a job with eval tasks; for a model, name them with --tasks FILE"
        )
    try:
        yield prepare(job, weights.pop(GENERATOR, None), weights)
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
