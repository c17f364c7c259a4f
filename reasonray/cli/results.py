"""The commands that read run folders. Each imports what it needs when it runs."""

import json
import sys
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from reasonray import api
from reasonray.core.errors import UserError
from reasonray.core.records import GENERATOR, Outcome

Run = Annotated[str, typer.Argument(metavar="RUN", help="A run folder, or its URI.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def report(
    run: Run,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: RUN/report.html.")] = None,
) -> None:
    """Write a run's report, finished or not: one HTML file that works offline."""
    from reasonray.results.report import write_report

    print(write_report(run, output))


def compare(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Run folders. Seeds of one job are pooled.")],
    number: Annotated[
        int | None, typer.Option("--round", help="The round to judge, or -1 for each run's last. Default: its best.")
    ] = None,
    only: Annotated[str | None, typer.Option("--set", metavar="NAME", help="Use only this eval set.")] = None,
    as_json: AsJson = False,
) -> None:
    """Set runs side by side on the same eval tasks, and say whether they differ."""
    found = api.compare(*runs, round=number, eval_set=only).model_dump()
    _show([found], as_json, "compare.jinja", **found)


def samples(
    run: Run,
    number: Annotated[int | None, typer.Option("--round", min=0, help="Only this round.")] = None,
    stage: Annotated[str | None, typer.Option(metavar="NAME", help="Only this stage, such as attempt or eval.")] = None,
    role: Annotated[str | None, typer.Option(metavar="NAME", help="Only this role.")] = None,
    outcome: Annotated[Outcome | None, typer.Option(help="Only this outcome.")] = None,
    task: Annotated[str | None, typer.Option(metavar="ID", help="Only this task.")] = None,
    limit: Annotated[
        int | None,
        typer.Option(min=1, max=2**31, metavar="N", help="List at most so many. Default: 20, or all of --sql."),
    ] = None,
    show: Annotated[str | None, typer.Option(metavar="EPISODE_ID", help="Show one whole, with its lineage.")] = None,
    sql: Annotated[str | None, typer.Option(metavar="QUERY", help="Query `episodes`, `graded` and `examples`.")] = None,
    as_json: AsJson = False,
) -> None:
    """List a run's episodes, show one with its lineage, or query them with DuckDB's SQL."""
    wanted = {"round": number, "stage": stage, "role": role, "outcome": outcome and outcome.value, "task_id": task}
    wanted = {column: value for column, value in wanted.items() if value is not None}
    if bool(wanted) + (show is not None) + (sql is not None) > 1:
        raise UserError("samples takes one of: filters such as --round; --show; --sql")
    from reasonray.results.folder import RunFolder
    from reasonray.results.query import query
    from reasonray.results.samples import lineage, matching

    folder = RunFolder(run)
    if sql is not None:
        rows = islice(query(folder, sql), limit)
        _show(rows, as_json, "rows.jinja", rows=rows)
    elif show is not None:
        _show(family := lineage(folder, show), as_json, "lineage.jinja", episodes=family)
    else:
        found, total = matching(folder, limit or 20, wanted)
        _show(found, as_json, "samples.jinja", episodes=found)
        more = "; --limit lists more" * (total > len(found))
        print(f"{len(found):,} of {total:,} episodes{more}", file=sys.stderr)


def export(
    run: Run,
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A new or empty folder on this machine.")],
    kind: Annotated[
        api.ExportKind | None,
        typer.Option("--as", help="Weights, or the accepted data. Default: an adapter if there is one, else merged."),
    ] = None,
    number: Annotated[
        int | None, typer.Option("--round", help="Default: the best, if training helped; for data, the last.")
    ] = None,
    role: Annotated[str, typer.Option(metavar="NAME", help="Whose weights or data.")] = GENERATOR,
    dtype: Annotated[api.Dtype, typer.Option(help="Of a merged model.")] = "float32",
) -> None:
    """Write a run's model with its model card, or its accepted data as TRL reads it."""
    api.export(run, folder, kind=kind, round=number, role=role, dtype=dtype)


def _show(objects: Any, as_json: bool, template: str, /, **values: Any) -> None:
    """One JSON object a line, or else the template."""
    from reasonray.driver.display import inert
    from reasonray.results.text import render

    if as_json:
        sys.stdout.writelines(json.dumps(each, default=str) + "\n" for each in objects)
    elif text := inert(render(template, **values)).rstrip():
        print(text)


COMMANDS = report, compare, samples, export
