import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reasonray.evaluation.paired import difference
from tests.results.runs import RELEASE_1, a_job, answer
from tests.support.scripted_runs import ScriptedRun

NONE = "no evidence of a difference"


def go(model, folder, skill, *overrides, held_out=40):
    def script(prompt, adapter, rng):
        return str(answer(prompt) + (rng.random() > (skill if adapter else 0.3)))

    return ScriptedRun(a_job(model, folder, 4, held_out, rounds=1), *overrides, script=script).go()


@pytest.fixture(scope="module")
def runs(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    return [
        go(tiny, folder / "a", 0.3),
        go(tiny, folder / "b", 0.3, "seed=1", "limits.retries=5"),
        go(tiny, folder / "c", 0.95, "sampling.samples=5", f"output={folder}/more"),
    ]


def test_seeds_are_pooled_and_the_figures_are_the_runs_own(command, runs):
    found = json.loads(command("compare", *(run.folder for run in runs), "--json")[1])
    (pooled, alone), (between,) = found["groups"], found["differences"]
    a, b, c = (run.summary.rounds[1].eval["eval"].accuracy for run in runs)
    assert pooled["judged"]["eval"]["eval"]["seeds"] == [a, b] and alone["differs"] == {"sampling.samples": 5}
    assert between["difference"] == pytest.approx(c - (a + b) / 2)
    assert (between["name"], between["verdict"], pooled["gain"]["eval"]["verdict"]) == ("more", "better", NONE)
    assert alone["judged"]["completion_tokens"] == sum(
        episode["completion_tokens"] for episode in runs[2].rows("episodes", stage="attempt")
    )
    out = command("compare", runs[2].folder, runs[0].folder)[1]
    assert f"{a:.1%} against {c:.1%}" in out and "| worse" in out and "With one seed" in out
    assert NONE in command("compare", runs[2].folder, runs[0].folder, "--round=0")[1]


def test_what_cannot_be_compared_is_refused(command, runs, tiny, tmp_path):
    ours, other = runs[0].folder, go(tiny, tmp_path / "other", 0.5, held_out=3).folder
    for arguments, message in [
        ([other], "holds different tasks"),
        ([ours], "the same job and seed"),
        (["--set=evl"], "did you mean 'eval'"),
        (["--round=2"], "has rounds 0 to 1"),
    ]:
        code, out, err = command("compare", ours, *arguments)
        assert (code, out) == (2, "") and message in err
    assert NONE in command("compare", RELEASE_1)[1]


def test_runs_of_different_lengths_can_be_judged_by_their_last_rounds(command, tiny, tmp_path):
    untrained, worse = go(tiny, tmp_path / "a", 0, "rounds=0"), go(tiny, tmp_path / "b", 0)
    found = json.loads(command("compare", untrained.folder, worse.folder, "--round=-1", "--json")[1])
    assert [group["runs"][0]["round"] for group in found["groups"]] == [0, 1] and worse.summary.best_round == 0
    assert found["differences"][0]["verdict"] == "worse"


def test_a_seed_that_is_behind_is_judged_only_at_a_round_that_it_has(command, runs, tmp_path):
    behind = shutil.copytree(runs[1].folder, tmp_path / "behind")
    summary = json.loads((behind / "summary.json").read_text())
    summary |= {"finished": False, "best_round": 0, "rounds": summary["rounds"][:1]}
    (behind / "summary.json").write_text(json.dumps(summary))
    code, _, err = command("compare", runs[0].folder, behind)
    assert code == 2 and "behind is unfinished" in err and "--round 0" in err
    assert "behind is unfinished" in command("compare", runs[0].folder, behind, "--round=-1")[2]
    assert command("compare", runs[0].folder, behind, "--round=0")[0] == 0
    assert command("compare", runs[2].folder, behind)[0] == 0


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=60))
def test_swapping_sides_mirrors_a_difference(pairs):
    ours, theirs = np.array(pairs, float).T
    one, other = difference(ours, theirs), difference(theirs, ours)
    assert -1 <= one.low <= one.difference <= one.high <= 1 and one.low < one.high
    assert (one.low, one.high) == pytest.approx((-other.high, -other.low))
    assert difference(ours, ours).verdict == NONE


@pytest.mark.parametrize(("seeds", "tasks", "luck"), [(1, 20, 0), (1, 300, 0), (3, 100, 0), (3, 1000, 0.04)])
def test_the_interval_holds_the_true_difference_about_95_times_in_100(seeds, tasks, luck):
    """Tasks differ in difficulty, and a seed's `luck` moves all of its tasks."""
    rng, held = np.random.default_rng(0), 0
    for _ in range(1000):
        ease = rng.uniform(0.15, 0.75, tasks)
        sides = [rng.random((seeds, tasks)) < ease + gain + rng.normal(0, luck, (seeds, 1)) for gain in (0.1, 0)]
        found = difference(*(side.astype(float) for side in sides))
        held += found.low <= 0.1 <= found.high
    assert 925 <= held <= 985
