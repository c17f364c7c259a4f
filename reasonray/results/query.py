"""SQL on a run's episodes and examples."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds

from reasonray.core.errors import UserError
from reasonray.driver.display import inert
from reasonray.results.folder import RunFolder
from reasonray.results.text import render
from reasonray.store.tables import EPISODES, EXAMPLES

Row = dict[str, Any]
OFFLINE = {"autoinstall_known_extensions": False}
# Columns that no file holds, and that are the same for all its rows.
FILE_COLUMNS = {"file": pa.string()}
STAGE_COLUMNS = {
    "reported_stage": pa.string(),
    "scores": pa.string(),
    "before_warm_start": pa.bool_(),
    "assisted": pa.bool_(),
}
MEMORY = "500MB"  # beyond it DuckDB uses the disk: the driver writes the report, and may have a small node


def query(run: RunFolder, sql: str, files: list[str] | None = None, **values: Any) -> Iterator[Row]:
    """`values` are bound to the query's $names. With `files`, only those episodes and their examples are read."""
    if files is None:
        run.check_complete()
        files = run.files("episodes")
    chunks = {_chunk_of(file) for file in files}
    examples = [file for file in run.files("examples") if _chunk_of(file) in chunks]
    with tempfile.TemporaryDirectory() as spill, duckdb.connect(config={**OFFLINE, "temp_directory": spill}) as db:
        episode_files = {file: _stage_values(run, file) for file in files}
        db.register("stored_episodes", _dataset(run, EPISODES, FILE_COLUMNS | STAGE_COLUMNS, episode_files))
        db.register("examples", _dataset(run, EXAMPLES, FILE_COLUMNS, {file: {} for file in examples}))
        db.execute(f"SET memory_limit = '{MEMORY}'; SET threads = 2")
        with suppress(duckdb.InvalidInputException):  # in a notebook without ipywidgets, where it is off for good
            db.execute("SET enable_progress_bar = false")
        db.execute(render("views.sql"))
        try:
            yield from _execute(db, sql, values)
        except (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException) as error:
            raise UserError(f"{run.store.uri}: {inert(str(error))}") from None
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            run.check_chunks([*files, *examples])
            raise UserError(f"{run.store.uri}: {inert(str(error))}") from None


def with_texts(run: RunFolder, found: list[Row], max_characters: int = 2**30) -> list[Row]:
    """The episodes that a query found by `episode_id` and `file`, with their turns.

    Turns are large, so only these episodes' files are read. A longer text than `max_characters` loses its middle.
    """
    ids = [row["episode_id"] for row in found]
    files = sorted({row["file"] for row in found})
    return list(query(run, render("with_texts.sql"), files, ids=ids, max_characters=max_characters))


def _execute(db: duckdb.DuckDBPyConnection, sql: str, values: dict[str, Any]) -> Iterator[Row]:
    result = db.execute(sql, values)
    if result is None:
        raise UserError("--sql: holds no query")
    if not result.description:  # a statement that gives no rows
        return
    columns = _numbered_if_repeated([name for name, *_ in result.description])
    while rows := result.fetchmany(100):
        for row in rows:
            yield dict(zip(columns, row, strict=True))


def _numbered_if_repeated(columns: list[str]) -> list[str]:
    """A join may give two columns one name. They become `role` and `role_1`."""
    names: list[str] = []
    for column in columns:
        name = column
        number = 0
        while name in names:
            number += 1
            name = f"{column}_{number}"
        names.append(name)
    return names


def _stage_values(run: RunFolder, file: str) -> Row:
    """What an episode file's stage was for."""
    stage = run.stage_of(file)
    return {
        "reported_stage": stage.reported_name,
        "scores": stage.scores,
        "before_warm_start": stage.before_warm_start,
        "assisted": stage.assisted,
    }


def _chunk_of(file: str) -> tuple[str, ...]:
    """A file's round and chunk number, which examples share with the episodes that they were made of."""
    return tuple(file.split("/")[1::2])  # episodes/round-001/attempt/000000.parquet


def _dataset(run: RunFolder, schema: pa.Schema, columns: dict[str, pa.DataType], files: dict[str, Row]) -> ds.Dataset:
    """The files as one table, with more `columns`: each row's `file`, and the values that `files` has for that.

    A join would add the same, but DuckDB may build its hash table from the episodes, turns and all.
    """
    partitions = []
    for file, values in files.items():
        partition = ds.field("file") == file
        for column, value in values.items():
            partition &= ds.field(column).is_null() if value is None else ds.field(column) == value
        partitions.append(partition)
    # Arrow reads for DuckDB, since it reaches every store and fills in the columns that older files lack.
    return ds.FileSystemDataset.from_paths(
        [run.store.path(file) for file in files],
        schema=pa.unify_schemas([schema, pa.schema(columns)]),
        format=ds.ParquetFileFormat(page_checksum_verification=True),
        filesystem=run.store.fs,
        partitions=partitions,
    )
