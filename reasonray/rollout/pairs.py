"""Preference pairs: each accepted example beside a worse first attempt at its task."""

from dataclasses import replace

from reasonray.core.records import Episode, Example, Outcome, digest
from reasonray.rollout.group import Group


def with_rejected(group: Group, chosen: list[Example], length: int) -> list[Example]:
    """A repair is set against the attempt that it came from. Other examples take the failures in turn."""
    by_id = {episode.episode_id: episode for episode in group.earlier}
    failures = [
        (episode, group.example(episode))
        for episode in group.earlier
        if episode.played and not episode.parent_id and episode.outcome not in (Outcome.CORRECT, Outcome.ERROR)
    ]
    pairs = []
    for number, example in enumerate(chosen):
        worse: list[tuple[Episode, Example]] = [
            (episode, other)
            for episode, other in failures
            if episode.reward < example.reward
            and example.prefix_length + len(other.input_ids) - other.prefix_length <= length
        ]
        if not worse:
            group.count("accepted answers left out with no failure to pair")
            continue
        source = by_id.get(example.episode_id)
        parents = [pair for pair in worse if source and pair[0].episode_id == source.parent_id]
        episode, other = (parents or [worse[number % len(worse)]])[0]
        ids, mask = other.input_ids[other.prefix_length :], other.loss_mask[other.prefix_length :]
        pair = replace(example, rejected_episode_id=episode.episode_id, rejected_ids=ids, rejected_mask=mask)
        pairs.append(replace(pair, example_id=digest(example.example_id, ids)))
    return pairs
