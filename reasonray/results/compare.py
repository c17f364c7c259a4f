"""`compare`: runs side by side, on the same eval tasks."""

import re
from dataclasses import asdict
from itertools import combinations
from statistics import fmean
from typing import Any

from reasonray.config.keys import meaning
from reasonray.config.task_sources import TRAIN_KEY, WARM_START_KEY, named_envs, own_settings, task_sources
from reasonray.core.errors import UserError, suggest
from reasonray.core.records import VALIDATION_KEY, digest, eval_key
from reasonray.driver.prepare import UNSPLIT
from reasonray.evaluation.summary import VALIDATION, Accuracy, RoundSummary, Score
from reasonray.results.comparison import Comparison
from reasonray.results.folder import RunFolder, short
from reasonray.results.paired import Metric, between, gain
from reasonray.results.query import Row

Runs = list[RunFolder]  # of one job, with different seeds
# Keys in which the runs of one job may differ.
_IGNORED_KEYS = re.compile(
    r"""
    (
        seed | output
        # These name files, and go by their fingerprints.
        | tasks | warm_start.tasks | (roles.[^.]+.)?(model|revision) | (env|method).name
        # These say where and how fast the job runs. Of an engine's settings, only its context changes results.
        | (roles.[^.]+.)?engine(?!.context)
        | gpus | pip | trackers | limits | env_workers
        | train.(\w*workers|accelerator|fsdp|micro\w+|checkpoint\w+)
    )
    (\.|$)  # the key itself, or any below it
    """,
    re.VERBOSE,
)


def compare(locations: list[str], number: int | None = None, only: str | None = None) -> Comparison:
    """`number` is the round to judge each run by, and `only` the one eval set to use."""
    runs = [RunFolder(location) for location in locations]
    for run in runs:
        if run.job.generate:
            raise UserError(f"{run.store.uri} holds generated data, and no scores to compare")
    sets = _shared_sets(runs, only)
    groups = _group_by_job(runs)
    metric: Metric = "reward" if any(run.summary.graded for run in runs) else "accuracy"

    first_settings = _settings(runs[0])
    described = []
    for name, group in groups.items():
        if number in (None, -1):
            _check_none_is_behind(group)
        entry = {
            "name": name,
            "runs": [_describe_run(run, number) for run in group],
            "differs": _differing(_settings(group[0]), first_settings),
        }
        described.append(entry | _group_results(group, number, sets, metric))

    differences = []
    for set_name in sets:
        for baseline, name in combinations(groups, 2):
            difference = between(groups[name], groups[baseline], number, set_name, metric)
            differences.append({"set": set_name, "name": name, "against": baseline} | asdict(difference))
    return Comparison.model_validate({"sets": sets, "metric": metric, "groups": described, "differences": differences})


def _group_results(group: Runs, number: int | None, sets: list[str], metric: Metric) -> Row:
    """A group's scores in each round that all its runs have, and what the judged round has gained."""
    judged = [run.round(number) for run in group]
    shared_rounds = min(len(run.summary.rounds) for run in group)
    rounds = [[run.round(index) for run in group] for index in range(shared_rounds)]
    results: Row = {
        "rounds": [{"round": index} | _means(group, by_run, sets) for index, by_run in enumerate(rounds)],
        "judged": _means(group, judged, sets),
        "gain": _gains(group, judged, rounds[0], sets, metric),
        "base": None,
        "gain_over_base": None,
        "sources": _by_source(group, judged, rounds[0], metric),
    }
    bases = [run.summary.base for run in group if run.summary.base]
    if len(bases) == len(group):
        results["base"] = _means(group, bases, sets)
        results["gain_over_base"] = _gains(group, judged, bases, sets, metric)
    return results


def _shared_sets(runs: Runs, only: str | None) -> list[str]:
    """The eval sets to compare on. Refuses one that a run lacks."""
    names = [only] if only else list(dict.fromkeys(name for run in runs for name in run.job.tasks.eval))
    if not names and not any(run.summary.sources for run in runs):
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
    fingerprints = dict(run.fingerprints)
    if job.architecture is not None:  # a new model's weights come from the seed, and so may its tokenizer's tasks
        del fingerprints["model"]
        fingerprints.pop("the tokenizer of model", None)
    parts = {key: source for key, source in task_sources(job).items() if source.part}
    if UNSPLIT in fingerprints:  # the seed chose these, of the tasks that this fingerprint stands for
        by_seed = [TRAIN_KEY, WARM_START_KEY, *parts]
        if not job.tasks.validation or any(key.startswith(VALIDATION_KEY) for key in parts):
            by_seed.append(VALIDATION_KEY)
        fingerprints = {
            key: value for key, value in fingerprints.items() if key.removeprefix("the files of ") not in by_seed
        }
    limits = {f"{key}.limit": source.limit for key, source in parts.items()}
    values = meaning(job.model_dump(mode="json"))
    values = {key: value for key, value in values.items() if not _IGNORED_KEYS.match(key)}
    env_names = {f"{key}.name" for key in named_envs(job)}  # these too go by their fingerprints
    values |= {key: value for key, value in meaning(own_settings(job)).items() if key not in env_names}
    return values | fingerprints | limits


def _differing(settings: dict[str, Any], reference: dict[str, Any]) -> dict[str, Any]:
    return {key: settings.get(key) for key in reference | settings if settings.get(key) != reference.get(key)}


def _group_by_job(runs: Runs) -> dict[str, Runs]:
    """The runs of each job, under the shortest kind of name that tells the jobs apart."""
    groups: dict[str, Runs] = {}
    for run in runs:
        group = groups.setdefault(digest(_settings(run)), [])
        for other in group:
            if other.job.seed == run.job.seed:
                raise UserError(f"{other.store.uri} and {run.store.uri} have the same job and seed; leave one out")
        group.append(run)

    first_runs = [group[0] for group in groups.values()]
    by_method = [short(run.job.method.name) for run in first_runs]
    by_folder = [run.store.name for run in first_runs]
    by_uri = [run.store.uri for run in first_runs]
    names = next(names for names in (by_method, by_folder, by_uri) if len(set(names)) == len(groups))
    return dict(zip(names, groups.values(), strict=True))


def _check_none_is_behind(group: Runs) -> None:
    """A seed that is still behind the others would be averaged in with the best of fewer rounds."""
    furthest = max(len(run.summary.rounds) for run in group)
    for run in group:
        done = len(run.summary.rounds)
        if not run.summary.finished and 0 < done < furthest:
            raise UserError(
                f"{run.store.uri} is unfinished, and behind the other seeds of its job; "
                f"leave it out, or judge all at --round {done - 1}"
            )


def _describe_run(run: RunFolder, number: int | None) -> Row:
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


def _by_source(group: Runs, judged: list[RoundSummary], first: list[RoundSummary], metric: Metric) -> dict[str, Row]:
    """The sources that every run of the group has among its validation tasks."""
    sources = [source for source in group[0].summary.sources if all(source in run.summary.sources for run in group)]
    return {
        source: {
            "before": _pooled([result.score_of(VALIDATION, source) for result in first]),
            "judged": _pooled([result.score_of(VALIDATION, source) for result in judged]),
            "gain": asdict(gain(group, judged, first, VALIDATION, metric, source)),
        }
        for source in sources
    }


def _means(group: Runs, results: list[RoundSummary], sets: list[str]) -> Row:
    """Cost and scores, as means over the seeds. `results` has one for each run."""
    costs = []
    for run, result in zip(group, results, strict=True):
        last_round = -1 if result.before_warm_start else result.round  # the base model has cost nothing
        costs.append(run.cost(last_round))
    mean_cost = {key: fmean(cost[key] for cost in costs) for key in costs[0]}

    return mean_cost | {"eval": {name: _pooled([result.eval[name] for result in results]) for name in sets}}


def _pooled(scores: list[Score]) -> Row:
    accuracies = [score.accuracy for score in scores]
    return {
        **vars(Accuracy.of(fmean(accuracies), scores[0].n)),
        "seeds": accuracies,
        "has_accuracy": all(score.has_accuracy for score in scores),
        "reward": fmean(score.reward for score in scores),
    }
