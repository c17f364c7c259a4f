import io
import itertools
import json
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest
from rich.console import Console

from reasonray import RunError
from reasonray.driver.display import Display
from reasonray.launch import leave_report
from reasonray.results import report
from reasonray.store.files import Store
from tests.results.runs import HOSTILE, RELEASE_1, a_job, answer
from tests.support.local import PLUGINS, LocalRun, read_rows

# A page that is opened from a file has no need of the network.
QUIET = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]


@pytest.fixture(scope="module")
def browser():
    if not (program := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)):
        pytest.skip("there is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    # Each test starts Playwright anew otherwise, and its event loop would be in the way of the runs' own.
    return lambda: (
        playwright := sync_playwright().start(),
        playwright.chromium.launch(executable_path=program, args=QUIET),
    )


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a run's report. Afterwards it must have asked for nothing, and had no error or dialog."""
    trouble, started = [], []

    def open_report(folder, **options):
        report.write_report(str(folder), file := tmp_path / "page.html", **options)
        started[:] = started or browser()
        page = started[1].new_page()
        page.on("request", lambda request: request.url == file.as_uri() or trouble.append(request.url))
        page.on("console", lambda message: message.type != "error" or trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.goto(file.as_uri())
        return page

    yield open_report
    if started:
        started[1].close()
        started[0].stop()
    assert not trouble


def drawn(page, chart):
    assert page.locator(f"#{chart} .main-svg .trace").count()
    return {trace["name"]: trace for trace in page.evaluate(f"document.getElementById('{chart}').data")}


def embedded(page, name):
    return json.loads(re.search(rf"^const {name} = (.*);$", page, re.MULTILINE)[1])


def warnings(folder):
    page = Path(report.write_report(str(folder))).read_text()
    return re.findall(r'<p class="warning">(\w+ \w+)', page)


def test_the_page_shows_the_runs_own_figures_and_its_episodes_as_trees(visit, rerest):
    page, episodes = visit(rerest.folder), read_rows(rerest.folder, "episodes")
    scores, line = [result.eval["eval"] for result in rerest.summary.rounds], drawn(page, "accuracy")["eval"]
    assert line["y"] == [score.accuracy for score in scores]
    assert line["error_y"]["array"] == [score.high - score.accuracy for score in scores]
    assert {name: sum(bars["y"]) for name, bars in drawn(page, "outcomes").items()} == Counter(
        e["outcome"] for e in episodes
    )
    assert {name: sum(bars["y"]) for name, bars in drawn(page, "sources").items()} == Counter(
        f"{example['episode_id'].split('/')[1]} → {example['role']}" for example in rerest.rows("examples")
    )
    stages = [stage for result in rerest.summary.rounds for stage in result.stages]
    for chart, key in (("tokens", "completion_tokens"), ("time", "seconds")):
        assert drawn(page, chart)["repair"]["y"][1:] == [getattr(s, key) for s in stages if s.name == "repair"]
    written = sum(e["completion_tokens"] for e in episodes if e["role"] == "reflector")
    assert sum(drawn(page, "roles")["reflector, sampled"]["y"]) == written
    assert drawn(page, "loss").keys() == {"generator", "reflector"}

    before, after = (
        {e["task_id"] for e in rerest.rows("episodes", stage="eval", round=n, outcome="correct")}
        for n in (0, rerest.summary.judged.round)
    )
    assert set(page.locator(".gained summary b").all_inner_texts()) == after - before != set()
    assert set(page.locator(".lost summary b").all_inner_texts()) == before - after != set()

    assert f"All {len(episodes)} episodes" in page.inner_text("#sampled")
    page.fill("#search", "ONERROR")
    page.select_option("[name=stage]", "attempt")
    assert page.inner_text("#matches").endswith(f" {len(rerest.rows('episodes', stage='attempt', outcome='wrong'))}")
    page.click("#tasks summary")
    attempt = page.locator("#tasks .match").first
    assert attempt.locator("> .reply pre").text_content().startswith(HOSTILE)
    assert attempt.locator("> .feedback pre").inner_text().startswith("Expected")
    assert [head.split("/")[1] for head in attempt.locator("> .episode > .head").all_inner_texts()] == [
        "draft",
        "repair",
    ]
    assert not page.locator("img").count()


def test_sketches_and_labels_stay_text_and_a_folders_own_code_runs_only_when_trusted(visit, tiny, tmp_path):
    label = '<a href="https://example.invalid">%{x}</a>'
    (tmp_path / "mine.py").write_text(
        "from dataclasses import replace\nfrom reasonray.methods.rest import *\n"
        f"async def tagged(group): return [replace(e, label={label!r}) for e in await attempt(group)]\n"
        "class Tagged(Rest):\n    async def round(self, r): await r.explore('attempt', tagged)\n"
    )
    own = {"env": f"{Path(__file__).with_name('drawing.py')}:Drawn", "method": f"{tmp_path}/mine.py:Tagged"}
    run = LocalRun(a_job(tiny, tmp_path, 4, 2, rounds=1, **own)).go()
    untrusted = embedded(Path(report.write_report(str(run.folder))).read_text(), "TASKS")
    assert not any(episode["boxes"] for family in untrusted for episode in family)
    page = visit(run.folder, trusted=True)
    assert page.text_content("#strategies .legendtext") == label and not page.locator("#charts a").count()
    page.fill("#search", "It is")
    page.click("#tasks summary")
    box = page.locator("#tasks .match .sketch div").first
    assert box.inner_text().startswith("<b>It is")
    assert box.evaluate("box => ['left', 'top', 'width', 'height'].map(side => box.style[side])") == [
        "25%",
        *["50%"] * 3,
    ]


def test_old_unfinished_and_empty_runs_open(visit, tmp_path):
    folder = shutil.copytree(RELEASE_1, tmp_path / "old")
    assert drawn(visit(folder), "accuracy")["eval"]["y"] == [1, 1]
    summary = json.loads((folder / "summary.json").read_text())
    summary |= {"finished": False, "best_round": 0, "rounds": summary["rounds"][:1]}
    (folder / "summary.json").write_text(json.dumps(summary))
    shutil.rmtree(folder / "stages/round-001")
    page = visit(folder)
    assert (
        page.inner_text("#state") == "unfinished, 0 of 1 rounds done"
        and "1 attempt" in drawn(page, "outcomes")["wrong"]["x"]
    )
    for name in ("summary.json", "episodes", "examples", "stages"):
        Store(str(folder)).delete(name)
    assert "No round has finished yet" in visit(folder).inner_text(".headlines")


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
    assert set(warnings(LocalRun(a_job(tiny, tmp_path, 12, 15), script=script).go().folder)) == expected


def test_the_errors_that_stopped_a_run_are_reported(tiny, tmp_path):
    run = LocalRun(a_job(tiny, tmp_path, 2, 2, env=f"{PLUGINS}:Unruly"), script=lambda *_: "raise")
    with pytest.raises(RunError):
        run.go()
    assert warnings(run.folder) == ["Grader or"] and "own bug" in (run.folder / "report.html").read_text()


def test_asides_are_shown_but_count_in_no_accuracy(roomy, tmp_path):
    def script(prompt, adapter, rng):
        return varied(prompt, rng, 0.5)

    overrides = "evaluation.samples=2", "evaluation.temperature=1", "select.verified=true", "verifier.constrained=false"
    run = LocalRun(a_job(roomy, tmp_path, 3, 6, rounds=1), *overrides, script=script).go()
    page = Path(report.write_report(str(run.folder))).read_text()
    asides = [e for family in embedded(page, "TASKS") for e in family if e["outcome"] == "ungraded"]
    assert len(asides) == len(run.rows("episodes", role="verifier")) > 0
    assert embedded(page, "DATA")["training"].keys() == {"attempt"}


@pytest.mark.parametrize("limit", ["MOST_BYTES", "MOST_EPISODES"])
def test_a_sample_keeps_the_limit_and_whole_tasks_of_every_round(rerest, tmp_path, monkeypatch, limit):
    report.write_report(str(rerest.folder), file := tmp_path / "page.html")
    whole, stored = file.read_text(), read_rows(rerest.folder, "episodes")
    monkeypatch.setattr(report, limit, file.stat().st_size - 60_000 if limit == "MOST_BYTES" else 60)
    monkeypatch.setattr(report, "BATCH", 40)
    report.write_report(str(rerest.folder), file)
    shown = list(itertools.chain(*embedded(page := file.read_text(), "TASKS")))
    assert file.stat().st_size <= report.MOST_BYTES and len(shown) <= report.MOST_EPISODES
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


def test_the_page_fits_a_phone_and_works_by_keyboard(visit, rerest):
    page = visit(rerest.folder)
    page.set_viewport_size({"width": 320, "height": 640})
    page.reload()
    page.focus("#search")
    for key in ["Tab"] * 5 + ["Enter"]:  # past the four filters, to the first task
        page.keyboard.press(key)
    page.locator("#tasks details[open] .episode").first.wait_for()
    page.press("#more", "Enter")
    assert page.evaluate("document.activeElement === document.querySelectorAll('#tasks summary')[25]")
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    page.locator("#tasks details:last-child .episode").first.wait_for()
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    assert "Be brief." in page.inner_text("#settings") and str(rerest.folder.parent) not in page.inner_text("#settings")


def test_no_two_bars_of_a_chart_share_a_colour(visit, rerest):
    charts = visit(rerest.folder).evaluate("[...document.querySelectorAll('.js-plotly-plot')].map(plot => plot.data)")
    colours = [[trace["marker"]["color"] for trace in traces if trace.get("type") == "bar"] for traces in charts]
    assert max(map(len, colours)) > 5 and all(len(set(each)) == len(each) for each in colours)
