import io
import itertools
import re
import shutil
from pathlib import Path

import pytest
from rich.console import Console

from reasonray import RunError
from reasonray.driver.display import Display
from reasonray.results import report
from reasonray.results.report import leave_report
from reasonray.store.files import Store
from tests.results.runs import RELEASE_1, a_job, answer, embedded
from tests.support.scripted_runs import PLUGINS, ScriptedRun, read_rows


def warnings(folder):
    page = Path(report.write_report(str(folder))).read_text()
    return re.findall(r'<p class="warning">(\w+ \w+)', page)


def varied(prompt, rng, right):
    return f"{'.' * rng.randrange(50)}{answer(prompt) + (rng.random() > right)}"


def memorised(prompt, adapter, rng):
    return varied(prompt, rng, 0.6 if not adapter else 0.1 if answer(prompt) >= 100 else 1)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (lambda prompt, adapter, rng: varied(prompt, rng, 0.9 if adapter else 0.5), set()),
        (lambda prompt, adapter, rng: str(answer(prompt)) if adapter else varied(prompt, rng, 0.5), {"Diversity is"}),
        (lambda p, adapter, rng: "." * rng.choice([0, 90 * bool(adapter)]) + varied(p, rng, 1), {"Truncation is"}),
        (memorised, {"Training accuracy"}),
    ],
    ids=["healthy", "collapsing", "rambling", "memorising"],
)
def test_each_warning_comes_with_its_cause_alone(tiny, tmp_path, script, expected):
    assert set(warnings(ScriptedRun(a_job(tiny, tmp_path, 12, 15), script=script).go().folder)) == expected


def test_the_errors_that_stopped_a_run_are_reported(tiny, tmp_path):
    run = ScriptedRun(a_job(tiny, tmp_path, 2, 2, env=f"{PLUGINS}:Unruly"), script=lambda *_: "raise")
    with pytest.raises(RunError):
        run.go()
    assert warnings(run.folder) == ["Grader or"] and "own bug" in (run.folder / "report.html").read_text()


def test_asides_are_shown_but_count_in_no_accuracy(roomy, tmp_path):
    def script(prompt, adapter, rng):
        return varied(prompt, rng, 0.5)

    overrides = "evaluation.samples=2", "evaluation.temperature=1", "select.verified=true", "verifier.constrained=false"
    run = ScriptedRun(a_job(roomy, tmp_path, 3, 6, rounds=1), *overrides, script=script).go()
    page = Path(report.write_report(str(run.folder))).read_text()
    asides = [e for family in embedded(page, "TASKS") for e in family if e["outcome"] == "ungraded"]
    assert len(asides) == len(run.rows("episodes", role="verifier")) > 0
    assert embedded(page, "DATA")["training"].keys() == {"attempt"}


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_EPISODES"])
def test_a_sample_keeps_the_limit_and_whole_tasks_of_every_round(rerest, tmp_path, monkeypatch, limit):
    report.write_report(str(rerest.folder), file := tmp_path / "page.html")
    whole, stored = file.read_text(), read_rows(rerest.folder, "episodes")
    monkeypatch.setattr(report, limit, file.stat().st_size - 60_000 if limit == "MAX_BYTES" else 60)
    monkeypatch.setattr(report, "BATCH", 40)
    report.write_report(str(rerest.folder), file)
    shown = list(itertools.chain(*embedded(page := file.read_text(), "TASKS")))
    assert file.stat().st_size <= report.MAX_BYTES and len(shown) <= report.MAX_EPISODES
    assert f"A sample: {len(shown)} of {len(stored)} episodes" in page and embedded(page, "DATA") == embedded(
        whole, "DATA"
    )

    def family(episode):
        return episode["round"], episode["stage"] in ("eval", "validation") and episode["stage"], episode["task_id"]

    families = set(map(family, shown))
    assert {number for number, *_ in families} == {0, 1, 2}
    assert {e["episode_id"] for e in shown} == {e["episode_id"] for e in stored if family(e) in families}


def test_the_command_writes_only_a_page_and_a_failing_report_spares_the_run(command, tmp_path):
    folder = shutil.copytree(RELEASE_1, tmp_path / "old")
    assert command("report", "old")[:2] == (0, f"{folder}/report.html\n")
    assert "should end in .html" in command("report", "old", "--output=old/summary.json")[2]
    assert "No such file" in command("report", "old", "--output=gone/page.html")[2]
    (folder / "summary.json").write_text("damaged")
    leave_report(Store(str(folder)), Display(None, Console(file=(shown := io.StringIO()))))
    assert "The report was not written" in shown.getvalue() and "summary.json" in shown.getvalue()
