"""`diagnose` and `solve`. Most have a scripted engine."""

import csv
import json
from functools import partial

import pytest

from reasonray.envs.diagnosis import LABEL, REASON, STEP, STEPS
from tests.support.endpoint import MockEndpoint, completion
from tests.support.models import ALWAYS_THINKING, make_model
from tests.support.scripted_runs import ScriptedRun, script_inference, write_jsonl


def row(name, step, kind="original"):
    marks = {LABEL: "wrong" if step else "correct", STEP: step or "N/A", REASON: "It slips." if step else "N/A"}
    return {"uuid": name, "question": f"{name}?", "question_type": kind, STEPS: ["Step 1: a", "Step 2: b"]} | marks


ROWS = [row("sound", 0), row("early", 1), row("late", 2, "POT"), row("hard", 2, "POT"), row("vague", 0)]


def script(prompt, adapter=None, rng=None):
    if "known first error" in prompt:
        return f"Final Decision: {'Incorrect' if 'late?' in prompt else 'Correct'}"
    if "sound?" in prompt or "vague?" in prompt:
        return "Final Judgement: correct" if "sound?" in prompt else "Hm."
    return f"Final Judgement: wrong\nFirst Error Step: {1 + ('late?' in prompt)}\nError Analysis: Off."


@pytest.fixture
def benchmark(tmp_path):
    (file := tmp_path / "set.json").write_text(json.dumps(ROWS))
    return file


@pytest.fixture
def locally(monkeypatch):
    return partial(script_inference, monkeypatch)


def check(scores, judge):
    assert (scores["n"], scores["tpr"], scores["tnr"], scores["unparsed"], scores["step_hits"]) == (5, 0.5, 1, 1, 2)
    assert (scores["judge"], scores["reason_hits"]) == (judge, 1 if judge else None)
    assert {kind: part["step_hits"] for kind, part in scores["by_type"].items()} == {"POT": 1, "original": 1}


@pytest.mark.parametrize("judged", [False, True])
def test_a_model_is_scored_with_or_without_a_judge(command, locally, benchmark, tmp_path, judged):
    model, runs = str(make_model(tmp_path / "model", max_position_embeddings=4096)), locally(script)
    options = ["--shots=2", "--json", "verifier.constrained=false", *[f"--judge={model}"] * judged]
    code, out, error = command("diagnose", model, "--tasks", benchmark, *options)
    assert code == 0, error
    check(json.loads(out), model if judged else None)
    assert runs[0].renderer.decode(runs[0].requests[0][0].prompt_ids).count("<|im_start|>assistant") == 3


def test_stored_replies_score_alike_from_json_and_from_a_table(command, tmp_path):
    rows = [row | {"response": script(row["question"])} for row in ROWS]
    with (tmp_path / "replies.csv").open("w", newline="", encoding="utf-8-sig") as file:
        (writer := csv.DictWriter(file, rows[0])).writeheader()
        writer.writerows(row | {STEPS: "\n".join(row[STEPS])} for row in rows)
    for file in (write_jsonl(tmp_path / "replies.jsonl", rows), "replies.csv"):
        check(json.loads(command("diagnose", "--replies", file, "--json")[1]), None)
    shown = command("diagnose", "--replies", "replies.csv")[1]
    assert "0.322 to 0.656" in shown and "No one judged" in shown


@pytest.mark.parametrize(
    ("change", "message"),
    [({LABEL: "maybe"}, "correct or wrong"), ({STEP: "second"}, "a step's number"), ({STEPS: []}, "Step 1:")],
)
def test_a_bad_row_is_named(command, tmp_path, change, message):
    file = write_jsonl(tmp_path / "replies.jsonl", [ROWS[1] | {"response": "x"} | change])
    code, _, error = command("diagnose", "--replies", file)
    assert code == 2 and message in error and "line 1" in error


def test_a_set_is_built_from_training_tasks_split_by_problem_and_can_be_trained_on(command, job, roomy, tmp_path):
    def worked(prompt, adapter, rng):
        a, b = map(int, prompt.rpartition("user\n")[2].partition("?")[0].split("+"))
        return f"{a} + {b} = {a + b + rng.randrange(2)}"

    run = ScriptedRun(job, "rounds=1", script=worked).go()
    assert command("diagnose", run.folder, "--build", "set")[0] == 0
    train, test = (json.loads((tmp_path / f"set/{name}.json").read_text()) for name in ("train", "test"))
    questions = [{row["question"] for row in rows} for rows in (train, test)]
    assert all(questions) and not set.intersection(*questions) and len(set.union(*questions)) == 12
    kinds = {(row["question_type"], row[LABEL], row[STEP]) for row in train}
    assert kinds == {("sampled", "correct", "N/A"), ("sampled", "wrong", "N/A"), ("planted", "wrong", 1)}
    assert "exists already" in command("diagnose", run.folder, "--build", "set")[2]

    own = {"model": roomy, "env": "diagnosis", "rounds": 0, "warm_start": {"tasks": "set/train.json"}, "output": "own"}
    trained = ScriptedRun(own | {"tasks": {"eval": "set/test.json"}}, script=lambda *_: "Final Judgement: wrong").go()
    assert len(trained.rows("examples")) == len(train)


def test_solve_shows_the_steps_with_the_runs_adapters(command, locally, job, roomy, tmp_path):
    def cast(prompt, adapter, rng):
        if "You help a solver" in prompt:
            return ["sums", "What is 2 + 2?", "Done"][prompt.count("<|im_start|>assistant") - 1]
        return "Final Judgement: correct" if "You mark" in prompt else "It is 4"

    job |= {"model": roomy, "env": "math", "method": "lm2", "rounds": 1}
    write_jsonl(tmp_path / "train.jsonl", [{"question": "2 + 2?", "answer": 4}])
    run, runs = ScriptedRun(job, script=cast).go(), locally(cast)
    code, out, error = command("solve", "--round=1", run.folder, "Twice two?")
    assert code == 0, error
    assert "What is 2 + 2?" in out and "[verifier, passed]" in out and out.endswith("Answer: 4\n")
    assert str(run.folder / "adapters/decomposer/round-001") in {r.adapter for r, _ in runs[0].requests}
    assert "needs the answer" in command("solve", run.folder, "Twice two?", "--procedure", "planted")[2]


def test_a_served_verifier_and_judge_need_no_weights(command, benchmark):
    with MockEndpoint(lambda asked: completion(script(str(asked["messages"])))) as mock:
        options = ["--endpoint", mock.url, "--judge", "wise", "--judge-endpoint", mock.url, "--json"]
        code, out, error = command("diagnose", "marker", "--tasks", benchmark, *options)
    assert code == 0, error
    check(json.loads(out), "wise")
    assert sorted(request["model"] for request in mock.requests) == ["marker"] * 5 + ["wise"] * 2


def test_solve_reports_no_score_for_a_question_without_a_known_answer(command, roomy, tmp_path):
    code, out, error = command("solve", roomy, "Twice two?", "evaluation.max_tokens=4")
    assert code == 0, error
    assert "> Twice two?" in out and "1/1 tasks" in error and "correct" not in error
    assert not list(tmp_path.glob("eval-*"))


def test_escape_codes_do_not_reach_the_terminal(command, locally, roomy, tmp_path):
    escape = "\x1b]0;title\x07"
    locally(lambda *_: f"2 {escape}")
    replies = write_jsonl(tmp_path / "replies.jsonl", [row("a", 0, escape) | {"response": "Hm."}])
    twins = write_jsonl(tmp_path / "twins.jsonl", [{"id": escape, "question": q, "answer": 1} for q in "ab"])
    for arguments in (("diagnose", "--replies", replies), ("solve", roomy, f"{escape}?"), ("tasks", twins)):
        shown = "".join(command(*arguments)[1:])
        assert "]0;title" in shown and "\x1b" not in shown and "\x07" not in shown


def test_a_verdict_in_unclosed_reasoning_is_unparsed(command, locally, benchmark, tmp_path):
    model = make_model(tmp_path / "model", template=ALWAYS_THINKING, max_position_embeddings=4096)
    locally(script)
    out = command("diagnose", model, "--tasks", benchmark, "--json", "verifier.constrained=false")[1]
    assert json.loads(out)["unparsed"] == len(ROWS)
