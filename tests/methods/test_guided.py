import pytest

from reasonray import UserError
from reasonray.core.records import Policy
from tests.support import models
from tests.support.scripted_runs import ScriptedRun, trained_text, write_jsonl


@pytest.fixture
def guided(job, roomy, tmp_path):
    def run(env, row, script, *overrides):
        tasks = {"train": str(write_jsonl(tmp_path / "train.jsonl", [row]))}
        settings = {"model": roomy, "method": "guided", "env": env, "rounds": 1, "tasks": tasks}
        more = ["sampling.samples=1", "sampling.max_tokens=200", "roles.generator.system=", *overrides]
        return ScriptedRun(job | settings, *more, script=script).go()

    return run


COUNTDOWN, PUZZLE = {"name": "countdown", "format": "compact"}, {"nums": [3, 5, 11], "target": 26}


def lost(prompt, adapter, rng):
    if prompt.endswith("assistant\n"):
        return "Search\n5+11=16 a\na: 3 16\n3+16=19.\nExited"
    return "" if prompt.endswith("!") else "15-11=4.\nExited"


def test_countdown_is_spliced_and_continued_and_yield_is_not_accuracy(guided):
    run = guided(COUNTDOWN, PUZZLE, lost)
    episodes, (example,) = run.rows("episodes"), run.rows("examples")
    assert [e["parent_id"] for e in episodes] == [None, *(e["episode_id"] for e in episodes[:2])]
    assert trained_text(run, example).endswith("<assistant\n[Search\n3*5=15 a\na: 11 15\n11+15=26!>]")
    assert [e["completion_tokens"] for e in episodes[1:]] == [16, 1]
    assert "guide, yield (not accuracy): 100.0%" in run.shown and "guide, solved at depth 2: 1" in run.shown
    assert [line.split()[:3] for line in run.shown.splitlines() if line.startswith(("attempt ", "guide "))] == [
        ["attempt", "1", "0.0%"]
    ]


def test_guidance_closes_the_reasoning_that_a_template_opens(guided, tmp_path):
    model = models.make_model(tmp_path / "thinker", template=models.ALWAYS_THINKING)
    run = guided(
        COUNTDOWN, PUZZLE, lambda prompt, *_: "</think>Search" * prompt.endswith("<think>\n"), f"model={model}"
    )
    assert trained_text(run, *run.rows("examples")).endswith("[</think>\n\nSearch\n3*5=15 a\na: 11 15\n11+15=26!>]")


def test_a_spliced_trace_stays_within_the_token_limit(guided):
    run = guided(COUNTDOWN, PUZZLE, lost, "sampling.max_tokens=30")
    assert max(len(turn["completion_ids"]) for e in run.rows("episodes") for turn in e["turns"]) == 30
    assert "still unsolved: 1" in run.shown and not run.rows("examples")


def test_math_reveals_one_step_at_a_time(guided):
    row = {"question": "q", "answer": "Two and two are 4. Twice that is <<2*4=8>>8.\nOne more is 9.\n#### 9"}
    run = guided("math", row, lambda prompt, *_: "So 9" if prompt.endswith("8.\n") else " 1")
    assert [e["turns"][0]["text"] for e in run.rows("episodes", stage="guide")] == [
        "Two and two are 4. 1",
        "Two and two are 4. Twice that is 8.\nSo 9",
    ]


CODE = {
    "text": "Add one.",
    "code": "def f(x): return 1 + x  # SECRET",
    "test_list": ["assert f(1) == 2", "assert f(5) == 6"],
}


def coder(hinted):
    def script(prompt, adapter, rng):
        if "SECRET" in prompt.rpartition("<|im_start|>user")[2]:
            return hinted[prompt.count("assistant\n") - 2]
        assert "SECRET" not in prompt
        return f"```\ndef f(x): return {prompt.count('assistant')}0\n```"

    return script


def test_code_is_repaired_from_a_hint_that_nothing_keeps(guided):
    hinted = ["```\ndef f(x): return 77\n```", "```\ndef f(x): return x + 1\n```"]
    run = guided({"name": "code", "attempts": 3}, CODE, coder(hinted))
    text = trained_text(run, *run.rows("examples"))
    assert [part.partition("\n")[0] for part in text.split("return ")[1:]] == ["10", "77", "x + 1"]
    assert [part.partition("\n")[0] for part in text.split("Actual: ")[1:]] == ["10", "77"]
    stored = [run.backend.renderer.decode(turn["prompt_ids"]) for e in run.rows("episodes") for turn in e["turns"]]
    assert "SECRET" not in f"{text}{stored}{run.rows('episodes')}"


def test_a_reply_that_mentions_the_hint_is_left_out(guided):
    run = guided(
        {"name": "code", "attempts": 2}, CODE, coder(["As the reference solution:\n```\nf = lambda x: x + 1\n```"])
    )
    assert not run.rows("examples") and "mentioning the hint: 1" in run.shown


@pytest.mark.parametrize(("env", "row"), [("math", {"question": "q", "answer": 1}), ("code", CODE)])
def test_an_environment_without_guidance_is_refused(guided, env, row):
    with pytest.raises(UserError, match="needs guidance"):
        guided(env, row, None)


def test_budgets(job):
    job |= {"rounds": 0, "evaluation": {"token_budgets": [3, 4], "turn_budgets": [1]}}
    score = ScriptedRun(job, script=lambda *_: "104").go().summary.rounds[0].eval["eval"]
    assert {name: (round(6 * m.accuracy), m.completion_tokens) for name, m in score.measures.items()} == {
        "within 3 tokens": (0, 18),
        "within 4 tokens": (1, 24),
        "within 1 turns": (1, 24),
    }


@pytest.fixture
def scratch(pytestconfig, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    small = [f"{key}.limit=20" for key in ("tasks.train", "tasks.eval.seen", "tasks.eval.unseen", "warm_start.tasks")]
    return pytestconfig.rootpath / "jobs/desk/guided.yaml", f"output={tmp_path}/run", *small


def test_a_new_model_is_the_same_on_any_machine_and_reads_any_text(scratch, tmp_path, monkeypatch):
    first = ScriptedRun(*scratch).prepared
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "other"))
    assert ScriptedRun(*scratch).prepared.fingerprints() == first.fingerprints()
    assert first.start == Policy("models/initial")
    renderer = first.models["generator"].renderer
    assert len(renderer.encode("Search\n3+11=14 a\n")) == 7 and renderer.line_lengths(
        renderer.encode("Search\n3+11=14 a\n3")
    ) == [
        1,
        6,
        1,
    ]
    assert renderer.decode(renderer.encode("Zoë has 98765 \n\n✓")) == "Zoë has 98765 \n\n✓"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("architecture.hiden_size=64", "did you mean 'hidden_size'"),
        ("architecture={}", "a new model at most"),
        ("architecture.model_type=lama", "architecture: "),
        ("model=a/b", "leave `model` out"),
        ("train.full=false", "needs a warm_start and train.full"),
    ],
)
def test_a_bad_architecture(scratch, override, message):
    with pytest.raises(UserError, match=message):
        ScriptedRun(*scratch, override)
