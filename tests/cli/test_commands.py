import json
import subprocess
import sys

import pytest

from reasonray.cli.starter import starter_files
from reasonray.config.load import load_job
from tests.support import models
from tests.support.command import write_job
from tests.support.scripted_runs import PLUGINS, write_jsonl


def test_help_imports_nothing_heavy():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "reasonray", "--help"], capture_output=True, text=True, check=True
    )
    modules = {line.rpartition("|")[2].strip() for line in imports.stderr.splitlines()}
    assert "typer" in modules and not modules & {"torch", "ray", "transformers", "pyarrow", "pydantic"}


def test_init_writes_a_job_that_checks_and_overwrites_nothing(command, tiny, tmp_path):
    assert command("init", "new")[0] == 0
    code, out, _ = command("check", "new/job.yaml", f"model={tiny}")
    assert code == 0 and "128 in tasks.train, 96 in tasks.eval" in out and "<|im_start|>system\nBe brief." in out
    assert "left out" not in out and not (tmp_path / "new/runs").exists()
    (tmp_path / "new/job.yaml").write_text("mine")
    assert command("init", "new")[0] == 2 and (tmp_path / "new/job.yaml").read_text() == "mine"


def test_the_starter_is_the_job_whose_results_are_published(pytestconfig):
    jobs = pytestconfig.rootpath / "jobs"
    files = starter_files()
    assert files.pop("job.yaml") == (jobs / "desk/ladder.yaml").read_text().replace("../data", "data")
    assert files == {name: (jobs / name).read_text() for name in files}
    assert load_job(jobs / "quickstart.yaml").warm_start is None


@pytest.mark.parametrize("name", ["check", "run"])
@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sampling.temprature=1", "did you mean 'temperature'"),
        ("roles.generatr.system=a", "did you mean 'generator'"),
        ("rounds", "write key=value"),
        ("tasks.train=gone.jsonl", "gone.jsonl: no such file"),
        ("tasks.train=empty.csv", "empty.csv: holds no tasks"),
        ("tasks.eval=unanswered.csv", "unanswered.csv, line 3: no answer"),
        ("model=nowhere", "nowhere' as a Hub model or a folder"),
        ("model=mute", "leaves out the user's message; set `chat_template`"),
        ("engine.context=9999", "the model's limit of 512"),
        ("engine.context=8", "leave no room to answer"),
        ("train.lora.targets=[q_proj, vproj]", "no layer 'vproj'; did you mean 'v_proj'"),
        ("roles.generator.template={{ question }} {{ 1/0 }}", "division by zero"),
        ("chat_template_args.add_generation_prompt=false", "chat template"),
        ("warm_start={}", "has no `response` or `solution`"),
        ("output=job.yaml", "output:"),
    ],
)
def test_a_mistake_is_one_line_and_starts_nothing(command, job, tmp_path, name, override, message):
    write_job(tmp_path / "job.yaml", job | {"env": "math", "gpus": 0})
    (tmp_path / "empty.csv").touch()
    (tmp_path / "unanswered.csv").write_text("question,answer\na,1\nb,\n")
    models.make_model(tmp_path / "mute", template="Hello.")
    code, out, err = command(name, "job.yaml", override)
    assert (code, out, err.count("\n")) == (2, "", 1) and message in err
    assert not (tmp_path / "run").exists()


def test_tasks(command, tmp_path):
    (tmp_path / "t.csv").write_text("Story,Answer,Level\nq,3/4,easy\n")
    code, out, _ = command("tasks", "--env", "math", "t.csv", "--column", "question=story")
    assert (code, json.loads(out)) == (0, {"id": "1", "question": "q", "answer": "3/4", "level": "easy"})


def test_tasks_takes_options_and_a_limit(command, tmp_path):
    (tmp_path / "t.csv").write_text("question,choices,answer\nq,no|yes,1\nr,no|yes,0\n")
    code, out, _ = command("tasks", "--env", "choice", "t.csv", "--option", "index_from=0", "--limit", 1)
    assert (code, json.loads(out)["answer"]) == (0, "B")


def test_grade_keeps_the_order_and_sees_only_final_answers(command, tmp_path):
    responses = ["It is 4.", "5", "", "<think>4</think>5", "<think>4", 4]
    write_jsonl(tmp_path / "t.jsonl", [{"id": "a", "question": "q", "answer": 4, "response": r} for r in responses])
    code, out, err = command("grade", "--env", "math", "t.jsonl", "--timeout", 30)
    rows = [json.loads(line) for line in out.splitlines()]
    assert (code, err, list(rows[0])) == (0, "", ["id", "reward", "outcome", "feedback"])
    assert [row["outcome"] for row in rows] == ["correct", "wrong", "unparsed", "wrong", "truncated", "correct"]


def test_grade_plays_actions_and_refuses_a_row_without_any(command, tmp_path):
    rows = [{"question": "q", "answer": 2, "actions": actions} for actions in (["1", "2"], ["1"])]
    _, out, _ = command("grade", "--env", f"{PLUGINS}:Guess", write_jsonl(tmp_path / "t.jsonl", rows))
    assert [json.loads(line)["outcome"] for line in out.splitlines()] == ["correct", "truncated"]
    code, out, err = command("grade", write_jsonl(tmp_path / "t.jsonl", [*rows, {"question": "q", "answer": 2}]))
    assert (code, out) == (2, "") and "line 3: no `response`" in err
