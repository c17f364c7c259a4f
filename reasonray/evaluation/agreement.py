"""How well a model's judgements of answers agree with what is known to be right or wrong."""

import math

from pydantic import BaseModel

from reasonray.core.tally import Confusion


class Agreement(BaseModel):
    """Positive means that the answer is right. A judgement that could not be read is a miss in either class."""

    n: int
    mcc: float  # Matthews' correlation coefficient, with its 95% interval
    low: float
    high: float
    tpr: float | None  # the true-positive rate
    tnr: float | None  # the true-negative rate
    unparsed: int

    def __str__(self) -> str:
        rates = [f"{what} {rate:.0%}" for what, rate in (("TPR", self.tpr), ("TNR", self.tnr)) if rate is not None]
        interval = f"MCC {self.mcc:.2f} ({self.low:.2f} to {self.high:.2f}) on {self.n}"
        return ", ".join([interval, *rates, f"{self.unparsed} unparsed"])

    @property
    def with_warning(self) -> str:
        """In words. Without both right and wrong answers there is no correlation to warn of."""
        is_chance = self.low <= 0 and self.tpr is not None and self.tnr is not None
        return f"{self}. Warning: that is no better than chance" if is_chance else str(self)


def agreement(counts: Confusion) -> Agreement:
    right = counts.tp + counts.fn
    wrong = counts.tn + counts.fp
    scale = math.sqrt((counts.tp + counts.fp) * right * wrong * (counts.tn + counts.fn))
    mcc = (counts.tp * counts.tn - counts.fp * counts.fn) / scale if scale else 0.0
    low, high = _correlation_interval(mcc, counts.n)
    return Agreement(
        n=counts.n,
        mcc=mcc,
        low=low,
        high=high,
        tpr=counts.tp / right if right else None,
        tnr=counts.tn / wrong if wrong else None,
        unparsed=counts.unparsed,
    )


def _correlation_interval(correlation: float, n: int) -> tuple[float, float]:
    """The 95% interval, by Fisher's transformation."""
    # A perfect score is taken as one miss short of it, or its interval would have no width.
    short_of_perfect = correlation if abs(correlation) < 1 else correlation * (1 - 2 / (n + 1))
    centre = math.atanh(short_of_perfect)
    spread = 1.96 / math.sqrt(max(n - 3, 1e-9))
    return min(correlation, math.tanh(centre - spread)), max(correlation, math.tanh(centre + spread))
