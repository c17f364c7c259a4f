"""The verifier beside other methods: as a filter, and to pick the best of n."""

import pytest

from tests.support.scripted_runs import ScriptedRun, in_turn, trained_text, write_jsonl


@pytest.fixture
def job(job, roomy, tmp_path):
    files = {n: write_jsonl(tmp_path / f"{n}.jsonl", [{"question": f"{n} it?", "answer": 7}]) for n in job["tasks"]}
    return job | {
        "model": roomy,
        "env": "math",
        "rounds": 1,
        "tasks": {name: str(file) for name, file in files.items()},
        "roles": {"verifier": {"system": "MARK"}},
        "verifier": {"constrained": False},
    }


def marking(*replies):
    answer = in_turn({" it?": replies})

    def script(prompt, adapter, rng):
        if "MARK" not in prompt:
            return answer(prompt)
        return "Hm." if "Vague" in prompt else f"Final Judgement: {'correct' if 'Sound' in prompt else 'incorrect'}"

    return script


@pytest.mark.parametrize("method", ["rest", "rerest"])
def test_a_right_answer_needs_a_pass_and_a_pass_needs_a_right_answer(job, method):
    script = marking("Sound 7", "Lucky 7", "Vague 7", "Sound 8")
    run = ScriptedRun(job, "select.verified=true", f"method={method}", script=script).go()
    assert [trained_text(run, e).partition("[")[2] for e in run.rows("examples", role="generator")] == ["Sound 7>]"]
    found = next(stage.agreement for stage in run.summary.rounds[1].stages if stage.name == "verify")
    assert (found.n, found.tpr, found.tnr, found.unparsed) == (4, pytest.approx(1 / 3), 0, 1)
    assert "no better than chance" in run.shown


def test_the_best_of_n_beats_the_vote_and_pays_for_its_verdicts(job):
    overrides = ["rounds=0", "evaluation={samples: 3, temperature: 1.0, procedures: [best]}"]
    run = ScriptedRun(job, *overrides, script=marking("Lucky 8", "Lucky 8", "Sound 7")).go()
    measures = run.summary.rounds[0].eval["eval"].measures
    best, vote = measures["the verifier's best of 3"], measures["vote of 3"]
    assert (best.accuracy, vote.accuracy) == (1, 0) and len(run.rows("episodes", role="verifier")) == 2
    assert best.completion_tokens == sum(e["completion_tokens"] for e in run.rows("episodes")) > vote.completion_tokens


def test_a_constrained_verifier_chooses_the_parts_that_it_left_out(job):
    def script(prompt, adapter, rng):
        return "w2" if prompt.endswith(" ") else "Hm." if "MARK" in prompt else "a\nb\n7"

    run = ScriptedRun(job, "select.verified=true", "verifier.constrained=true", script=script).go()
    (verdict,) = run.rows("episodes", role="verifier")
    assert verdict["turns"][0]["text"] == "Hm.\nFinal Judgement: wrong\nFirst Error Step: 2.\nError Classes: 2"
    assert verdict["label"] == "failed" and "verdicts that had to be constrained: 1" in run.shown
