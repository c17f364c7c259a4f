import shutil

import pytest

from reasonray.results.folder import RunFolder
from reasonray.results.query import query
from tests.results.runs import HOSTILE, RELEASE_1, lines
from tests.support.scripted_runs import read_rows


@pytest.mark.parametrize(
    "wanted",
    [{}, {"round": 0}, {"round": 1, "role": "reflector"}, {"outcome": "wrong", "stage": "eval"}, {"task": "t3"}],
)
def test_filters_find_what_the_files_hold(command, rerest, wanted):
    flags = [f"--{key}={value}" for key, value in wanted.items()]
    stored = [
        episode
        for episode in read_rows(rerest.folder, "episodes")
        if all(episode[key.replace("task", "task_id")] == value for key, value in wanted.items())
    ]
    found = lines(command("samples", rerest.folder, *flags, "--json", "--limit=1000")[1])
    assert stored and {e["episode_id"]: e["turns"][-1]["text"] for e in found} == {
        e["episode_id"]: e["turns"][-1]["text"] for e in stored
    }
    trained = {(example["episode_id"], example["role"]) for example in rerest.rows("examples")}
    assert {(e["episode_id"], role) for e in found for role in e["trains"]} == {
        pair for pair in trained if pair[0] in {e["episode_id"] for e in stored}
    }
    _, out, err = command("samples", rerest.folder, *flags, "--limit=2")
    assert len(out.splitlines()) == 4 and f"2 of {len(stored)} episodes" in err


def test_a_repair_is_shown_under_its_attempt_and_no_text_acts_on_the_terminal(command, rerest):
    repair = rerest.rows("episodes", stage="repair", outcome="correct")[0]
    family = lines(command("samples", rerest.folder, "--show", repair["episode_id"], "--json")[1])
    assert [(e["episode_id"], e["depth"]) for e in family] == [(repair["parent_id"], 0), (repair["episode_id"], 1)]
    out = command("samples", rerest.folder, "--show", repair["parent_id"])[1]
    assert f"\n    {repair['episode_id']}: correct" in out and "/draft/" in out and "feedback: Expected" in out
    for shown in (out, command("samples", rerest.folder, "--sql", "SELECT text FROM episodes")[1]):
        assert HOSTILE[:30] in shown and r"\x1b[m\u202e" in shown and not {"\x1b", "\u202e"} & set(shown)


def test_sql_sees_both_tables_also_in_an_old_folder(command):
    sql = "SELECT count(*) AS n, count(label) AS labels, count(example_id) AS kept "
    sql += "FROM graded LEFT JOIN examples USING (episode_id)"
    assert lines(command("samples", RELEASE_1, "--sql", sql, "--json")[1]) == [{"n": 10, "labels": 0, "kept": 2}]
    assert command("samples", RELEASE_1, "--task", "t0' OR 'a' = 'a")[1:] == ("", "0 of 0 episodes\n")


def test_sql_keeps_columns_of_one_name_and_the_limit(command):
    sql = "SELECT 1 AS a, 2 AS a_1, 3 AS a FROM range(30)"
    assert lines(command("samples", RELEASE_1, "--sql", sql, "--json")[1]) == [{"a": 1, "a_1": 2, "a_2": 3}] * 30
    assert len(lines(command("samples", RELEASE_1, "--sql", sql, "--json", "--limit=2")[1])) == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--role=generatr"], "did you mean 'generator'"),
        (["--round=7"], "--round: no episode has '7'"),
        (["--outcome=good"], "'good' is not one of"),
        (["--show=nothing"], "no episode has the id 'nothing'"),
        (["--sql=SELECT rewad FROM episodes"], "rewad"),
        (["--sql="], "holds no query"),
        (["--sql=SELECT 1", "--round=0"], "takes one of"),
    ],
)
def test_mistakes_are_named(command, flags, message):
    code, out, err = command("samples", RELEASE_1, *flags)
    assert (code, out) == (2, "") and message in err


@pytest.mark.parametrize("name", ["samples", "report", "compare"])
def test_a_damaged_folder_is_named(command, tmp_path, name):
    assert "not a run folder" in command(name, "nowhere")[2]
    folder = shutil.copytree(RELEASE_1, tmp_path / "old")
    (folder / "episodes/round-001/eval/000000.parquet").write_bytes(b"damaged")
    code, _, err = command(name, folder)
    assert code == 2 and "eval/000000.parquet" in err


def test_the_views_join_nothing_to_the_episodes(rerest):
    """A join could hold every episode's turns in memory, which a large run does not fit in."""
    (plan,) = query(RunFolder(str(rerest.folder)), "EXPLAIN SELECT text, scores, assisted FROM graded")
    assert "ARROW" in plan["explain_value"].upper() and "JOIN" not in plan["explain_value"].upper()
