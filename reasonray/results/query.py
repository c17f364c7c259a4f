"""SQL on a run's episodes and examples."""

import tempfile
from collections.abc import Iterator
from importlib.resources import read_text
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds

from reasonray.errors import UserError
from reasonray.records import GENERATOR
from reasonray.results.folder import RunFolder
from reasonray.store.manifests import Stage
from reasonray.store.tables import EPISODES, EXAMPLES

Row = dict[str, Any]
OFFLINE = {"autoinstall_known_extensions": False}
MEMORY = "500MB"  # beyond it DuckDB uses the disk: the driver writes the report, and may have a small node


def query(run: RunFolder, sql: str, files: list[str] | None = None, **values: Any) -> Iterator[Row]:
    """`values` are bound to the query's $names. With `files`, no other episodes are read."""
    with tempfile.TemporaryDirectory() as spill, duckdb.connect(config={**OFFLINE, "temp_directory": spill}) as db:
        db.register("stored_episodes", _dataset(run, EPISODES, run.files("episodes") if files is None else files))
        db.register("stored_examples", _dataset(run, EXAMPLES, run.files("examples")))
        db.execute(f"SET memory_limit = '{MEMORY}'; SET threads = 2; SET enable_progress_bar = false")
        db.execute(read_text("reasonray.results", "views.sql"))
        try:
            names = [column[0] for column in db.execute(sql, values).description or ()]
            while names and (rows := db.fetchmany(100)):
                yield from (dict(zip(names, row, strict=True)) for row in rows)
        except duckdb.Error as error:
            raise UserError(f"{run.store.uri}: {error}") from None


def whole(run: RunFolder, found: list[Row], most: int = 2**30) -> Iterator[Row]:
    """The episodes that a query found by `episode_id` and `file`. Turns are large, so only their files are read."""
    ids, files = [row["episode_id"] for row in found], sorted({row["file"] for row in found})
    return query(run, read_text("reasonray.results", "whole.sql"), files, ids=ids, most=most)


def eval_stage(number: int, name: str) -> Stage:
    return Stage(round=number, name=name if name == "eval" else f"eval-{name}", kind="explore")


def task_scores(run: RunFolder, number: int, name: str) -> dict[str, float]:
    """For each task of an eval set, in the order of their ids, the share of its answers that were correct."""
    stage = eval_stage(number, name)
    sql = "SELECT task_id, avg((outcome = 'correct')::INT) AS score FROM episodes WHERE role = $role GROUP BY 1"
    scores = {row["task_id"]: row["score"] for row in query(run, sql, run.files(stage.folder), role=GENERATOR)}
    if len(scores) != (n := run.round(number).eval[name].n):
        raise UserError(f"{run.store.location(stage.folder)}: holds answers to {len(scores)} of the {n} tasks")
    return dict(sorted(scores.items()))


def _dataset(run: RunFolder, schema: pa.Schema, files: list[str]) -> ds.Dataset:
    # Arrow reads for DuckDB, since it reaches every store and fills in the columns that older files lack.
    paths, named = [run.store.path(file) for file in files], [ds.field("file") == file for file in files]
    schema = schema.append(pa.field("file", pa.string()))
    return ds.FileSystemDataset.from_paths(paths, schema, ds.ParquetFileFormat(), run.store.fs, named)
