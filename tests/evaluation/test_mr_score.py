"""MR-GSM8K's scores, against those that its authors published (Zeng et al. 2023)."""

import random

import pytest

from reasonray.config.schema import Source
from reasonray.core.tally import Confusion
from reasonray.envs.diagnosis.verifier import Diagnosis
from reasonray.evaluation.agreement import agreement
from reasonray.evaluation.mr_score import mr_score, score_marks
from reasonray.inference.diagnosing import diagnose_replies
from reasonray.methods.diagnose import Marked

CORRECT, WRONG = 1427, 1573


def counts(tp, tn):
    return Confusion(**{"tp": tp, "tn": tn, "fn": CORRECT - tp, "fp": WRONG - tn})


@pytest.mark.parametrize(
    ("tp", "tn", "steps", "reasons", "published"),
    [
        (985, 1425, 823, (677, 732), (0.495, 0.512)),
        (962, 1056, 331, (185, 224), (0.191, 0.203)),
        (453, 1156, 327, (99, 139), (0.105, 0.118)),
        (1125, 621, 179, (73, 73), (0.097, 0.097)),
        (1305, 166, 22, (6, 7), (0.013, 0.013)),
        (1410, 43, 4, (1, 2), (0.012, 0.012)),
        (1176, 43, 6, (1, 1), (0.001, 0.001)),
    ],
)
def test_the_published_scores(tp, tn, steps, reasons, published):
    assert tuple(round(mr_score(counts(tp, tn), steps, hits, 0).mr_score, 3) for hits in reasons) == published


def test_without_a_judge_the_score_is_unknown_and_its_bounds_hold_the_judged_one():
    score = mr_score(counts(985, 1425), 823)
    assert (score.mr_score, score.acc_reason, score.reason_hits) == (None, None, None)
    assert score.mr_score_low == mr_score(counts(985, 1425), 823, 0, 0).mr_score
    assert score.mr_score_high == pytest.approx(mr_score(counts(985, 1425), 823, 823, 0).mr_score)


@pytest.mark.parametrize(
    ("name", "steps", "human", "judge"),
    [("GPT3_5", 173, 73, 73), ("metamath_70B", 22, 6, 7), ("mammoth_70B", 4, 1, 2), ("wizardmath_70B", 3, 1, 1)],
)
def test_the_counts_of_the_authors_files_from_their_raw_replies(data, name, steps, human, judge):
    for column, reasons in ((None, human), ("gpt4_error_reason_correctness_analysis", judge)):
        score = diagnose_replies(Source(path=str(data / f"mr-gsm8k/{name}_eval_results.json")), column).overall
        assert (score.step_hits, score.reason_hits, score.unparsed) == (steps, reasons, 0)


def test_no_verdict_is_a_miss_in_either_class():
    found = agreement(Confusion.of(True, None) + Confusion.of(False, None))
    assert (found.n, found.tpr, found.tnr, found.unparsed) == (2, 0, 0, 2)


@pytest.mark.parametrize("skill", [0.5, 0.75])
def test_the_interval_covers_the_true_mcc(skill):
    rng, covered = random.Random(0), 0
    for _ in range(400):
        found = agreement(sum((Confusion.of(t, t == (rng.random() < skill)) for t in [True, False] * 64), Confusion()))
        covered += found.low <= 2 * skill - 1 <= found.high
    assert covered >= 0.9 * 400


def test_a_wrong_solution_with_no_known_step_does_not_lower_step_accuracy():
    located, unlocated = Diagnosis(False, step=2), Diagnosis(False)
    assert score_marks([Marked(located, located), Marked(unlocated, located)], judged=False).acc_step == 1
