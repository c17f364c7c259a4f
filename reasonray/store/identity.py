"""Decides whether a folder holds this job, so that running it there is a resume."""

import json
from typing import Any

from reasonray.config.keys import meaning
from reasonray.config.load import dump_job
from reasonray.config.schema import Job
from reasonray.config.secrets import MASK, watch, without_secrets
from reasonray.core.errors import StorageError, UserError
from reasonray.core.records import GENERATOR
from reasonray.store import progress
from reasonray.store.files import SCRATCH, Store
from reasonray.store.manifests import FORMAT
from reasonray.store.trust import mark_as_own

RUN_FILE, JOB_FILE, LOG_FILE = "run.json", "job.yaml", "run.log"
SUMMARY_FILE = progress.SUMMARY_FILE
STATUS_FILE, REPORT_FILE = "status.json", "report.html"

FIRST_WEIGHTS = "the first weights"
NAMED_FILE = "the file "  # begins the fingerprint's key of a file that a user's plug-in names


def read_run(store: Store, *, secrets: bool = False) -> tuple[Job, dict[str, Any]]:
    """The job that a run folder holds, and the fingerprints of what that job refers to.

    Format 1 stored the secrets in a plug-in's options. They are masked here, unless `secrets` asks for them.
    """
    if not store.exists(RUN_FILE):
        raise UserError(f"{store.uri}: not a run folder, since it has no {RUN_FILE}")
    try:
        run = json.loads(store.read(RUN_FILE))
        if run["format"] > FORMAT:
            raise UserError(f"{store.uri}: written in format {run['format']} by a newer reasonray; upgrade to open it")
        job = Job.model_validate(run["job"])
        return job if secrets else without_secrets(job), run["fingerprints"]
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{store.uri}: its {RUN_FILE} is not one that this version of reasonray wrote") from None


def begun_in(store: Store) -> int:
    """The format in which the folder's run was begun, and whose rules it keeps. A new run has today's."""
    if not (store.exists(RUN_FILE) and progress.has_work(store)):
        return FORMAT
    read_run(store)  # refuses a file that is not ours
    return json.loads(store.read(RUN_FILE))["format"]


def check_folder(store: Store, job: Job, fingerprints: dict[str, str]) -> bool:
    """Whether the run has work to resume. Refuses a folder that holds anything else."""
    try:
        # A driver that has just begun may have left these two, and a user may have sent its output to the log.
        names = {name for name in store.names() if not name.startswith(".")} - {LOG_FILE, STATUS_FILE}
    except StorageError as error:
        raise UserError(f"output: {error}") from None
    if RUN_FILE not in names:
        if names or (store.exists(STATUS_FILE) and b'"driver"' not in store.read(STATUS_FILE)):
            raise UserError(f"output: {store.uri} holds files that are not a run; choose an empty folder")
        return False
    old_job, _ = read_run(store)
    if not progress.has_work(store):  # nothing was committed, so nothing can be mixed up
        return False

    begun = progress.last_round(store)
    reinforcing = any(stage.series for stage in progress.begun_stages(store, begun))  # only PPO has steps
    was, now = _comparable(store, job, fingerprints)
    changes = _changed_keys(store, job, reinforcing, by_content=was.keys() & now.keys())
    for key in _differ(was, now):
        if key.endswith("model") and "@" in was.get(key, ""):
            changes.append(f"the model was {was[key]} and is now {now.get(key)} (`revision` pins a commit)")
        elif key in was and key in now:
            reread = "tasks" in key and not _is_fully_recorded(store)
            changes.append(
                f"the contents of {key} changed{', or this version reads them differently' if reread else ''}"
            )
        else:
            changes.append(f"{key} was added or removed")
    if changes:
        raise UserError(
            f"output: {store.uri} holds a different job: {'; '.join(changes)}. Undo that, or set another output"
        )
    if reinforcing and job.rounds != old_job.rounds:
        raise UserError(f"rounds: {store.uri} has begun its PPO after {old_job.rounds}, so rounds cannot change")
    if job.rounds < begun - reinforcing:
        raise UserError(f"rounds: {store.uri} has already reached round {begun}, so rounds cannot be {job.rounds}")
    return True


def open_folder(store: Store, job: Job, fingerprints: dict[str, str]) -> bool:
    """Make the folder this job's. Returns whether there is work to resume."""
    resumed = check_folder(store, job, fingerprints)
    if resumed and _is_fully_recorded(store):
        fingerprints = _comparable(store, job, fingerprints)[1]
    watch(job)
    mark_as_own(job)
    job = without_secrets(job)
    run = {
        "format": begun_in(store),
        "job": job.model_dump(mode="json"),
        "fingerprints": fingerprints,
        "fingerprint_format": FORMAT,
    }
    for leftover in [SCRATCH] if resumed else [SCRATCH, "allocations", REPORT_FILE]:
        store.delete(leftover)
    store.allow_folders()
    # run.json is the record; job.yaml is the copy that users read, run and sometimes edit.
    store.write(RUN_FILE, json.dumps(run, indent=2).encode())
    store.write(JOB_FILE, dump_job(job).encode())
    return resumed


def _is_fully_recorded(store: Store) -> bool:
    """A run of format 1 is, once it has been resumed."""
    return "fingerprint_format" in json.loads(store.read(RUN_FILE))


def _comparable(store: Store, job: Job, now: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """The run's fingerprints, and those of the job that can be set against them."""
    old_job, was = read_run(store)
    if _is_fully_recorded(store):  # a named file that was not there at first is one that the plug-in writes
        return was, {key: value for key, value in now.items() if key in was or not key.startswith(NAMED_FILE)}
    # Format 1 knew the models, the task sets and a plug-in's own file, and went by the paths of first weights.
    now = {key: value for key, value in now.items() if key in was or not key.startswith(("the ", "env.", "method."))}
    adapters = [[each.first_adapter(role) for role in (GENERATOR, *job.roles)] for each in (old_job, job)]
    if any(adapters[0]) and adapters[0] == adapters[1] and old_job.tasks.train:  # `eval` starts from other weights
        now[FIRST_WEIGHTS] = was[FIRST_WEIGHTS]
    return was, now


def _changed_keys(store: Store, job: Job, reinforcing: bool, by_content: set[str]) -> list[str]:
    """`by_content` are the keys that a fingerprint stands for."""
    old_job, _ = read_run(store)
    roles = [*old_job.roles, *job.roles]
    old, new = _meaning(old_job, roles), _meaning(without_secrets(job), roles)
    trained = progress.has_trained(store, old_job)

    def counts(key: str) -> bool:
        if key in ("env.name", "method.name") or key in by_content or MASK in (old.get(key), new.get(key)):
            return False
        if key.startswith("train.") and key not in ("train.max_length", "train.objective"):  # these two also select
            return trained
        return reinforcing or not key.startswith("ppo")  # so PPO can also be added to a finished run

    keys = filter(counts, _differ(old, new))
    return [f"{key} was {_show(old.get(key))} and is now {_show(new.get(key))}" for key in keys]


def _meaning(job: Job, roles: list[str]) -> dict[str, Any]:
    # A role left out is a role with the defaults.
    return meaning(job.model_copy(update={"roles": {role: job.role(role) for role in roles}}))


def _differ(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [key for key in old | new if old.get(key) != new.get(key)]


def _show(value: Any) -> str:
    text = "unset" if value is None else json.dumps(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
