"""How good a verifier is: its agreement with the truth, and MR-GSM8K's scores (Zeng et al. 2023)."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import BaseModel

from reasonray.envs.diagnosis.verifier import Diagnosis


class Agreement(BaseModel):
    """Positive means that the solution is correct. A reply without a verdict is a miss in either class."""

    n: int
    mcc: float
    low: float
    high: float
    tpr: float | None
    tnr: float | None
    unparsed: int

    def __str__(self) -> str:
        rates = [f"{what} {rate:.0%}" for what, rate in (("TPR", self.tpr), ("TNR", self.tnr)) if rate is not None]
        interval = f"MCC {self.mcc:.2f} ({self.low:.2f} to {self.high:.2f}) on {self.n}"
        return ", ".join([interval, *rates, f"{self.unparsed} unparsed"])


class MrScore(Agreement):
    step_hits: int
    reason_hits: int | None
    acc_step: float
    acc_reason: float | None
    mr_score: float | None
    mr_score_low: float  # if every reason that was not judged is wrong
    mr_score_high: float


@dataclass(frozen=True)
class Marked:
    truth: Diagnosis
    found: Diagnosis
    reason_correct: bool | None = None

    @property
    def step_hit(self) -> bool:
        both_wrong = self.truth.correct is False and self.found.correct is False
        return both_wrong and self.truth.step is not None and self.found.step == self.truth.step


def cells(truth: bool, verdict: bool | None) -> list[str]:
    cell = ("tp" if truth else "tn") if verdict == truth else ("fn" if truth else "fp")
    return [cell, "unparsed"] if verdict is None else [cell]


def agreement(counts: Mapping[str, int]) -> Agreement:
    """MCC is a correlation, so its 95% interval comes from Fisher's transformation."""
    tp, tn, fp, fn, unparsed = (counts.get(cell, 0) for cell in ("tp", "tn", "fp", "fn", "unparsed"))
    n, scale = tp + tn + fp + fn, math.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))
    mcc = (tp * tn - fp * fn) / scale if scale else 0.0
    # A perfect score is taken as one miss short of it, or its interval would have no width.
    centre, spread = math.atanh(mcc if abs(mcc) < 1 else mcc * (1 - 2 / (n + 1))), 1.96 / math.sqrt(max(n - 3, 1e-9))
    low, high = min(mcc, math.tanh(centre - spread)), max(mcc, math.tanh(centre + spread))
    tpr, tnr = tp / (tp + fn) if tp + fn else None, tn / (tn + fp) if tn + fp else None
    return Agreement(n=n, mcc=mcc, low=low, high=high, tpr=tpr, tnr=tnr, unparsed=unparsed)


def mr_score(
    counts: Mapping[str, int], step_hits: int, reason_hits: int = 0, unjudged: int | None = None, unlocated: int = 0
) -> MrScore:
    """`unjudged` is how many of the step hits no one judged, or None if there was no judge at all.

    `unlocated` wrong solutions have no known first wrong step, so no verifier could hit it.
    """
    verdicts = agreement(counts)
    wrong = max(1, counts.get("tn", 0) + counts.get("fp", 0) - unlocated)
    low = 0.2 * max(0, verdicts.mcc) + (0.3 * step_hits + 0.5 * reason_hits) / wrong
    known = unjudged == 0
    return MrScore(
        **vars(verdicts),
        step_hits=step_hits,
        reason_hits=reason_hits if known else None,
        acc_step=step_hits / wrong,
        acc_reason=reason_hits / wrong if known else None,
        mr_score=low if known else None,
        mr_score_low=low,
        mr_score_high=low + 0.5 * (step_hits if unjudged is None else unjudged) / wrong,
    )


def score_marks(marks: Sequence[Marked], judged: bool) -> MrScore:
    counts = Counter(cell for mark in marks for cell in cells(bool(mark.truth.correct), mark.found.correct))
    reasons = [mark.reason_correct for mark in marks if mark.step_hit]
    unlocated = sum(mark.truth.correct is False and mark.truth.step is None for mark in marks)
    return mr_score(counts, len(reasons), reasons.count(True), reasons.count(None) if judged else None, unlocated)
