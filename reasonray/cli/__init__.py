"""The `reasonray` command. Each command imports what it needs when it runs, so `--help` is instant."""

import json
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from reasonray.cli import inference, jobs, results
from reasonray.core.collector import collect_seldom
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
        fields = {"id": task.id, "question": task.question, "answer": task.answer, **solution}
        print(json.dumps(fields | {name: value for name, value in task.row.items() if name not in fields}))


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
    job: Annotated[
        str | None, typer.Option(metavar="FILE", help="Grade with this job's `env`, and with its judge if it has one.")
    ] = None,
    source: inference.SourceName = None,
) -> None:
    """Grade existing answers. A row is a task plus `response`, or a list of `actions`."""
    from reasonray.cli.rows import read, source_of
    from reasonray.envs.runtime.grading import grade_rows

    if source is not None and job is None:
        raise UserError("--source: it names a source of the job that --job names")
    if job is None:
        plugin, rows = read(file, env, config, split, column or [], graded=True, options=option, limit=limit)
        verdicts = grade_rows(plugin, rows, workers, timeout)
    elif option or env != "math":
        raise UserError("--job names the environment and its options, so leave out --env and --option")
    else:
        from reasonray.inference.grading import grade_with_job

        verdicts = grade_with_job(job, source_of(file, config, split, column or [], limit), workers, timeout, source)
    for task, verdict in verdicts:
        row = {"id": task.id, "reward": verdict.reward, "outcome": verdict.outcome, "feedback": verdict.feedback}
        if verdict.metrics:
            row["metrics"] = verdict.metrics
        print(json.dumps(row), flush=True)


for name, inference_command in inference.COMMANDS.items():
    app.command(name)(inference_command)

for result_command in results.COMMANDS:
    app.command()(result_command)


def main() -> None:
    collect_seldom()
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
