"""The round loop's settings, with a scripted engine."""

import json
import re

import pytest

from reasonray import RunError, UserError
from reasonray.core.records import Policy
from reasonray.results.compare import compare
from tests.support.scripted_runs import PLUGINS, ScriptedRun, read_rows, sum_rows, sums, write_jsonl

ADAPTER = "adapters/generator/round-00{}".format


def test_each_round_samples_with_the_last_adapter_and_evaluates_the_new_one(job):
    run = ScriptedRun(job).go()
    policies = {(e["round"], e["stage"], e["turns"][0]["policy"]) for e in read_rows(run.folder, "episodes")}
    assert policies == {
        (0, "validation", "base"),
        (0, "eval", "base"),
        (1, "validation", ADAPTER(1)),
        (2, "validation", ADAPTER(2)),
        (1, "attempt", "base"),
        (1, "eval", ADAPTER(1)),
        (2, "attempt", ADAPTER(1)),
        (2, "eval", ADAPTER(2)),
    }
    assert len(read_rows(run.folder, "episodes")) == 3 * (12 + 6) + 2 * 12 * 4


def test_summary_agrees_with_the_episodes(job):
    run = ScriptedRun(job).go()
    summary = json.loads((run.folder / "summary.json").read_text())
    assert summary["format"] == 2 and summary["finished"]
    assert [result["round"] for result in summary["rounds"]] == [0, 1, 2]
    for result in summary["rounds"]:
        episodes, score = run.rows("episodes", round=result["round"], stage="eval"), result["eval"]["eval"]
        assert score["n"] == 6
        assert score["low"] <= score["accuracy"] == sum(e["reward"] for e in episodes) / 6 <= score["high"]
        for stage in result["stages"]:
            turns = [e["turns"][0] for e in run.rows("episodes", round=result["round"], stage=stage["name"])]
            assert stage["prompt_tokens"] == sum(len(turn["prompt_ids"]) for turn in turns)
            assert stage["completion_tokens"] == sum(len(turn["completion_ids"]) for turn in turns)


def test_examples_are_the_distinct_correct_answers_up_to_the_cap(job):
    run = ScriptedRun(job, "rounds=1", "sampling.samples=12", "select.max_per_task=2").go()
    episodes = {e["episode_id"]: e for e in run.rows("episodes", stage="attempt")}
    for task in {e["task_id"] for e in episodes.values()}:
        right = {e["turns"][0]["text"] for e in episodes.values() if e["task_id"] == task and e["reward"]}
        kept = [episodes[x["episode_id"]]["turns"][0]["text"] for x in run.rows("examples", task_id=task)]
        assert set(kept) <= right and len(set(kept)) == len(kept) == min(2, len(right))
    for example in run.rows("examples"):
        (turn,) = episodes[example["episode_id"]]["turns"]
        assert example["input_ids"] == turn["prompt_ids"] + turn["completion_ids"]
        assert example["loss_mask"] == [False] * example["prefix_length"] + [True] * len(turn["completion_ids"])
        assert example["input_ids"][-1] == run.backend.renderer.end_of_turn


@pytest.mark.parametrize(
    ("select", "rewards"),
    [({}, [1]), ({"min_reward": 0.5}, [1, 0.7, 0.5]), ({"top_k": 2}, [1, 0.7]), ({"top_k": 9}, [1, 0.7, 0.5, 0.2])],
)
def test_graded_rewards(job, select, rewards):
    job |= {"env": f"{PLUGINS}:Graded", "select": select}
    script = lambda prompt, adapter, rng: rng.choice(["0", "0.2", "0.5", "0.7", "1"])  # noqa: E731
    run = ScriptedRun(job, "rounds=1", "sampling.samples=60", "tasks.train.limit=1", script=script).go()
    assert [example["reward"] for example in run.rows("examples")] == rewards


@pytest.mark.parametrize(
    ("overrides", "start", "rounds"),
    [
        ([], Policy(), {"round-001", "round-002"}),
        (["train.start=continue", "train.data=round"], Policy(None, ADAPTER(1)), {"round-002"}),
    ],
)
def test_where_training_starts_and_what_it_reads(job, overrides, start, rounds):
    order = ScriptedRun(job, *overrides).go().backend.orders[-1]
    assert order.start == start
    assert {file.split("/")[1] for file in order.files} == rounds


def test_replay_adds_about_half_as_many_earlier_examples_as_a_round_has_new_ones(job):
    run = ScriptedRun(job, "rounds=4", "train.data=replay", "select.max_per_task=1", "select.min_reward=0").go()
    for number, order in enumerate(run.backend.orders, 1):
        new = [file for file in order.files if f"round-00{number}" in file]
        assert len(new) == 12 and len(set(order.files)) == (12 if number == 1 else 18)  # a file has one task's example
    assert len({file.split("/")[1] for file in run.backend.orders[-1].files}) > 2


def test_subsets_take_every_task_in_turn(job):
    run = ScriptedRun(job, "rounds=3", "tasks_per_round=4").go()
    subsets = [{e["task_id"] for e in run.rows("episodes", stage="attempt", round=n)} for n in (1, 2, 3)]
    assert list(map(len, subsets)) == [4, 4, 4] and len(set.union(*subsets)) == 12


def test_seeds_differ_by_sample_round_and_run_and_a_prompt_is_sent_once(job):
    first, second = ScriptedRun(job).go(), ScriptedRun(job, "seed=1", f"output={job['output']}2").go()
    seeds = [seed for run in (first, second) for _, seeds in run.backend.requests for seed in seeds]
    assert len(set(seeds)) == len(seeds)
    assert {(request.temperature, len(seeds)) for request, seeds in first.backend.requests} == {(0, 1), (0.8, 4)}


def test_fresh_adapters_start_from_the_warm_start(job, tmp_path):
    rows = [row | {"response": f"Shown: {row['answer']}"} for row in sum_rows(50, 5)]
    job["warm_start"] = {"tasks": str(write_jsonl(tmp_path / "warm.jsonl", rows)), "epochs": 7}
    run = ScriptedRun(job).go()
    warm, _, last = run.backend.orders
    assert (warm.settings.epochs, last.settings.epochs) == (7, None)
    assert last.start == Policy(None, ADAPTER(0)) and not any("round-000" in file for file in last.files)
    assert {e["turns"][0]["policy"] for e in run.rows("episodes", round=0, stage="eval")} == {ADAPTER(0)}
    example = run.rows("examples", round=0)[0]
    assert run.backend.renderer.decode(example["input_ids"][example["prefix_length"] :]) == "Shown: 51<|im_end|>"


def test_validation_alone_chooses_the_best_round_and_stops_the_run(job, tmp_path):
    def script(prompt, adapter, rng):  # validation peaks in round 1, and eval only rises
        n = int(prompt.split("user\n")[1].split()[0])
        right = adapter == ADAPTER(1) if n >= 200 else adapter == ADAPTER(3) if n >= 100 else True
        return str(n + n % 7 + (not right))

    job["tasks"]["validation"] = str(write_jsonl(tmp_path / "validation.jsonl", sum_rows(200, 4)))
    run = ScriptedRun(job, "rounds=9", "patience=2", script=script).go()
    assert [result.eval["eval"].accuracy for result in run.summary.rounds] == [0, 0, 0, 1]
    assert run.summary.best_round == 1 and run.summary.finished
    assert "Stopping early" in run.shown and ADAPTER(1) in run.shown


def test_a_round_that_accepts_nothing_says_why_and_keeps_the_adapter(job):
    run = ScriptedRun(job, script=lambda p, adapter, rng: "word " * 99 if adapter else sums(p, None, rng)).go()
    assert len(run.backend.orders) == 1
    assert run.summary.rounds[2].policies["generator"].adapter == ADAPTER(1)
    assert "Round 2 accepted nothing" in run.shown and "48 truncated" in run.shown and "word word" in run.shown


def test_the_gain_is_split_into_finishing_and_getting_it_right(job):
    def script(prompt, adapter, rng):
        n = int(prompt.split("user\n")[1].split()[0])
        return f"{n + n % 7 + (not adapter and n in (100, 101))}" + (
            "" if adapter or n < 100 or n == 105 else " so" * 40
        )

    run = ScriptedRun(job, "rounds=1", script=script).go()
    before = run.summary.rounds[0].eval["eval"]
    assert (before.accuracy, before.accuracy_with_cut_off) == (1 / 6, 4 / 6)
    assert "+83.3 points" in run.shown and "+50.0 from finishing" in run.shown and "+33.3 from reach" in run.shown


def test_held_out_tasks_are_reported_and_never_sampled_for_training(job, tmp_path):
    leaked = {"id": "leak", "question": " 100  + 2? ", "answer": 102}
    write_jsonl(tmp_path / "train.jsonl", [*sum_rows(0, 3), leaked])
    run = ScriptedRun(job, "rounds=1").go()
    assert {e["task_id"] for e in run.rows("episodes", stage="attempt")} == {"t0", "t1", "t2"}
    assert "left out 1" in run.prepared.tasks.notes[0] and "'leak'" in run.prepared.tasks.notes[0]
    with pytest.raises(UserError, match=r"tasks\.validation: every task also stands in the eval set"):
        ScriptedRun(job, f"tasks.validation={job['tasks']['eval']}")


def test_named_eval_sets(job, tmp_path):
    job["tasks"]["eval"] = {
        "near": job["tasks"]["eval"],
        "far": str(write_jsonl(tmp_path / "f.jsonl", sum_rows(900, 2))),
    }
    scores = ScriptedRun(job, "rounds=0", "evaluation.samples=3").go().summary.rounds[0].eval
    assert {name: score.n for name, score in scores.items()} == {"near": 6, "far": 2}


def test_overlong_examples_are_dropped_whole_and_too_many_stop_the_run(job):
    overrides = ["rounds=1", "train.max_length=32"]
    with pytest.raises(RunError, match=r"\d+ of \d+ examples are longer than 32 tokens"):
        ScriptedRun(job, *overrides).go()
    run = ScriptedRun(job, *overrides, "limits.max_overlong_share=1").go()
    examples = run.rows("examples")
    assert examples and all(len(x["input_ids"]) <= 32 for x in examples)
    assert {x["input_ids"][-1] for x in examples} == {run.backend.renderer.end_of_turn}
    assert "too long" in run.shown and run.summary.rounds[1].stages[1].overlong > 0


def test_errors_stay_in_n_and_out_of_training(job):
    job |= {"env": f"{PLUGINS}:Unruly", "select": {"min_reward": 0}, "limits": {"max_error_share": 0.2}}
    script = lambda p, a, rng: "raise" if "\n100 +" in p or "\n3 +" in p else sums(p, a, rng)  # noqa: E731
    run = ScriptedRun(job, "rounds=1", script=script).go()
    score = run.summary.rounds[0].eval["eval"]
    assert (score.n, score.outcomes["error"]) == (6, 1) and "score 0: 1 in round 0 and 1 in round 1" in run.shown
    assert {x["task_id"] for x in run.rows("examples")} == {f"t{n}" for n in range(12)} - {"t3"}


def test_errors_that_end_are_no_gain(job):
    def script(prompt, adapter, rng):
        first, second = map(int, re.findall(r"\d+", prompt)[-2:])
        return "raise" if first in (3, 100) and not adapter else str(first + second)

    job |= {"env": f"{PLUGINS}:Unruly", "rounds": 1, "limits": {"max_error_share": 0.2, "retries": 0}}
    run = ScriptedRun(job, script=script).go()
    assert run.summary.rounds[1].eval["eval"].accuracy == 1 and run.summary.helped is False
    assert ": +0.0 points" in run.shown
    assert compare([job["output"]], number=1).groups[0].gain["eval"].difference == 0


def test_one_bad_row_among_few_held_out_tasks_does_not_stop_the_run(job, tmp_path):
    write_jsonl(tmp_path / "eval.jsonl", sum_rows(100, 10))
    run = ScriptedRun(
        job | {"env": f"{PLUGINS}:Unruly", "rounds": 0}, script=lambda p, *_: "raise" if "100" in p else "1"
    )
    assert run.go().summary.rounds[0].eval["eval"].outcomes["error"] == 1


def test_too_many_errors_stop_the_run_until_the_cause_is_gone(job, tmp_path):
    (broken := tmp_path / "broken").touch()
    job["env"] = {"name": f"{PLUGINS}:Unruly", "broken": str(broken)}
    with pytest.raises(RunError, match=r"(?s)max_error_share.*the grader's own bug"):
        ScriptedRun(job).go()
    broken.unlink()
    assert not ScriptedRun(job).go().rows("episodes", outcome="error")


def test_a_method_with_two_roles(job):
    job |= {"method": f"{PLUGINS}:TwoRoles", "roles": {"fixer": {"template": "Fix: {{ question }}"}}}
    run = ScriptedRun(job).go()
    failed = {e["episode_id"] for e in run.rows("episodes", stage="attempt", outcome="wrong")}
    repairs = run.rows("episodes", stage="repair")
    assert {e["parent_id"] for e in repairs} == failed
    assert {(e["round"], e["turns"][0]["policy"]) for e in repairs} == {(1, "base"), (2, "adapters/fixer/round-001")}
    text = run.backend.renderer.decode(run.rows("examples", role="fixer")[0]["input_ids"])
    assert "user\nFix: " in text and "assistant\nAgain: " in text


def test_tasks_differ_if_their_rendered_questions_do(job, tmp_path):
    for name in ("train", "eval"):
        write_jsonl(tmp_path / f"{name}.jsonl", [{"question": "Sum?", "story": name, "answer": 1}])
    assert ScriptedRun(job, "roles.generator.template={{ story }} {{ question }}").prepared.tasks.train
    with pytest.raises(UserError, match="every task also stands in"):
        ScriptedRun(job)
