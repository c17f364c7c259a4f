"""Fitting a method to a job: taking its defaults, finding its roles, and refusing what the two cannot do together."""

import random
from collections.abc import Sequence

from reasonray.config.defaults import as_keys, with_defaults
from reasonray.config.load import validate_job
from reasonray.config.schema import Job, TaskSource
from reasonray.config.task_sources import ENV_KEY, env_names, with_sources
from reasonray.config.training import ON_POLICY
from reasonray.core.errors import UserError, describe, suggest
from reasonray.core.records import GENERATOR, TEACHER, VERIFIER, Task, eval_key
from reasonray.envs.runtime.environments import Environments
from reasonray.methods.base import Method
from reasonray.methods.load import build_method
from reasonray.methods.verify import procedures


def configured(job: Job, method: Method, envs: Environments, training_tasks: list[Task]) -> tuple[Job, Method]:
    """The job with the environment's and the method's defaults, and the method as that job describes it."""
    job = _with_source_stops(job, envs)
    if _has_defaults(method):  # or the environment need not be asked about every task
        proposed = _proposal(_with_implied(job, method, envs), method, has_guidance(envs, training_tasks))
        given_options = job.method
        job = with_defaults(job, proposed)
        if job.method != given_options:  # it has chosen some of its own options
            method = build_method(job.method)
    return _with_implied(job, method, envs), method


def _with_source_stops(job: Job, envs: Environments) -> Job:
    """A source with its own environment takes that one's stop strings, and not those of the job's environment."""
    if job.sampling.stop:
        return job

    def with_stop(key: str, source: TaskSource) -> TaskSource:
        stop = envs.of(key).stop
        if source.stop is not None or stop == envs.of(None).stop:
            return source
        return source.model_copy(update={"stop": list(stop)})

    return with_sources(job, with_stop)


def _with_implied(job: Job, method: Method, envs: Environments) -> Job:
    """With the environment's stop strings and the method's patience, where the job has none."""
    env = envs.of(None)
    if not job.sampling.stop and env.stop:
        job = job.model_copy(update={"sampling": job.sampling.model_copy(update={"stop": list(env.stop)})})
    if job.tasks.validation and not job.patience:
        job = job.model_copy(update={"patience": method.default_patience})
    return job


def _proposal(job: Job, method: Method, guides: bool) -> Job:
    """What `configure` returns, checked as a job file is: `model_copy` checks nothing."""
    try:
        proposed = method.configure(job, guides)
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"method: `configure(job, guides)` raised {describe(error)}") from error
    if not isinstance(proposed, Job):
        raise UserError(f"method: its `configure` must return the job, and returned {proposed!r}")
    return validate_job(as_keys(proposed), "method: the job that `configure` returns")


def _has_defaults(method: Method) -> bool:
    return getattr(method.configure, "__func__", None) is not Method.configure


def unused_by_grpo(job: Job) -> list[str]:
    """Notes on settings that a job may have kept from another method."""
    if not (job.is_grpo and job.rounds):
        return []
    notes = []
    if ignored := [key for key, value in ON_POLICY.items() if getattr(job.sampling, key) != value]:
        keys = ", ".join(f"sampling.{key}" for key in ignored)
        notes.append(f"grpo samples whole groups from the policy's own distribution, so it goes without {keys}.")
    if job.train.full:
        notes.append("grpo trains a LoRA adapter, so train.full holds only for a warm start.")
    return notes


def has_guidance(envs: Environments, tasks: list[Task]) -> bool:
    return any(envs.of(task.source).guide(task.as_read, ["", ""], 1, random.Random(0)) for task in tasks)


def checked_roles(job: Job, method: Method, envs: Environments, training_tasks: list[Task]) -> list[str]:
    """The roles that take part. The job may also hold settings for the verifier, which any job can use."""
    for name in job.evaluation.procedures:
        _check_procedure(job, method, envs, name)
    roles = [GENERATOR, *method.roles]
    if job.select.verified:
        roles.append(VERIFIER)
    roles += [role for name in job.evaluation.procedures for role in procedures(method)[name].roles]
    for role in envs.judges:
        if role in (*roles, VERIFIER):
            raise UserError(f"env: its judge '{role}' must stay frozen, so the method cannot have a role of that name")
    roles += envs.judges
    known = list(dict.fromkeys([*roles, VERIFIER]))
    for role in job.roles:
        if role == TEACHER and role not in known:
            raise UserError(f"roles.teacher: {job.method.name} asks no teacher here; set method=distill, or remove it")
        if role not in known:
            raise UserError(f"unknown key 'roles.{role}'; {suggest(role, known)}")
    for hook, named in {
        "trains": method.trains,
        "warm_roles": method.warm_roles,
        "eval_roles": method.eval_roles,
    }.items():
        for role in named:
            if role not in known:
                raise UserError(f"method: its `{hook}` has '{role}', and its `roles` do not; {suggest(role, known)}")
    if method.scores_teacher and TEACHER not in roles:
        raise UserError(f"method: it sets `scores_teacher`, and its `roles` have no '{TEACHER}'")
    _check_bases(job, method.eval_roles, "method")
    if job.follow_up == "grpo" and GENERATOR not in method.trains:
        raise UserError(f"grpo: it trains the generator, which {job.method.name} keeps frozen; `ppo` can follow that")
    if any(task.unlabelled for task in training_tasks):
        _check_can_vote(job)
    if method.needs_guidance and job.rounds and not has_guidance(envs, training_tasks):
        names = " or ".join(env_names(job))
        raise UserError(
            f"method: {job.method.name} needs guidance, and {names} has none for these tasks; "
            "docs/guided.md says which environments have it, and what their tasks need"
        )
    return list(dict.fromkeys(roles))


def _check_can_vote(job: Job) -> None:
    """Where tasks have no answers, a reply earns its reward only by comparison with the others of its group."""
    needed = "tasks with no answers need several varied replies to vote among"
    if job.ppo:
        raise UserError(f"ppo: {needed}, and PPO samples one; use `grpo`")
    if job.rounds and job.sampling.samples < 2 and not (job.is_grpo and job.grpo and job.grpo.samples):
        raise UserError(f"sampling.samples: {needed}; set it to, say, 8")
    if job.rounds and job.sampling.enough and not job.is_grpo:
        raise UserError(f"sampling.enough: {needed}, and this would leave the vote to the first few; leave it out")
    if job.rounds and not job.sampling.temperature:
        raise UserError(f"sampling.temperature: {needed}; set it to, say, 0.8")


def _check_procedure(job: Job, method: Method, envs: Environments, name: str) -> None:
    offered = procedures(method)
    if name not in offered:
        raise UserError(
            f"evaluation.procedures: the method {job.method.name} has no '{name}' "
            f"(docs/methods.md lists each method's); {suggest(name, offered)}"
        )
    procedure = offered[name]
    for source in [eval_key(eval_set) for eval_set in job.tasks.eval] or [ENV_KEY]:  # `solve` has no eval set
        if procedure.votes and not envs.of(source).gives_answers:
            env = envs.plugin(source)
            raise UserError(f"evaluation.procedures: '{name}' votes, and {env.name} has no answers to vote on")
    answers_vary = job.evaluation.temperature > 0 and job.evaluation.samples > 1
    if (procedure.votes or procedure.picks) and not answers_vary:
        example = "evaluation.samples=3 evaluation.temperature=0.7"
        raise UserError(f"evaluation: '{name}' votes among several varied answers; set, say, {example}")
    _check_bases(job, procedure.roles, f"evaluation.procedures: '{name}'")


def _check_bases(job: Job, together: Sequence[str], what: str) -> None:
    """After full fine-tuning each role has a base of its own, and a pool serves one base."""
    settings = {role: job.role(role) for role in together}
    sharing = [role for role, own in settings.items() if not (own.model or own.engine or own.endpoint)]
    if job.train.full and len(sharing) > 1:
        raise UserError(f"{what} needs roles.{sharing[-1]}.engine with train.full")
