"""`status`: where a run is, from its folder alone."""

import time

from reasonray.driver.display import duration, inert
from reasonray.evaluation.summary import VALIDATION, Score, Side, Summary
from reasonray.results.folder import RunFolder
from reasonray.store.claim import Position, live_driver, read_status
from reasonray.store.files import Store
from reasonray.store.manifests import Stage, round_name


def describe(run: str) -> str:
    folder = RunFolder(run)
    store, job, live = folder.store, folder.job, live_driver(folder.store)
    status = live or read_status(store)
    summary = folder.summary  # read after the wait for a beat, in which the run may have ended
    if live:
        state = f"running on {live.host}"
    elif summary.finished:
        state = "finished"
    elif summary.generation and summary.generation.stopped_by:
        state = f"stopped at {summary.generation.stopped_by}"
    else:
        since = f" {duration(max(0, time.time() - status.time))} ago" if status else ""
        state = f"{'its driver died' if status and status.running else 'stopped'}{since}; the same command resumes it"
    rows = {"State": state, "Rounds": f"{max(0, len(summary.rounds) - 1)} of {job.last_round} done"}
    if job.generate:
        del rows["Rounds"]
        rows["Data"] = " ".join(summary.generation.account()) if summary.generation else "none yet"
    if status and status.position.stage and state != "finished":
        rows["Stage"] = f"{status.position.stage}: {status.position.progress or 'starting'}"
    if live:
        rows["Waiting"] = live.position.waiting
        rows["Time left"] = _time_left(store, summary, live.position, job.last_round)
    for name in summary.start.scores if summary.rounds else ():
        label = "training" if name == VALIDATION and summary.chosen_by == "training" else name
        rows[label] = _scores(summary, name)
    teacher = [f"{_score(sides.teacher, summary.graded)} on {name}" for name, sides in summary.side_by_side.items()]
    rows["Teacher"] = ", ".join(teacher)
    if summary.helped is not None:
        rows["Best"] = f"round {summary.best_round}" if summary.helped else "the start; training did not help"
    return inert("\n".join(f"{name:<10} {text}" for name, text in rows.items() if text))


def _scores(summary: Summary, name: str) -> str:
    texts = []
    for result in summary.results:
        text = _score(result.scores[name], summary.graded)
        if result.before_warm_start:
            text += f" {result.when}"
        texts.append(text)
    return ", ".join(texts)


def _score(score: Score | Side, graded: bool) -> str:
    if not score.has_accuracy:
        return f"reward {score.reward:.3f}"
    return f"{score.accuracy:.1%} (reward {score.reward:.3f})" if graded else f"{score.accuracy:.1%}"


def _time_left(store: Store, summary: Summary, position: Position, rounds: int) -> str:
    parts = [] if position.seconds_left is None else [f"{duration(position.seconds_left)} in this stage"]
    if len(summary.rounds) > 1:  # round 0 says little about the others
        folder = f"stages/{round_name(len(summary.rounds))}"
        sealed = [Stage.model_validate_json(store.read(f"{folder}/{name}")) for name in store.names(folder)]
        spent = position.seconds + sum(stage.tally.seconds for stage in sealed)
        left = (rounds + 1 - len(summary.rounds)) * summary.rounds[-1].seconds - spent
        parts.append(f"about {duration(max(left, position.seconds_left or 0))} in all")
    return "; ".join(parts) or "not known yet"
