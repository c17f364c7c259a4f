"""What `evaluate`, `solve` and `diagnose` are pointed at: a run folder, a job file or a model."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reasonray.config.load import load_job
from reasonray.config.locations import locate, split_plugin
from reasonray.config.schema import Job
from reasonray.config.short_forms import is_jinja
from reasonray.config.sources import envs_of, sources_of
from reasonray.core.errors import Untrusted, UserError
from reasonray.core.records import Policy
from reasonray.driver.display import inert
from reasonray.driver.prepare import NEW_MODEL
from reasonray.results.folder import RunFolder
from reasonray.store import trust
from reasonray.store.files import Store
from reasonray.store.identity import RUN_FILE, read_run

# The keys that only training reads. They are cleared, so that the training tasks need not exist any more.
WITHOUT_TRAINING = (
    "rounds=0",
    "warm_start=null",
    "patience=null",
    "ppo=null",
    "grpo=null",
    "generate=null",
    "tasks.train=null",
    "tasks.validation=null",
    "trackers=[]",
)


@dataclass(frozen=True)
class Target:
    source: str | dict[str, Any]  # its job, as a file or as that file's contents
    weights: dict[str, Policy] = field(default_factory=dict)  # of the roles that a run has trained
    run: RunFolder | None = None
    trusted: bool = True  # its job may name any code
    note: str = ""  # for the user, about the choice of weights

    def job(self, overrides: Sequence[str] = ()) -> Job:
        return load_job(self.source, [*WITHOUT_TRAINING, *overrides])

    def job_with_sources(self) -> Job:
        """Its job with the training sources kept, whose settings other tasks may take."""
        return load_job(self.source, [key for key in WITHOUT_TRAINING if not key.startswith("tasks.")])

    def approve(self, job: Job) -> None:
        """Refuse a job that would run what someone else's run folder names. Call it before any plug-in is loaded."""
        if self.run and not self.trusted:
            uri = self.run.store.uri
            recorded = self.job_with_sources().model_copy(update={"output": uri})  # whatever the folder says of itself
            kept = {risk.what for risk in trust.risks(job)}
            risks = [risk for risk in trust.risks(recorded) if risk.what in kept and not trust.is_own(risk)]
            foreign = list(dict.fromkeys(risk.what for risk in risks))  # several sources may name one file
            if foreign:
                raise Untrusted(f"{uri} would {' and '.join(foreign)}, which no job of yours on this machine has done")
        if self.note:
            print(inert(self.note), file=sys.stderr)


def find_target(name: str, number: int | None, trusted: bool) -> Target:
    """`number` is a run's round. By default, the weights are those that did best."""
    if Store(locate(name, Path.cwd())).exists(RUN_FILE):
        run = RunFolder(name)
        note = ""
        if number is None and run.summary.helped is False:
            note = f"Training did not help in {name}, so this is the model that it started from."
            note += " --round N takes a trained one."
        return Target(_job_of(run), run.weights(number), run, trusted, note)
    if number is not None:
        raise UserError(f"--round: {name} is not a run folder")
    if name.endswith((".yaml", ".yml")):
        return Target(name)
    return Target({"model": name, "tasks": {}})


def _job_of(run: RunFolder) -> dict[str, Any]:
    """A run's job, with the models that it had, and the files that were sent to a cluster back in their places."""
    job, _ = read_run(run.store, secrets=True)
    raw = job.model_dump(mode="json")
    with_models = {"model": raw} | {f"roles.{role}.model": settings for role, settings in raw["roles"].items()}
    for key, settings in with_models.items():
        if settings["chat_template"] and not is_jinja(settings["chat_template"]):  # or it would be read as a path
            raise UserError(f"{run.store.uri}: its {RUN_FILE} has a `chat_template` that no run would have stored")
        if settings["model"]:
            settings["revision"] = run.fingerprints.get(key, "").partition("@")[2] or None
    if job.architecture is not None:  # its tokenizer came from the warm start's tasks
        raw |= {"architecture": None, "model": str(run.store.fetch(NEW_MODEL))}
    for source in sources_of(raw):
        source["path"] = trust.original(source["path"])
    for plugin in (*envs_of(raw), raw["method"]):
        file, name = split_plugin(plugin["name"])
        if file:
            plugin["name"] = f"{trust.original(file)}:{name}"
    return raw
