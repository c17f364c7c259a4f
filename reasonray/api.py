"""What users call from Python. Each command of the same name is a thin layer over one of these.

All raise `UserError` for a mistake in what they were given, and `RunError` if the work had to stop. Each imports what
it needs when it is called, so that importing the package stays instant.
"""

import json
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from reasonray.core.errors import UserError, suggest
from reasonray.core.records import GENERATOR

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

    from reasonray.envs import Environment
    from reasonray.evaluation.generation import Generation
    from reasonray.evaluation.summary import Score
    from reasonray.inference.diagnosing import VerifierScores
    from reasonray.inference.solving import Solution
    from reasonray.inference.target import Target
    from reasonray.results.comparison import Comparison

Location = str | PathLike[str]
Rows = Iterable[Mapping[str, Any]]  # a list of dictionaries, or a `datasets` object
ExportKind = Literal["adapter", "merged", "chat", "preference"]
Dtype = Literal["float32", "bfloat16", "float16"]


def run(
    job: Location | Mapping[str, Any], *overrides: str, address: str | None = None, local: bool = False
) -> dict[str, Any]:
    """Run or resume a job, and return what `summary.json` holds.

    `job` is a job file or its contents, and each override is `key=value`. The contents may hold rows in place of a
    task file, and a function or a class as `env` or `method`.

    `address` names a Ray cluster; without one, and outside a Ray job, a cluster runs on this machine for the call. With
    `local`, the run takes place in this process instead, without Ray and on one GPU at most.
    """
    from reasonray.backends.choose import choose_backend
    from reasonray.config.load import load_job
    from reasonray.driver.in_memory import as_files
    from reasonray.driver.prepare import prepare
    from reasonray.driver.rounds import run_rounds
    from reasonray.driver.session import open_run

    make_backend = choose_backend(address, local)
    loaded = load_job(as_files(job), overrides)
    if loaded.generate:
        raise UserError("generate: this job makes data, so use `reasonray generate`; or to train, set generate=null")
    prepared = prepare(loaded, remote=True)
    with open_run(prepared, make_backend) as session:
        store = session.run.store
        display = session.run.display
        summary = session.complete(run_rounds(session.run))
        if prepared.job.tasks.train or prepared.job.warm_start:
            from reasonray.results.report import leave_report

            leave_report(store, display)
        display.conclusion(summary, store)
    return summary.model_dump(mode="json")


def generate(
    job: Location | Mapping[str, Any], *overrides: str, address: str | None = None, local: bool = False
) -> "Generation":
    """Sample, grade and select answers to a job's training tasks, or go on with that, and train nothing.

    Returns how many were kept, and the tokens that they took. `export` then writes the data. The arguments are as for
    `run`, and the override `generate.token_cap=N` limits the tokens.
    """
    from reasonray.backends.choose import choose_backend
    from reasonray.config.load import load_job
    from reasonray.config.schema import Generate
    from reasonray.driver.generating import generate_data
    from reasonray.driver.in_memory import as_files
    from reasonray.driver.prepare import prepare
    from reasonray.driver.session import open_run
    from reasonray.results.report import leave_report

    make_backend = choose_backend(address, local)
    loaded = load_job(as_files(job), overrides)
    prepared = prepare(loaded.model_copy(update={"generate": loaded.generate or Generate()}), remote=True)
    with open_run(prepared, make_backend) as session:
        made = session.complete(generate_data(session.run))
        leave_report(session.run.store, session.run.display)
        session.run.display.generation(made, session.run.store)
    return made


def load(
    run: Location, *, round: int | None = None, role: str = GENERATOR, device: str | None = None
) -> "tuple[PreTrainedModel, PreTrainedTokenizerBase]":
    """Return a run's model, with its adapter loaded, and its tokenizer, with the chat template that the run used.

    `round` is by default the best, which is the untrained model if training did not help. `device` is by default a GPU
    if there is one.
    """
    from reasonray.results.loading import load_role

    return load_role(os.fspath(run), round, role, device)


def evaluate(
    target: Location | Mapping[str, Any],
    *overrides: str,
    tasks: Location | Rows | Mapping[str, Any] | None = None,
    env: "str | Callable[..., Any] | Environment | Mapping[str, Any] | None" = None,
    source: str | None = None,
    round: int | None = None,
    procedures: Sequence[str] = (),
    address: str | None = None,
    trust: bool = False,
    tables: bool = True,
) -> "dict[str, Score]":
    """Score a run folder, a job's model or a model by name, and return the score of each eval set.

    `tasks` and `env` take the place of the job's, and a single set is named `eval`. `round` is a run's round, and by
    default its best. `procedures` are more ways to answer. `trust` lets a run folder that someone else made name code
    to run. `tables` prints the scores too. With the override `output=DIR`, the episodes are kept there.

    In a job that mixes sources, `source` names the one whose environment, prompt and limits the `tasks` take.
    """
    from reasonray.driver.in_memory import as_files
    from reasonray.inference.scoring import score_target
    from reasonray.inference.source_choice import as_source

    given = {"tasks.eval": tasks, "env": env, "evaluation.procedures": list(procedures) or None}
    keys = [_override(key, as_files(value, key)) for key, value in given.items() if value is not None]
    if source is not None and tasks is None:
        raise UserError("--source: it applies to the tasks that --tasks names")
    found = as_source(_target(target, round, trust), source, [*keys, *overrides])
    return score_target(found, [*keys, *overrides], address, tables)


def solve(
    target: Location | Mapping[str, Any],
    question: str,
    *overrides: str,
    columns: Mapping[str, Any] | None = None,
    procedure: str | None = None,
    source: str | None = None,
    round: int | None = None,
    address: str | None = None,
    trust: bool = False,
) -> "Solution":
    """Answer one question as the target's method does, and return the answer with the steps that led to it.

    `columns` are whatever else the environment needs of a task. The other arguments are as for `evaluate`.
    """
    from reasonray.inference.solving import solve_question
    from reasonray.inference.source_choice import as_source

    row = {"question": question, **(columns or {})}
    found = as_source(_target(target, round, trust), source, ["tasks.eval=null", *overrides])
    return solve_question(found, row, procedure, overrides, address)


def diagnose(
    target: Location,
    *overrides: str,
    tasks: Location,
    shots: int = 0,
    judge: str | None = None,
    endpoint: str | None = None,
    judge_endpoint: str | None = None,
    round: int | None = None,
    address: str | None = None,
    trust: bool = False,
) -> "VerifierScores":
    """Have a verifier mark the solutions in `tasks`, which are in MR-GSM8K's format, and return its scores.

    `shots` worked examples are shown, up to three. The model `judge` checks the verifier's reasons. With `endpoint` or
    `judge_endpoint`, that role is served there under the name given. The other arguments are as for `evaluate`.
    """
    from reasonray.inference.diagnosing import Markers, diagnose_model
    from reasonray.inference.target import find_target

    if judge_endpoint and not judge:
        raise UserError("--judge-endpoint: name its model with --judge")
    name = os.fspath(target)
    keys = [_override("tasks.eval", os.fspath(tasks)), _override("method.shots", shots)]
    markers = Markers(name, endpoint, judge, judge_endpoint)
    return diagnose_model(find_target(name, round, trust), markers, [*keys, *overrides], address)


def export(
    run: Location,
    folder: Location,
    *,
    kind: ExportKind | None = None,
    round: int | None = None,
    role: str = GENERATOR,
    dtype: Dtype = "float32",
) -> Path:
    """Write a run's model with its card, or its accepted data as TRL reads it, into a new folder, and return that.

    `kind` is by default an adapter if there is one, and else a merged model, whose weights are of `dtype`. `round` is
    by default the best, and for data the last.
    """
    from reasonray.results.export import export as export_run

    if kind is not None and kind not in get_args(ExportKind):
        raise UserError(f"kind: there is no '{kind}'; {suggest(str(kind), get_args(ExportKind))}")
    if dtype not in get_args(Dtype):
        raise UserError(f"dtype: should be the name of one; {suggest(str(dtype), get_args(Dtype))}")
    print(export_run(os.fspath(run), os.fspath(folder), kind, round, role, dtype), file=sys.stderr)
    return Path(folder).expanduser()


def compare(*runs: Location, round: int | None = None, eval_set: str | None = None) -> "Comparison":
    """Set runs side by side on the same eval tasks, with the seeds of one job pooled, and say whether they differ.

    `round` is the one to judge: by default each run's best, and with -1 its last. `eval_set` names the only set to use.
    """
    from reasonray.results.compare import compare as compare_runs

    if not runs or not all(isinstance(run, str | PathLike) for run in runs):
        raise UserError('compare takes each run folder as an argument, as in compare("runs/first", "runs/second")')
    return compare_runs([os.fspath(run) for run in runs], round, eval_set)


def _target(target: Location | Mapping[str, Any], number: int | None, trust: bool) -> "Target":
    from reasonray.driver.in_memory import as_files
    from reasonray.inference.target import Target, find_target

    if not isinstance(target, Mapping):
        return find_target(os.fspath(target), number, trust)
    if number is not None:
        raise UserError("round: a job has no rounds to choose from; give its run folder")
    return Target(as_files(target))


def _override(key: str, value: Any) -> str:
    return f"{key}={json.dumps(value, ensure_ascii=False, default=os.fspath)}"
