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
from reasonray.store.files import SCRATCH, Store
from reasonray.store.identity import LOG_FILE, RUN_FILE, SUMMARY_FILE, read_run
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
    store = Store(locate(target, Path.cwd()))
    if store.exists(RUN_FILE):
        job, fingerprints = read_run(store)
        source = job.model_dump(mode="json")
        for key, settings in (("model", source), *((f"roles.{r}.model", s) for r, s in source["roles"].items())):
            if settings["model"]:
                settings["revision"] = fingerprints.get(key, "").partition("@")[2] or None
        if job.architecture is not None:  # its tokenizer came from the warm start's tasks
            source |= {"architecture": None, "model": str(store.fetch(NEW_MODEL))}
        return source, _weights(store, number)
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
    if not store.exists(SUMMARY_FILE):
        raise UserError(f"{store.uri} has not finished a round yet")
    return Summary.model_validate_json(store.read(SUMMARY_FILE))


def _weights(store: Store, number: int | None) -> dict[str, Policy]:
    summary = read_summary(store)
    number = summary.best_round if number is None else number
    if not 0 <= number < len(summary.rounds):
        raise UserError(f"--round: {store.uri} has rounds 0 to {len(summary.rounds) - 1}")
    return {
        role: Policy(*(path and store.location(path) for path in (policy.base, policy.adapter)))
        for role, policy in summary.rounds[number].policies.items()
        if policy.trained
    }
