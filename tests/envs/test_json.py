"""The `json` environment: hard to fool, fair, and silent about held-out answers."""

import csv
import json
import random
import re
import socket
from pathlib import Path

import pytest

import reasonray
from reasonray import Outcome, Task, UserError
from reasonray.config.load import load_job
from reasonray.config.schema import Source
from reasonray.envs.json import NOTHING_EXTRA, Json
from reasonray.envs.json.inference import infer_schema
from reasonray.envs.json.schema import Schema
from reasonray.envs.runtime.read import read_for
from reasonray.results.report import write_report
from tests.support.scripted_runs import ScriptedRun, script_inference, write_jsonl

GOLD = {"name": "Zo\u00eb", "count": 1, "tags": ["a", "b"], "home": {"city": "Oslo", "zip": None}}
TEXT = json.dumps(GOLD)
SCHEMA = {
    "type": "object",
    "properties": {"size": {"enum": ["S", "L"]}, "token": {"type": ["string", "null"]}},
    "required": ["size"],
}


def grade(response, gold=GOLD, **options):
    env = Json(**options)
    return env.grade(env.prepare(Task("1", "Who?", json.dumps(gold))), response)


def changed(**members):
    return json.dumps(GOLD | members)


@pytest.mark.parametrize(
    "response",
    [
        f"```json\n{json.dumps(GOLD, indent=2, ensure_ascii=False)}\n```",
        f'It\'s "{{name}}" [1], not {{}}: {TEXT}. Anything else?',
        f"\\boxed{{{TEXT}}}",
        f"{TEXT}\nAgain: {json.dumps(GOLD, sort_keys=True)}",
        changed(count=1.0),
        TEXT.replace('"count": 1', '"count": 10e-1'),
        changed(name=" Zoe\u0308"),
    ],
)
def test_the_same_object_is_right_however_it_is_written(response):
    verdict = grade(response)
    assert (verdict.reward, verdict.outcome) == (1, Outcome.CORRECT)
    assert verdict.answer == grade(TEXT).answer


@pytest.mark.parametrize(
    ("response", "reward"),
    [
        ("{}", 0),
        (changed(count=True), 4 / 5),
        (changed(count="1"), 4 / 5),
        (changed(count=[1]), 4 / 5),
        (changed(name="zo\u00eb"), 4 / 5),
        (changed(tags=["b", "a"]), 4 / 5),
        (changed(tags=["a", "b", "b"]), 4 / 5),
        (changed(home={"city": "Oslo"}), 4 / 5),
        (changed(more=None), 5 / 6),
        (changed(more={"x": 1, "y": {}}), 5 / 7),
        (changed(home="Oslo"), 3 / 6),
        (changed(home={}, **{"home.city": "Oslo", "home.zip": None}), 3 / 8),
        (json.dumps({"result": GOLD}), 0),
    ],
)
def test_the_reward_is_the_share_of_both_sides_fields(response, reward):
    verdict = grade(response)
    assert (verdict.reward, verdict.outcome) == (pytest.approx(reward), Outcome.WRONG)


UNPARSED = {
    "nothing": "I do not know.",
    "a hedge": f"{changed(count=2)} or {TEXT}",
    "a broken hedge": f"{{'count': 2}} or {TEXT}",
    "a list": f"[{TEXT}]",
    "a part of a broken object": f'{{"result": {TEXT}, oops',
    "a repeated key": '{"count": 2, ' + TEXT[1:],
    "a repeated inner key": TEXT.replace('"city"', '"city": "Rome", "\\u0063ity"'),
    "NaN": changed(count=float("nan")),
    "overflow": '{"count": 1e999999999999999999999}',
    "underflow": '{"count": 1e-999}',
    "many digits": '{"count": ' + "9" * 100_000 + "}",
    "half a character": '{"name": "\\ud800"}',
    "deep": '{"a":' * 40 + "1" + "}" * 40,
    "very deep": '{"a":' + "[" * 500_000,
    "many braces": "{ [ " * 100_000,
}


@pytest.mark.parametrize("name", UNPARSED)
def test_what_is_not_one_object_earns_nothing(name):
    verdict = grade(UNPARSED[name])
    assert (verdict.reward, verdict.outcome, verdict.answer) == (0, Outcome.UNPARSED, None)


def test_long_whole_numbers_are_exact():
    assert grade('{"id": 9007199254740993.0}', {"id": 2**53 + 1}).reward == 1
    assert grade('{"id": 9007199254740992}', {"id": 2**53 + 1}).reward == 0


def test_order_can_be_ignored_but_not_repeats():
    assert grade(changed(tags=["b", "a"]), ignore_order=True).reward == 1
    assert grade(changed(tags=["b", "a", "a"]), ignore_order=True).reward < 1


def test_feedback_names_fields_and_no_gold_value():
    feedback = grade('{"name": "Ann", "count": 1, "home": {"city": "Rome"}, "age": 3}').feedback
    assert feedback == "Wrong fields: name, home.city. Missing fields: tags, home.zip. Fields to leave out: age."
    assert len(grade(json.dumps({f"{n}" * 500: n for n in range(500)})).feedback) < 2000
    feedback = grade('{"size": "XL"}', {"size": "L"}, schema=json.dumps(SCHEMA)).feedback
    assert feedback == "Wrong fields: size. Also, size breaks the schema's `enum`."


def test_keys_that_are_data_stay_out_of_prompt_and_feedback():
    tasks = [Task(str(n), "Ages?", json.dumps({"ages": {f"Person{n}": n}})) for n in range(8)]
    env = Json(**Json().infer_options(tasks))
    assert env.open(tasks[0]).messages[-1]["content"].endswith('{"ages": {any key: integer, ...}}')
    assert env.grade(tasks[0], "{}").feedback == "Missing fields: ages.*."


def random_value(rng, depth):
    kind = rng.randrange(7 if depth else 5)
    if kind == 5:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    if kind == 6:
        return random_object(rng, depth - 1)
    return [None, True, rng.randrange(2), 0.5, rng.choice(["x", "{", '"}'])][kind]


def random_object(rng, depth=2):
    return {key: random_value(rng, depth) for key in rng.sample("abc", rng.randrange(4))}


def test_random_answers_follow_their_inferred_schema_and_grade_symmetrically():
    rng = random.Random(0)
    for _ in range(40):
        answers = [random_object(rng) for _ in range(rng.randint(2, 12))]
        schema = Schema(json.dumps(infer_schema(answers)))
        assert "of this form" in schema.instruction
        assert [schema.breach(answer) for answer in answers] == [None] * len(answers)
        one, other = answers[:2]
        assert grade(json.dumps(one), one).reward == 1
        reward = grade(json.dumps(one), other).reward
        assert reward == grade(json.dumps(other), one).reward
        assert (reward == 1) == (json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True))


def test_a_schema_is_outlined_unless_that_would_lose_something():
    assert Schema(json.dumps(SCHEMA)).instruction.endswith('{"size": "S" or "L", "token" (optional): string or null}')
    described = json.dumps({"properties": {"day": {"$ref": "#/$defs/day"}}, "$defs": {"day": {"format": "date"}}})
    assert Schema(described).instruction.endswith(described)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"properties": {"a": {"$ref": "http://127.0.0.1:9/a.json"}}}, "Nothing is fetched"),
        ({"$id": "http://127.0.0.1:9/", "anyOf": [{}, {"$ref": "a.json"}]}, "Nothing is fetched"),
        ({"$ref": "#/hidden", "hidden": {"$ref": "http://127.0.0.1:9/a.json"}}, "Nothing is fetched"),
        ({"$ref": "#"}, "refers to itself"),
        ({"properties": {"a": {"type": "str"}}}, r"not valid at \$.properties.a.type"),
        ({"name": "string"}, "under `properties`"),
        ({"type": "array"}, "describe an object"),
        (SCHEMA, "in the answer, the object breaks the schema's `required`"),
    ],
)
def test_a_schema_that_cannot_be_used_is_refused_without_the_network(schema, message, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it connected"))
    with pytest.raises(ValueError, match=message):
        grade(TEXT, schema=json.dumps(schema))


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


@pytest.mark.parametrize(
    "row",
    [
        {"question": "Who?", "answer": GOLD},
        {"question": "Who?", "answer": f"```json\n{TEXT}\n```"},
        {"Ticket": "Who?", "Parsed": repr(GOLD), "metadata": "{}"},
        {"text": "Who?", "author": "me", "fields": GOLD},
        {"question": "Who?", "context": TEXT},
        {"prompt": "Who?", "completion": TEXT, "schema": {"type": "object"}},
        {"prompt": "Who?", "reward_model": {"ground_truth": GOLD}},
        {
            "messages": [{"role": "user", "content": "Who?"}, {"role": "assistant", "content": f"It is {TEXT}."}],
            "kwargs": {},
        },
    ],
)
def test_rows_in_the_usual_layouts(row, tmp_path):
    (task,) = read_for(Json(), Source(path=str(write_jsonl(tmp_path / "rows.jsonl", [row]))))
    assert (task.question, json.loads(task.answer)) == ("Who?", GOLD)
    assert "Oslo" not in str(Json().open(task).messages)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("", "no answer"),
        ('{"a": 1', "not valid"),
        ('{"a": NaN}', "NaN"),
        ('{"a": 1, "a": 2}', "twice"),
        ("7", "no JSON"),
    ],
)
def test_a_bad_answer_is_refused_with_its_line(cell, message, tmp_path):
    path = write_csv(tmp_path / "rows.csv", [["message", "order", "seen"], ["A", TEXT, ""], ["B", cell, "{}"]])
    with pytest.raises(UserError, match=f"rows.csv, line 3: .*{message}"):
        read_for(Json(), Source(path=str(path)))


def test_a_schema_file_goes_into_the_job_whatever_its_keys_are_called(tmp_path):
    (tmp_path / "size.json").write_text(json.dumps(SCHEMA))
    (tmp_path / "job.yaml").write_text("model: m\ntasks: rows.csv\nenv: {name: json, schema: size.json}")
    assert json.loads(load_job(tmp_path / "job.yaml").env.options["schema"]) == SCHEMA
    with pytest.raises(UserError, match=r"env\.schema: .*other\.json"):
        load_job(tmp_path / "job.yaml", ["env.schema=other.json"])


def test_the_grade_command_takes_objects_and_a_schema_file(command, tmp_path):
    (tmp_path / "size.yaml").write_text("properties: {size: {enum: [S, L]}}")
    rows = [
        {"question": "Size?", "answer": {"size": "L", "n": 1}, "response": f'{{"size": "{size}", "n": 1}}'}
        for size in "LX"
    ]
    status, printed, _ = command(
        "grade", "--env", "json", "--option", "schema=size.yaml", write_jsonl(tmp_path / "r.jsonl", rows)
    )
    assert status == 0 and [json.loads(line)["reward"] for line in printed.splitlines()] == [1, 0.5]
    assert "`enum`" in printed


def test_sources_of_a_mixed_job_get_the_schema_of_their_own_environment(job, tmp_path):
    def source(name, numbers):
        rows = [{"text": f"Order {n}", "fields": {name: n}} for n in numbers]
        return {"path": str(write_jsonl(tmp_path / f"{name}.jsonl", rows)), "env": "json"}

    apart = source("other", [30]) | {"env": {"name": "json", "ignore_order": False}}
    job["tasks"] = {
        "train": [job["tasks"]["train"], source("n", range(4))],
        "eval": {"same": source("m", [20]), "apart": apart},
    }
    prepared = ScriptedRun(job).prepared
    same, apart = (prepared.prompt_of(tasks[0]) for tasks in prepared.tasks.eval.values())
    assert '{"n": integer}' in same and "of this form" not in apart
    assert not prepared.job.env.options


def orders(prompt, adapter, rng):
    """Untrained, it finds the number one time in two. Trained, always."""
    number = int(re.findall(r"Order (\d+)", prompt)[-1])
    return json.dumps({"n": number if adapter or rng.random() < 0.5 else -1, "<b>": "x"})


def test_a_run_reports_fields_and_shows_nothing_of_held_out_answers(tmp_path, roomy, monkeypatch):
    def rows(numbers, **more):
        return [{"text": f"Order {n}", "fields": {"n": n, "<b>": "x", **more}} for n in numbers]

    tasks = {
        "train": str(write_jsonl(tmp_path / "train.jsonl", rows(range(8)))),
        "validation": str(write_jsonl(tmp_path / "validation.jsonl", rows(range(10, 20), secret=1))),
        "eval": str(write_jsonl(tmp_path / "eval.jsonl", rows(range(20, 40), hidden=1))),
    }
    job = tmp_path / "job.yaml"
    job.write_text(json.dumps({"model": str(roomy), "env": "json", "tasks": tasks, "rounds": 1}))
    run = ScriptedRun(job, script=orders).go()

    fields = json.loads((run.folder / "summary.json").read_text())["rounds"][1]["eval"]["eval"]["fields"]
    accuracies = {name: field["accuracy"] for name, field in fields.items()}
    assert accuracies == {"n": 1, '"<b>"': 1, "hidden": 0, NOTHING_EXTRA: 1}
    assert re.search(r"eval: field accuracy \S+% in round 0, 66.7% in round 1: .*95% interval", run.shown)
    assert re.search(r"hidden +20 +0.0%", run.shown)
    page = Path(write_report(str(run.folder))).read_text()
    assert "accuracy by field" in page and "&lt;b&gt;" in page

    backends = script_inference(monkeypatch, orders)
    assert reasonray.evaluate(run.folder)["eval"].fields["n"].accuracy == 1
    reasonray.evaluate(job)
    assert json.loads(reasonray.solve(run.folder, "Order 5").answer)["n"] == 5
    for backend in [run.backend, *backends]:
        for request, _ in backend.requests:
            prompt = backend.renderer.decode(request.prompt_ids)
            assert '{"n": integer, "<b>": string}' in prompt
            assert "secret" not in prompt and "hidden" not in prompt
    assert not ScriptedRun(run.folder / "job.yaml", script=orders).go().backend.requests  # it resumes


def test_guidance_and_a_warm_start_come_from_the_answer():
    env = Json()
    task = env.prepare(Task("1", "Who?", TEXT))
    beginnings = [env.guide(task, [], depth, random.Random(0)) for depth in range(1, 5)]
    assert all(task.solution.startswith(guidance.begin) for guidance in beginnings[:3])
    assert "Oslo" not in beginnings[2].begin and beginnings[3] is None
    assert env.grade(task, task.solution).outcome == Outcome.CORRECT
