"""MR-GSM8K's scores of a verifier (Zeng et al. 2023): its verdicts, its first wrong steps and its reasons."""

from collections.abc import Sequence

from reasonray.core.tally import Confusion
from reasonray.evaluation.agreement import Agreement, agreement
from reasonray.methods.diagnose import Marked

# The paper's weights of the three parts of the MR-Score.
VERDICT_WEIGHT = 0.2
STEP_WEIGHT = 0.3
REASON_WEIGHT = 0.5


class MrScore(Agreement):
    step_hits: int  # wrong solutions whose first wrong step was found
    reason_hits: int | None  # of those, the ones whose reason was judged right; None unless all were judged
    acc_step: float
    acc_reason: float | None
    mr_score: float | None
    mr_score_low: float  # if every reason that was not judged is wrong
    mr_score_high: float


def mr_score(
    counts: Confusion, step_hits: int, reason_hits: int = 0, unjudged: int | None = None, unlocated: int = 0
) -> MrScore:
    """`unjudged` is how many of the step hits no one judged, or None if there was no judge at all.

    `unlocated` wrong solutions have no known first wrong step, so no verifier could hit it.
    """
    verdicts = agreement(counts)
    wrong = max(1, counts.tn + counts.fp - unlocated)
    low = VERDICT_WEIGHT * max(0, verdicts.mcc) + (STEP_WEIGHT * step_hits + REASON_WEIGHT * reason_hits) / wrong
    all_judged = unjudged == 0
    in_doubt = step_hits if unjudged is None else unjudged
    return MrScore(
        **vars(verdicts),
        step_hits=step_hits,
        reason_hits=reason_hits if all_judged else None,
        acc_step=step_hits / wrong,
        acc_reason=reason_hits / wrong if all_judged else None,
        mr_score=low if all_judged else None,
        mr_score_low=low,
        mr_score_high=low + REASON_WEIGHT * in_doubt / wrong,
    )


def score_marks(marks: Sequence[Marked], judged: bool) -> MrScore:
    """`judged` says whether anyone judged the reasons."""
    counts = sum((Confusion.of(bool(mark.truth.correct), mark.found.correct) for mark in marks), Confusion())
    reasons = [mark.reason_correct for mark in marks if mark.step_hit]
    unlocated = sum(mark.truth.correct is False and mark.truth.step is None for mark in marks)
    return mr_score(counts, len(reasons), reasons.count(True), reasons.count(None) if judged else None, unlocated)
