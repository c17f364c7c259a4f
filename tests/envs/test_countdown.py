import itertools
import json
from random import Random

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from reasonray.config.schema import Source
from reasonray.core.errors import UserError
from reasonray.envs.countdown import Countdown, search, trace
from reasonray.envs.countdown.grader import grade
from reasonray.envs.countdown.puzzle import Move, Puzzle, moves, solve
from reasonray.envs.runtime.read import read_for
from tests.envs.known_cases import CASES, misgraded
from tests.support.command import reasonray
from tests.support.scripted_runs import write_jsonl

PUZZLE = Puzzle((3, 5, 11), 26)


@st.composite
def solved(draw):
    """A puzzle and a solution, made by playing any legal moves. Small numbers bring repeats and zeros."""
    start = nums = tuple(draw(st.lists(st.integers(0, 6) | st.integers(1, 40), min_size=2, max_size=4)))
    path = []
    while len(nums) > 1:
        move, nums = draw(st.sampled_from(list(moves(nums))))
        path.append(move)
    assume(nums[0] <= 5000)
    return Puzzle(start, nums[0]), path


def as_trace(puzzle, path):
    """A trace that claims the goal, whatever the path does."""
    last = trace.Node("0,0", (0, 0), tuple(path[:-1]))
    events = [("start", trace.Node("0", puzzle.nums)), ("visit", last)]
    return trace.write([*events, ("create", trace.Node("", (puzzle.target,), tuple(path)))], puzzle.target)


def as_steps(puzzle, path):
    return "\n".join(f"{n}. {move.left} {move.sign} {move.right} = {move.result}" for n, move in enumerate(path, 1))


def as_expression(puzzle, path):
    terms = [(n, str(n)) for n in puzzle.nums]
    for move in path:
        left, right = (terms.pop([value for value, _ in terms].index(n))[1] for n in (move.left, move.right))
        terms.append((move.result, f"({left} {move.sign} {right})"))
    return f"Answer: {terms[0][1]}"


def legal(puzzle, path):
    """The rules again, apart from the grader."""
    pool = list(puzzle.nums)
    for a, sign, b, result in path:
        for n in (a, b):
            if n not in pool:
                return False
            pool.remove(n)
        if not {"+": a + b == result, "-": a - b == result >= 0, "*": a * b == result, "/": b and b * result == a}[
            sign
        ]:
            return False
        pool.append(result)
    return pool == [puzzle.target]


def corruptions(path):
    for i, move in enumerate(path):
        changed = [move._replace(sign=sign) for sign in "+-*/"] + [move._replace(left=move.right, right=move.left)]
        changed += [move._replace(**{field: getattr(move, field) + 1}) for field in ("left", "right", "result")]
        changed += [
            Move(move.result, "*", 1, move.result),
            Move(move.result, "+", 0, move.result),
        ]  # true, but unearned
        for other in changed:
            yield [*path[:i], other, *path[i + 1 :]]
            yield [*path[:i], other, *path[i:]]
        yield path[:i] + path[i + 1 :]
    yield from map(list, itertools.permutations(path))


@given(solved(), st.sampled_from([as_trace, as_steps, as_expression]))
def test_every_solution_is_accepted_for_its_own_puzzle_only(case, form):
    puzzle, path = case
    reply = form(puzzle, path)
    assert grade(puzzle, reply).outcome == "correct"
    for other in (
        puzzle._replace(target=puzzle.target + 1),
        puzzle._replace(nums=(*puzzle.nums, 1)),
        puzzle._replace(nums=(puzzle.nums[0] + 1, *puzzle.nums[1:])),
    ):
        assert grade(other, reply).reward == 0


@given(solved(), st.sampled_from([as_trace, as_steps]))
def test_every_corrupted_path_is_rejected(case, form):
    puzzle, path = case
    assume(len(path) > 1 or form is as_trace)  # of several whole answers in a reply, the last counts
    broken = [other for other in corruptions(path) if other and not legal(puzzle, other)]
    assert broken and not [other for other in broken if grade(puzzle, form(puzzle, other)).reward]


@given(solved(), st.integers())
def test_a_search_trace_is_accepted_exactly_when_it_reaches_the_target(case, seed):
    puzzle, _ = case
    events = list(search.random_search(puzzle, Random(seed)))
    reached = events[-1][1].nums == (puzzle.target,)
    assert grade(puzzle, trace.write(events, puzzle.target)).outcome == ("correct" if reached else "wrong")


@given(st.lists(st.integers(0, 12), min_size=2, max_size=4).map(tuple), st.integers(0, 60))
def test_the_solver_finds_a_solution_if_there_is_one(nums, target):
    def reachable(nums):
        return {nums[0]} if len(nums) == 1 else set().union(*(reachable(left) for _, left in moves(nums)))

    path = solve(nums, target)
    assert legal(Puzzle(nums, target), path) if target in reachable(nums) else path is None


def test_the_text_of_a_search():
    assert trace.write(search.best_first(PUZZLE, search.distance, 1, Random(0)), 26).splitlines() == [
        "Current State: 26:[3, 5, 11], Operations: []",
        "Exploring Operation: 3*5=15, Resulting Numbers: [11, 15]",
        "Generated Node #0,0: 26:[11, 15] Operation: 3*5=15",
        "Moving to Node #0,0",
        "Current State: 26:[11, 15], Operations: ['3*5=15']",
        "Exploring Operation: 11+15=26, Resulting Numbers: [26]",
        "26,26 equal: Goal Reached",
    ]
    failed = Puzzle((3, 5), 9)
    assert trace.write(search.best_first(failed, search.distance, 1, Random(0)), 9).endswith("No Solution\nExited")
    assert trace.write(search.depth_first(failed, search.distance), 9).splitlines()[2:5] == [
        "8,9 unequal: No Solution",
        "Moving to Node #0",
        "Current State: 9:[3, 5], Operations: []",
    ]


def test_only_the_first_claim_of_the_goal_counts_and_abandoned_mistakes_do_not():
    good, bad = as_trace(PUZZLE, solve(*PUZZLE)), as_trace(PUZZLE, [Move(3, "+", 5, 15), Move(15, "+", 11, 26)])
    assert grade(PUZZLE, f"{good}\n{bad}").reward == 1
    assert grade(PUZZLE, f"{bad}\n{good}").feedback == "3+5 is 8, not 15."
    assert grade(PUZZLE, f"{bad.replace('equal: Goal Reached', 'unequal: No Solution')}\n{good}").reward == 1
    assert grade(PUZZLE, good.replace("'3*5=15'", "'3*5=15', 'junk'")).outcome == "unparsed"


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        ("3*5+11", "correct"),
        ("Try 3+5=8. No. So 3 x 5 + 11 = 15 + 11 = 26.", "correct"),
        ("26 = 11 + (5 \u00d7 3)", "correct"),
        (r"$\boxed{3 \times 5 + 11}$", "correct"),
        ("<answer>3*5+11</answer> as 15+11=26", "correct"),
        ("3+5=8 fails.\n**Answer:**\n- **3*5=15** (left: 15, 11)\n- 15+11=26", "correct"),
        ("3*5=15. 15+11=26.\nAnswer: 26", "correct"),
        ("OPERATIONS: ['3*5=15', '11+15=26']\nRESULT: 26", "correct"),
        ("3*5+11\nAnswer: 3+5+11", "wrong"),
        ("Answer: (3*5)+11 = 26\n\nCheck: 3*5=15, 15+11=26", "correct"),
        ("3*5=15\n15+11=26\nSo 15+11=26 is the target.", "correct"),
        ("Answer: [3*5]+11", "correct"),
        (r"Answer: \(3 \* 5 \, + \, 11\)", "correct"),
        ("Answer: 3+5+11\nCheck: 3*5=15, 15+11=26", "wrong"),
        ("Answer: 3*5+11 \u2013 7", "wrong"),
        ("Answer: 3*5+11^2", "unparsed"),
        ("Answer: 9^3*5+11", "unparsed"),
        ("Answer: 3*5+11 % 7", "unparsed"),
        ("Answer: sqrt(3*5+11)", "unparsed"),
        (r"\boxed{\sqrt{3*5+11}}", "unparsed"),
        ("3*5+11 does not work.\nAnswer: no solution", "unparsed"),
        ("3*5+11\nAnswer: 27", "unparsed"),
        ("3*5+11 = 27", "wrong"),
        ("3*5+11+3-3", "wrong"),
        ("15+11", "wrong"),
        ("3+5+11 or 3*5+11", "wrong"),
        ("3+5+11\n3*5+11", "wrong"),
        ("Answer: 3+5+11 = 26, 3*5+11 = 26", "wrong"),
        ("Answer: 3+5+11 = 19 or 3*5+11 = 26", "wrong"),
        ("Answer: 3+5+11\nAnother way is 3*5+11", "wrong"),
        ("Answer: 3+5+11\nAnswer: 3*5+11", "wrong"),
        (r"$\boxed{3+5+11}$ or $\boxed{3*5+11}$", "wrong"),
        ("<answer>3+5+11</answer> <answer>3*5+11</answer>", "wrong"),
        ("Answer: 3*5+11 or 11+5*3", "correct"),
        ("3+5+11 = 19\n3*5+11 = 26", "correct"),
        ("Try 3+5+11. That is too small. Try 3*5+11.", "correct"),
        ("Solution: 3+5+11 = 19, too small. 3*5+11 = 26.", "correct"),
        ("Answer: 3+5+11. Wait, no: 3*5+11", "correct"),
        ("Answer: 3+5+11 is too small, so I try again.\nAnswer: 3*5+11", "correct"),
        ("Answer: 3*5+11. No other number is needed.", "correct"),
        ("3*5=15 (11 left)\n15+11=26", "correct"),
        ("Answer: 3*5+11 = 2*13 = 26", "correct"),
        ("Answer: 3*5+11 = 16+11 = 26", "wrong"),
        ("Answer: 3*5+11 = 2^9", "wrong"),
        ("Answer: 3*5+11 = 26/0", "wrong"),
        ("3*5=15\n15+11=13+14", "wrong"),
        ("Answer: 3*5+11 is wrong", "unparsed"),
        ("The answer is not 3*5+11", "unparsed"),
        (r"It is not \boxed{3*5+11}", "unparsed"),
        ("3*5+11 \u2260 26", "unparsed"),
        ("3*5+11 does not work.", "unparsed"),
        ("3.5*5+11", "wrong"),
        ("11/3=3\n3*5=15", "wrong"),
        ("(3-5)*11", "wrong"),
        ("26", "unparsed"),
        ("", "unparsed"),
        ("26,26 equal: Goal Reached", "unparsed"),
        ("-3*5+11", "unparsed"),
        ("3**5**11", "unparsed"),
        ("3//5+11", "unparsed"),
        ("(3*5+11", "unparsed"),
        ("__import__('os')._exit(3)", "unparsed"),
        pytest.param("(" * 100_000 + "3*5+11" + ")" * 100_000, "unparsed", id="deep"),
        pytest.param("9" * 100_000 + "+3", "unparsed", id="long"),
    ],
)
def test_replies(reply, outcome):
    assert grade(PUZZLE, reply).outcome == outcome


def test_known_cases():
    assert misgraded(Countdown(), CASES / "countdown-stray.jsonl") == []
    assert misgraded(Countdown(), CASES / "countdown-wordings.jsonl") == []


def test_shuffled_numbers_are_the_same_task(tmp_path):
    rows = [
        {"nums": [3, 5, 11], "target": 26},
        {"nums": [11, 3, 5], "target": 26, "question": "Make 26 of 11, 3 and 5."},
        {"nums": [3, 5, 11], "target": 19},
        {"nums": [3, 51, 1], "target": 26},
    ]
    tasks = read_for(Countdown(), Source(path=str(write_jsonl(tmp_path / "a.jsonl", rows))))
    first, *others = map(Countdown().identity, tasks)
    assert [other == first for other in others] == [True, False, False]


def test_division_by_zero_is_wrong():
    assert "divides by zero" in grade(Puzzle((5, 2, 2), 5), "5/(2-2)").feedback


@given(st.text(" \n0123456789+-*/=().x"))
def test_no_arithmetic_crashes_the_grader(reply):
    assert grade(Puzzle((1, 2, 3), 1000), reply).reward == 0


def generated(split, limit, **options):
    return read_for(Countdown(**options), Source(path="generated", split=split, limit=limit))


def test_generated_splits_are_solvable_repeatable_and_apart():
    small = {"size": 3, "numbers": (1, 12), "targets": (10, 39)}
    sets = {split: generated(split, 80, **small) for split in ("train", "validation", "test_seen", "test_unseen")}
    keys = [{(task.row["target"], *sorted(task.row["nums"])) for task in tasks} for tasks in sets.values()]
    assert len(set().union(*keys)) == sum(map(len, keys))
    unseen = {key[0] for key in keys[3]}
    assert len(unseen) == 3 and not unseen & {key[0] for key in set().union(*keys[:3])}
    for tasks in sets.values():
        assert len({task.question for task in tasks}) == 80
        assert all(Countdown().grade(task, task.solution).reward for task in tasks)
    assert generated("train", 20, **small) == sets["train"][:20] != generated("train", 20, seed=1, **small)


def test_warm_start_rows_hold_searches_that_sometimes_fail():
    outcomes = {Countdown().grade(task, task.row["response"]).outcome for task in generated("warm_start", 30)}
    assert outcomes == {"correct", "wrong"}


@pytest.mark.parametrize(
    ("split", "options", "message"),
    [
        ("tain", {}, "did you mean 'train'"),
        ("train", {"size": 2, "numbers": (1, 4), "targets": (5, 6)}, "of 50 puzzles"),
    ],
)
def test_a_split_that_cannot_be_generated(split, options, message):
    with pytest.raises(UserError, match=message):
        generated(split, 50, **options)


def test_rows_as_people_save_them(tmp_path):
    (sheet := tmp_path / "a.csv").write_text('Nums,Target\n"[3, 5, 11]",26\n3 5 11,26.0\n"3,5,11",26\n')
    nested = {"prompt": [{"role": "user", "content": "?"}], "extra_info": {"nums": [3, 5, 11], "target": 26}}
    lines = write_jsonl(tmp_path / "a.jsonl", [{"nums": [3, 5, 11], "target": 26}, nested])
    tasks = [task for path in (sheet, lines) for task in read_for(Countdown(), Source(path=str(path)))]
    assert len(tasks) == 5
    assert {(task.question, task.answer) for task in tasks} == {("Numbers: [3, 5, 11]\nTarget: 26", "26")}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"target": 3}, "no `nums`"),
        ({"nums": [1, 2.5], "target": 3}, "`nums` takes whole numbers"),
        ({"nums": [1, 2], "target": -1}, "`target` takes whole numbers"),
        ({"nums": [1, 2], "target": "1,200"}, "one `target`"),
        ({"nums": [1], "target": 1}, "two or more"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    with pytest.raises(UserError, match=f"line 1: .*{message}"):
        read_for(Countdown(), Source(path=str(write_jsonl(tmp_path / "a.jsonl", [row]))))


def test_published_solutions_pass_and_published_failures_fail(data, tmp_path):
    log = json.loads((data / "countdown/sos_test_128.json").read_text())[2:]
    rows = [row | {"response": reply} for row in log for reply in ("\n".join(row["solution"]), row["completion"])]
    result = reasonray("grade", "--env", "countdown", write_jsonl(tmp_path / "log.jsonl", rows))
    verdicts = [json.loads(line) for line in result.stdout.splitlines()]
    assert [verdict["reward"] for verdict in verdicts] == [1, 0] * 128, result.stderr
    assert {verdict["outcome"] for verdict in verdicts} == {"correct", "wrong", "unparsed"}
