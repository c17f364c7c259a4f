"""A key in a job's options reaches its plug-in, and nothing else."""

import os
from types import SimpleNamespace

import pytest

from reasonray import UserError
from reasonray.backends.ray.submit import submit
from reasonray.config.load import load_job
from reasonray.config.schema import Plugin
from reasonray.config.secrets import MASK, hide, masked, secrets_of, watch
from reasonray.driver.logs import noise_to_log
from reasonray.results.report import write_report
from reasonray.store.files import Store
from tests.support.scripted_runs import ScriptedRun

KEY = "k3y/+Example"
TELLING = """
from urllib.parse import quote
from reasonray import Outcome, Verdict
from reasonray.envs import Environment

class Telling(Environment):
    def __init__(self, api_key):
        self.key = api_key

    def open(self, task):
        return Talk(task, self.key)

class Talk:
    def __init__(self, task, key):
        self.task, self.key, self.steps = task, key, 0
        self.messages = [{"role": "user", "content": f"{key} {task.question}"}]

    def step(self, action):
        self.steps += 1
        if self.task.id == "t101":
            raise OSError(f"401 for ?key={quote(self.key, safe='')}")
        return f"{self.key} 1 + 1" if self.steps == 1 else Verdict(1, Outcome.CORRECT, f"with {self.key}")
"""


def simple_job(**more):
    return load_job({"model": "/model", "tasks": {"train": "s3://bucket/t.csv"}, "output": "s3://bucket/run"} | more)


@pytest.mark.parametrize(
    "options",
    [
        *({name: KEY} for name in ("api_key", "apiKey", "OPENAI_API_KEY", "key", "judge_key", "token", "hf_token")),
        *({name: KEY} for name in ("password", "db_passwd", "client_secret", "auth", "credentials", "api_key_2")),
        {"api_keys": [KEY, "other"]},
        {"judge": {"headers": {"X-Api-Key": KEY}}},
        {"judges": [{"model": "m", "token": KEY}]},
        {"headers": {"Authorization": f"Bearer {KEY}"}},
        {"database": "postgres://me:k3yExample@host/db"},
        {"database": "host=here password=k3yExample user=me"},
        {"url": "https://host/v1?model=m&key=k3yExample"},
        {"anything": "sk-k3yExample0123456789"},
    ],
)
def test_a_secret_is_masked_and_hidden(options):
    job = simple_job(env={"name": "mine"} | options)
    assert "k3y" not in masked(job.env).model_dump_json() and masked(masked(job.env)) == masked(job.env)
    assert "k3y" not in hide(f"it failed with {options}", secrets_of(job))


def test_other_options_stay():
    options = {"answer_key": "Answer", "key": "title", "sort_key": "A1", "stop_token": "END", "token": "</s>"}
    options |= {"max_tokens": 12345, "secret": 7, "key_variable": "MY_KEY", "api_key": "", "monkey": "Bo", "auth": True}
    options |= {"required_keys": ["firstName", "zip_code"], "final_token": "####", "marker_token": "ANSWER:"}
    options |= {
        "signature": "def solve(n):",
        "banned_tokens": ["very"],
        "must_pass": "all",
        "target_key": "finalAnswer",
    }
    plugin = Plugin(name="mine", url="http://host:8000/v1?model=m", keywords=["A1"], **options)
    assert masked(plugin) == plugin


def test_a_key_is_in_no_file_may_change_and_is_asked_for(job, tmp_path, command):
    (tmp_path / "telling.py").write_text(TELLING)
    job |= {"env": {"name": "telling.py:Telling", "api_key": KEY}, "rounds": 1, "limits": {"max_error_share": 0.5}}
    run = ScriptedRun(job).go()
    write_report(job["output"])
    decoded = [run.backend.renderer.decode(request.prompt_ids) for request, _ in run.backend.requests]
    assert MASK in run.rows("episodes", outcome="error")[0]["feedback"]
    assert "k3y" not in f"{run.rows('episodes')}{decoded}{run.shown}"
    texts = [file for file in run.folder.rglob("*.*") if file.is_file() and file.suffix != ".parquet"]
    assert not [file for file in texts if b"k3y/" in file.read_bytes() or b"k3y%" in file.read_bytes()]

    for arguments in (("check", "run/job.yaml"), ("run", "run/job.yaml"), ("eval", "run"), ("solve", "run", "1 + 1?")):
        code, _, error = command(*arguments)
        assert code == 2 and "env.api_key=VALUE" in error
    assert len(ScriptedRun(run.folder / "job.yaml", "env.api_key=Rotated-1", "rounds=2").go().summary.rounds) == 3


def test_a_key_that_a_library_prints_is_not_in_the_log(tmp_path):
    watch(simple_job(method={"name": "mine", "token": KEY}))
    for _ in range(2):
        with noise_to_log(Store(str(tmp_path))):
            os.write(2, f"GET /?key={KEY}\n".encode())
    watch(simple_job())
    assert (tmp_path / "run.log").read_text() == f"GET /?key={MASK}\n" * 2


ENDPOINT = {"url": "http://host/v1", "model": "owner/served", "key_variable": "JUDGE_KEY"}


@pytest.mark.parametrize(
    ("more", "asked", "sent"),
    [
        ({}, [], set()),
        ({}, ["OPENAI_API_KEY"], {"OPENAI_API_KEY"}),
        ({"model": "owner/model"}, [], {"HF_TOKEN"}),
        ({"tasks": {"train": "owner/data"}}, [], {"HF_TOKEN"}),
        ({"roles": {"verifier": {"model": "owner/model"}}}, [], {"HF_TOKEN"}),
        ({"env": {"name": "hotpot", "documents": "hf://datasets/owner/data/a.json"}}, [], {"HF_TOKEN"}),
        ({"trackers": ["wandb"]}, [], {"WANDB_API_KEY"}),
        ({"roles": {"verifier": {"endpoint": ENDPOINT}}}, [], {"JUDGE_KEY"}),
    ],
)
def test_submit_forwards_only_what_the_job_uses(monkeypatch, more, asked, sent):
    for name in ("HF_TOKEN", "WANDB_API_KEY", "OPENAI_API_KEY", "JUDGE_KEY"):
        monkeypatch.setenv(name, "1")
    client = SimpleNamespace(submit_job=lambda runtime_env, **_: set(runtime_env["env_vars"]))
    assert submit(client, simple_job(**more), asked) == sent


def test_submit_refuses_a_masked_requirement():
    with pytest.raises(UserError, match="pip: a run folder does not store the password"):
        submit(None, simple_job(pip=["grader @ git+https://***@example.org/g"]), [])


def test_a_rubric_that_speaks_of_a_password_is_stored_as_it_is():
    judge = Plugin(name="judge", rubric=["The reply has no line such as password=hunter2."])
    assert masked(judge) == judge
