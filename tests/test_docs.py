import json
import re
import shlex
from pathlib import Path

import yaml

from reasonray import Task
from reasonray.config import plugins
from reasonray.config.load import load_job
from reasonray.config.schema import Plugin, Source
from reasonray.envs.choice import Choice
from reasonray.envs.runtime.load import build_env
from reasonray.envs.runtime.read import read_for
from reasonray.methods.load import HOOKS
from reasonray.methods.rest import Rest
from tests.support.scripted_runs import ScriptedRun

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_docs_job_snippets_load(job):
    pages = [ROOT / "README.md", *(page for page in ROOT.glob("docs/*.md") if page.name != "clusters.md")]
    snippets = [block for page in pages for block in blocks(page, "yaml")]
    assert len(snippets) >= 4 and all(load_job(job | yaml.safe_load(snippet)) for snippet in snippets)


def test_the_docs_reward_function_and_exam_are_graded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(blocks("docs/rewards.md", "python")[0])
    Path("exam.csv").write_text(blocks("docs/graders.md", "csv")[0])
    task = Task("1", "Name two metals.", row={"words": ["tin", "lead"]})
    assert build_env(Plugin(name="mine.py:names_all")).open(task).step("Tin").reward == 0.5
    assert [task.answer for task in read_for(Choice(), Source(path="exam.csv"))] == ["B", "AC"]


def test_the_docs_functions_for_trl_and_verl_train_a_run(job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("\n".join(blocks("docs/rewards.md", "python")))
    _, trl, verl, _ = (yaml.safe_load(block)["env"] for block in blocks("docs/rewards.md", "yaml"))
    for name, env, metrics in (("trl", trl, {"correct", "brief"}), ("verl", verl, {"acc"})):
        run = ScriptedRun(job | {"env": env, "rounds": 1, "output": name}).go()
        assert run.rows("examples") and all(example["reward"] >= 1 for example in run.rows("examples"))
        assert run.summary.rounds[1].eval["eval"].metrics.keys() == metrics


def test_the_docs_environment_and_method_run(job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("\n".join(blocks("docs/extending.md", "python")))
    run = ScriptedRun(job | yaml.safe_load(blocks("docs/extending.md", "yaml")[0]), "rounds=1").go()
    solved = {episode["task_id"] for episode in run.rows("episodes", stage="attempt", outcome="correct")}
    retried = {episode["task_id"] for episode in run.rows("episodes", stage="retry")}
    assert solved and retried == {f"t{n}" for n in range(12)} - solved


def test_the_docs_method_with_a_critic_runs(job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("\n".join(blocks("docs/extending.md", "python")))
    del job["sampling"]["samples"]
    run = ScriptedRun(job, "method=mine.py:Critique", "rounds=1", "evaluation.procedures=[revise]").go()
    assert {episode["sample"] for episode in run.rows("episodes", stage="attempt")} == {0, 1}
    assert run.rows("episodes", stage="revise", role="critic")

    revisions = {row["episode_id"]: row for row in run.rows("episodes", stage="revise", role="generator")}
    late = [example for example in run.rows("examples") if example["episode_id"] in revisions]
    assert late
    for example in late:
        assert "Advice:" in str(revisions[example["episode_id"]]["turns"][0]["messages"])
        assert "Advice:" not in str(example["messages"])
    summary = json.loads((run.folder / "summary.json").read_text())
    assert summary["rounds"][-1]["eval"]["eval"]["measures"]["revised"]["n"] == 6


def test_the_docs_game_and_player_run(job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    method = """
class Playing(Method):
    async def round(self, r):
        await r.explore("play", with_second_thoughts)
"""
    Path("mine.py").write_text("\n".join([*blocks("docs/extending.md", "python"), method]))
    env = build_env(Plugin(name="mine.py:GuessTheNumber"))
    session = env.open(env.prepare(Task("1", "Guess.", "7")))
    assert session.messages == [{"role": "user", "content": "Guess. Reply with a number."}]
    assert [session.step("9"), session.step("3"), session.step("7").reward] == ["Lower.", "Higher.", 1]

    run = ScriptedRun(job, "env=mine.py:GuessTheNumber", "method=mine.py:Playing", "rounds=1").go()
    assert {episode["label"] for episode in run.rows("episodes", stage="play")} == {"second thoughts"}


def test_the_docs_show_every_hook_of_a_method_with_its_default():
    examples = {}
    exec("\n".join(blocks("docs/extending.md", "python")), examples)
    shown = {name: value for name, value in vars(examples["Mine"]).items() if not name.startswith("_")}
    assert shown.keys() == HOOKS.keys()
    attributes = {name: value for name, value in shown.items() if not callable(value)}
    assert attributes == {name: getattr(Rest(), name) for name in attributes}


def test_the_docs_method_options_are_taken(job):
    for snippet in blocks("docs/methods.md", "yaml"):
        assert "generator" in plugins.build("method", load_job(job | yaml.safe_load(snippet)).method).roles


def test_the_tutorials_script_makes_the_tasks_that_it_shows(job, command):
    exec(blocks("docs/tutorial.md", "python")[0], {})
    assert Path("tasks.csv").read_text().startswith(blocks("docs/tutorial.md", "csv")[0])
    Path("job.yaml").write_text(blocks("docs/tutorial.md", "yaml")[0])
    status, printed, error = command("check", "job.yaml", f"model={job['model']}")
    shown = blocks("docs/tutorial.md", "text")[0].splitlines()
    assert status == 0, error
    assert {line for line in shown if line.startswith(("Tasks", "Sampling", "Grader"))} < set(printed.splitlines())


def test_the_docs_commands_read_a_run(job, command, tmp_path):
    for name, samples in (("first", 4), ("second", 2)):
        ScriptedRun(job, f"output={tmp_path}/runs/{name}", f"sampling.samples={samples}").go()
    lines = [line for block in blocks("docs/inspecting.md", "sh") for line in block.splitlines()]
    for line in lines:
        status, printed, error = command(*shlex.split(line)[1:], *["--as", "chat"] * ("export" in line))
        assert status == 0 and printed + error, (line, error)  # the scripted trainer leaves no weights to export
    assert len(lines) == 5


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / (file or page.name)
            assert target.exists(), (page.name, file)
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
            assert anchor in [re.sub(r"[^a-z0-9_ -]", "", h.lower()).replace(" ", "-") for h in headings], page.name
