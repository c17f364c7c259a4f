import json
import re
from collections import Counter
from pathlib import Path

import pytest

from reasonray import RunError, UserError, export
from reasonray.engines.endpoint import EndpointEngine
from reasonray.methods import teaching
from reasonray.results.report import write_report
from tests.support.endpoint import MockEndpoint, ask_endpoints, completion
from tests.support.scripted_runs import ScriptedRun, trained_text


def numbers(text):
    return tuple(map(int, re.findall(r"\d+", text)[-2:]))


def student(prompt, adapter, rng):
    """It adds where the first number is a multiple of 3, and once trained also where that is above 102."""
    a, b = numbers(prompt)
    return str(a + b) if a % 3 == 0 or (adapter and a > 102) else "999"


def teacher(asked):
    """It fails task t1 alone."""
    a, b = numbers(asked["messages"][-1]["content"])
    return completion(f"Sum: {a + b + (a == 1)}", reasoning="Add.")


@pytest.fixture
def server(monkeypatch):
    ask_endpoints(monkeypatch)
    with MockEndpoint(teacher) as mock:
        yield mock


@pytest.fixture
def distill(job, server):
    roles = {"generator": {"system": "Be brief."}, "teacher": {"endpoint": {"url": server.url, "model": "large"}}}
    return job | {"method": "distill", "roles": roles, "sampling": {"samples": 2, "max_tokens": 60}}


def questions(server):
    return Counter(numbers(asked["messages"][-1]["content"])[0] for asked in server.requests)


def test_the_student_learns_the_teachers_right_answers_to_what_it_failed_in_its_own_tokens(distill, server):
    run = ScriptedRun(distill, "rounds=1", "roles.teacher.system=Be right.", script=student).go()
    assert {number for number in questions(server) if number < 100} == {n for n in range(12) if n % 3}
    assert {asked["messages"][0]["content"] for asked in server.requests} == {"Be right."}
    learned = {example["task_id"]: trained_text(run, example) for example in run.rows("examples")}
    assert learned.keys() == {f"t{n}" for n in range(12)} - {"t1"}
    assert learned["t2"] == "<system\nBe brief.>\n<user\n2 + 2?>\n<assistant\n[<think>\nAdd.\n</think>\n\nSum: 4>]"
    assert learned["t3"].endswith("[6>]")


def test_the_teacher_is_told_what_the_student_is_told(distill, server):
    distill["roles"]["generator"] |= {
        "template": "Add: {{ question }}",
        "examples": [{"question": "Q", "response": "A"}],
    }
    ScriptedRun(distill, "rounds=1", "teacher.max_tokens=500", script=student).go()
    for asked in server.requests:
        *before, question = (message["content"] for message in asked["messages"])
        assert before == ["Be brief.", "Add: Q", "A"] and re.fullmatch(r"Add: \d+ \+ \d\?", question)
        assert asked["max_completion_tokens"] == 500


@pytest.mark.parametrize("more", [["train.data=round"], ["tasks_per_round=7", "train.objective=dpo"]])
def test_no_task_is_put_to_the_teacher_in_two_rounds(distill, server, more):
    ScriptedRun(distill, "rounds=1", "teacher.tries=2", *more, script=student).go()
    run = ScriptedRun(distill, "rounds=3", "teacher.tries=2", *more, script=student).go()
    assert questions(server) == dict.fromkeys([*(n for n in range(12) if n % 3), *range(100, 106)], 1) | {1: 2}
    last = {stage.name: stage for stage in run.summary.rounds[3].stages}
    assert last["teacher"].counts[teaching.REUSED] and last["teacher"].completion_tokens == 0
    assert any("/teacher/" in example["episode_id"] for example in run.rows("examples", round=3))


def test_a_reply_that_came_before_a_failure_is_not_asked_for_again(distill, server, monkeypatch):
    monkeypatch.setattr("reasonray.driver.chunks.MIN_CHUNKS", 1)
    distill["roles"]["teacher"]["endpoint"]["concurrency"] = 1
    ask = EndpointEngine._ask_patiently

    async def until_the_credit_is_spent(engine, arguments):
        if len(server.requests) == 9:
            raise RunError("no credit")
        return await ask(engine, arguments)

    with monkeypatch.context() as patch, pytest.raises(RunError, match="no credit"):
        patch.setattr(EndpointEngine, "_ask_patiently", until_the_credit_is_spent)
        ScriptedRun(distill, "rounds=1", script=student).go()
    run = ScriptedRun(distill, "rounds=1", script=student)
    assert not list(run.folder.glob("episodes/round-001/teacher/*"))
    run.go()
    assert set(questions(server).values()) == {1}
    assert sum(row["completion_tokens"] for row in run.rows("episodes", role="teacher")) == 3 * len(server.requests)
    assert not list(run.folder.glob("calls/*"))


@pytest.mark.parametrize(("max_tokens", "count", "kept"), [(12, teaching.SHORTENED, 11), (5, teaching.TOO_LONG, 4)])
def test_the_student_learns_no_reply_that_it_would_have_no_room_for(distill, max_tokens, count, kept):
    run = ScriptedRun(distill, "rounds=1", f"sampling.max_tokens={max_tokens}", script=student).go()
    examples = run.rows("examples")
    assert len(examples) == kept and all(sum(example["loss_mask"]) <= max_tokens for example in examples)
    assert f"{count}: 7" in run.shown


def test_the_verdict_sets_the_three_side_by_side(distill, tmp_path):
    run = ScriptedRun(distill, "rounds=1", script=student).go()
    sides = json.loads((run.folder / "summary.json").read_text())["side_by_side"]["eval"]
    assert {name: side["accuracy"] for name, side in sides.items()} == {"base": 2 / 6, "student": 4 / 6, "teacher": 1}
    assert (sides["teacher"]["prompt_tokens"], sides["teacher"]["completion_tokens"]) == (11, 3)
    assert re.search(r"teacher +100.0% .* 11 prompt \+ 3 new tokens a task", run.shown)
    for text in (run.shown, Path(write_report(str(run.folder))).read_text()):
        assert "against the teacher: -33.3 points" in text and "88 prompt + 24 new tokens of the teacher" in text

    pairs = export(run.folder, tmp_path / "pairs", kind="preference") / "train.jsonl"
    rows = [json.loads(line) for line in pairs.read_text().splitlines()]
    assert len(rows) == 7 and all("Sum:" in str(row["chosen"]) and "999" in str(row["rejected"]) for row in rows)


def test_a_teacher_in_a_pool_is_the_ladders_top_rung(job, roomy):
    def script(prompt, adapter, rng):
        a, b = map(int, re.findall(r"(\d+) \+ (\d+)\?", prompt)[0])
        return str(a + b) if "Teach" in prompt or a % 3 == 0 else "999"

    job |= {"model": roomy, "method": "ladder", "roles": {"teacher": {"model": job["model"], "system": "Teach."}}}
    run = ScriptedRun(job, "rounds=1", "sampling.samples=1", script=script).go()
    assert run.prepared.job.method.options["rungs"] == ["reflection", "teacher"]
    taught = [example for example in run.rows("examples") if "/teacher/" in example["episode_id"]]
    assert len(taught) == 8 and not any("Teach" in trained_text(run, example) for example in taught)
    assert run.summary.side_by_side["eval"].teacher.accuracy == 1


TOOLS = """
def look(log: str) -> str:
    '''Look.

    Args:
        log: Where to note it.
    '''
    with open(log, "a") as file:
        file.write(".")
    return "Seen."


def reward(row, response):
    return float(response == "Seen.")
"""


def test_an_episode_with_live_tools_is_learned_whole_and_played_once(distill, roomy, tmp_path):
    log = tmp_path / "looks.log"
    call = {"id": "1", "type": "function", "function": {"name": "look", "arguments": json.dumps({"log": str(log)})}}

    def looking(asked):
        last = asked["messages"][-1]
        return completion(last["content"]) if last["role"] == "tool" else completion(None, tool_calls=[call])

    tools = tmp_path / "looking.py"
    tools.write_text(TOOLS)
    distill |= {"model": roomy, "env": {"name": "tools", "functions": f"{tools}:look", "reward": f"{tools}:reward"}}
    with MockEndpoint(looking) as mock:
        distill["roles"]["teacher"]["endpoint"]["url"] = mock.url
        run = ScriptedRun(distill, "sampling.max_tokens=200", script=lambda *_: "No.").go()
    examples = run.rows("examples")
    assert len(examples) == 2 * 12 and len(log.read_text()) == 12 + 6
    expected = r'\[<tool_call>\n{"name": "look".*</tool_call>>\].*Seen\..*<assistant\n\[Seen\.>\]$'
    assert all(re.search(expected, trained_text(run, example), re.DOTALL) for example in examples)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("distill", "roles.teacher: the method distill needs a teacher"),
        ({"name": "ladder", "rungs": ["teacher"]}, "roles.teacher: the last of method.rungs"),
        ({"name": "ladder", "rungs": ["teacher", "reflection"]}, "list it last"),
    ],
)
def test_a_missing_or_misplaced_teacher_is_refused(job, method, message):
    with pytest.raises(UserError, match=message):
        ScriptedRun(job | {"method": method})


def test_a_teacher_that_would_not_be_asked_is_refused(distill):
    with pytest.raises(UserError, match="rest asks no teacher here; set method=distill"):
        ScriptedRun(distill, "method=rest")
