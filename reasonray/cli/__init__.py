"""The `reasonray` command. Each command imports what it needs when it runs, so `--help` is instant."""

import json
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from reasonray.cli import jobs, results
from reasonray.cli.jobs import Address, Overrides
from reasonray.core.errors import RunError, UserError, is_from_users_file, plugin_traceback

app = typer.Typer(
    help="Improve a language model on your tasks with its own verified work.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

TaskFile = Annotated[str, typer.Argument(metavar="FILE", help="A task file, its URI, or a Hub data set.")]
Env = Annotated[str, typer.Option(metavar="NAME", help="The environment: a name, or path.py:name.")]
Config = Annotated[str | None, typer.Option(help="A Hub data set's configuration.")]
Split = Annotated[str | None, typer.Option(help="A Hub data set's split, or a workbook's sheet.")]
Columns = Annotated[list[str] | None, typer.Option(metavar="FIELD=COLUMN", help="Read a field from this column.")]
Options = Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="An option of the environment.")]
Target = Annotated[str, typer.Argument(help="A run folder, a job file or a model.")]
Number = Annotated[int | None, typer.Option("--round", help="A run's round. Default: its best.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the scores as JSON.")]
Trust = Annotated[bool, typer.Option("--trust", help="Run the code that someone else's run folder names.")]
PROCEDURES = "best, or the method's: reflection, strategies, plain or planted"
Limit = Annotated[int | None, typer.Option(min=1, metavar="N", help="Read only the first rows.")]


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Write a starter job and task files that run as they are."""
    from reasonray.cli.starter import write_starter

    job = write_starter(folder)
    print(f"Wrote {job} and its tasks. Next: reasonray run {shlex.quote(str(job))}", file=sys.stderr)


for command in jobs.COMMANDS:
    app.command()(command)


@app.command()
def tasks(
    file: TaskFile,
    env: Env = "math",
    config: Config = None,
    split: Split = None,
    column: Columns = None,
    option: Options = None,
    limit: Limit = None,
) -> None:
    """Print the tasks as they are read, one JSON object a line."""
    from reasonray.cli.rows import read

    for task in read(file, env, config, split, column or [], options=option, limit=limit)[1]:
        solution = {"solution": task.solution} if task.solution else {}
        ours = {"id": task.id, "question": task.question, "answer": task.answer, **solution}
        print(json.dumps(ours | {name: value for name, value in task.row.items() if name not in ours}))


@app.command()
def grade(
    file: TaskFile,
    env: Env = "math",
    config: Config = None,
    split: Split = None,
    column: Columns = None,
    option: Options = None,
    limit: Limit = None,
    workers: Annotated[int, typer.Option(min=1, metavar="N", help="Processes that grade at once.")] = 1,
    timeout: Annotated[
        float | None, typer.Option(min=0.01, metavar="SECONDS", help="For each step. Default: the environment's.")
    ] = None,
) -> None:
    """Grade existing answers, with no model. A row is a task plus `response`, or a list of `actions`."""
    from reasonray.cli.rows import grade_rows, read

    plugin, rows = read(file, env, config, split, column or [], graded=True, options=option, limit=limit)
    for task, verdict in grade_rows(plugin, rows, workers, timeout):
        print(json.dumps({"id": task.id} | {k: v for k, v in vars(verdict).items() if k != "answer"}), flush=True)


@app.command("eval")
def score(
    target: Target,
    overrides: Overrides = None,
    tasks: Annotated[str | None, typer.Option(metavar="FILE", help="Default: the job's eval sets.")] = None,
    env: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the job's, or math.")] = None,
    number: Number = None,
    as_json: AsJson = False,
    address: Address = None,
    procedure: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help=f"Also answer this way: {PROCEDURES}.")
    ] = None,
    trust: Trust = False,
) -> None:
    """Score a model or a run on a task set. With output=DIR, the episodes are kept there."""
    from reasonray.cli.evaluate import evaluate

    given = {"tasks.eval": tasks, "env": env, "evaluation.procedures": procedure}
    options = [f"{key}={json.dumps(value)}" for key, value in given.items() if value]
    scores = evaluate(target, [*options, *(overrides or [])], number, address, tables=not as_json, trusted=trust)
    if as_json:
        print(json.dumps({name: each.model_dump(mode="json") for name, each in scores.items()}))


@app.command("solve")
def answer(
    target: Target,
    question: str,
    overrides: Overrides = None,
    column: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="More of the task's row.")] = None,
    procedure: Annotated[str | None, typer.Option(metavar="NAME", help="best, reflection or plain.")] = None,
    number: Number = None,
    address: Address = None,
    trust: Trust = False,
) -> None:
    """Answer one question as the job's method does, and show the steps."""
    from reasonray.cli.solve import solve

    print(solve(target, question, overrides or [], column or [], procedure, number, address, trust))


@app.command("diagnose")
def measure_verifier(
    target: Annotated[str | None, typer.Argument(help="The verifier: a run folder, a job file or a model.")] = None,
    overrides: Overrides = None,
    tasks: Annotated[str | None, typer.Option(metavar="FILE", help="Solutions to mark, in MR-GSM8K's format.")] = None,
    shots: Annotated[int, typer.Option(min=0, max=3, help="Worked examples to show.")] = 0,
    judge: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model that judges reasons; with --replies, their column.")
    ] = None,
    endpoint: Annotated[str | None, typer.Option(metavar="URL", help="Where the verifier is served.")] = None,
    judge_endpoint: Annotated[str | None, typer.Option(metavar="URL", help="Where the judge is served.")] = None,
    replies: Annotated[str | None, typer.Option(metavar="FILE", help="Score stored replies, with no model.")] = None,
    build: Annotated[Path | None, typer.Option(metavar="DIR", help="Write a set from the run's episodes.")] = None,
    number: Number = None,
    as_json: AsJson = False,
    address: Address = None,
    trust: Trust = False,
) -> None:
    """Measure a verifier as MR-GSM8K does, or build a set to measure one on."""
    if sum(map(bool, (tasks, replies, build))) != 1 or bool(target) == bool(replies):
        raise UserError("diagnose takes one of: TARGET --tasks FILE; --replies FILE; RUN --build DIR")
    if judge_endpoint and not judge:
        raise UserError("--judge-endpoint: name its model with --judge")
    from reasonray.cli import diagnose as marking
    from reasonray.cli.diagnostic_set import write_set

    if target and build:
        print(write_set(target, build))
        return
    if target and tasks:
        options = [f"tasks.eval={json.dumps(tasks)}", f"method.shots={shots}", *(overrides or [])]
        marks = marking.by_model(target, number, endpoint, judge, judge_endpoint, options, address, trust)
    else:
        marks, judge = marking.stored(str(replies), judge)
    marking.show(marks, judge, as_json)


for result_command in results.COMMANDS:
    app.command()(result_command)


def main() -> None:
    try:
        app(prog_name="reasonray")
    except (UserError, RunError) as error:
        _print_failure(f"error: {error}")
        sys.exit(2 if isinstance(error, UserError) else 1)
    except Exception as error:
        if not is_from_users_file(error):
            raise
        _print_failure(plugin_traceback(error).rstrip())
        sys.exit(1)


def _print_failure(text: str) -> None:
    from reasonray.config.secrets import hide, watched
    from reasonray.driver.display import inert

    print(inert(hide(text, watched())), file=sys.stderr)
