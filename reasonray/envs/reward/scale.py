"""From the marks that a reply gets from each function to its one verdict."""

from collections.abc import Mapping
from dataclasses import dataclass

from reasonray.core.records import Outcome, Verdict
from reasonray.envs.reward.conventions import Mark

ROUNDING = 1e-6  # a few steps of a 32-bit float near 1
NO_SCORE = "The reward function returned None or NaN, so this reply has no score."


def snapped(reward: float) -> float:
    """A reward that misses 0 or 1 only by rounding is 0 or 1."""
    for end in (0.0, 1.0):
        if abs(reward - end) <= ROUNDING:
            return end
    return reward


@dataclass(frozen=True)
class Scale:
    weights: Mapping[str, float]  # by function
    score_range: tuple[float, float] | None  # of the weighted sum, if the job gives it
    is_bounded: bool  # every function has this project's own form, whose scores keep to their range

    def verdict(self, marks: Mapping[str, Mark]) -> Verdict:
        """`marks` are by function. As in TRL, one without a score is left out of the sum."""
        scores = {name: mark.score for name, mark in marks.items() if mark.score is not None}
        metrics = self._metrics(marks, scores)
        if not scores:
            return Verdict(0.0, Outcome.ERROR if self.is_bounded else Outcome.UNKNOWN, NO_SCORE, metrics=metrics)
        reward = self._reward(sum(self.weights[name] * score for name, score in scores.items()))
        feedback = " ".join(str(mark.feedback) for mark in marks.values() if mark.feedback)
        answer = next((mark.answer for mark in marks.values() if mark.answer is not None), None)
        return Verdict(reward, self._outcome(marks, scores, reward), feedback, answer, metrics)

    def _outcome(self, marks: Mapping[str, Mark], scores: dict[str, float], reward: float) -> Outcome:
        """An error of any function is that of all. Only a job's one function can say what is right.

        Where there are several, the one that gave a score may be about the format alone. And under a negative weight,
        1 is a function's worst score.
        """
        stated = [marks[name].outcome for name in scores]
        if Outcome.ERROR in stated:
            return Outcome.ERROR
        is_decisive = len(self.weights) == 1 and min(self.weights.values()) > 0
        if is_decisive and stated[0]:
            return stated[0]
        if self.score_range:
            return Outcome.CORRECT if reward >= 1 else Outcome.WRONG
        if not is_decisive:
            return Outcome.SCORED
        (score,) = scores.values()
        return _outcome_of(snapped(score))

    def _reward(self, total: float) -> float:
        """It is never clipped, since a method may learn from the order of two low scores."""
        worst, best = self.score_range or (0, 1)
        reward = snapped((total - worst) / (best - worst))
        is_one_score = list(self.weights.values()) == [1]
        if self.is_bounded and (is_one_score or self.score_range) and not 0 <= reward <= 1:
            raise ValueError(
                f"the score {total} is not between {worst:g} and {best:g}; "
                "give the function's lowest and highest score as env.score_range: [LOWEST, HIGHEST]"
            )
        return reward

    def _metrics(self, marks: Mapping[str, Mark], scores: dict[str, float]) -> dict[str, float]:
        """Each function's score if there are several, and whatever else they report."""
        if len(marks) == 1:
            return dict(next(iter(marks.values())).metrics)
        return scores | {f"{name}/{key}": value for name, mark in marks.items() for key, value in mark.metrics.items()}


def _outcome_of(score: float) -> Outcome:
    """A right answer gets 1, and a wrong one from 0 up, or verl's -1. Other scales do not say what is right."""
    if score == 1:
        return Outcome.CORRECT
    return Outcome.WRONG if 0 <= score < 1 or score == -1 else Outcome.SCORED
