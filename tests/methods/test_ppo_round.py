import itertools
import shutil

import pytest

from reasonray import UserError
from reasonray.core.records import Policy
from tests.support.scripted_runs import ScriptedBackend, ScriptedRun, sums

STEP = "adapters/generator/round-002-ppo-000{}".format


@pytest.fixture
def job(job):
    return job | {"rounds": 1, "ppo": {"steps": 3, "tasks_per_step": 4}}


def two_lines(*arguments):
    return f"Hm\n{sums(*arguments)}"


def test_each_step_samples_with_the_last_ones_adapter_and_only_the_final_one_stays(job):
    run = ScriptedRun(job, "train.objective=dpo", script=two_lines).go()
    first, episodes = "adapters/generator/round-001", run.rows("episodes", round=2)
    assert {(e["stage"], e["turns"][0]["policy"]) for e in episodes} == {
        ("ppo-0001", first),
        ("ppo-0002", STEP(1)),
        ("ppo-0003", STEP(2)),
        ("eval", STEP(3)),
    }
    assert {order.start for order in run.backend.orders[1:]} == {Policy(None, first)}
    assert sorted(path.name for path in run.folder.glob("adapters/generator/*")) == ["round-001", "round-002-ppo-0003"]
    by_id, examples = {e["episode_id"]: e for e in episodes}, run.rows("examples", round=2)
    assert len({example["task_id"] for example in examples}) == len(examples) == 12
    for example in examples:
        assert example["segments"] == [3, sum(example["loss_mask"]) - 3]
        assert example["rewards"] == [0, by_id[example["episode_id"]]["reward"]]
    assert [stage.name for stage in run.summary.rounds[2].stages] == [
        "ppo",
        "select-ppo",
        "train-ppo",
        "validation",
        "eval",
    ]
    assert run.summary.finished
    with pytest.raises(UserError, match="has begun its PPO"):
        ScriptedRun(job, "train.objective=dpo", "rounds=2").go()


def test_a_kill_in_any_step_resumes(job, monkeypatch):
    job["ppo"]["segment"], train = "token", ScriptedBackend.train
    ScriptedRun(job, "ppo=null").go()
    whole = ScriptedRun(job).go()  # added to a finished run
    assert len(whole.backend.orders) == 3
    expected = whole.rows("episodes"), whole.rows("examples")
    assert {n for example in whole.rows("examples", round=2) for n in example["segments"]} == {1}
    for survive in (1, 3):
        shutil.rmtree(whole.folder)

        async def killed(self, order, report, calls=itertools.count(), survive=survive):  # noqa: B008
            if next(calls) == survive:
                raise InterruptedError
            return await train(self, order, report)

        with monkeypatch.context() as patch, pytest.raises(InterruptedError):
            patch.setattr(ScriptedBackend, "train", killed)
            ScriptedRun(job).go()
        run = ScriptedRun(job).go()
        assert (run.rows("episodes"), run.rows("examples")) == expected
        assert run.backend.orders == whole.backend.orders[survive - 1 :]


def test_raising_its_steps_goes_on_with_a_finished_run_in_another_round(job):
    ScriptedRun(job).go()
    run = ScriptedRun(job, "ppo.steps=5").go()
    assert [(order.step.number, order.step.after) for order in run.backend.orders] == [(4, 3), (5, 4)]
    assert [[step.step for step in result.steps] for result in run.summary.rounds] == [[], [], [1, 2, 3], [4, 5]]
    assert run.summary.finished and (run.folder / STEP(3)).exists()
    for steps in (5, 2):
        again = ScriptedRun(job, f"ppo.steps={steps}").go()
        assert again.summary == run.summary and not again.backend.chunks


def test_ppo_from_another_runs_adapter(job, tmp_path):
    (adapter := tmp_path / "adapter").mkdir()
    job |= {"rounds": 0, "adapter": str(adapter)}
    (adapter / "probe.json").write_text("{}")
    (adapter / "adapter_config.json").write_text('{"r": 8}')
    run = ScriptedRun(job).go()
    assert run.backend.requests[0][0].adapter == run.backend.orders[0].start.adapter == str(adapter)
