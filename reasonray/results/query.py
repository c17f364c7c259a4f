"""SQL on a run's episodes and examples."""

import tempfile
from collections.abc import Iterator
from itertools import count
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
STAGES = pa.schema(
    {
        "file": pa.string(),
        "reported_stage": pa.string(),
        "scores": pa.string(),
        "before_warm_start": pa.bool_(),
        "assisted": pa.bool_(),
    }
)
MEMORY = "500MB"  # beyond it DuckDB uses the disk: the driver writes the report, and may have a small node


def query(run: RunFolder, sql: str, files: list[str] | None = None, **values: Any) -> Iterator[Row]:
    """`values` are bound to the query's $names. With `files`, only those episodes and their examples are read."""
    if files is None:
        run.check_complete()
        files = run.files("episodes")
    chunks = set(map(_chunk, files))
    examples = [file for file in run.files("examples") if _chunk(file) in chunks]
    with tempfile.TemporaryDirectory() as spill, duckdb.connect(config={**OFFLINE, "temp_directory": spill}) as db:
        db.register("stored_episodes", _dataset(run, EPISODES, files))
        db.register("stages_by_file", _stages(run, files))
        db.register("examples", _dataset(run, EXAMPLES, examples))
        db.execute(f"SET memory_limit = '{MEMORY}'; SET threads = 2; SET enable_progress_bar = false")
        db.execute(render("views.sql"))
        try:
            if (result := db.execute(sql, values)) is None:
                raise UserError("--sql: holds no query")
            names: list[str] = []
            for name, *_ in result.description or ():  # a join may give two columns one name
                names.append(next(n for i in count() if (n := f"{name}_{i}" if i else name) not in names))
            while names and (rows := result.fetchmany(100)):
                yield from (dict(zip(names, row, strict=True)) for row in rows)
        except (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException) as error:
            raise UserError(f"{run.store.uri}: {inert(str(error))}") from None
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            run.check_chunks([*files, *examples])
            raise UserError(f"{run.store.uri}: {inert(str(error))}") from None


def whole(run: RunFolder, found: list[Row], most: int = 2**30) -> list[Row]:
    """The episodes that a query found by `episode_id` and `file`. Turns are large, so only their files are read."""
    ids, files = [row["episode_id"] for row in found], sorted({row["file"] for row in found})
    return list(query(run, render("whole.sql"), files, ids=ids, most=most))


def _stages(run: RunFolder, files: list[str]) -> pa.Table:
    """For each episode file, what its stage was for."""
    rows = []
    for file in files:
        stage = run.stage_of(file)
        rows.append(vars(stage) | {"file": file, "reported_stage": stage.reported_name})
    return pa.Table.from_pylist(rows, STAGES)


def _chunk(file: str) -> tuple[str, ...]:
    """A file's round and number. Examples lie in the chunk of their episodes."""
    return tuple(file.split("/")[1::2])


def _dataset(run: RunFolder, schema: pa.Schema, files: list[str]) -> ds.Dataset:
    # Arrow reads for DuckDB, since it reaches every store and fills in the columns that older files lack.
    paths, named = [run.store.path(file) for file in files], [ds.field("file") == file for file in files]
    schema = schema.append(pa.field("file", pa.string()))
    checked = ds.ParquetFileFormat(page_checksum_verification=True)
    return ds.FileSystemDataset.from_paths(paths, schema, checked, run.store.fs, named)
