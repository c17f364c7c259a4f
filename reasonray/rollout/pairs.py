"""Preference pairs: each accepted example beside a worse first attempt at its task."""

from reasonray.core.errors import UserError
from reasonray.core.records import Example, Outcome, PreferencePair
from reasonray.rollout.group import Group

NEVER_REJECTED = (Outcome.CORRECT, Outcome.ERROR, Outcome.UNKNOWN)
NO_PAIRS_OF_PIECES = (
    "train.objective: DPO compares two whole episodes, and this model's chat template rewrites earlier turns, so an "
    "episode of several turns is no single sequence; set train.objective=sft, or chat_history=sampled"
)


def with_rejected(group: Group, chosen: list[Example], max_length: int) -> list[Example]:
    """A repair is set against the attempt that it came from. Other examples take the failures in turn."""
    parent_ids = {episode.episode_id: episode.parent_id for episode in group.earlier}
    failures = [
        group.example(episode)
        for episode in group.earlier
        if episode.played and not episode.parent_id and episode.outcome not in NEVER_REJECTED
    ]
    pairs: list[Example] = []
    for number, example in enumerate(chosen):
        room = max_length - example.prefix_length
        worse = [
            failure
            for failure in failures
            if failure.reward < example.reward and len(failure.input_ids) - failure.prefix_length <= room
        ]
        if not worse:
            group.count("accepted answers left out with no failure to pair")
            continue
        repaired = [failure for failure in worse if failure.episode_id == parent_ids.get(example.episode_id)]
        rejected = repaired[0] if repaired else worse[number % len(worse)]
        if example.rewinds or rejected.rewinds:
            raise UserError(NO_PAIRS_OF_PIECES)
        pairs.append(PreferencePair.of(example, rejected))
    return pairs
