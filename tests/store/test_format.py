import pandas as pd
import pyarrow.parquet as pq

from reasonray.store import tables
from reasonray.store.files import Store
from tests.support.scripted_runs import ScriptedRun


def test_pandas_reads_a_run_whose_first_files_are_empty(job):
    run = ScriptedRun(job, script=lambda prompt, adapter, rng: "15" if "11 + 4" in prompt else "no").go()
    examples, episodes = pd.read_parquet(run.folder / "examples"), pd.read_parquet(run.folder / "episodes")
    assert list(examples.task_id) == ["t11", "t11"] and examples.example_id.nunique() == 1
    assert set(examples.episode_id) < set(episodes.episode_id) and episodes.episode_id.is_unique
    assert all(pq.read_schema(file).equals(tables.EXAMPLES) for file in run.folder.glob("examples/**/*.parquet"))


def test_episodes_round_trip_and_writing_twice_doubles_nothing(job):
    run = ScriptedRun(job, "rounds=0").go()
    store, name, before = Store(job["output"]), run.backend.chunks[0], run.rows("episodes")
    tables.write_episodes(store, name, tables.read_episodes(store, name), tables.read_tally(store, name))
    assert run.rows("episodes") == before


def test_secrets_in_a_job_reach_no_run_file(job):
    job |= {"pip": ["grader @ git+https://me:SECRET@example.org/g@v1"], "engine": {"vllm_args": {"hf_token": "SECRET"}}}
    folder = ScriptedRun(job, "rounds=0").go().folder
    assert not [file for file in folder.rglob("*.*") if file.is_file() and b"SECRET" in file.read_bytes()]
    assert "git+https://***@example.org/g@v1" in (folder / "job.yaml").read_text()
