"""`report`: a run as one HTML file. This gathers the figures, and `report.js` draws them."""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from statistics import fmean

from jinja2.utils import htmlsafe_json_dumps
from plotly.offline import get_plotlyjs

from reasonray.config import plugins
from reasonray.config.locations import split_plugin
from reasonray.core.errors import UserError, first_line
from reasonray.core.records import Outcome
from reasonray.driver.display import Display
from reasonray.envs.base import Extended
from reasonray.evaluation import verdict
from reasonray.evaluation.gains import episodes_folder, measure
from reasonray.models.reasoning import final_answer
from reasonray.results import trends
from reasonray.results.folder import RunFolder
from reasonray.results.query import Row, query, whole
from reasonray.results.settings import settings
from reasonray.results.text import render
from reasonray.store.files import Store
from reasonray.store.identity import REPORT_FILE

log = logging.getLogger(__name__)

MOST_BYTES = 9_500_000
MOST_EPISODES, MOST_OF_A_TASK, MOST_CHARACTERS = 3000, 64, 4000  # in the browser; characters of each text
MOST_CHANGED = 50  # tasks shown of those gained, and of those lost
LOSS_POINTS = 200  # for each role and round
BATCH = 250  # episodes read at once


def write_report(location: str, output: Path | None = None, *, trusted: bool = False) -> str:
    """Returns where it lies. Unless the run is `trusted`, no Python file that it names is loaded."""
    if output and output.suffix not in (".html", ".htm"):
        raise UserError(f"--output: {output} should end in .html")
    run = RunFolder(location)
    page = _page(run, trusted).encode(errors="replace")
    if not output:
        run.store.write(REPORT_FILE, page)
        return run.store.location(REPORT_FILE)
    try:
        output.write_bytes(page)
    except OSError as error:
        raise UserError(f"--output: {output}: {error.strerror}") from None
    return str(output)


def leave_report(store: Store, display: Display) -> None:
    """At the end of a run, which does not fail for it."""
    try:
        display.note(f"The report: {write_report(store.uri, trusted=True)}")
    except Exception as error:  # the run's own work is done and saved
        log.exception("writing the report failed")
        display.note(f"The report was not written: {first_line(error)}. To try again: reasonray report {store.uri}")


def _page(run: RunFolder, trusted: bool) -> str:
    summary = run.summary
    counts = list(query(run, render("counts.sql")))
    trained = len(summary.results) > 1
    changes = [_change(run, name) for name in (summary.start.eval if trained else ())]
    data = {
        "places": ["base" if result.before_warm_start else str(result.round) for result in summary.results],
        "scores": [{name: score.model_dump() for name, score in r.scores.items()} for r in summary.results],
        "graded": summary.graded,
        "gained": [change["gain"].gained[:MOST_CHANGED] for change in changes],
        "chosen_by": summary.chosen_by,
        "training": trends.training_accuracy(summary),
        "counts": counts,
        "sources": list(query(run, render("sources.sql"))),
        "times": [{"round": s.round, "stage": s.reported_name, "seconds": s.tally.seconds} for s in run.stages],
        "losses": _losses(run),
        "assisted": sorted({stage.reported_name for stage in run.stages if stage.assisted}),
    }
    values = {
        "run": run,
        "choice": verdict.choice(summary) if trained else "",
        "changes": changes,
        "warnings": list(trends.warnings(summary)),
        "settings": settings(run.job),
        "data": data,
        "plotly": get_plotlyjs(),
        "most": {"characters": MOST_CHARACTERS, "task": MOST_OF_A_TASK},
    }
    room = MOST_BYTES - len(render("report.html", **values, tasks=[], changed=[]).encode(errors="replace"))
    sketch = _sketch(run, trusted)
    changed = [_fill(run, change["found"], room // 4 // len(changes), sketch) for change in changes]
    found = query(run, render("sample.sql"), most=MOST_EPISODES, of_a_task=MOST_OF_A_TASK)
    tasks = _fill(run, found, room - len(htmlsafe_json_dumps(changed)), sketch)
    return render("report.html", **values, tasks=tasks, changed=changed)


def _change(run: RunFolder, name: str) -> Row:
    """An eval set since the start, with episodes of the tasks that were gained or lost."""
    summary = run.summary
    gain = measure(run.store, summary, name)
    gained, lost = gain.gained[:MOST_CHANGED], gain.lost[:MOST_CHANGED]
    # In turn, so that both kinds are left if room runs out.
    tasks = [task for _, task in sorted([*enumerate(gained), *enumerate(lost)])]
    later = run.files(episodes_folder(gain.after, name))
    files = [*run.files(episodes_folder(gain.before, name)), *later]
    found = query(run, render("changed.sql"), files, tasks=tasks, gained=gained, later=later)
    warmed = summary.base and summary.judged.round
    return {
        "gain": gain,
        "since_warm_start": measure(run.store, summary, name, since=summary.rounds[0]) if warmed else None,
        "account": verdict.account(gain),
        "found": list(found),
    }


def _fill(run: RunFolder, found: Iterable[Row], room: int, sketch: Callable[[Row], list]) -> list[list[Row]]:
    """The episodes of each `family` that was found, whole families only, until they fill so many bytes."""
    waiting, kept = [list(rows) for _, rows in groupby(found, itemgetter("family"))], []
    while waiting:
        batch: list[list[Row]] = []
        while waiting and sum(map(len, batch)) < BATCH:
            batch.append(waiting.pop(0))
        read = {row["episode_id"]: row for row in whole(run, [row for rows in batch for row in rows], MOST_CHARACTERS)}
        for rows in batch:
            family = [episode | {"boxes": sketch(episode)} for episode in (read[row["episode_id"]] for row in rows)]
            if (size := len(htmlsafe_json_dumps(family)) + 2) <= room:
                kept.append(family)
                room -= size
            elif kept:
                waiting = []
    return kept


def _sketch(run: RunFolder, trusted: bool) -> Callable[[Row], list]:
    """An environment that is missing here, or that fails on a reply, draws nothing."""
    draw, name = Extended.sketch, run.job.env.name
    with suppress(ImportError, UserError):
        if trusted or not split_plugin(name)[0]:
            env = plugins.find("env", name)
            draw = env.sketch if isinstance(env, type) and issubclass(env, Extended) else draw

    def boxes(episode: Row) -> list:
        with suppress(Exception):
            if episode["outcome"] != Outcome.UNGRADED:
                drawn = draw(final_answer(episode["turns"][-1]["text"]) or "")
                return [[str(label), *(round(float(edge), 4) for edge in edges)] for label, *edges in drawn]
        return []

    return boxes


def _losses(run: RunFolder) -> list[Row]:
    """Each point is the mean of `width` steps."""
    steps: dict[tuple[str, int], list[float]] = {}
    for stage in run.stages:
        if stage.training:
            steps.setdefault((stage.series or stage.role or stage.name, stage.round), []).extend(stage.training.losses)
    curves = []
    for (name, number), losses in steps.items():
        width = len(losses) // LOSS_POINTS + 1
        points = [round(fmean(losses[start : start + width]), 5) for start in range(0, len(losses), width)]
        curves.append({"name": name, "round": number, "steps": len(losses), "width": width, "points": points})
    return curves
