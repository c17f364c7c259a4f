"""What several answers to one task are worth: pass@k, and a majority vote."""

import math
from collections import Counter
from collections.abc import Sequence

from reasonray.core.records import Episode, Outcome


def pass_at(k: int, episodes: Sequence[Episode]) -> float:
    """The chance that k of them, drawn without replacement, hold a correct one (Chen et al. 2021)."""
    wrong = sum(episode.outcome != Outcome.CORRECT for episode in episodes)
    return 1 - math.comb(wrong, k) / math.comb(len(episodes), k)


def vote(episodes: Sequence[Episode]) -> bool:
    """Whether the commonest answer is correct."""
    winner = commonest(episodes)
    return winner is not None and winner.outcome == Outcome.CORRECT


def commonest(episodes: Sequence[Episode]) -> Episode | None:
    """The first episode with the commonest answer. A tie goes to the earliest, and no grade has a say."""
    votes = Counter(episode.answer for episode in episodes if episode.answer)
    if not votes:
        return None
    [(answer, _)] = votes.most_common(1)
    return next(episode for episode in episodes if episode.answer == answer)
