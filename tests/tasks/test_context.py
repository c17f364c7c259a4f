"""A row's system message and earlier turns reach every role, once, and are trained on."""

import pytest

from reasonray import Task
from reasonray.cli.check import describe
from reasonray.config.load import load_job
from reasonray.config.schema import Role
from reasonray.envs.base import OneAnswer
from reasonray.envs.choice import Choice
from reasonray.envs.math import Math
from reasonray.tasks.prompt import Prompt
from tests.support.scripted_runs import ScriptedRun, write_jsonl


def chat(*pairs):
    return [{"role": role, "content": text} for role, text in pairs]


EARLIER = chat(("user", "My crates are red."), ("assistant", "Noted."))
ROW = {"system": "A crate holds 12 jars.", "history": EARLIER}
OPENING = chat(("system", "Be exact."), ("user", "How many?"))


@pytest.mark.parametrize(
    ("role", "system", "asked"),
    [
        ({}, "A crate holds 12 jars.\n\nBe exact.", "How many?"),
        ({"system": "Be brief."}, "A crate holds 12 jars.\n\nBe brief.", "How many?"),
        ({"system": ""}, "A crate holds 12 jars.", "How many?"),
        ({"template": "{{ system }} {{ question }}{{ unit }}"}, "Be exact.", "A crate holds 12 jars. How many?"),
    ],
)
def test_context_stands_beside_the_roles_own_wording(role, system, asked):
    task = Task("1", "How many?", row=ROW | {"unit": None})
    expected = [*chat(("system", system)), *EARLIER, *chat(("user", asked))]
    assert Prompt("generator", Role(**role)).ask(task, OPENING) == expected


PASSAGE = "Ana has 3 crates."


def asked(env, row, template="{{ question }}", question="How many?"):
    task = env.prepare(Task("1", question, "B", row={"options": ["2", "3"]} | row))
    return Prompt("generator", Role(template=template)).ask(task, env.open(task).messages)[-1]["content"]


@pytest.mark.parametrize("env", [Math(), Choice()], ids=["math", "choice"])
@pytest.mark.parametrize("column", ["passage", "context"])
def test_a_passage_is_shown_once(env, column):
    row = {column: PASSAGE}
    alone = asked(env, {})
    assert asked(env, row) == asked(env, {"passage": PASSAGE, "context": [PASSAGE]}) == f"{PASSAGE}\n\n{alone}"
    assert asked(env, row, f"{{{{ question }}}} Text: {{{{ {column} }}}}") == f"{alone} Text: {PASSAGE}"
    assert asked(env, row, question=f"{PASSAGE} How many?") == f"{PASSAGE} {alone}"
    assert asked(env, {column: None}) == asked(env, {column: " "}) == alone
    both = {"passage": PASSAGE, "context": "They are red."}
    assert [asked(env, both, f"{{{{ {column} }}}} {{{{ question }}}}").count(text) for text in both.values()] == [1, 1]


@pytest.mark.parametrize("env", [Math(), Choice()], ids=["math", "choice"])
def test_a_passage_tells_tasks_apart_and_leaves_the_question_as_read(env):
    tasks = [env.prepare(Task("1", "How many?", "B", row={"options": ["2", "3"], "passage": text})) for text in "xy"]
    assert tasks[0].question == tasks[1].question
    assert env.identity(tasks[0]) != env.identity(tasks[1])


def test_another_environment_keeps_its_passage_to_itself():
    class Own(OneAnswer):
        grade = None

    assert asked(Own(), {"passage": PASSAGE, "context": PASSAGE}) == "How many?"


@pytest.fixture
def job(job, roomy, tmp_path):
    def source(name, question):
        prompt = [*chat(("system", ROW["system"])), *EARLIER, *chat(("user", question))]
        row = {"prompt": prompt, "answer": "First? ** 3 * 12 = 36 now.\nSecond? ** 36 + 0 = 36 now.\n#### 36"}
        return str(write_jsonl(tmp_path / name, [row | {"passage": "The shop is in Oslo."}]))

    tasks = {"train": source("train.jsonl", "Jars in 3 crates?"), "eval": source("eval.jsonl", "Three dozen is what?")}
    return job | {"model": roomy, "env": "math", "tasks": tasks, "rounds": 1, "sampling": {"samples": 1}}


def test_check_shows_the_context(job):
    assert "A crate holds 12 jars." in (shown := describe(load_job(job))) and "Noted." in shown


@pytest.mark.parametrize("method", ["rerest", "lm2"])  # between them, every way of making an opening
def test_every_role_gets_the_context_once_and_is_trained_behind_it(job, method):
    def script(prompt, *_):
        return "\\boxed{36}" if "An earlier attempt" in prompt else "\\boxed{3}"

    options = {"name": method} | ({"max_steps": 1, "retries": 0} if method == "lm2" else {})
    job |= {"method": options, "verifier": {"max_tokens": 40, "constrained": False}}
    run = ScriptedRun(job, "sampling.max_tokens=40", script=script).go()
    examples = run.rows("examples")
    assert len({example["role"] for example in examples}) == 2
    prompts = [request.prompt_ids for request, _ in run.backend.requests]
    for text in map(run.backend.renderer.decode, prompts + [example["input_ids"] for example in examples]):
        assert [text.count(part) for part in ("holds 12 jars", "crates are red", "Noted.")] == [1, 1, 1], text
        assert text.count("in Oslo") == text.count("Jars in 3 crates?") + text.count("Three dozen is what?"), text
