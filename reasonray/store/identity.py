"""Decides whether a folder holds this job, so that running it there is a resume."""

import json
from typing import Any

from reasonray.config.keys import meaning
from reasonray.config.load import dump_job
from reasonray.config.schema import Job
from reasonray.config.secrets import MASK, watch, without_secrets
from reasonray.config.task_sources import named_plugins, own_settings
from reasonray.core.errors import StorageError, UserError
from reasonray.core.records import GENERATOR
from reasonray.store import format_1, progress
from reasonray.store.files import SCRATCH, Store
from reasonray.store.manifests import FORMAT
from reasonray.store.trust import mark_as_own

RUN_FILE = "run.json"
JOB_FILE = "job.yaml"
LOG_FILE = "run.log"
STATUS_FILE = "status.json"
REPORT_FILE = "report.html"

# Keys of fingerprints.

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
        if run["format"] == 1:
            job = format_1.with_its_rules(job)
        if not secrets:
            job = without_secrets(job)
        return job, run["fingerprints"]
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{store.uri}: its {RUN_FILE} is not one that this version of reasonray wrote") from None


def begun_in(store: Store) -> int:
    """The format in which the folder's run was begun, and whose rules it keeps. A new run has the latest."""
    if not (store.exists(RUN_FILE) and progress.has_work(store)):
        return FORMAT
    read_run(store)  # refuses a file that reasonray did not write
    return json.loads(store.read(RUN_FILE))["format"]


def check_folder(store: Store, job: Job, fingerprints: dict[str, str]) -> bool:
    """Whether the run has work to resume. Refuses a folder that holds anything else."""
    if not _holds_a_run(store):
        return False
    old_job, _ = read_run(store)
    if not progress.has_work(store):  # nothing was committed, so nothing can be mixed up
        return False
    if bool(old_job.generate) != bool(job.generate):
        command = "generate" if old_job.generate else "run"
        raise UserError(f"output: {store.uri} holds the work of `reasonray {command}`; set another output")

    last_round = progress.last_round(store)
    begun = {stage.series for stage in progress.begun_stages(store, last_round)}
    in_follow_up = old_job.follow_up is not None and old_job.follow_up in begun
    # A series that has not begun may still change, so one can also be added to a finished run.
    unused = {"ppo", "grpo"} - {old_job.follow_up if in_follow_up else None}
    if old_job.is_grpo and last_round:
        unused.discard("grpo")
    recorded, current = _comparable_fingerprints(store, job, fingerprints)
    changes = [
        *_changed_keys(store, job, unused, by_content=recorded.keys() & current.keys()),
        *_changed_contents(store, recorded, current),
    ]
    if changes:
        raise UserError(
            f"output: {store.uri} holds a different job: {'; '.join(changes)}. Undo that, or set another output"
        )
    if in_follow_up and job.rounds != old_job.rounds:
        series = str(old_job.follow_up).upper()
        raise UserError(f"rounds: {store.uri} has begun its {series} after {old_job.rounds}, so rounds cannot change")
    if not (in_follow_up or job.generate) and job.rounds < last_round:
        raise UserError(f"rounds: {store.uri} has already reached round {last_round}, so rounds cannot be {job.rounds}")
    return True


def open_folder(store: Store, job: Job, fingerprints: dict[str, str]) -> bool:
    """Make the folder this job's. Returns whether there is work to resume."""
    resumed = check_folder(store, job, fingerprints)
    if resumed and _is_fully_recorded(store):
        _, fingerprints = _comparable_fingerprints(store, job, fingerprints)
    watch(job)
    mark_as_own(job)
    job = without_secrets(job)
    run = {
        "format": begun_in(store),
        "job": job.model_dump(mode="json"),
        "fingerprints": fingerprints,
        "fingerprint_format": FORMAT,
    }
    store.delete(SCRATCH)
    if not resumed:
        store.delete("allocations")
        store.delete(REPORT_FILE)
    store.allow_folders()
    # run.json is the record; job.yaml is the copy that users read, run and sometimes edit.
    store.write(RUN_FILE, json.dumps(run, indent=2).encode())
    store.write(JOB_FILE, dump_job(job).encode())
    return resumed


def _holds_a_run(store: Store) -> bool:
    """False for a folder that is as good as empty. Refuses one that holds other files."""
    try:
        # A driver that has just begun may have left these two, and a user may have sent its output to the log.
        names = {name for name in store.names() if not name.startswith(".")} - {LOG_FILE, STATUS_FILE}
    except StorageError as error:
        raise UserError(f"output: {error}") from None
    if RUN_FILE in names:
        return True
    if names or _has_foreign_status(store):
        raise UserError(f"output: {store.uri} holds files that are not a run; choose an empty folder")
    return False


def _has_foreign_status(store: Store) -> bool:
    """Whether the folder has a status file that no driver wrote."""
    return store.exists(STATUS_FILE) and b'"driver"' not in store.read(STATUS_FILE)


def _is_fully_recorded(store: Store) -> bool:
    """Whether the run has every kind of fingerprint. One of format 1 has them only once it has been resumed."""
    return "fingerprint_format" in json.loads(store.read(RUN_FILE))


def _comparable_fingerprints(
    store: Store, job: Job, fingerprints: dict[str, str]
) -> tuple[dict[str, str], dict[str, str]]:
    """The run's recorded fingerprints, and those of the job that can be set against them."""
    old_job, recorded = read_run(store)

    def without_new(*prefixes: str) -> dict[str, str]:
        return {key: value for key, value in fingerprints.items() if key in recorded or not key.startswith(prefixes)}

    if _is_fully_recorded(store):  # a named file that was not there at first is one that the plug-in writes
        return recorded, without_new(NAMED_FILE)

    # Format 1 knew the models, the task sets and a plug-in's own file, and went by the paths of first weights.
    current = without_new("the ", "env.", "method.")
    roles = (GENERATOR, *job.roles)
    old_adapters = [old_job.first_adapter(role) for role in roles]
    new_adapters = [job.first_adapter(role) for role in roles]
    if any(old_adapters) and old_adapters == new_adapters and old_job.tasks.train:  # `eval` starts from other weights
        current[FIRST_WEIGHTS] = recorded[FIRST_WEIGHTS]
    return recorded, current


def _changed_contents(store: Store, recorded: dict[str, str], current: dict[str, str]) -> list[str]:
    """Each fingerprint that differs, in words."""
    changes = []
    for key in _differing_keys(recorded, current):
        if key.endswith("model") and "@" in recorded.get(key, ""):  # a model on the Hub is name@commit
            changes.append(f"the model was {recorded[key]} and is now {current.get(key)} (`revision` pins a commit)")
        elif key not in recorded or key not in current:
            changes.append(f"{key} was added or removed")
        elif "tasks" in key and not _is_fully_recorded(store):
            changes.append(f"the contents of {key} changed, or this version reads them differently")
        else:
            changes.append(f"the contents of {key} changed")
    return changes


def _changed_keys(store: Store, job: Job, unused: set[str], by_content: set[str]) -> list[str]:
    """Each setting whose change bears on the run's work, in words.

    No work rests on the `unused` sections, and a fingerprint stands for the keys `by_content`.
    """
    old_job, _ = read_run(store)
    roles = [*old_job.roles, *job.roles]
    old = _meaning(old_job, roles)
    new = _meaning(without_secrets(job), roles)
    has_trained = progress.has_trained(store, old_job)
    plugins = named_plugins(old_job) | named_plugins(job)  # their fingerprints stand for their names

    def matters(key: str) -> bool:
        if key.removesuffix(".name") in plugins or key in by_content or MASK in (old.get(key), new.get(key)):
            return False
        if key.startswith("train.") and key not in ("train.max_length", "train.objective"):  # these two also select
            return has_trained
        return key.partition(".")[0] not in unused

    keys = [key for key in _differing_keys(old, new) if matters(key)]
    return [f"{key} was {_show(old.get(key))} and is now {_show(new.get(key))}" for key in keys]


def _meaning(job: Job, roles: list[str]) -> dict[str, Any]:
    # A role left out is a role with the defaults.
    job = job.model_copy(update={"roles": {role: job.role(role) for role in roles}})
    return meaning(job) | meaning(own_settings(job))


def _differing_keys(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [key for key in old | new if old.get(key) != new.get(key)]


def _show(value: Any) -> str:
    text = "unset" if value is None else json.dumps(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
