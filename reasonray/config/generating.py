"""What a job with `generate` leaves out. One job file can then both make data and train."""

from reasonray.config.schema import Job, Plugin
from reasonray.core.errors import UserError

_TRAINING_KEYS = ("tasks_per_round", "patience", "warm_start", "ppo", "grpo", "train", "evaluation")


def without_training(job: Job) -> tuple[Job, list[str]]:
    """The job as one pass over its training tasks, and notes for the user on what that has changed."""
    if job.architecture is not None:
        raise UserError("architecture: a new model knows nothing until it is trained, so it cannot generate")
    if job.tasks.train is None:
        raise UserError("tasks.train is missing; give the tasks to generate answers to")
    changes = {key: Job.model_fields[key].default for key in _TRAINING_KEYS} | {"rounds": 1}
    unused = [key for key, value in changes.items() if key in job.model_fields_set and getattr(job, key) != value]
    notes = []
    if unused:
        notes.append(f"generate answers each task once and trains nothing, so it goes without {', '.join(unused)}.")
    if job.is_grpo:
        changes["method"] = Plugin(name="rest")
        notes.append("grpo keeps no accepted answers, so generate selects them as rest does.")
    return job.model_copy(update=changes), notes
