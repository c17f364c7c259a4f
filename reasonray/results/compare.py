"""`compare`: runs side by side, on the same eval tasks."""

import re
from dataclasses import asdict
from itertools import combinations
from statistics import fmean
from typing import Any

from reasonray.config.keys import meaning
from reasonray.errors import UserError, suggest
from reasonray.evaluation.summary import Accuracy
from reasonray.records import digest, eval_key
from reasonray.results.folder import RunFolder, short
from reasonray.results.paired import difference, gain, scores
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
    sets, groups = _shared_sets(runs, only), _pool(runs)
    first, described = _settings(runs[0]), []
    for name, group in groups.items():
        own, reached = _settings(group[0]), min(len(run.summary.rounds) for run in group)
        if number is None:
            _check_level(group)
        described.append(
            {
                "name": name,
                "runs": [_describe(run, number) for run in group],
                "differs": {key: own.get(key) for key in first | own if own.get(key) != first.get(key)},
                "rounds": [{"round": n} | _point(group, n, sets) for n in range(reached)],
                "judged": _point(group, number, sets),
                "gain": {each: asdict(gain(group, number, each)) for each in sets},
            }
        )
    found = {(name, each): scores(group, number, each) for name, group in groups.items() for each in sets}
    differences = [
        {"set": each, "name": ours, "against": theirs} | asdict(difference(found[ours, each], found[theirs, each]))
        for each in sets
        for theirs, ours in combinations(groups, 2)
    ]
    return {"sets": sets, "groups": described, "differences": differences}


def _shared_sets(runs: Runs, only: str | None) -> list[str]:
    names = [only] if only else list(dict.fromkeys(name for run in runs for name in run.job.tasks.eval))
    if not names:
        raise UserError("these runs have no tasks.eval, so there is nothing to compare them on")
    for name in names:
        key = eval_key(name)
        for run in runs:
            if key not in run.fingerprints:
                hint = suggest(name, run.job.tasks.eval) if only else "--set names one that all runs have"
                raise UserError(f"{run.store.uri} has no eval set '{name}'; {hint}")
            if run.fingerprints[key] != runs[0].fingerprints[key]:
                raise UserError(
                    f"the eval set '{name}' holds different tasks in {runs[0].store.uri} and {run.store.uri}. "
                    "To score both on one set: reasonray eval RUN --tasks FILE output=DIR, and compare those folders"
                )
    return names


def _settings(run: RunFolder) -> dict[str, Any]:
    values, prints = meaning(run.job.model_dump(mode="json")), dict(run.fingerprints)
    if run.job.architecture is not None:  # a new model's weights come from the seed
        del prints["model"]
    return {key: value for key, value in values.items() if not _UNCOUNTED.match(key)} | prints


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
    judged = run.round(number).round
    return {"run": run.store.name, "seed": run.job.seed, "round": judged, "finished": run.summary.finished}


def _point(group: Runs, number: int | None, sets: list[str]) -> Row:
    """Accuracy and cost after a round, as means over the seeds."""
    costs, results = [run.cost(run.round(number).round) for run in group], {}
    for name in sets:
        seeds, n = [run.round(number).eval[name].accuracy for run in group], group[0].round().eval[name].n
        results[name] = vars(Accuracy.of(fmean(seeds), n)) | {"seeds": seeds}
    return {key: fmean(cost[key] for cost in costs) for key in costs[0]} | {"eval": results}
