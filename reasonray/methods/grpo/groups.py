"""Which episodes make a group, and whether it has anything to teach."""

from collections.abc import Iterable, Sequence

from reasonray.core.records import GENERATOR, Episode, Outcome
from reasonray.rollout.ranking import TIE, UNRANKED

# Labels of the episodes that help plays.
HELPED = "help"  # followed by the number of its beginning
REPAIR = "repair"  # a try at a right answer to take beginnings from. It is never trained on


def rewarded(episodes: Iterable[Episode]) -> list[Episode]:
    """The generator's episodes whose reward says how good they were. An error's says nothing."""
    return [
        episode
        for episode in episodes
        if episode.role == GENERATOR and episode.turns and episode.outcome not in UNRANKED
    ]


def is_mixed(episodes: Sequence[Episode]) -> bool:
    rewards = [episode.reward for episode in episodes]
    return bool(rewards) and max(rewards) - min(rewards) > TIE


def is_all_wrong(episodes: Sequence[Episode]) -> bool:
    """Whether a group failed in a way that leaves nothing to learn. A score with no right answer is no failure."""
    has_failed = not any(episode.outcome.is_success or episode.outcome == Outcome.SCORED for episode in episodes)
    return len(episodes) > 1 and has_failed and not is_mixed(episodes)


def is_helped(episode: Episode) -> bool:
    return (episode.label or "").startswith(f"{HELPED} ")
