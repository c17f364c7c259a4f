"""Jobs whose sources have their own environments, prompts, limits and weights."""

import json
import random
import re
from collections import Counter
from pathlib import Path

import pytest
import yaml

import reasonray
from reasonray import Task, UserError
from reasonray.backends.ray.submit import _gather_files
from reasonray.config.load import dump_job, load_job
from reasonray.core.errors import Untrusted
from reasonray.driver.prepare import prepare
from reasonray.driver.task_sets import read_sets
from reasonray.envs.runtime.environments import Environments
from reasonray.store.files import Store
from reasonray.store.identity import check_folder
from reasonray.tasks.mixing import mixed_window
from tests.support.plugins import sums
from tests.support.scripted_runs import PLUGINS, ScriptedRun, script_inference, sum_rows, write_jsonl

# It looks its answers up by the id in the file, and its replies end at a semicolon.
ECHO = """
from reasonray import Outcome, Verdict
from reasonray.envs import Extended, OneAnswer


class Echo(OneAnswer, Extended):
    stop = (";",)

    def __init__(self, api_key: str = ""):
        pass

    def grade(self, task, response):
        right = response == f"word{task.id[1:]}"
        return Verdict(float(right), Outcome.CORRECT if right else Outcome.WRONG)
"""


def words(start, count):
    return [{"id": f"t{n}", "question": f"word{n}"} for n in range(start, start + count)]


def script(prompt, adapter, rng):
    """Training helps with the sums, and makes the model forget the exam."""
    if "Say t" in prompt:
        return f"word{prompt.rpartition('word')[2].partition('<')[0]}; and more"
    if "Which is" in prompt:
        return "B" if adapter else "A"
    return sums(prompt, "skilled", rng) if adapter else sums(prompt, None, rng)


@pytest.fixture
def mixed(roomy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("echo.py").write_text(ECHO)
    write_jsonl(Path("sums.jsonl"), sum_rows(0, 40))
    write_jsonl(Path("words.jsonl"), words(0, 20))  # with the same ids
    write_jsonl(Path("sums-test.jsonl"), sum_rows(100, 6))
    write_jsonl(Path("words-test.jsonl"), words(100, 6))
    exam = [{"question": f"Which is {n}?", "choices": [str(n), "none"], "answer": "A"} for n in range(12)]
    write_jsonl(Path("exam.jsonl"), exam)
    return {
        "model": roomy,
        "env": f"{PLUGINS}:LastNumber",
        "rounds": 1,
        "sampling": {"samples": 2, "max_tokens": 60},
        "roles": {"generator": {"system": "For all."}},
        "tasks": {
            "train": [
                {"path": "sums.jsonl", "weight": 3},
                {
                    "path": "words.jsonl",
                    "env": "echo.py:Echo",
                    "system": "Echo.",
                    "template": "Say {{ id }}: {{ question }}",
                    "max_tokens": 17,
                },
            ],
            "eval": {
                "sums": "sums-test.jsonl",
                "words": "words-test.jsonl",
                "exam": {"path": "exam.jsonl", "env": "choice", "system": ""},
            },
        },
        "output": str(tmp_path / "run"),
    }


def read(job, *overrides):
    loaded = load_job(job, overrides)
    return read_sets(loaded, Environments(loaded), 2)


def mistake(job, *overrides):
    with pytest.raises(UserError) as error:
        read(job, *overrides)
    return str(error.value)


def test_each_task_is_posed_limited_and_graded_as_its_source_says(mixed):
    run = ScriptedRun(mixed, "tasks_per_round=16", script=script).go()

    attempts = run.rows("episodes", stage="attempt")
    assert Counter((row["source"], row["env"]) for row in attempts) == {
        ("tasks.train.sums", "plugins.py:LastNumber"): 24,
        ("tasks.train.words", "echo.py:Echo"): 8,
    }
    echoed = [row for row in run.rows("episodes") if row["env"] == "echo.py:Echo"]
    assert {row["outcome"] for row in echoed} == {"correct"}
    assert {row["source"] for row in echoed} == {"tasks.train.words", "tasks.eval.words"}
    for row in echoed:
        bare_id = row["task_id"].removeprefix("words/")
        assert [message["content"] for message in row["turns"][0]["messages"]] == [
            "Echo.",
            f"Say {bare_id}: word{bare_id[1:]}",
        ]

    settings = set()
    for request, _ in run.backend.requests:
        prompt = run.backend.renderer.decode(request.prompt_ids)
        settings.add(("Echo." in prompt, "For all." in prompt, request.max_tokens, ";" in request.stop))
    assert settings == {(True, False, 17, True), (False, True, 60, False), (False, False, 60, False)}
    assert {row["task_id"].partition("/")[0] for row in run.rows("examples")} == {"sums", "words"}


def test_the_stop_strings_of_the_jobs_environment_do_not_reach_another(mixed):
    job = prepare(load_job(mixed, ["env=echo.py:Echo"])).job
    assert job.sampling.stop == [";"] and job.tasks.eval["exam"].stop == []
    job = prepare(load_job(mixed, ["sampling.stop=[END]"])).job
    assert [source.stop for source in job.tasks.train] == [None, None]


@pytest.mark.parametrize("seed", range(20))
def test_windows_keep_the_shares_and_give_every_task_its_turn(seed):
    rng = random.Random(seed)
    sizes = [rng.randint(1, 40) for _ in range(rng.randint(2, 4))]
    sources = [[Task(f"{source}/{n}", "") for n in range(size)] for source, size in enumerate(sizes)]
    weights = [rng.choice([0.1, 1, 2, 7]) for _ in sources]
    size = rng.choice([None, 1, 3, 16])
    windows = [mixed_window(sources, weights, number, size) for number in range(1, 201)]

    assert all(window and len({task.id for task in window}) == len(window) <= (size or 160) for window in windows)
    turns = Counter(task.id for window in windows for task in window)
    for tasks, weight in zip(sources, weights, strict=True):
        counts = [turns[task.id] for task in tasks]
        assert sum(counts) / turns.total() == pytest.approx(weight / sum(weights), abs=0.02)
        assert max(counts) - min(counts) <= 1 + 0.1 * max(counts)

    for number in (1, 2, 9):  # weights that are the sizes take everything
        assert len(mixed_window(sources, sizes, number, None)) == sum(sizes)


def test_a_round_takes_every_task_without_weights_and_any_first_part_of_it_is_mixed(mixed):
    prepared = prepare(load_job(mixed, ["tasks.train.sums.weight=null"]))
    assert Counter(task.source_name for task in prepared.tasks.validation) == {"sums": 8, "words": 4}
    tasks = prepared.round_tasks(2)
    assert sorted(task.id for task in tasks) == sorted(task.id for task in prepared.tasks.train)
    assert Counter(task.source_name for task in tasks[:6]) == {"sums": 4, "words": 2}


def test_a_list_of_one_source_is_that_source(mixed):
    alone = prepare(load_job(mixed, ["tasks.train=sums.jsonl"]))
    listed = prepare(load_job(mixed, ["tasks.train=[sums.jsonl]"]))
    assert listed.fingerprints() == alone.fingerprints()
    assert listed.window(2, 5, "tasks") == alone.window(2, 5, "tasks")


@pytest.mark.parametrize("settings", [{}, {"env": "math"}, {"template": "{{ topic }}: {{ question }}"}])
def test_an_eval_task_is_left_out_of_every_source_however_that_poses_it(mixed, settings):
    rows = [row | {"topic": "sums", "passage": "Add."} for row in sum_rows(97, 5)]
    write_jsonl(Path("more.jsonl"), rows)
    mixed["tasks"]["train"].append({"path": "more.jsonl"} | settings)
    sets = read(mixed)
    assert {task.id for task in sets.train + sets.validation if task.source_name == "more"} == {
        "more/t97",
        "more/t98",
        "more/t99",
    }
    assert "tasks.train.more: left out 2 also in the eval set 'sums', such as task 't100'." in sets.notes


def test_a_question_that_many_tasks_share_is_no_leak(mixed):
    for name in ("seen", "unseen"):
        write_jsonl(
            Path(f"{name}.jsonl"), [{"question": "Sort it.", name: f"{name} {n}", "answer": 1} for n in range(3)]
        )
    mixed["tasks"] = {
        "train": {"path": "seen.jsonl", "template": "{{ question }} {{ seen }}"},
        "eval": {"path": "unseen.jsonl", "template": "{{ question }} Not {{ unseen }}"},
    }
    assert len(read(mixed).train) == 3


def test_a_task_that_one_source_gives_to_validation_is_trained_on_in_no_other(mixed):
    write_jsonl(Path("again.jsonl"), [row | {"topic": "sums"} for row in sum_rows(0, 40)])
    mixed["tasks"]["train"].append({"path": "again.jsonl", "template": "{{ topic }}: {{ question }}"})
    sets = read(mixed)
    assert {task.source_name for task in sets.validation} == {"sums", "words", "again"}
    assert not {task.question for task in sets.validation} & {task.question for task in sets.train}


def test_sources_get_names_that_tell_them_apart():
    paths = ["a/train.csv", "b/train.csv", "b/my tasks.v2.csv", "c/x.csv", "c/x.csv"]
    job = load_job({"model": "a/b", "tasks": {"train": [*paths, {"path": "generated", "env": "countdown"}]}})
    assert [source.name for source in job.tasks.train] == ["a", "train-2", "my-tasks", "x-4", "x-5", "countdown"]
    assert load_job(yaml.safe_load(dump_job(job))) == job


def test_a_set_takes_the_settings_of_the_training_source_of_its_name(mixed):
    overrides = ["tasks.train.words.max_tokens=9", "tasks.eval.words.system=no", "tasks.train=null", "rounds=0"]
    taken = load_job(mixed, overrides).tasks.eval["words"]
    assert (Path(taken.env.name).name, taken.max_tokens, taken.system) == ("echo.py:Echo", 9, "no")
    assert load_job(mixed, ["tasks.eval.words.env=math"]).tasks.eval["words"].template is None


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("tasks.train=[]", "tasks.train: the list names no source"),
        ("tasks.train.limit=3", "tasks.train is a list, so name one of its sources, as in tasks.train.sums.limit"),
        ("tasks.train.sum.limit=3", "tasks.train has no source 'sum'; did you mean 'sums'?"),
        ("tasks.train.words.wieght=2", "override: unknown key 'tasks.train.1.wieght'; did you mean 'weight'?"),
        ("tasks.train.0.weight=0", "override: tasks.train.0.weight: should be greater than 0"),
        ("tasks.train.words.name=sums", "two sources are named 'sums'"),
        ("tasks.train.words.name=a/b", "may hold only letters"),
        ("tasks.eval.exam.weight=2", "tasks.eval.exam: only the sources of tasks.train have a `weight`"),
        ("tasks.train.words.env=mth", "tasks.train.words: unknown env 'mth'; did you mean 'math'?"),
        ("tasks.train.words.template={{ colour }}", "tasks.eval.words.template fails on task 't100'"),
        ("tasks.train.sums.path=sums-test.jsonl", "tasks.train.sums: every task also stands in the eval set 'sums'"),
        ("max_tokens=3", "did you mean 'sampling.max_tokens'"),
    ],
)
def test_a_mistake_names_its_source(mixed, override, message):
    assert message in mistake(mixed, override)


def test_a_resumed_run_refuses_a_change_to_any_source_but_lets_files_move(mixed):
    mixed["tasks"]["train"][1]["env"] = {"name": "echo.py:Echo", "api_key": "sk-0123456789abcdefgh"}
    run = ScriptedRun(mixed, "tasks_per_round=4", script=script).go()
    assert not any("0123456789abcdefgh" in (run.folder / name).read_text() for name in ("run.json", "job.yaml"))

    def resumes(*overrides):
        prepared = prepare(load_job(mixed, ["tasks_per_round=4", *overrides]))
        return check_folder(Store(mixed["output"]), prepared.job, prepared.fingerprints())

    Path("moved.py").write_text(ECHO)
    Path("moved.jsonl").write_text(Path("sums.jsonl").read_text())
    assert resumes("tasks.train.words.env.name=moved.py:Echo", "tasks.train.sums.path=moved.jsonl")
    for override, change in {
        "tasks.train.sums.weight=2": "tasks.train.sums.weight was 3.0 and is now 2.0",
        "tasks.train.words.system=Hush.": 'tasks.train.words.system was "Echo." and is now "Hush."',
        "tasks.eval.exam.max_tokens=5": "tasks.eval.exam.max_tokens was unset and is now 5",
        "tasks.train.sums.env=math": "tasks.train.sums.env was added or removed",
        "tasks.train.words.limit=15": "the contents of tasks.train changed",
    }.items():
        with pytest.raises(UserError, match=change):
            resumes(override)
    Path("echo.py").write_text(ECHO.replace("word{", "term{"))
    with pytest.raises(UserError, match=r"the contents of tasks\.train\.words\.env changed"):
        resumes()
    with pytest.raises(UserError, match=r"Add it to the command: tasks\.train\.words\.env\.api_key=VALUE"):
        prepare(load_job(run.folder / "job.yaml"))


def test_every_sources_files_travel_with_a_submitted_job(mixed, tmp_path):
    Path("echo.py").write_text(f"import helper\n{ECHO}")
    Path("helper.py").write_text("")
    job = load_job(mixed)
    before = prepare(job).fingerprints()
    (sent := tmp_path / "sent").mkdir()
    (sent / "job.yaml").write_text(yaml.safe_dump(_gather_files(job, sent)))
    for file in [*Path().glob("*.py"), *Path().glob("*.jsonl")]:
        file.unlink()
    assert prepare(load_job(sent / "job.yaml")).fingerprints() == before


def test_a_run_shows_what_each_source_gained_and_what_was_forgotten(mixed, command):
    run = ScriptedRun(mixed, script=script).go()

    last = json.loads((run.folder / "summary.json").read_text())["rounds"][-1]
    stages = {stage["name"]: stage for stage in last["stages"]}
    for name in ("sums", "words"):
        key = f"tasks.train.{name}"
        for stage, reported in (("validation", last["validation"]), ("attempt", stages["attempt"])):
            episodes = run.rows("episodes", round=1, stage=stage, source=key)
            counted = {outcome: count for outcome, count in reported["sources"][name]["outcomes"].items() if count}
            assert counted == Counter(episode["outcome"] for episode in episodes) != {}
        assert stages["select-generator"]["sources"][name]["examples"] == len(run.rows("examples", source=key)) > 0

    before = run.summary.rounds[0].validation.sources["sums"].accuracy
    after = last["validation"]["sources"]["sums"]["accuracy"]
    assert before < after
    assert f"  sums: {before:.1%} in round 0, {after:.1%} in round 1" in run.shown
    assert "  words: 100.0% in round 0, 100.0% in round 1: +0.0 points" in run.shown
    assert re.search(r"exam: 100.0% in round 0, 0.0% in round 1: .*: worse", run.shown)
    assert re.search(r"examples kept \(\d+ sums, \d+ words\)", run.shown)

    _, printed, _ = command("compare", run.folder, "--json")
    (compared,) = json.loads(printed)["groups"]
    assert compared["sources"]["sums"]["gain"]["difference"] == pytest.approx(after - before)
    assert compared["gain"]["exam"]["verdict"] == "worse"
    assert re.search(rf"\| sums +\| 8 +\| {before:.1%} to {after:.1%}", command("compare", run.folder)[1])

    assert command("report", run.folder)[0] == 0
    by_source = (run.folder / "report.html").read_text().partition('id="by-source"')[2].partition("</section>")[0]
    assert re.search(rf"sums.*{before:.1%}.*{after:.1%}.*words", by_source, re.DOTALL)

    assert command("export", run.folder, "data", "--as", "chat")[0] == 0
    assert "`sums.jsonl`, `words.jsonl`" in Path("data/README.md").read_text()


def test_the_steps_of_group_rl_take_tasks_by_weight(mixed):
    run = ScriptedRun(mixed, "method=grpo", "grpo={steps: 4, tasks_per_step: 2}", "tasks.eval=null", script=script).go()
    (attempts,) = [stage for stage in run.summary.rounds[1].stages if stage.episodes and stage.name == "grpo"]
    assert {name: own.tasks for name, own in attempts.sources.items()} == {"sums": 6, "words": 2}


def test_other_tasks_are_posed_as_the_source_that_is_named(mixed, monkeypatch, tmp_path):
    mixed["tasks"]["train"][0]["env"] = mixed.pop("env")
    del mixed["tasks"]["eval"]
    run = ScriptedRun(mixed, "rounds=0", script=script).go()
    script_inference(monkeypatch, script)

    assert reasonray.evaluate(run.folder, tasks="words-test.jsonl", source="words")["eval"].accuracy == 1
    with pytest.raises(UserError, match="each of the job's sources has its own environment; name one of: sums, words"):
        reasonray.solve(run.folder, "1 + 2?")

    monkeypatch.setattr("reasonray.store.trust.is_own", lambda risk: False)  # as if someone else had made the run
    with pytest.raises(Untrusted, match=r"echo\.py:Echo"):
        reasonray.evaluate(run.folder, tasks="words-test.jsonl", source="words")
    with pytest.raises(Untrusted, match=r"echo\.py:Echo"):
        reasonray.evaluate(run.folder, "tasks.eval.words=words-test.jsonl")


def test_grade_takes_the_environment_of_a_source(mixed, command):
    Path("job.yaml").write_text(yaml.safe_dump(mixed))
    write_jsonl(Path("replies.jsonl"), [row | {"response": "word1"} for row in words(1, 2)])
    _, printed, _ = command("grade", "replies.jsonl", "--job", "job.yaml", "--source", "words")
    assert [json.loads(line)["reward"] for line in printed.splitlines()] == [1, 0]
    status, _, error = command("grade", "replies.jsonl", "--job", "job.yaml", "--source", "word")
    assert status == 2 and "did you mean 'words'?" in error
