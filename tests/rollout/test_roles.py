"""Prompts and examples where roles have other weights, other templates or an endpoint."""

import itertools
import shutil

import pytest

from reasonray import UserError
from reasonray.core.records import Policy
from reasonray.methods.retry.reflection import NOTE_PREFILL
from reasonray.models.renderer import Renderer
from reasonray.store.weights import trained_by_method
from tests.support import models
from tests.support.scripted_runs import PLUGINS, ScriptedBackend, ScriptedRun, sum_rows, trained_text, write_jsonl

ENDPOINT = {"endpoint": {"url": "http://127.0.0.1:1/v1", "model": "served"}}
ONE_TASK = ["rounds=1", "tasks.train.limit=1", "sampling.samples=1", "tasks.eval=null"]  # "0 + 0?"


def test_weights_are_as_trained_under_any_name(job, tmp_path):
    warm = write_jsonl(tmp_path / "warm.jsonl", [row | {"response": "1"} for row in sum_rows(50, 1)])
    folder = ScriptedRun(job | {"warm_start": {"tasks": str(warm)}, "rounds": 1}).go().folder
    for number, name in itertools.product((0, 1), ("mine", "round-000", "round-001")):
        own = f"adapters/generator/round-00{number}"
        copy = shutil.copytree(folder / own, tmp_path / str(number) / "adapters/generator" / name)
        for place in (own, str(folder / own), str(copy), f"file://{copy}"):
            assert trained_by_method(Policy(None, place)) == bool(number)


def test_weights_of_format_1_go_by_their_place_in_a_run(tmp_path):
    (folder := tmp_path / "adapters/generator/round-000").mkdir(parents=True)
    assert trained_by_method(Policy(None, str(folder)))
    (tmp_path / "run.json").touch()
    assert not trained_by_method(Policy(None, str(folder)))


@pytest.mark.parametrize("template", [models.CHATML, models.THINKING, models.ALWAYS_THINKING])
@pytest.mark.parametrize("reply", ["7", "Hm.</think>7", "<think>Hm.</think>7", "Again: <think>Hm.</think>7"])
def test_anyones_reply_is_balanced_in_any_template(template, reply):
    renderer = Renderer(models.make_tokenizer(template), {})
    text = renderer.render([{"role": "user", "content": "?"}]) + renderer.as_reply(reply)
    assert text.count("<think>") == text.count("</think>") <= 1
    assert text.find("<think>") <= text.find("</think>") and text.endswith("7") and ("Hm." in text) == ("Hm." in reply)


@pytest.mark.parametrize("opener", ["generator", "reflector"])
def test_examples_are_balanced_between_two_templates(job, tmp_path, opener):
    def script(prompt, adapter, rng):
        if prompt.endswith(NOTE_PREFILL):
            return " add."
        answer = 0 if "An earlier attempt" in prompt else next(first)
        return f"{'' if prompt.endswith('<think>' + chr(10)) else '<think>'}Hm.</think>{answer}"

    first, folders = itertools.cycle([1, 0]), {}
    for role in ("generator", "reflector"):
        template = models.ALWAYS_THINKING if role == opener else models.CHATML
        folders[role] = str(models.make_model(tmp_path / role, template=template, max_position_embeddings=2048))
    job |= {"model": folders["generator"], "method": "rerest", "roles": {"reflector": {"model": folders["reflector"]}}}
    run = ScriptedRun(job, *ONE_TASK, "sampling.samples=2", script=script).go()
    examples = run.rows("examples")
    assert {(x["role"], x["episode_id"].split("/")[3]) for x in examples} >= set(itertools.permutations(folders))
    for text in (trained_text(run, example) for example in examples):
        assert text.count("<think>") == text.count("</think>") == 1


def test_an_endpoint_refuses_a_prefill(job):
    method = f"{PLUGINS}:TwoRoles"
    run = ScriptedRun(job | {"method": method, "rounds": 1}, script=lambda *_: "no")
    served = ScriptedRun(job | {"rounds": 0, "method": method, "roles": {"fixer": ENDPOINT}}).prepared.models["fixer"]
    run.prepared.models["fixer"] = served
    with pytest.raises(UserError, match=r"roles\.fixer\.endpoint: stage 'repair' begins this role's reply"):
        run.go()


def test_an_endpoint_is_asked_for_a_notes_beginning(job, roomy, monkeypatch):
    job |= {"model": roomy, "method": {"name": "rerest", "reflector": "prompted"}, "roles": {"reflector": ENDPOINT}}
    run, complete, asked = ScriptedRun(job, *ONE_TASK, script=lambda *_: "1"), ScriptedBackend._complete, []
    served = run.prepared.models["reflector"].renderer

    def answer(backend, request, seed):
        backend.renderer = run.prepared.models["generator"].renderer
        if request.stop_ids == served.stop_ids:
            asked.append(served.messages(request.prompt_ids))
            backend.renderer = served
        return complete(backend, request, seed)

    monkeypatch.setattr(ScriptedBackend, "_complete", answer)
    run.go()
    assert len(asked[0]) == 1 and asked[0][0]["content"].endswith(f'Begin your reply with "{NOTE_PREFILL}".')
