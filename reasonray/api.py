"""What users call from Python. Each command of the same name is a thin layer over one of these.

All raise `UserError` for a mistake in what they were given, and `RunError` if the work had to stop. Each imports what
it needs when it is called, so that importing the package stays instant.
"""

import json
import os
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

from reasonray.core.errors import UserError

if TYPE_CHECKING:
    from reasonray.evaluation.summary import Score
    from reasonray.inference.diagnosing import VerifierScores
    from reasonray.inference.solving import Solution

Location = str | PathLike[str]


def run(
    job: Location | Mapping[str, Any], *overrides: str, address: str | None = None, local: bool = False
) -> dict[str, Any]:
    """Run or resume a job, and return what `summary.json` holds.

    `job` is a job file or its contents, and each override is `key=value`. `address` names a Ray cluster; without one,
    and outside a Ray job, a cluster runs on this machine for the call. With `local`, the run takes place in this
    process instead, without Ray and on one GPU at most.
    """
    from reasonray.backends.choose import choose_backend
    from reasonray.config.load import load_job
    from reasonray.driver.prepare import prepare
    from reasonray.driver.rounds import run_rounds
    from reasonray.driver.session import open_run

    make_backend = choose_backend(address, local)
    prepared = prepare(load_job(job, overrides), remote=True)
    with open_run(prepared, make_backend) as session:
        store = session.run.store
        display = session.run.display
        summary = session.complete(run_rounds(session.run))
        if prepared.job.tasks.train or prepared.job.warm_start:
            from reasonray.results.report import leave_report

            leave_report(store, display)
        display.conclusion(summary, store)
    return summary.model_dump(mode="json")


def evaluate(
    target: Location,
    *overrides: str,
    tasks: Location | None = None,
    env: str | None = None,
    round: int | None = None,
    procedures: Sequence[str] = (),
    address: str | None = None,
    trust: bool = False,
    tables: bool = True,
) -> "dict[str, Score]":
    """Score a run folder, a job file's model or a model by name, and return the score of each eval set.

    `tasks` and `env` take the place of the job's, and a single set is named `eval`. `round` is a run's round, and by
    default its best. `procedures` are more ways to answer. `trust` lets a run folder that someone else made name code
    to run. `tables` prints the scores too. With the override `output=DIR`, the episodes are kept there.
    """
    from reasonray.inference.scoring import score_target
    from reasonray.inference.target import find_target

    given = {"tasks.eval": tasks and os.fspath(tasks), "env": env, "evaluation.procedures": list(procedures)}
    keys = [_override(key, value) for key, value in given.items() if value]
    return score_target(find_target(os.fspath(target), round, trust), [*keys, *overrides], address, tables)


def solve(
    target: Location,
    question: str,
    *overrides: str,
    columns: Mapping[str, Any] | None = None,
    procedure: str | None = None,
    round: int | None = None,
    address: str | None = None,
    trust: bool = False,
) -> "Solution":
    """Answer one question as the target's method does, and return the answer with the steps that led to it.

    `columns` are whatever else the environment needs of a task. The other arguments are as for `evaluate`.
    """
    from reasonray.inference.solving import solve_question
    from reasonray.inference.target import find_target

    row = {"question": question, **(columns or {})}
    return solve_question(find_target(os.fspath(target), round, trust), row, procedure, overrides, address)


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


def _override(key: str, value: Any) -> str:
    return f"{key}={json.dumps(value, ensure_ascii=False)}"
