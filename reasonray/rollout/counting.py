"""A chunk's counts, from its groups and the episodes that they played."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from statistics import fmean

from reasonray.core.records import Episode, Example, Outcome
from reasonray.core.tally import Mean, Part, StepCounts, Tally
from reasonray.rollout.group import Group

REPLY_SHOWN = 200  # characters of a failed reply that the user is shown
FEEDBACK_SHOWN = 2000


def count_episodes(groups: list[Group], played: list[list[Episode]]) -> Tally:
    """`played` has each group's episodes. Asides count toward the tokens, and toward nothing else."""
    tally = _count(groups, played)
    for name in {group.task.source_name for group in groups if group.task.source_name}:
        places = [place for place, group in enumerate(groups) if group.task.source_name == name]
        tally.sources[name] = _count([groups[place] for place in places], [played[place] for place in places])
    return tally


def count_examples_by_source(groups: list[Group], examples: list[Example]) -> dict[str, Tally]:
    """Empty unless the tasks are of a set that mixes sources."""
    kept = Counter(example.task_id for example in examples)
    sources: defaultdict[str, Tally] = defaultdict(Tally)
    for group in groups:
        if name := group.task.source_name:
            sources[name].tasks += 1
            sources[name].examples += kept[group.task.id]
    return dict(sources)


def _count(groups: list[Group], played: list[list[Episode]]) -> Tally:
    everything = [episode for episodes in played for episode in episodes]
    graded_by_task = [[episode for episode in episodes if episode.outcome != Outcome.UNGRADED] for episodes in played]
    graded = [episode for episodes in graded_by_task for episode in episodes]
    solved = [group for group, episodes in zip(groups, graded_by_task, strict=True) if _any_success(episodes)]
    return reported_by(groups) + Tally(
        tasks=len(groups),
        unlabelled=sum(group.task.unlabelled for group in groups),
        solved=len(solved),
        rescued=sum(bool(group.earlier) and not _any_success(group.earlier) for group in solved),
        labels=_parts(graded, lambda episode: episode.label),
        roles=_parts(everything, lambda episode: episode.role),
        outcomes=Counter(episode.outcome for episode in graded),
        reward=sum(episode.reward for episode in graded),
        metrics=_metrics(graded),
        right_when_cut=sum(episode.right_when_cut for episode in graded),
        duplicates=sum(len(episodes) - len({episode.text for episode in episodes}) for episodes in graded_by_task),
        prompt_tokens=sum(episode.prompt_tokens for episode in everything),
        completion_tokens=sum(episode.completion_tokens for episode in everything),
        failure=_describe_first(graded, {outcome for outcome in Outcome if not outcome.is_success}),
        error=_describe_first(graded, {Outcome.ERROR}),
    )


def count_step(played: list[list[Episode]], file: str) -> StepCounts:
    """`played` has each task's episodes, which are stored in `file`."""
    counts = StepCounts()
    for episodes in played:
        graded = [episode for episode in episodes if episode.outcome != Outcome.UNGRADED]
        logprobs = [turn.logprobs for episode in graded for turn in episode.turns]
        counts.tokens += sum(map(len, logprobs))
        counts.surprisal -= sum(map(sum, logprobs))
        counts.squared_rewards += sum(episode.reward**2 for episode in graded)
        if _any_success(graded):
            counts.solved_in.append((graded[0].task_id, file))
            if all(episode.outcome.is_success for episode in graded):
                counts.mastered.append((graded[0].task_id, fmean(episode.reward for episode in graded)))
    return counts


def reported_by(groups: list[Group]) -> Tally:
    """What the method itself counted and measured."""
    return sum((group.reported for group in groups if group.reported), Tally())


def _any_success(episodes: list[Episode]) -> bool:
    return any(episode.outcome.is_success for episode in episodes)


def _metrics(episodes: list[Episode]) -> dict[str, Mean]:
    by_name = defaultdict(list)
    for episode in episodes:
        for name, value in episode.metrics.items():
            by_name[name].append(value)
    return {name: Mean(n=len(values), total=sum(values)) for name, values in by_name.items()}


def _parts(episodes: list[Episode], name_of: Callable[[Episode], str | None]) -> dict[str, Part]:
    by_name = defaultdict(list)
    for episode in episodes:
        if name := name_of(episode):
            by_name[name].append(episode)
    return {
        name: Part(
            n=len(alike),
            correct=sum(episode.outcome == Outcome.CORRECT for episode in alike),
            prompt_tokens=sum(episode.prompt_tokens for episode in alike),
            completion_tokens=sum(episode.completion_tokens for episode in alike),
        )
        for name, alike in by_name.items()
    }


def _describe_first(episodes: list[Episode], outcomes: Collection[Outcome]) -> str:
    for episode in episodes:
        if episode.outcome in outcomes:
            reply = f" said {_tail(episode.text, REPLY_SHOWN)!r}" if episode.turns else ""
            return f"task '{episode.task_id}'{reply} ({episode.outcome}): {_tail(episode.feedback, FEEDBACK_SHOWN)}"
    return ""


def _tail(text: str, limit: int) -> str:
    return text.strip() if len(text) <= limit else f"...{text[-limit:].rstrip()}"
