"""The report in a real browser."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest

from reasonray.results import report
from reasonray.store.files import Store
from tests.results.runs import HOSTILE, RELEASE_1, a_job, embedded
from tests.support.scripted_runs import ScriptedRun, read_rows

# A page that is opened from a file has no need of the network.
QUIET = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]


pytestmark = pytest.mark.xdist_group("browser")
LABEL = '<a href="https://example.invalid">%{x}</a>'


@pytest.fixture(scope="module")
def sketched(tiny, tmp_path_factory):
    """A run whose environment draws, and whose method gives every episode a hostile label."""
    folder = tmp_path_factory.mktemp("sketched")
    (folder / "mine.py").write_text(
        "from dataclasses import replace\nfrom reasonray.methods.rest import *\n"
        f"async def tagged(group): return [replace(e, label={LABEL!r}) for e in await attempt(group)]\n"
        "class Tagged(Rest):\n    async def round(self, r): await r.explore('attempt', tagged)\n"
    )
    plugins = {"env": f"{Path(__file__).with_name('drawing.py')}:Drawn", "method": f"{folder}/mine.py:Tagged"}
    return ScriptedRun(a_job(tiny, folder, 4, 2, rounds=1, **plugins)).go()


@pytest.fixture(scope="module")
def browser(rerest, sketched):
    """The runs are made first, since Playwright's event loop would be in the way of their own."""
    programs = [name for name in ("chromium", "chromium-browser", "google-chrome") if shutil.which(name)]
    if not programs:
        pytest.skip("there is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which(programs[0]), args=QUIET)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a run's report. Afterwards it must have asked for nothing, and had no error or dialog."""
    trouble = []
    context = browser.new_context()

    def open_report(folder, **options):
        file = tmp_path / "page.html"
        report.write_report(str(folder), file, **options)
        page = context.new_page()
        page.on("request", lambda request: request.url == file.as_uri() or trouble.append(request.url))
        page.on("console", lambda message: message.type != "error" or trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.goto(file.as_uri())
        return page

    yield open_report
    context.close()
    assert not trouble


def drawn(page, chart):
    assert page.locator(f"#{chart} .main-svg .trace").count()
    return {trace["name"]: trace for trace in page.evaluate(f"document.getElementById('{chart}').data")}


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


def test_sketches_and_labels_stay_text_and_a_folders_own_code_runs_only_when_trusted(visit, sketched):
    untrusted = embedded(Path(report.write_report(str(sketched.folder))).read_text(), "TASKS")
    assert not any(episode["boxes"] for family in untrusted for episode in family)
    page = visit(sketched.folder, trusted=True)
    assert page.text_content("#strategies .legendtext") == LABEL and not page.locator("#charts a").count()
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
