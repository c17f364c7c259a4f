"""Which round a run gives, and what the terminal, the report and the card say of it."""

import io
import json
import os
import re
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console
from safetensors.numpy import save_file

from reasonray import UserError
from reasonray.cli.status import describe
from reasonray.config.pools import Limits
from reasonray.config.schema import Plugin
from reasonray.core.records import Policy
from reasonray.driver.display import Display
from reasonray.envs.runtime.worker import EnvWorker
from reasonray.evaluation.summary import Summary
from reasonray.results.folder import RunFolder
from reasonray.results.report import write_report
from tests.results.runs import HOSTILE, RELEASE_1, a_job, answer
from tests.support.scripted_runs import PLUGINS, ScriptedRun, sum_rows, write_jsonl

ADAPTER = "adapters/generator/round-00{}".format
FEW = ["sampling.samples=1", "tasks_per_round=4"]


@pytest.fixture(scope="module")
def go():
    """Runs jobs of one environment on one worker, which is slow to start."""
    with closing(EnvWorker(Plugin(name=f"{PLUGINS}:LastNumber"), Limits())) as env:
        yield lambda job, script, *overrides: with_weights(ScriptedRun(job, *FEW, *overrides, script=script).go(env))


def with_weights(run):
    for folder in run.folder.glob("adapters/*/*"):
        save_file({"weight": np.ones(64, np.float32)}, folder / "adapter_model.safetensors")
    return run


def skilled(*tenths):
    """Right on so many tenths of the tasks: without an adapter, and then with each of round 0, 1 and so on."""

    def script(prompt, adapter, rng):
        skill = tenths[int(adapter[-1]) + 1 if adapter else 0]
        return str(answer(prompt) + (int(re.search(r"(\d+) \+", prompt)[1]) % 10 >= skill))

    return script


def page_text(folder):
    page = Path(write_report(str(folder))).read_text().partition("<body>")[2].partition("<script>")[0]
    return " ".join(re.sub("<[^>]*>", "", page).split())


@pytest.fixture(scope="module")
def peaked(go, tiny, tmp_path_factory):
    """Rounds of 60%, 100% and 0%."""
    return go(a_job(tiny, tmp_path_factory.mktemp("peaked"), 60, 20), skilled(6, None, 10, 0))


def test_the_best_round_is_given_and_not_the_last(command, peaked, tmp_path):
    assert (peaked.summary.best_round, peaked.summary.helped) == (1, True)
    held_out = {episode["task_id"] for episode in peaked.rows("episodes", stage="validation")}
    assert len(held_out) == 12 and not held_out & {task.id for task in peaked.prepared.tasks.train}
    assert "round 1" in command("export", peaked.folder, "out")[2]
    card = (tmp_path / "out/README.md").read_text()
    assert "Round 1 is the best on the validation set." in card and str(tmp_path.parent) not in card
    assert re.search(r"'(\d+) \+ \d\?'", card)[1] in {example["task_id"][1:] for example in peaked.rows("examples")}


def test_the_last_line_has_the_reports_verdict_and_interval(peaked):
    found = re.fullmatch(
        r"eval: 60.0% in round 0, 100.0% in round 1: \+40.0 points \(95% interval (\S+) to (\S+)\): better\.",
        peaked.shown.splitlines()[-1],
    )
    page = page_text(peaked.folder)
    assert f"60.0% → 100.0% better From round 0 to round 1: +40.0 ({found[1]} to {found[2]}) points" in page
    assert f"The generator: {ADAPTER(1)}" in page and "tasks_per_round4" in page


@pytest.mark.parametrize(("train", "after"), [(60, 0), (8, 0), (8, 6)])
def test_training_that_did_not_help_exports_only_by_round(command, go, tiny, tmp_path, train, after):
    run = go(a_job(tiny, tmp_path, train, 10, rounds=1), skilled(6, None, after), "tasks_per_round=8")
    assert json.loads((run.folder / "summary.json").read_text())["helped"] is False and run.backend.orders
    assert ("on the training tasks" in run.shown) == (train == 8) and ADAPTER(1) not in run.shown
    assert "beyond chance" not in run.shown
    code, _, said = command("export", run.folder, "new/out")
    assert code == 2 and "--round 1" in said and not (tmp_path / "new").exists()
    for text in (run.shown.splitlines()[-1], said, page_text(run.folder), describe(str(run.folder))):
        assert "training did not help" in text
    assert command("export", run.folder, "out", "--round=1")[0] == 0
    assert "training did not help" in (tmp_path / "out/README.md").read_text()
    assert command("export", run.folder, "data", "--as=chat")[0] == 0


def test_an_eval_set_never_chooses(go, tiny, tmp_path):
    def script(prompt, adapter, rng):
        return str(answer(prompt) + (answer(prompt) >= 100 and not adapter))

    run = go(a_job(tiny, tmp_path, rounds=1), script)
    assert run.summary.rounds[1].eval["eval"].accuracy == 1 and run.summary.helped is False
    for text in (run.shown, page_text(run.folder)):
        assert "Round 1 is better here beyond chance" in text and "--round 1." in text


def test_the_same_weights_never_win_by_luck(go, tiny, tmp_path):
    def script(prompt, adapter, rng):  # every attempt fails, so nothing is trained
        return str(answer(prompt) + (answer(prompt) < 200 or rng.random() < 0.5))

    job = a_job(tiny, tmp_path, 2, 1, rounds=4)
    job["tasks"]["validation"] = str(write_jsonl(tmp_path / "validation.jsonl", sum_rows(200, 6)))
    summary = go(job, script).summary
    first, *later = (result.validation.accuracy for result in summary.rounds)
    assert max(later) > first and (summary.best_round, summary.helped) == (0, False)


@pytest.mark.parametrize(("tenths", "best"), [((2, 7, 9), 1), ((2, 7, 5), 0), ((8, 3, 5), None)])
def test_a_warm_start_is_set_against_the_base_model(command, go, tiny, tmp_path, tenths, best):
    job = a_job(tiny, tmp_path, 10, 10, rounds=1, warm_start={})
    write_jsonl(tmp_path / "train.jsonl", [row | {"response": "1"} for row in sum_rows(0, 10)])
    run = go(job, skilled(*tenths))
    assert run.summary.base.eval["eval"].accuracy == tenths[0] / 10
    assert f"eval: {tenths[0]}0.0% before the warm start" in run.shown.splitlines()[-1]
    assert f"{tenths[0]}0.0% →" in page_text(run.folder) and "its base model" in command("compare", run.folder)[1]
    code, _, said = command("export", run.folder, "out")
    if best is None:
        assert code == 2 and "No round beat the base model" in said and not RunFolder(str(run.folder)).weights()
        return
    assert RunFolder(str(run.folder)).weights() == {"generator": Policy(None, str(run.folder / ADAPTER(best)))}
    card = (tmp_path / "out/README.md").read_text()
    assert re.search(rf"Base model.*\| 20.0% \(.*\| {tenths[best + 1]}0.0% \(", card, re.DOTALL)


def test_a_continued_runs_card_names_the_adapter_that_it_began_from(command, go, tiny, tmp_path):
    (earlier := tmp_path / "first" / ADAPTER(0)).mkdir(parents=True)
    (earlier / "adapter_config.json").write_text('{"r": 16}')
    (earlier / "probe.json").write_text("{}")
    save_file({"weight": np.ones(64, np.float32)}, earlier / "adapter_model.safetensors")
    run = go(a_job(tiny, tmp_path, 10, 10, rounds=1, adapter=str(earlier)), skilled(None, 5, 9))
    assert command("export", run.folder, "out")[0] == 0
    card = (tmp_path / "out/README.md").read_text()
    assert f"with the adapter `first/{ADAPTER(0)}`" in card and "With the earlier adapter" in card
    assert str(tmp_path.parent) not in card


def test_graded_rewards_are_shown_compared_and_chosen_by(command, tiny, tmp_path):
    def script(prompt, adapter, rng):  # round 2 gets more wholly right, and earns less
        if adapter == ADAPTER(2):
            return "1" if answer(prompt) % 4 == 0 else "0"
        return "0.9" if adapter else "0.2"

    job = a_job(tiny, tmp_path, 8, 20, env=f"{PLUGINS}:Graded", select={"min_reward": 0.1})
    run = with_weights(ScriptedRun(job, *FEW, script=script).go())
    assert run.summary.best_round == 1 and run.summary.rounds[2].validation.accuracy > 0
    assert re.search(r"mean reward 0.200 in round 0, 0.900 in round 1: \+0.700 \(.*\): better.$", run.shown)
    assert re.search(r"\neval +20 .* 0\.900", run.shown) and "0.200 → 0.900 better" in page_text(run.folder)
    assert re.search(r"0.900 against 0.200 \| \+0.700 \(.*\| better", command("compare", run.folder)[1])
    assert command("export", run.folder, "out")[0] == 0 and "0.200 to 0.900" in (tmp_path / "out/README.md").read_text()


def test_no_gain_is_put_down_to_finishing_while_truncation_rises(go, tiny, tmp_path):
    def script(prompt, adapter, rng):
        n, ramble = int(re.search(r"(\d+) \+", prompt)[1]), " so" * 60
        if adapter:
            return f"{answer(prompt)}" if n < 105 else f"0{ramble}"
        return f"{answer(prompt)}{ramble * (n > 100)}" if n in (0, 1, 2, 3, 100, 101, 102) else "0"

    run = go(a_job(tiny, tmp_path, 8, 10, rounds=1), script, "tasks_per_round=8")
    assert "Cut-off replies went from 20.0% to 50.0%" in run.shown and "finishing" not in run.shown


def test_seeds_that_split_one_file_differently_are_pooled_and_paired(command, go, tiny, tmp_path):
    job = a_job(tiny, tmp_path, rounds=1) | {"tasks": str(write_jsonl(tmp_path / "all.jsonl", sum_rows(0, 60)))}
    runs = [
        go(job, skilled(5, None, skill), f"seed={seed}", f"output={tmp_path}/{skill}-{seed}", f"train.epochs={skill}")
        for skill in (10, 6)
        for seed in (0, 1)
    ]
    assert runs[0].prepared.tasks.eval != runs[1].prepared.tasks.eval
    found = json.loads(command("compare", *(run.folder for run in runs), "--round=1", "--json")[1])
    assert [len(group["runs"]) for group in found["groups"]] == [2, 2]
    assert found["groups"][1]["differs"] == {"train.epochs": 6}
    scores = [run.summary.rounds[1].eval["eval"].accuracy for run in runs]
    assert found["differences"][0]["difference"] == pytest.approx(np.mean(scores[2:]) - np.mean(scores[:2]))
    code, _, said = command("compare", runs[0].folder, runs[3].folder)
    assert code == 2 and "the same seeds" in said


def test_long_prompts_are_remarked_and_a_set_of_them_is_refused(go, tiny, tmp_path):
    job, rows = a_job(tiny, tmp_path, rounds=1, engine={"context": 200}), sum_rows(100, 5)
    long = [row | {"question": "word " * 300 + row["question"]} for row in rows]
    write_jsonl(tmp_path / "eval.jsonl", long)
    with pytest.raises(UserError, match=r"tasks\.eval: 5 of 5 prompts are too long .* engine\.context"):
        ScriptedRun(job)
    write_jsonl(tmp_path / "eval.jsonl", [long[0], *rows[1:]])
    run = go(job, skilled(5, None, 10))
    for text in (" ".join(run.prepared.tasks.notes), run.shown, page_text(run.folder)):
        assert "1 of 5 prompts are too long" in text


@pytest.mark.parametrize("file", ["adapter_model.safetensors", "adapter_config.json"])
@pytest.mark.parametrize("cut", [1, 10**6])
def test_cut_off_weights_are_not_exported(command, peaked, tmp_path, file, cut):
    path = shutil.copytree(peaked.folder, tmp_path / "run") / ADAPTER(1) / file
    os.truncate(path, max(0, path.stat().st_size - cut))
    code, _, said = command("export", "run", "out")
    assert code == 2 and f"{file} is damaged" in said and not (tmp_path / "out").exists()


@pytest.mark.parametrize("damage", [lambda path: os.truncate(path, 500), os.remove])
def test_a_damaged_chunk_is_named(command, peaked, tmp_path, damage):
    folder = shutil.copytree(peaked.folder, tmp_path / "run")
    for chunk, commands in {
        "episodes/round-001/eval/000000.parquet": ["report run", "samples run", "compare run", "export run out"],
        "examples/round-001/select-generator/000000.parquet": ["report run", "export run out --as=chat"],
    }.items():
        damage(folder / chunk)
        for line in commands:
            code, _, said = command(*line.split())
            assert code == 2 and chunk in said and said.count("\n") == 1, (line, said)
        shutil.copy(peaked.folder / chunk, folder / chunk)
    assert not (tmp_path / "out").exists()


def test_a_run_of_format_1_keeps_its_last_round():
    run = RunFolder(str(RELEASE_1))
    assert (run.summary.best_round, run.summary.helped) == (1, None) and run.weights()["generator"].adapter


def test_a_warm_start_of_format_1_is_not_said_to_have_failed(peaked):
    first, trained, worse = (result.model_copy(deep=True) for result in peaked.summary.rounds)
    assert Summary(format=1, rounds=[first, worse]).helped is False
    first.stages += trained.stages  # as after a warm start
    assert Summary(format=1, rounds=[first, worse]).helped is None


def test_no_escape_code_reaches_the_terminal(peaked):
    console = Console(file=(shown := io.StringIO()), width=300)
    display, result = Display(console, console), peaked.summary.rounds[1].model_copy(deep=True)
    hostile = f"{HOSTILE}\x1b]0;title\x07\x9b2J\r[bold]\ud800"
    result.eval["eval"].breakdown[hostile] = result.eval["eval"]
    result.stages[0].counts[hostile] = 1
    display.round(result, peaked.summary)
    display.note(hostile)
    display.waiting(hostile)
    assert shown.getvalue().count(r"\x1b]0;title\x07\x9b2J\r[bold]") == 4
    assert not set(shown.getvalue()) & set("\x1b\x07\x9b\r\u202e\ud800")
