"""`report`: a run as one HTML file. This gathers the figures, and the page's scripts draw them."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from statistics import fmean

from jinja2.utils import htmlsafe_json_dumps
from plotly.offline import get_plotlyjs

from reasonray.config import plugins
from reasonray.config.locations import split_plugin
from reasonray.config.task_sources import for_source, task_sources
from reasonray.core.errors import UserError, first_line
from reasonray.core.records import Outcome
from reasonray.driver.display import Display
from reasonray.envs.base import Box, Extended
from reasonray.evaluation import verdict
from reasonray.evaluation.gains import Gain, episodes_folder, measure, measure_sources
from reasonray.evaluation.summary import RoundSummary
from reasonray.models.reasoning import final_answer
from reasonray.results import trends
from reasonray.results.folder import RunFolder
from reasonray.results.query import Row, query, with_texts
from reasonray.results.settings import settings
from reasonray.results.text import render
from reasonray.store.files import Store
from reasonray.store.identity import REPORT_FILE

log = logging.getLogger(__name__)

MAX_BYTES = 9_500_000
MAX_EPISODES = 3000  # in the page's episode browser
MAX_EPISODES_PER_TASK = 64
MAX_CHARACTERS = 4000  # of each text
MAX_CHANGED = 50  # tasks shown of those gained, and of those lost
CURVE_POINTS = 200
BATCH = 250  # episodes read at once

Family = list[Row]  # the episodes of one task that the page shows together
Sketcher = Callable[[Row], list]  # the boxes that an episode's answer draws, each a label and four edges


@dataclass(frozen=True)
class Change:
    """How an eval set has changed since the start."""

    gain: Gain
    since_warm_start: Gain | None
    account: list[str]
    episodes: list[Row]  # one from before and one from after, for tasks that were gained or lost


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
    has_trained = len(summary.results) > 1
    changes = [_change(run, name) for name in summary.start.eval] if has_trained else []
    values = {
        "run": run,
        "choice": verdict.choice(summary) if has_trained else "",
        "changes": changes,
        "source_gains": measure_sources(run.store, summary) if has_trained else [],
        "teacher_notes": {
            name: verdict.against_teacher(summary, run.store, name) if has_trained else ""
            for name in summary.side_by_side
        },
        "warnings": list(trends.warnings(summary)),
        "settings": settings(run.job),
        "data": _chart_data(run, counts, changes),
        "plotly": get_plotlyjs(),
        "max_characters": MAX_CHARACTERS,
        "max_episodes_per_task": MAX_EPISODES_PER_TASK,
    }

    # Episodes fill the bytes that the rest of the page leaves. Those of changed tasks get up to a quarter of them.
    without_episodes = render("report.html", **values, tasks=[], changed=[])
    room = MAX_BYTES - len(without_episodes.encode(errors="replace"))
    sketcher = _sketcher(run, trusted)
    changed = [_families_that_fit(run, change.episodes, room // 4 // len(changes), sketcher) for change in changes]
    room -= len(htmlsafe_json_dumps(changed))
    sample = query(run, render("sample.sql"), max_episodes=MAX_EPISODES, max_per_task=MAX_EPISODES_PER_TASK)
    tasks = _families_that_fit(run, sample, room, sketcher)
    return render("report.html", **values, tasks=tasks, changed=changed)


def _chart_data(run: RunFolder, counts: list[Row], changes: list[Change]) -> Row:
    """What the page's scripts know as `DATA`."""
    summary = run.summary
    return {
        "places": ["base" if result.before_warm_start else str(result.round) for result in summary.results],
        "scores": [_scores(result) for result in summary.results],
        "graded": summary.graded,
        "gained": [change.gain.gained[:MAX_CHANGED] for change in changes],
        "chosen_by": summary.chosen_by,
        "training": trends.training_accuracy(summary),
        "counts": counts,
        "sources": list(query(run, render("sources.sql"))),
        "times": [
            {"round": stage.round, "stage": stage.reported_name, "seconds": stage.tally.seconds} for stage in run.stages
        ],
        "losses": _losses(run),
        "steps": _steps(run),
        "assisted": sorted({stage.reported_name for stage in run.stages if stage.assisted}),
    }


def _scores(result: RoundSummary) -> Row:
    return {name: score.model_dump() | {"has_accuracy": score.has_accuracy} for name, score in result.scores.items()}


def _change(run: RunFolder, name: str) -> Change:
    summary = run.summary
    gain = measure(run.store, summary, name)
    since_warm_start = None
    if summary.base and summary.judged.round:
        since_warm_start = measure(run.store, summary, name, since=summary.rounds[0])

    gained = gain.gained[:MAX_CHANGED]
    lost = gain.lost[:MAX_CHANGED]
    # In turn, so that both kinds are left if room runs out.
    tasks = [task for _, task in sorted([*enumerate(gained), *enumerate(lost)])]
    earlier = run.files(episodes_folder(summary, gain.before, name))
    later = run.files(episodes_folder(summary, gain.after, name))
    episodes = query(run, render("changed.sql"), earlier + later, tasks=tasks, gained=gained, later=later)
    return Change(gain, since_warm_start, verdict.account(summary, gain), list(episodes))


def _families_that_fit(run: RunFolder, found: Iterable[Row], room: int, sketcher: Sketcher) -> list[Family]:
    """The families that a query found, with their texts, until they fill `room` bytes. None is cut short."""
    kept: list[Family] = []
    for batch in _batches(found):
        episodes = with_texts(run, [row for rows in batch for row in rows], MAX_CHARACTERS)
        by_id = {episode["episode_id"]: episode | {"boxes": sketcher(episode)} for episode in episodes}
        is_full = False
        for rows in batch:
            family = [by_id[row["episode_id"]] for row in rows]
            size = len(htmlsafe_json_dumps(family)) + len(", ")
            if size <= room:
                kept.append(family)
                room -= size
            elif kept:
                is_full = True  # a smaller family of this batch may still fit, but no more are read
        if is_full:
            break
    return kept


def _batches(found: Iterable[Row]) -> Iterator[list[Family]]:
    """Rows by their `family`, in batches of about `BATCH` rows."""
    families = [list(rows) for _, rows in groupby(found, itemgetter("family"))]
    batch: list[Family] = []
    for family in families:
        batch.append(family)
        if sum(map(len, batch)) >= BATCH:
            yield batch
            batch = []
    if batch:
        yield batch


def _sketcher(run: RunFolder, trusted: bool) -> Sketcher:
    """An environment that is missing here, or that fails on a reply, draws nothing."""
    sketches = {key: _sketch_of(for_source(run.job, key).env.name, trusted) for key in task_sources(run.job)}
    job_sketch = _sketch_of(run.job.env.name, trusted)  # for episodes that do not name a source

    def boxes(episode: Row) -> list:
        if episode["outcome"] == Outcome.UNGRADED:
            return []
        with suppress(Exception):
            sketch = sketches.get(episode["source"], job_sketch)
            answer = final_answer(episode["turns"][-1]["text"]) or ""
            return [[str(label), *(round(float(edge), 4) for edge in edges)] for label, *edges in sketch(answer)]
        return []

    return boxes


def _sketch_of(name: str, trusted: bool) -> Callable[[str], list[Box]]:
    file, _ = split_plugin(name)
    if trusted or not file:
        with suppress(ImportError, UserError):
            env = plugins.find("env", name)
            if isinstance(env, type) and issubclass(env, Extended):
                return env.sketch
    return Extended.sketch


def _steps(run: RunFolder) -> list[Row]:
    """A curve for each figure of a series. Each of its points is the mean of some steps, and stands at their last."""
    steps = [step for result in run.summary.rounds for step in result.steps]
    width = len(steps) // CURVE_POINTS + 1
    curves: dict[str, Row] = {}
    for start in range(0, len(steps), width):
        stretch = steps[start : start + width]
        for name in dict.fromkeys(name for step in stretch for name in step.figures):
            curve = curves.setdefault(name, {"name": name, "x": [], "y": []})
            curve["x"].append(stretch[-1].step)
            curve["y"].append(fmean(step.figures[name] for step in stretch if name in step.figures))
    return list(curves.values())


def _losses(run: RunFolder) -> list[Row]:
    """A curve for each role or series in each round. Each of its points is the mean of `width` steps."""
    steps: dict[tuple[str, int], list[float]] = {}
    for stage in run.stages:
        if stage.training:
            name = stage.series or stage.role or stage.name
            steps.setdefault((name, stage.round), []).extend(stage.training.losses)
    curves = []
    for (name, number), losses in steps.items():
        width = len(losses) // CURVE_POINTS + 1
        points = [round(fmean(losses[start : start + width]), 5) for start in range(0, len(losses), width)]
        curves.append({"name": name, "round": number, "steps": len(losses), "width": width, "points": points})
    return curves
