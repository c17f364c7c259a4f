"""`eval`: a run of no rounds, which starts from the weights to be scored."""

import shutil
import uuid
from pathlib import Path
from typing import Any

from reasonray.config.load import load_job, locate
from reasonray.errors import RunError, UserError
from reasonray.evaluation.summary import Score, Summary
from reasonray.launch import launch
from reasonray.prepare import NEW_MODEL, prepare
from reasonray.records import GENERATOR, Policy
from reasonray.store.files import SCRATCH, Store
from reasonray.store.identity import LOG_FILE, RUN_FILE, SUMMARY_FILE, read_run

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
    store = Store(locate(target, Path.cwd()))
    source: Any
    if store.exists(RUN_FILE):
        job, fingerprints = read_run(store)
        source, weights = job.model_dump(mode="json"), _weights(store, number)
        for key, settings in (("model", source), *((f"roles.{r}.model", s) for r, s in source["roles"].items())):
            settings["revision"] = fingerprints.get(key, "").partition("@")[2] or None
        if job.architecture is not None:  # its tokenizer came from the warm start's tasks
            source |= {"architecture": None, "model": str(store.fetch(NEW_MODEL))}
    elif number is not None:
        raise UserError(f"--round: {target} is not a run folder")
    else:
        source, weights = target if target.endswith((".yaml", ".yml")) else {"model": target, "tasks": {}}, {}

    # In the current folder, which other nodes are likelier to share than this machine's temporary one.
    scratch = Path.cwd() / f"eval-{uuid.uuid4().hex[:8]}"
    job = load_job(source, [*NO_TRAINING, f"output={scratch}", *overrides])
    if not job.tasks.eval:
        raise UserError(f"'{target}' is not a run or a job with eval tasks; for a model, name them with --tasks FILE")
    try:
        return launch(prepare(job, weights.pop(GENERATOR, None), weights), address, tables=tables).rounds[0].eval
    except RunError as error:
        scratch = scratch / SCRATCH  # the rest is kept for its log
        raise RunError(f"{error}\n{job.output}/{LOG_FILE} has the details.") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _weights(store: Store, number: int | None) -> dict[str, Policy]:
    if not store.exists(SUMMARY_FILE):
        raise UserError(f"{store.uri} has not finished a round yet")
    summary = Summary.model_validate_json(store.read(SUMMARY_FILE))
    number = summary.best_round if number is None else number
    if not 0 <= number < len(summary.rounds):
        raise UserError(f"--round: {store.uri} has rounds 0 to {len(summary.rounds) - 1}")
    return {
        role: Policy(*(path and store.location(path) for path in (policy.base, policy.adapter)))
        for role, policy in summary.rounds[number].policies.items()
        if policy.trained
    }
