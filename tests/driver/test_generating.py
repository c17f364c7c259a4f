import json
import re
from types import SimpleNamespace

import pytest
import yaml

import reasonray
from reasonray import RunError, UserError
from reasonray.config.load import load_job
from tests.support.endpoint import MockEndpoint, ask_endpoints, completion, failure
from tests.support.environments import worker_for
from tests.support.plugins import sums
from tests.support.scripted_runs import ScriptedBackend, read_rows, sum_rows, write_jsonl


def adding(asked):
    """Right for every other seed."""
    a, b = map(int, re.findall(r"\d+", asked["messages"][-1]["content"]))
    return completion(f"{a + b + asked['seed'] % 2}", reasoning=f"Add {b}.")


@pytest.fixture(autouse=True)
def backends(monkeypatch):
    made = []

    def make_backend(prepared, store):
        made.append(ScriptedBackend(prepared, sums, worker_for(prepared.job)))
        return made[-1]

    monkeypatch.setattr("reasonray.backends.choose.choose_backend", lambda address, local: make_backend)
    monkeypatch.setattr("reasonray.results.report.leave_report", lambda *_: None)
    ask_endpoints(monkeypatch)
    return made


@pytest.fixture
def server():
    with MockEndpoint(adding) as mock:
        yield mock


@pytest.fixture
def served(job, server):
    del job["model"]
    return job | {"roles": {"generator": {"endpoint": {"url": server.url, "model": "large"}}}}


def exported(job, folder, kind):
    lines = (reasonray.export(job["output"], folder, kind=kind) / "train.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def test_an_endpoints_verified_answers_are_exported_with_their_reasoning(served, server, command, tmp_path):
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(served))
    status, printed, error = command("generate", "job.yaml")
    assert status == 0, error
    assert "Answered 12 of 12 tasks" in printed and "528 prompt + 144 new" in printed and len(server.requests) == 48

    chats = exported(served, tmp_path / "chats", "chat")
    pairs = exported(served, tmp_path / "pairs", "preference")
    answers = {
        row["id"]: f"<think>\nAdd {n % 7}.\n</think>\n\n{row['answer']}" for n, row in enumerate(sum_rows(0, 12))
    }
    assert f"kept {len(chats)} examples" in printed and len(chats) >= len(pairs) > 5
    assert all(row["messages"][-1] == {"role": "assistant", "content": answers[row["task_id"]]} for row in chats)
    assert all(row["chosen"][0]["content"] == answers[row["task_id"]] != row["rejected"][0]["content"] for row in pairs)

    assert command("generate", "job.yaml")[1] == printed and len(server.requests) == 48
    assert "Answered 12 of 12" in command("status", served["output"])[1]
    assert command("report", served["output"])[0] == 0
    assert "Answered 12 of 12" in (tmp_path / "run" / "report.html").read_text()
    assert "nothing is trained" in command("check", "job.yaml", "generate={}")[1]
    for refused in (["export", served["output"], "weights", "--as", "adapter"], ["compare", served["output"]]):
        status, _, error = command(*refused)
        assert status == 2 and "holds generated data" in error


@pytest.mark.parametrize("method", ["rest", "rerest", "grpo"])
def test_a_job_that_could_train_answers_each_task_once_and_no_held_out_one(job, roomy, backends, method, tmp_path):
    job["tasks"]["train"] = str(write_jsonl(tmp_path / "more.jsonl", sum_rows(92, 11)))
    job |= {"model": roomy, "method": method, "rounds": 3, "tasks_per_round": 2, "train": {"objective": "dpo"}}
    made = reasonray.generate(job)
    episodes = read_rows(job["output"], "episodes")
    attempts = sorted(episode["task_id"] for episode in episodes if episode["stage"] == "attempt")
    assert attempts == sorted([f"t{n}" for n in range(92, 100)] * 4) and not backends[0].orders
    assert made.tokens == sum(episode["prompt_tokens"] + episode["completion_tokens"] for episode in episodes)
    rows = exported(job, tmp_path / "data", None)
    assert (made.examples, made.solved) == (len(rows), len({row["task_id"] for row in rows})) > (0, 0)
    with pytest.raises(UserError, match="holds the work of `reasonray generate`"):
        reasonray.run(job)


@pytest.mark.parametrize(("method", "caps"), [("rest", (300, 550)), ("rerest", (2500, 4000))])
def test_it_stops_within_the_cap_and_raising_that_goes_on(job, roomy, method, caps, tmp_path):
    job |= {"model": roomy, "method": method, "sampling": {"samples": 2, "max_tokens": 12}}
    with pytest.raises(UserError, match=r"leaves no room for one task; raise it to \d+"):
        reasonray.generate(job, "generate.token_cap=10")
    answered = []
    for cap in caps:
        made = reasonray.generate(job, f"generate.token_cap={cap}")
        assert made.tokens <= cap and made.stopped_by == "generate.token_cap"
        assert made.examples == len(exported(job, tmp_path / str(cap), "chat"))
        answered.append(made.answered)
    made = reasonray.generate(job)
    assert 0 < answered[0] < answered[1] < made.answered == 12 and not made.stopped_by
    attempts = [row["task_id"] for row in read_rows(job["output"], "episodes") if row["stage"] == "attempt"]
    assert sorted(attempts) == sorted([f"t{n}" for n in range(12)] * 2)


def test_the_cap_counts_each_sources_own_prompt(job, roomy, tmp_path):
    wordy = {"path": job["tasks"]["train"], "system": "Be very careful. " * 20}
    job["tasks"] = {"train": [job["tasks"]["eval"], wordy]}
    job |= {"model": roomy, "sampling": {"samples": 1, "max_tokens": 12}}
    made = reasonray.generate(job, "generate.token_cap=900")
    assert made.answered and made.tokens <= 900


def test_a_student_on_an_endpoint_keeps_its_teachers_long_answers(job):
    def teacher(asked):
        a, b = map(int, re.findall(r"\d+", asked["messages"][-1]["content"]))
        return completion("We add them. " * 10 + str(a + b))

    with MockEndpoint(lambda _: completion("999")) as small, MockEndpoint(teacher) as large:
        urls = {"generator": small.url, "teacher": large.url}
        roles = {role: {"endpoint": {"url": url, "model": role}} for role, url in urls.items()}
        del job["model"]
        made = reasonray.generate(job | {"method": "distill", "roles": roles})
    assert made.examples == 12 and "12 tasks that the teacher was asked" in " ".join(made.account())


def test_max_hours_stops_it_between_batches(job):
    made = reasonray.generate(job, "max_hours=0.000000001")
    assert (made.answered, made.stopped_by) == (1, "max_hours")


def test_after_a_failure_no_answered_call_is_repeated(served, monkeypatch):
    answered = []

    def with_credit_for(calls):
        def respond(asked):
            if len(answered) >= calls:
                return failure(402, "no credit")
            answered.append(asked["seed"])
            return adding(asked)

        return MockEndpoint(respond)

    served["roles"]["generator"]["endpoint"]["concurrency"] = 1
    with with_credit_for(14) as mock, pytest.raises(RunError, match="no credit"):
        reasonray.generate(served, f"roles.generator.endpoint.url={mock.url}")
    with with_credit_for(100) as mock:
        made = reasonray.generate(served, f"roles.generator.endpoint.url={mock.url}")
    assert len(answered) == len(set(answered)) == 48 and made.completion_tokens == 3 * 48


def test_submit_sends_a_job_that_generates_as_one(served, command, tmp_path, monkeypatch):
    sent = {}

    def submit_job(entrypoint, runtime_env, **_):
        sent.update(entrypoint=entrypoint, job=load_job(f"{runtime_env['working_dir']}/job.yaml"))
        return "name"

    monkeypatch.setattr("reasonray.backends.ray.submit.connect", lambda _: SimpleNamespace(submit_job=submit_job))
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(served))
    status, _, error = command("submit", "job.yaml", "generate={}", "--address", "unused", "--detach")
    assert status == 0, error
    assert sent["entrypoint"].endswith("generate job.yaml") and sent["job"].generate


def test_mistakes_are_named(served):
    with pytest.raises(UserError, match=r"roles\.reflector: the job has no `model`"):
        reasonray.generate(served, "method=rerest")
    with pytest.raises(UserError, match="`reasonray generate` makes data with it"):
        reasonray.run(served)
    with pytest.raises(UserError, match="use `reasonray generate`"):
        reasonray.run(served, "generate.token_cap=1000")
