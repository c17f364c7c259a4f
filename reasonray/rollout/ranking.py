"""Setting a task's episodes against each other, which needs no threshold and no scale."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from reasonray.core.records import Episode, Outcome

# An answer that may be trained on.
FINISHED = (Outcome.CORRECT, Outcome.WRONG, Outcome.SCORED, Outcome.AGREED, Outcome.DISSENTED)
UNRANKED = (Outcome.ERROR, Outcome.UNKNOWN, Outcome.UNGRADED)  # their reward of 0 says nothing
TIE = 1e-9  # sums of the same scores differ in their last digits


def with_truncated_last(episodes: Sequence[Episode]) -> list[Episode]:
    """Lowers the reward of each truncated episode to that of the worst finished one, where that is lower still."""
    worst = min((episode.reward for episode in episodes if episode.outcome in FINISHED), default=0.0)
    return [
        replace(episode, reward=worst) if episode.outcome == Outcome.TRUNCATED and episode.reward > worst else episode
        for episode in episodes
    ]


def beats_another(episode: Episode, others: Iterable[Episode]) -> bool:
    """A truncated one counts as no less than 0, or a wrong answer at -1 would beat one that only rambled on."""
    return any(episode.reward - _standing(other) > TIE for other in others if other.outcome not in UNRANKED)


def is_best(episode: Episode, others: Sequence[Episode]) -> bool:
    """Whether it is a finished answer that none of the others beats, and that beats one of them."""
    is_beaten = any(other.reward - episode.reward > TIE for other in others if other.outcome in FINISHED)
    return episode.outcome in FINISHED and not is_beaten and beats_another(episode, others)


def _standing(episode: Episode) -> float:
    return max(0.0, episode.reward) if episode.outcome == Outcome.TRUNCATED else episode.reward
