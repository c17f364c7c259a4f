"""How a round's tokens are shared among the rungs, and so how many of the unsolved tasks may climb each one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from reasonray.core.tally import Tally
from reasonray.methods.ladder.rungs import CLIMBED, GIVEN_AWAY

EVEN_SHARE = 0.2  # of the budget is divided evenly, so that a rung that did badly once is still measured


@dataclass(frozen=True)
class Record:
    """What a rung did in the last round in which a task climbed it."""

    tasks: int
    tokens: int
    solved: int


class Budget:
    """One round's completion tokens, which the rungs spend from the lowest up."""

    def __init__(
        self, tokens: int | None, rungs: Sequence[str], records: Mapping[str, Record], attempts: Tally
    ) -> None:
        """`attempts` is the tally of the round's plain attempts. Without `tokens`, the rungs get as many as those."""
        self.records = dict(records)
        self._attempts = attempts
        self._total = tokens or attempts.completion_tokens
        self._remaining = self._total
        self._unsolved = attempts.tasks - attempts.solved
        self._pending_shares = shares(rungs, records)

    def chance_to_climb(self, rung: str, expected_replies: int) -> float:
        """The chance that an unsolved task must have for the rung to spend its tokens. Above 1, all of them climb.

        Until the rung has been measured, a climb is taken to cost as much as `expected_replies` plain attempts.
        """
        # What the rungs below left over passes up, and what they overspent starves none.
        scaled_total = max(self._total, self._remaining / sum(self._pending_shares.values()))
        allowance = self._pending_shares[rung] * scaled_total

        estimate = Record(self._attempts.episodes, self._attempts.completion_tokens * expected_replies, solved=0)
        cost = self.records.get(rung, estimate)
        return allowance * cost.tasks / max(1, cost.tokens * self._unsolved)

    def spend(self, rung: str, tally: Tally) -> None:
        """Take a rung's finished stage from the budget, and record what it achieved."""
        if climbed := tally.counts.get(CLIMBED):
            solved = tally.rescued - tally.counts.get(GIVEN_AWAY, 0)
            self.records[rung] = Record(climbed, tally.completion_tokens, solved)
        self._remaining -= tally.completion_tokens
        del self._pending_shares[rung]
        self.note_solved(tally)

    def note_solved(self, tally: Tally) -> None:
        """The tasks that a stage has newly solved climb no further."""
        self._unsolved -= tally.rescued


def shares(rungs: Sequence[str], records: Mapping[str, Record]) -> dict[str, float]:
    """Each rung's share of the budget, by the tasks that it newly solved per token.

    A rung that is not measured yet counts as the best. Before any is measured, the lowest comes first.
    """
    if not rungs:
        return {}
    solved_per_token = {rung: record.solved / max(1, record.tokens) for rung, record in records.items()}
    if solved_per_token:
        best = max(solved_per_token.values())
        weights = {rung: solved_per_token.get(rung, best) for rung in rungs}
    else:
        weights = {rung: 1.0 if rung == rungs[0] else 0.0 for rung in rungs}

    even = 1 / len(rungs)
    total = sum(weights.values())
    if not total:
        return dict.fromkeys(rungs, even)
    return {rung: EVEN_SHARE * even + (1 - EVEN_SHARE) * weight / total for rung, weight in weights.items()}
