import re
from collections import Counter
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from reasonray import UserError
from reasonray.methods.ladder import selection
from reasonray.methods.ladder.budget import EVEN_SHARE, Record, shares
from reasonray.methods.ladder.rungs import CLIMBED, GIVEN_AWAY, HELD_BACK
from reasonray.methods.lm2.decomposer import FINAL, NEXT
from reasonray.methods.retry.reflection import NOTE_PREFILL
from reasonray.sandbox.client import Sandbox
from tests.methods.test_guided import COUNTDOWN, PUZZLE, lost
from tests.support.scripted_runs import PLUGINS, ScriptedBackend, ScriptedRun, trained_text, write_jsonl

RUNGS = ["strategy", "reflection", "decomposition", "guidance"]
SOLUTION = "Three and two are 5.\nOne more is 6.\nSo 7.\n#### 7"


def strategies(*names):
    return [{"name": name, "examples": [{"question": "Two?", "response": "2"}]} for name in names]


@pytest.fixture
def ladder(job, roomy, tmp_path, monkeypatch):
    """Each task is named for the stage that solves it."""
    monkeypatch.setattr(selection, "MIN_SUCCESSES", 0)

    def build(names, **options):
        rows = [{"id": name, "question": f"{name}?", "answer": SOLUTION} for name in names]
        own = strategies("table")
        return job | {
            "model": roomy,
            "env": "math",
            "method": {"name": "ladder", "strategies": own} | options,
            "rounds": 1,
            "tasks": {"train": str(write_jsonl(tmp_path / "train.jsonl", rows))},
            "sampling": {"samples": 1, "max_tokens": 80},
            "roles": {"generator": {"system": ""}},
        }

    return build


def script(prompt, adapter, rng):
    task = re.findall(r"user\n([a-z]+)\d*\?", prompt)[0]
    if prompt.endswith(NOTE_PREFILL):
        return " count."
    if NEXT in prompt:
        return "Done" if "Answer:" in prompt else "Half way?"
    if "Half way?" in prompt and FINAL not in prompt:
        return "Half is 5."
    ways = {
        "attempt": True,
        "strategy": "Strategy: table" in prompt,
        "reflection": "An earlier attempt" in prompt,
        "decomposition": FINAL in prompt,
        "guidance": prompt.endswith("are 5.\n"),
        "written": False,
    }
    return "It is 7" if ways[task] else "" if prompt.rstrip().endswith("7.") else " Say 1"


def stages(run, number=1):
    return {stage.name: stage for stage in run.summary.rounds[number].stages}


def learned_ways(run, number=1):
    """By task, the strategy that each of its examples names, or None."""
    ways = {}
    for example in run.rows("examples", round=number):
        named = re.search(r"Strategy: (\w+)", trained_text(run, example))
        ways.setdefault(example["task_id"], []).append(named and named[1])
    return ways


def test_each_task_climbs_only_as_far_as_it_must_and_is_learned_as_a_first_attempt(ladder):
    run = ScriptedRun(ladder(["attempt", *RUNGS], budget=10**6), script=script).go()
    for height, task in enumerate(["attempt", *RUNGS]):
        episodes = run.rows("episodes", task_id=task)
        assert {e["stage"] for e in episodes} == {"attempt", *RUNGS[:height]}
        assert all(e["parent_id"] for e in episodes if e["stage"] != "attempt")
    learned = {example["task_id"]: trained_text(run, example) for example in run.rows("examples")}
    replies = {
        "attempt": "It is 7",
        "strategy": "Strategy: table\nIt is 7",
        "reflection": "It is 7",
        "decomposition": "Half is 5.\nIt is 7",
        "guidance": "Three and two are 5.\nIt is 7",
    }
    assert learned == {task: f"<user\n{task}?>\n<assistant\n[{reply}>]" for task, reply in replies.items()}
    assert [(stages(run)[rung].counts[CLIMBED], stages(run)[rung].rescued) for rung in RUNGS] == [
        (n, 1) for n in (4, 3, 2, 1)
    ]
    assert [order.output for order in run.backend.orders] == ["adapters/generator/round-001"]


def test_answers_that_guidance_wrote_are_counted_apart(ladder):
    run = ScriptedRun(ladder(["guidance", "written"], rungs=["guidance"], budget=10**6), script=script).go()
    assert (stages(run)["guidance"].rescued, stages(run)["guidance"].counts[GIVEN_AWAY]) == (2, 1)


def test_on_countdown_a_spliced_last_step_is_written_by_guidance(ladder, tmp_path):
    job = ladder([], rungs=["guidance"], budget=10**6) | {"env": COUNTDOWN}
    write_jsonl(tmp_path / "train.jsonl", [PUZZLE])
    assert stages(ScriptedRun(job, script=lost).go())["guidance"].counts[GIVEN_AWAY] == 1


def test_the_budget_is_kept_and_moves_to_the_rung_that_solves(ladder):
    job = ladder([f"reflection{n}" for n in range(200)], rungs=["strategy", "reflection"], budget=1500)
    run = ScriptedRun(job, "rounds=3", script=script).go()
    first, last = stages(run), stages(run, 3)
    assert last["reflection"].counts[HELD_BACK] and last["strategy"].counts[CLIMBED]
    assert last["strategy"].completion_tokens < first["strategy"].completion_tokens / 3
    spent = last["strategy"].completion_tokens + last["reflection"].completion_tokens
    assert spent == pytest.approx(1500, abs=3 * 112)  # standard deviations of the draw that admits tasks


def test_the_first_round_keeps_the_budget_though_a_climb_takes_several_replies(ladder):
    own = strategies("a", "b", "c", "d")
    job = ladder([f"written{n}" for n in range(300)], rungs=["strategy"], strategies=own, budget=2400)
    spent = stages(ScriptedRun(job, script=script).go())["strategy"].completion_tokens
    assert spent == pytest.approx(2400, rel=0.3)


def test_the_order_of_strategies_does_not_decide_what_is_learned(ladder):
    job = ladder(["strategy"], strategies=strategies("table", "tables"), budget=10**6)
    assert learned_ways(ScriptedRun(job, script=script).go()) == {"strategy": ["table", "tables"]}


@pytest.mark.parametrize("names", [("often", "seldom"), ("seldom", "often")])
@pytest.mark.parametrize(("said", "taught"), [("It is 7", "often"), ("My previous attempt erred. It is 7", "seldom")])
def test_a_task_that_two_strategies_solve_teaches_the_one_that_solves_more_if_usable(ladder, names, said, taught):
    solves = {"both": names, "common": ["often"], "usual": ["often"], "rare": ["seldom"]}

    def reply(prompt, adapter, rng):
        task = re.findall(r"user\n([a-z]+)\?", prompt)[0]
        if task == "both" and "Strategy: often" in prompt:
            return said
        return "It is 7" if any(f"Strategy: {name}" in prompt for name in solves[task]) else "Say 1"

    own = strategies(*names)
    run = ScriptedRun(ladder(solves, strategies=own, rungs=["strategy"], budget=10**6), script=reply).go()
    learned = [(e["task_id"], *re.findall(r"Strategy: (\w+)", trained_text(run, e))) for e in run.rows("examples")]
    assert sorted(learned) == [("both", taught), ("common", "often"), ("rare", "seldom"), ("usual", "often")]


def table_solves(*tasks):
    """Plain attempts solve the tasks `easy` and `prose`, and the strategy `table` those that are named."""

    def reply(prompt, adapter, rng):
        task = re.findall(r"user\n([a-z]+)\d*\?", prompt)[0]
        solved = tasks if prompt.endswith("Strategy: table\n") else () if "Strategy" in prompt else ("easy", "prose")
        return "It is 7" if task in solved else "Say 1"

    return reply


def test_a_strategy_that_beats_the_first_attempts_replaces_them_wherever_it_works(ladder):
    names = ["easy1", "easy2", "prose", *(f"hard{n}" for n in range(12))]
    job = ladder(names, strategies=strategies("guess", "table"), rungs=["strategy"], budget=10**6)
    run = ScriptedRun(job, "sampling.samples=3", script=table_solves("easy", "hard")).go()
    assert learned_ways(run) == {name: ["table"] for name in names} | {"prose": [None]}
    tries = Counter(episode["task_id"] for episode in run.rows("episodes", stage="adoption"))
    assert tries == {"easy1": 1, "easy2": 1, "prose": 3}


def test_an_adopted_strategy_reaches_the_tasks_that_the_budget_held_back(ladder):
    names = [f"hard{n}" for n in range(24)]
    job = ladder(names, strategies=strategies("table"), rungs=["strategy"], budget=80)
    run = ScriptedRun(job, script=table_solves("hard")).go()
    assert stages(run)["strategy"].counts[HELD_BACK] > 5
    assert learned_ways(run) == {name: ["table"] for name in names}


@pytest.mark.parametrize(
    ("easy", "lucky", "hard", "solves", "has_trial", "is_adopted"),
    [
        (2, 2, 0, ["easy", "lucky"], False, False),  # too few tries
        (12, 2, 10, ["easy", "lucky"], False, False),  # it seldom helps
        (12, 5, 7, ["easy", "lucky"], True, True),  # on the rung it is below the attempts, but on all tasks above
        (12, 5, 7, ["lucky"], True, False),  # it solves other tasks, and no more of them
    ],
)
def test_a_trial_on_all_tasks_decides_adoption(ladder, easy, lucky, hard, solves, has_trial, is_adopted):
    names = [f"{kind}{n}" for kind, count in {"easy": easy, "lucky": lucky, "hard": hard}.items() for n in range(count)]
    job = ladder(names, strategies=strategies("table"), rungs=["strategy"], budget=10**6)
    run = ScriptedRun(job, script=table_solves(*solves)).go()
    assert ("adoption" in stages(run)) == has_trial
    expected = {name: ["table" if is_adopted or "lucky" in name else None] for name in names if "hard" not in name}
    assert learned_ways(run) == expected


def test_a_strategy_that_the_model_uses_already_gets_no_trial(ladder):
    def reply(prompt, adapter, rng):
        return "It is 7" if "Strategy" in prompt else "Strategy: table\nSay 1"

    job = ladder([f"hard{n}" for n in range(12)], strategies=strategies("table"), rungs=["strategy"], budget=10**6)
    run = ScriptedRun(job, script=reply).go()
    assert stages(run)["strategy"].rescued == 12 and "adoption" not in stages(run)


@pytest.mark.parametrize(
    ("hard", "overrides", "is_taught"), [(3, [], False), (4, [], True), (3, ["generate={}"], True)]
)
def test_a_strategy_with_too_few_successes_is_not_taught(ladder, hard, overrides, is_taught, monkeypatch):
    names = ["easy", *(f"hard{n}" for n in range(hard))]
    job = ladder(names, strategies=strategies("table"), rungs=["strategy"], budget=10**6)
    monkeypatch.setattr(selection, "MIN_SUCCESSES", 4)
    learned = learned_ways(ScriptedRun(job, *overrides, script=table_solves("hard")).go())
    assert learned == {"easy": [None]} | {name: ["table"] for name in names[1:] if is_taught}


def test_adoption_does_not_repeat_a_task_that_breaks_the_grader(ladder, tmp_path):
    grader = "def grade(row, response):\n    return ('7' in response) / (row['id'] != 'easy')"
    (tmp_path / "grader.py").write_text(grader)
    job = ladder(["easy", *(f"hard{n}" for n in range(23))], strategies=strategies("table"), rungs=["strategy"])
    run = ScriptedRun(job | {"env": f"{tmp_path}/grader.py:grade"}, script=table_solves("hard")).go()
    assert "adoption" in stages(run)
    assert [(e["stage"], e["outcome"]) for e in run.rows("episodes", task_id="easy")] == [("attempt", "error")]


def test_a_round_that_was_played_before_adoption_existed_gains_no_stage(ladder, monkeypatch):
    job = ladder([f"hard{n}" for n in range(12)], strategies=strategies("table"), rungs=["strategy"], budget=10**6)
    with monkeypatch.context() as patched:
        patched.setattr("reasonray.methods.ladder.rungs.SOLVED_BY", "what 0.1.0 did not count")
        ScriptedRun(job, script=table_solves("hard")).go()
    assert "adoption" not in stages(ScriptedRun(job, script=table_solves("hard")).go())


def test_one_failure_of_a_good_strategy_does_not_teach_a_worse_one(ladder):
    def reply(prompt, adapter, rng):
        if "Strategy" not in prompt:
            return "Strategy: often\nSay 1"  # the model's own choice, which slips once
        return "It is 7" if prompt.endswith("often\n") or "user\nboth?" in prompt else "Say 1"

    job = ladder(["both", "common"], strategies=strategies("seldom", "often"), rungs=["strategy"], budget=10**6)
    assert learned_ways(ScriptedRun(job, script=reply).go()) == {"both": ["often"], "common": ["often"]}


def test_a_better_answer_is_learned_before_a_more_successful_strategy(ladder):
    def reply(prompt, adapter, rng):
        hard = "user\nhard?" in prompt
        return ("0.5" if hard else "1") if "Strategy: often" in prompt else "01"[hard and "Strategy: seldom" in prompt]

    own = strategies("often", "seldom")
    job = ladder(["hard", "common", "usual"], strategies=own, rungs=["strategy"], budget=10**6)
    run = ScriptedRun(job | {"env": f"{PLUGINS}:Graded"}, "select.min_reward=0.5", script=reply).go()
    assert [example["reward"] for example in run.rows("examples", task_id="hard")] == [1]


def test_a_resumed_run_spends_as_an_uninterrupted_one(ladder, tmp_path, monkeypatch):
    job = ladder([f"{rung}{n}" for rung in RUNGS for n in range(8)], budget=800) | {"rounds": 2}
    whole, play = ScriptedRun(job, f"output={tmp_path / 'whole'}", script=script).go(), ScriptedBackend.run_chunk

    async def dies(self, order):
        if (order.stage.round, order.stage.name) == (2, "decomposition"):
            raise InterruptedError
        return await play(self, order)

    with monkeypatch.context() as patched, pytest.raises(InterruptedError):
        patched.setattr(ScriptedBackend, "run_chunk", dies)
        ScriptedRun(job, script=script).go()
    resumed = ScriptedRun(job, script=script).go()
    assert (resumed.rows("episodes"), resumed.rows("examples")) == (whole.rows("episodes"), whole.rows("examples"))


@given(st.dictionaries(st.sampled_from(RUNGS), st.builds(Record, *[st.integers(0, 1000)] * 3)))
def test_shares_add_up_and_starve_no_rung(records):
    found = shares(RUNGS, records)
    assert sum(found.values()) == pytest.approx(1) and min(found.values()) >= EVEN_SHARE / len(RUNGS) - 1e-9


@pytest.mark.parametrize(("env", "rungs"), [("math", RUNGS), (None, ["reflection"])])
def test_by_default_it_has_the_rungs_that_the_environment_supports(job, roomy, env, rungs):
    job |= {"model": roomy, "method": "ladder", "env": env or job["env"], "rounds": 0}
    if env:
        write_jsonl(Path(job["tasks"]["train"]), [{"question": "q", "answer": SOLUTION}])
    run = ScriptedRun(job, script=lambda *_: "1").go()
    assert yaml.safe_load((run.folder / "job.yaml").read_text())["method"]["rungs"] == rungs


@pytest.mark.parametrize(("has_sandbox", "rungs"), [(True, None), (False, None), (False, ["strategy"])])
def test_by_default_it_tries_programs_only_where_they_can_run(ladder, has_sandbox, rungs, monkeypatch):
    if not has_sandbox:
        monkeypatch.setattr(Sandbox, "_test_isolation", lambda self: self._refuse("no Landlock"))
    method = {"name": "ladder", "budget": 10**6, "rungs": rungs}
    run = ScriptedRun(ladder(["written"]) | {"method": method}, script=script).go()
    prose = {"chain-of-thought", "least-to-most"}
    assert set(stages(run)["strategy"].labels) == (prose | {"program-of-thought"} if has_sandbox else prose)


@pytest.mark.parametrize(
    ("rungs", "message"), [("[reflection, reflection]", "listed twice"), ("[hope]", "rungs.0"), ("[guidance]", "guid")]
)
def test_bad_rungs(job, rungs, message):
    with pytest.raises(UserError, match=message):
        ScriptedRun(job, "method=ladder", f"method.rungs={rungs}")
