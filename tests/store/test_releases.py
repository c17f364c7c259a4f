"""A run folder that the first release wrote, before episodes and examples had their later columns."""

import json
import shutil
from pathlib import Path

import pandas as pd

from reasonray.cli.status import describe
from reasonray.store import tables
from reasonray.store.files import Store
from tests.support.scripted_runs import ScriptedRun


def test_it_opens_and_goes_on(job):
    folder = shutil.copytree(Path(__file__).with_name("release-1"), Path(job["output"]))
    run = ScriptedRun(job, "tasks.train.limit=2", "tasks.eval.limit=1")
    record = json.loads((folder / "run.json").read_text())
    # The model and the environment's file are built anew for each test.
    record["fingerprints"] |= {key: run.prepared.fingerprints()[key] for key in ("model", "env")}
    (folder / "run.json").write_text(json.dumps(record))
    store, before = Store(str(folder)), json.loads((folder / "summary.json").read_text())
    assert "1 of 1 done" in describe(str(folder))
    assert tables.read_episodes(store, "episodes/round-001/attempt/000000.parquet")[0].text

    run.go()
    assert all("round-002" in chunk for chunk in run.backend.chunks)
    assert run.summary.rounds[1].eval["eval"].accuracy == before["rounds"][1]["eval"]["eval"]["accuracy"]
    assert "no verdict, since an earlier version scored the start" in run.shown
    examples = tables.read_examples(store, run.backend.orders[0].files)
    assert {tables.example_from_row(row).round for row in examples.to_pylist()} == {1, 2}
    assert len(pd.read_parquet(folder / "episodes")) == 3 + 2 * 2 * 4
