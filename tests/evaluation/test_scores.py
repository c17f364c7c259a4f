import itertools
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from reasonray import Task
from reasonray.core.intervals import wilson
from reasonray.envs.math import Math
from reasonray.rollout.estimates import pass_at, vote


@given(st.integers(1, 5000).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n))))
def test_the_interval_is_scipys(counts):
    hits, n = counts
    assert wilson(hits / n, n) == pytest.approx(tuple(binomtest(hits, n).proportion_ci(method="wilson")), abs=1e-9)


@pytest.mark.parametrize(("right", "k"), [(0, 3), (1, 1), (2, 3), (4, 3), (5, 6)])
def test_pass_at_k_is_the_mean_over_all_subsets(right, k):
    episodes = [SimpleNamespace(outcome="correct" if i < right else "wrong") for i in range(6)]
    subsets = [any(e.outcome == "correct" for e in subset) for subset in itertools.combinations(episodes, k)]
    assert pass_at(k, episodes) == pytest.approx(sum(subsets) / len(subsets))


@pytest.mark.parametrize(
    ("replies", "right"),
    [(["3", "0.5", r"\boxed{\frac{1}{2}}"], True), (["3", "1/2"], False), (["", "", "1/2"], True), (["", ""], False)],
)
def test_votes_join_equal_answers_skip_missing_ones_and_break_ties_blindly(replies, right):
    assert vote([Math().grade(Task("", "", "1/2"), reply) for reply in replies]) == right
