from random import Random
from types import SimpleNamespace

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from reasonray import Task
from reasonray.envs.countdown import Countdown, compact, search, trace
from reasonray.envs.countdown.grader import grade
from reasonray.envs.countdown.puzzle import Move, Puzzle, solve
from reasonray.envs.countdown.splice import splice

PUZZLE, SOLUTION = Puzzle((3, 5, 11), 26), (Move(3, "*", 5, 15), Move(11, "+", 15, 26))


def node(name, nums, *path):
    return trace.Node(name, nums, tuple(Move(*move) for move in path))


FIRST, SECOND = node("0,0", (3, 16), (5, "+", 11, 16)), node("0,1", (5, 14), (3, "+", 11, 14))
START, EXIT = ("start", node("0", PUZZLE.nums)), ("exit", node("0", PUZZLE.nums))
FAILS = [("visit", FIRST), ("create", node("0,0,0", (19,), (3, "+", 16, 19)))]
FAILS_TOO = [("visit", SECOND), ("create", node("0,1,0", (19,), (5, "+", 14, 19)))]
FAILED = [START, ("create", FIRST), ("create", SECOND), *FAILS, *FAILS_TOO, EXIT]  # the paper's test vector
RIGHT = [trace.Node(f"0,{i}", (11, 15), SOLUTION[:1]) for i in (0, 1)]
GOAL = ("create", trace.Node("0,0,0", (26,), SOLUTION))


@pytest.mark.parametrize("form", [trace, compact])
@pytest.mark.parametrize(
    ("before", "choice", "after"),
    [
        pytest.param([], 0, [START], id="no root"),
        pytest.param(FAILED, 1, [*FAILED[:2], ("create", RIGHT[1]), *FAILS, ("visit", RIGHT[1])], id="D, the second"),
        pytest.param(FAILED, 0, [START, ("create", RIGHT[0]), FAILED[2], ("visit", RIGHT[0])], id="D, the first"),
        pytest.param([*FAILED[:3], EXIT], 0, [START, ("create", RIGHT[0]), ("visit", RIGHT[0])], id="C"),
        pytest.param(
            [*FAILED[:2], ("create", RIGHT[1]), *FAILS, EXIT],
            0,
            [*FAILED[:2], ("create", RIGHT[1]), ("visit", RIGHT[1])],
            id="B",
        ),
    ],
)
def test_each_case_and_then_the_goal(form, before, choice, after):
    rng = SimpleNamespace(choice=lambda options: options[choice])
    spliced = splice(form.write(before, 26), PUZZLE, SOLUTION, form, rng)
    assert spliced == form.write(after, 26) + "\n"
    if before:
        solved = splice(spliced + "then nonsense", PUZZLE, SOLUTION, form, rng)
        assert solved == form.write([*after, GOAL], 26) and grade(PUZZLE, solved).reward == 1


def test_the_two_formats_of_the_test_vector():
    lines = trace.write(FAILED, 26).split("\n")
    assert (len(lines), lines[5], lines[8]) == (14, "Moving to Node #0,0", "19,26 unequal: No Solution")
    assert compact.write(FAILED, 26) == "Search\n5+11=16 a\n3+11=14 b\na: 3 16\n3+16=19.\nb: 5 14\n5+14=19.\nExited"


@settings(max_examples=300)
@given(st.lists(st.integers(1, 12), min_size=2, max_size=4), st.integers(1, 30), st.integers(), st.booleans())
def test_repeated_guidance_ends_in_an_accepted_trace_whatever_the_model_writes(nums, target, seed, short):
    puzzle, rng, form = Puzzle(tuple(nums), target), Random(seed), compact if short else trace
    assume(solve(*puzzle))
    env, task = Countdown(format="compact" if short else "full"), Task("", "", row=puzzle._asdict())

    def ramble():
        """A search for this or another target, with lines lost, repeated and cut short."""
        other = Puzzle(puzzle.nums, rng.choice([target, target + 1]))
        lines = form.write(search.within(search.random_search(other, rng), 6), other.target).split("\n")
        text = "\n".join(line for line in lines for _ in range(rng.choices([0, 1, 2], [1, 20, 1])[0]))
        return text[: rng.randint(len(text) // 2, len(text))]

    text, depth = ramble(), 0
    while not grade(puzzle, text).reward:
        guidance = env.guide(task, [text], depth := depth + 1, rng)
        assert guidance, text
        text = guidance.begin + ("" if guidance.begin.endswith("\n") else "\n") + ramble()


@given(st.lists(st.integers(1, 12), min_size=2, max_size=4), st.integers(1, 30), st.integers(), st.integers(1, 9))
def test_both_formats_of_a_search_get_the_same_grade(nums, target, seed, nodes):
    puzzle = Puzzle(tuple(nums), target)
    events = list(search.within(search.random_search(puzzle, Random(seed)), nodes))
    assert len({node for kind, node in events if kind == "visit" and node.path}) <= nodes
    solved = any(node.nums == (target,) for _, node in events)
    assert {grade(puzzle, form.write(events, target)).reward for form in (trace, compact)} == {solved}


@pytest.mark.parametrize(
    "text", ["Search\n11+15=26!", "Search\n3*5=16 a\na: 11 15\n11+15=26!", "Search\nb: 11 15\n11+15=26!"]
)
def test_a_compact_trace_cannot_just_claim_the_goal(text):
    assert grade(PUZZLE, text).reward == 0
