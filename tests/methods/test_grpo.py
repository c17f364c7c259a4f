"""Group RL as a run: its groups, its versions of the policy, its resumes, and how it ends."""

import itertools
import re
import shutil
from collections import Counter, defaultdict

import pytest

from reasonray import RunError, UserError
from reasonray.config.load import load_job
from reasonray.core.tally import StepCounts, Tally
from reasonray.driver.resources import plan_resources
from reasonray.evaluation.steps import CollapseWatch
from reasonray.store.files import Store
from tests.support.environments import worker_for
from tests.support.scripted_runs import PLUGINS, ScriptedRun, sum_rows, write_jsonl

VERSION = "adapters/generator/round-{:03d}-grpo-{:04d}".format
OWN_GPUS = "gpus=2"


@pytest.fixture
def job(job):
    return job | {"method": "grpo", "grpo": {"steps": 4, "tasks_per_step": 3, "help": []}}


def coin(prompt, adapter, rng):
    """Each version has its own luck, and no group is uniform but by chance."""
    a, b = map(int, re.findall(r"\d+", prompt)[-2:])
    rng.seed(f"{rng.random()}{adapter}")
    return str(a + b + rng.randrange(2))


def attempts(run):
    return [e for e in run.rows("episodes") if e["stage"].startswith("grpo-")]


def policy_by_step(run):
    policies = defaultdict(set)
    for episode in attempts(run):
        policies[int(episode["stage"][-4:])].add(episode["turns"][0]["policy"])
    return [policy for _, (policy,) in sorted(policies.items())]


def test_it_needs_only_a_model_an_environment_and_tasks(job):
    run = ScriptedRun({key: job[key] for key in ("model", "env", "tasks", "method", "output")}).go()
    assert [len(result.steps) for result in run.summary.rounds] == [0, 6, 6] and run.summary.finished
    assert set(Counter((e["stage"], e["task_id"]) for e in attempts(run)).values()) == {8}
    assert {request.temperature for request, seeds in run.backend.requests if len(seeds) > 1} == {1.0}
    assert re.search(r"step 12: reward [\d.]+, entropy 1.00, length \d+, cut off 0%, uniform \d+%", run.shown)


def test_advantages_are_centred_in_groups_that_errors_have_left(job):
    def script(prompt, adapter, rng):
        return "raise" if rng.random() < 0.03 else coin(prompt, adapter, rng)

    run = ScriptedRun(job, f"env={PLUGINS}:Unruly", "grpo.samples=3", "rounds=3", "limits.retries=0",
                      "limits.max_error_share=0.2", script=script).go()  # fmt: skip
    groups = defaultdict(list)
    for episode in attempts(run):
        if episode["outcome"] != "error":
            groups[episode["stage"], episode["task_id"]].append(episode)
    expected = {}
    for episodes in groups.values():
        rewards = [episode["reward"] for episode in episodes]
        if len(set(rewards)) > 1:
            expected |= {e["episode_id"]: e["reward"] - sum(rewards) / len(rewards) for e in episodes}
    examples = run.rows("examples")
    assert {example["episode_id"]: example["advantage"] for example in examples} == pytest.approx(expected)
    assert len(examples) == len(expected) < sum(map(len, groups.values())) < len(attempts(run))
    assert all(len(example["logprobs"]) == sum(example["loss_mask"]) for example in examples)


def test_one_error_does_not_stop_a_small_step_and_a_steady_share_does(job):
    def failing(share):
        return lambda prompt, adapter, rng: "raise" if adapter and rng.random() < share else coin(prompt, adapter, rng)

    job |= {"env": f"{PLUGINS}:Unruly", "limits": {"retries": 0}, "rounds": 1}
    job["grpo"]["steps"] = 20
    with pytest.raises(RunError, match=r"stage 'grpo-00(0[5-9]|1\d)'.*max_error_share"):
        ScriptedRun(job, script=failing(0.3)).go()


@pytest.mark.parametrize(
    ("overrides", "versions"),
    [
        ([], [0, 1, 2, 3, 4, 5, 6, 7]),
        (["gpus=1"], [0, 1, 2, 3, 4, 5, 6, 7]),
        ([OWN_GPUS], [0, 0, 1, 2, 4, 4, 5, 6]),
        ([OWN_GPUS, "grpo.ahead=2"], [0, 0, 0, 1, 4, 4, 4, 5]),
    ],
)
def test_sampling_runs_ahead_only_on_gpus_of_its_own_and_only_scored_versions_stay(job, overrides, versions):
    run = ScriptedRun(job, *overrides, script=coin).go()
    names = {0: "base"} | {step: VERSION((step + 3) // 4, step) for step in range(1, 9)}
    assert policy_by_step(run) == [names[version] for version in versions]
    assert Store(str(run.folder)).names("adapters/generator") == ["round-001-grpo-0004", "round-002-grpo-0008"]
    assert sorted(run.backend.dropped) == [names[step] for step in (1, 2, 3, 5, 6, 7)]
    assert [order.step.number for order in run.backend.orders if order.step.probed] == [1, 4, 8]


def test_a_kill_at_any_write_resumes_to_the_same_run(job, monkeypatch):
    overrides = [OWN_GPUS, "tasks.train.limit=3", "env_workers.replicas=1"]
    job["grpo"] |= {"steps": 3, "help": ["success"], "samples": 2}
    del job["tasks"]["eval"]
    env = worker_for(load_job(job))
    whole = ScriptedRun(job, *overrides, script=coin).go(env)
    expected = whole.rows("episodes"), whole.rows("examples"), [result.steps for result in whole.summary.rounds]
    write = Store.write
    for survive in range(14, 62, 9):
        shutil.rmtree(whole.folder)

        def killed(self, name, data, calls=itertools.count(), survive=survive):  # noqa: B008
            if next(calls) >= survive:
                raise InterruptedError
            write(self, name, data)

        with monkeypatch.context() as patch, pytest.raises(InterruptedError):
            patch.setattr(Store, "write", killed)
            ScriptedRun(job, *overrides, script=coin).go(env)
        run = ScriptedRun(job, *overrides, script=coin).go(env)
        assert (run.rows("episodes"), run.rows("examples"), [r.steps for r in run.summary.rounds]) == expected
        assert len(list(run.folder.glob("adapters/generator/*"))) == 2
    env.close()


def test_a_step_reads_no_more_of_the_store_for_coming_late(job, monkeypatch):
    reads = Counter()
    read = Store.read
    monkeypatch.setattr(Store, "read", lambda self, name, *more: reads.update([name]) or read(self, name, *more))
    ScriptedRun(job, "rounds=1", "grpo.steps=8", script=coin).go()
    assert max(count for name, count in reads.items() if "-0001" in name) <= 3


def test_more_rounds_go_on_from_the_checkpoint_or_without_it_from_the_examples(job):
    ScriptedRun(job, "rounds=1", script=coin).go()
    (first, *_) = ScriptedRun(job, script=coin).go().backend.orders
    assert (first.step.number, first.step.unsaved) == (5, ())
    shutil.rmtree(f"{job['output']}/checkpoints")
    (first, *_) = ScriptedRun(job, "rounds=3", "grpo.learning_rate=0.5", script=coin).go().backend.orders
    assert {earlier.objective.learning_rate for earlier in first.step.unsaved} == {1e-4}
    assert first.objective.learning_rate == 0.5
    assert [earlier.step.number for earlier in first.step.unsaved] == list(range(1, 9))
    with pytest.raises(UserError, match=r"grpo\.samples"):
        ScriptedRun(job, "rounds=4", "grpo.samples=5").go()


def test_tasks_that_are_always_solved_are_drawn_less_and_never_dropped(job):
    def script(prompt, adapter, rng):
        a, b = map(int, re.findall(r"\d+", prompt)[-2:])
        return str(a + b + (a % 2 and rng.random() < 0.7))

    run = ScriptedRun(job, "rounds=1", "grpo.steps=32", script=script).go()
    draws = Counter(int(e["task_id"][1:]) for e in attempts(run) if e["sample"] == 0)
    easy, hard = ([draws[task] for task in range(parity, 12, 2)] for parity in (0, 1))
    assert min(easy) >= 3 and 2 * max(easy) < min(hard)


def test_a_collapse_stops_the_run_at_its_best_round(job, tmp_path):
    overrides = [OWN_GPUS, "env_workers.replicas=1"]

    def script(prompt, adapter, rng):
        a, b = map(int, re.findall(r"\d+", prompt)[-2:])
        skill = 0.2 if adapter is None else 0.8 if int(adapter[-4:]) < 8 else 0.05
        return str(a + b + (rng.random() > skill))

    job["tasks"]["train"] = str(write_jsonl(tmp_path / "many.jsonl", sum_rows(200, 400)))
    job |= {"rounds": 4, "grpo": {"steps": 7, "tasks_per_step": 22, "samples": 2, "help": []}}
    run = ScriptedRun(job, *overrides, script=script).go()
    summary = run.summary
    assert summary.finished and summary.best_round == 1 and len(summary.rounds) == 3
    assert summary.rounds[2].steps[-1].step < 14 and "the policy collapsed: the reward fell from 0." in run.shown
    again = ScriptedRun(job, *overrides, script=script).go()
    assert again.summary == summary and not again.backend.chunks


def test_resting_tasks_with_large_rewards_are_no_collapse():
    watch = CollapseWatch()
    solved = Tally(tasks=32, outcomes={"correct": 32}, reward=320, step=StepCounts(tokens=1, squared_rewards=3200))
    assert not any(watch.add(step, solved, [10.0] * 96 * (step > 4)) for step in range(12))


def test_an_episode_that_is_too_long_leaves_its_group(job):
    def script(prompt, adapter, rng):
        return "so " * 15 * (rng.random() < 0.3) + coin(prompt, adapter, rng)

    shortest = min(len(example["input_ids"]) for example in ScriptedRun(job, script=script).go().rows("examples"))
    run = ScriptedRun(job, f"train.max_length={shortest + 10}", f"output={job['output']}-short", script=script).go()
    assert "episodes longer than train.max_length" in run.shown
    assert sum(example["advantage"] for example in run.rows("examples")) == pytest.approx(0)


def test_max_hours_ends_a_series_early_and_a_resume_keeps_its_steps(job, monkeypatch):
    clock = itertools.count(step=50)
    monkeypatch.setattr("reasonray.driver.training.time", type("Clock", (), {"time": lambda: next(clock)}))
    run = ScriptedRun(job, "max_hours=0.1", "rounds=3", script=coin).go()
    assert [len(result.steps) for result in run.summary.rounds] == [0, 4, 3] and run.summary.finished
    assert run.backend.orders[-1].step.ends_round
    longer = ScriptedRun(job, "rounds=3", script=coin).go()
    assert [len(result.steps) for result in longer.summary.rounds] == [0, 4, 3, 4]


def test_it_follows_another_method_from_its_best_weights(job):
    job |= {"method": "rest", "rounds": 1, "train": {"objective": "dpo"}}
    ScriptedRun(job, "grpo=null").go()
    run = ScriptedRun(job).go()  # added to a finished run
    assert policy_by_step(run)[0] == run.backend.orders[0].start.adapter == "adapters/generator/round-001"
    assert [len(result.steps) for result in run.summary.rounds] == [0, 0, 4]
    assert {example["rejected_ids"] for example in run.rows("examples", round=2)} == {None}


@pytest.mark.parametrize(
    ("overrides", "engines", "workers", "overlaps"),
    [
        (["gpus=8"], (4, 1), (4, 1), True),
        (["gpus=8", "engine.replicas=6"], (6, 1), (2, 1), True),
        (["gpus=8", "train.workers=2"], (6, 1), (2, 1), True),
        (["gpus=3", "engine.gpus=2"], (1, 2), (1, 1), True),
        (["gpus=1"], (1, 0.45), (1, 0.55), False),
        (["gpus=1", "engine.gpus=0.3"], (1, 0.3), (1, 0.7), False),
    ],
)
def test_a_series_keeps_engines_and_trainer_loaded(job, overrides, engines, workers, overlaps):
    plan = plan_resources(load_job(job, overrides), ["generator"], 0, online=True)
    assert [(pool.max_replicas, pool.gpus) for pool in (*plan.engines, plan.trainer)] == [engines, workers]
    assert (plan.take_turns, plan.overlaps) == (False, overlaps)


def test_rounds_before_a_series_have_all_the_gpus(job):
    followed = load_job(job, ["gpus=8", "method=rest"])
    before, _ = (plan_resources(followed, ["generator"], 0, online=online) for online in followed.phases)
    assert before.engines[0].max_replicas == before.trainer.max_replicas == 8
    assert load_job(job).phases == [True]
    with pytest.raises(UserError, match=r"lower train\.workers"):
        plan_resources(load_job(job, ["gpus=8", "train.workers=8"]), ["generator"], 0, online=True)


def test_settings_that_it_cannot_use_are_refused_or_named(job):
    with pytest.raises(UserError, match=r"sampling\.samples"):
        ScriptedRun(job, "sampling.samples=1")
    with pytest.raises(UserError, match="keeps frozen"):
        ScriptedRun(job, "method=lm2", "env=math")
    notes = ScriptedRun(job, "sampling.temperature=0.7", "sampling.top_p=0.9").prepared.tasks.notes
    assert any("goes without sampling.temperature, sampling.top_p" in note for note in notes)
