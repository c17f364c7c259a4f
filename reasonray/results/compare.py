"""`compare`: runs side by side, on the same eval tasks."""

import re
from dataclasses import asdict
from itertools import combinations
from statistics import fmean
from typing import Any

from reasonray.config.keys import meaning
from reasonray.core.errors import UserError, suggest
from reasonray.core.records import VALIDATION_KEY, digest, eval_key
from reasonray.driver.prepare import UNSPLIT
from reasonray.driver.task_sets import TRAIN_KEY, WARM_START_KEY
from reasonray.evaluation.summary import Accuracy, RoundSummary
from reasonray.results.folder import RunFolder, short
from reasonray.results.paired import Metric, between, gain
from reasonray.results.query import Row

Runs = list[RunFolder]  # of one job, with different seeds
# Keys in which the runs of one job may differ. Those that name files go by their fingerprints.
_UNCOUNTED = re.compile(
    r"(seed|output|tasks|warm_start.tasks|(roles.[^.]+.)?(model|revision|engine(?!.context))|(env|method).name"
    r"|gpus|pip|trackers|limits|env_workers|train.(\w*workers|accelerator|fsdp|micro\w+|checkpoint\w+))(\.|$)"
)


def compare(locations: list[str], number: int | None = None, only: str | None = None) -> Row:
    """`number` is the round to judge each run by, and `only` the one eval set to use."""
    runs = [RunFolder(location) for location in locations]
    sets = _shared_sets(runs, only)
    groups = _pool(runs)
    metric: Metric = "reward" if any(run.summary.graded for run in runs) else "accuracy"
    first = _settings(runs[0])
    described = []
    for name, group in groups.items():
        if number is None:
            _check_level(group)
        own = _settings(group[0])
        judged = [run.round(number) for run in group]
        reached = min(len(run.summary.rounds) for run in group)
        rounds = [[run.round(n) for run in group] for n in range(reached)]
        entry = {
            "name": name,
            "runs": [_describe(run, number) for run in group],
            "differs": {key: own.get(key) for key in first | own if own.get(key) != first.get(key)},
            "rounds": [{"round": n} | _point(group, results, sets) for n, results in enumerate(rounds)],
            "judged": _point(group, judged, sets),
            "gain": _gains(group, judged, rounds[0], sets, metric),
            "base": None,
            "gain_over_base": None,
        }
        bases = [run.summary.base for run in group if run.summary.base]
        if len(bases) == len(group):
            entry["base"] = _point(group, bases, sets)
            entry["gain_over_base"] = _gains(group, judged, bases, sets, metric)
        described.append(entry)
    differences = []
    for each in sets:
        for theirs, ours in combinations(groups, 2):
            found = between(groups[ours], groups[theirs], number, each, metric)
            differences.append({"set": each, "name": ours, "against": theirs} | asdict(found))
    return {"sets": sets, "metric": metric, "groups": described, "differences": differences}


def _shared_sets(runs: Runs, only: str | None) -> list[str]:
    names = [only] if only else list(dict.fromkeys(name for run in runs for name in run.job.tasks.eval))
    if not names:
        raise UserError("these runs have no tasks.eval, so there is nothing to compare them on")
    for name in names:
        for run in runs:
            if eval_key(name) not in run.fingerprints:
                hint = suggest(name, run.job.tasks.eval) if only else "--set names one that all runs have"
                raise UserError(f"{run.store.uri} has no eval set '{name}'; {hint}")
    return names


def _settings(run: RunFolder) -> dict[str, Any]:
    """What the runs of one job have in common, whatever their seeds."""
    job = run.job
    prints = dict(run.fingerprints)
    if job.architecture is not None:  # a new model's weights come from the seed, and so may its tokenizer's tasks
        del prints["model"]
        prints.pop("the tokenizer of model", None)
    sources = {TRAIN_KEY: job.tasks.train, VALIDATION_KEY: job.tasks.validation}
    sources |= {eval_key(name): source for name, source in job.tasks.eval.items()}
    parts = {key: source for key, source in sources.items() if source and source.part}
    if UNSPLIT in prints:  # the seed chose these, of the tasks that this fingerprint stands for
        by_seed = [TRAIN_KEY, WARM_START_KEY, *parts, *([] if job.tasks.validation else [VALIDATION_KEY])]
        prints = {key: value for key, value in prints.items() if key.removeprefix("the files of ") not in by_seed}
    limits = {f"{key}.limit": source.limit for key, source in parts.items()}
    values = meaning(job.model_dump(mode="json"))
    return {key: value for key, value in values.items() if not _UNCOUNTED.match(key)} | prints | limits


def _pool(runs: Runs) -> dict[str, Runs]:
    pools: dict[str, Runs] = {}
    for run in runs:
        pool = pools.setdefault(digest(_settings(run)), [])
        if twin := next((other for other in pool if other.job.seed == run.job.seed), None):
            raise UserError(f"{twin.store.uri} and {run.store.uri} have the same job and seed; leave one out")
        pool.append(run)
    # The shortest names that tell them apart.
    choices = [(short(run.job.method.name), run.store.name, run.store.uri) for run, *_ in pools.values()]
    names = next(names for names in zip(*choices, strict=True) if len(set(names)) == len(pools))
    return dict(zip(names, pools.values(), strict=True))


def _check_level(group: Runs) -> None:
    """A seed that is still behind the others would be averaged in with the best of fewer rounds."""
    furthest = max(len(run.summary.rounds) for run in group)
    for run in group:
        if not run.summary.finished and 0 < (done := len(run.summary.rounds)) < furthest:
            raise UserError(
                f"{run.store.uri} is unfinished, and behind the other seeds of its job; "
                f"leave it out, or judge all at --round {done - 1}"
            )


def _describe(run: RunFolder, number: int | None) -> Row:
    return {
        "run": run.store.name,
        "seed": run.job.seed,
        "round": run.round(number).round,
        "finished": run.summary.finished,
        "helped": run.summary.helped,
    }


def _gains(
    group: Runs, after: list[RoundSummary], before: list[RoundSummary], sets: list[str], metric: Metric
) -> dict[str, Row]:
    return {name: asdict(gain(group, after, before, name, metric)) for name in sets}


def _point(group: Runs, results: list[RoundSummary], sets: list[str]) -> Row:
    """Scores and cost, as means over the seeds. `results` has one for each run."""
    costs = [run.cost(-1 if r.before_warm_start else r.round) for run, r in zip(group, results, strict=True)]
    found = {}
    for name in sets:
        scores = [result.eval[name] for result in results]
        seeds = [score.accuracy for score in scores]
        found[name] = vars(Accuracy.of(fmean(seeds), scores[0].n))
        found[name] |= {"seeds": seeds, "reward": fmean(score.reward for score in scores)}
    return {key: fmean(cost[key] for cost in costs) for key in costs[0]} | {"eval": found}
