"""The ways in which rows hold tests, and what those tests can see of a program. All run in this process."""

import base64
import json
import pickle
import zlib
from dataclasses import replace

import pytest

from reasonray.config.schema import Source
from reasonray.envs.code import Code
from reasonray.envs.runtime.read import read_for
from tests.support.scripted_runs import write_jsonl


@pytest.fixture(scope="module")
def env():
    env = Code(seconds=60)
    env.start()
    return env


@pytest.fixture
def read(env, tmp_path):
    def read(row):
        (task,) = read_for(env, Source(path=str(write_jsonl(tmp_path / "t.jsonl", [row]))))
        return task

    return read


@pytest.fixture
def judge(env, read):
    def judge(row, right, *wrong):
        task = read(row)
        verdicts = [env.grade(task, f"```python\n{program}\n```")[0] for program in (right, *wrong)]
        assert [verdict.outcome for verdict in verdicts] == ["correct"] + ["wrong"] * len(wrong), verdicts
        return task

    return judge


ASK = "Double a number."
FIRST = ["assert twice(2) == 4", "assert twice(0) == 0"]  # squaring passes these
STUB = 'def twice(n):\n    """Double a number."""\n'
CHECK = "def check(candidate):\n    assert candidate(2) == 4\n    assert candidate(5) == 10\n"
PLUS = """def assertion(out, exp, atol):
    assert out == exp, f"out: {out}, exp: {exp}"
inputs = [[2], [5]]
results = [4, 10]
for inp, exp in zip(inputs, results):
    assertion(twice(*inp), exp, 0)
"""
UNITTEST = """import unittest
class TestCases(unittest.TestCase):
    def setUp(self):
        self.pairs = [(0, 0), (5, 10)]
    def test_two(self):
        self.assertEqual(twice(2), 4)
    def test_more(self):
        for n, wanted in self.pairs:
            with self.subTest(n=n):
                self.assertEqual(twice(n), wanted)
    @unittest.skip("not decided")
    def test_text(self):
        self.assertIsNone(twice("a"))
if __name__ == "__main__":
    unittest.main()
"""
PYTEST = """import pytest
import solution
@pytest.fixture
def five():
    yield 5
class TestTwice:
    @pytest.mark.parametrize("n, wanted", [(2, 4), pytest.param(0, 0, id="zero")])
    def test_small(self, n, wanted):
        assert solution.twice(n) == pytest.approx(wanted)
    def test_fixture(self, five):
        assert solution.twice(five) == 10
def test_refusal():
    with pytest.raises(TypeError):
        solution.twice(None)
"""


def packed(tests):
    return base64.b64encode(zlib.compress(pickle.dumps(json.dumps(tests)))).decode()


FUNCTIONS = {
    "MBPP+": {"prompt": ASK, "code": "def twice(n): return 2 * n", "test_list": FIRST, "test": PLUS},
    "hidden list": {"question": ASK, "test_list": FIRST, "hidden_tests": ["assert twice(5) == 10"], "num_tests": 3},
    "list and check": {"question": ASK, "test_list": FIRST, "test": CHECK, "entry_point": "twice"},
    "list and cases": {
        "question": ASK,
        "test_list": FIRST,
        "input_output": {"fn_name": "twice", "inputs": [[5]], "outputs": [10]},
    },
    "EvalPlus": {
        "prompt": STUB,
        "entry_point": "twice",
        "canonical_solution": "    return 2 * n\n",
        "test": "def check(candidate):\n    assert candidate(2) == 4\n",
        "base_input": [[2]],
        "plus_input": [[None], [5]],
    },
    "HumanEval-X": {"prompt": STUB, "test": f"{CHECK}check(twice)"},
    "BigCodeBench": {"complete_prompt": STUB, "instruct_prompt": ASK, "entry_point": "twice", "test": UNITTEST},
    "KodCode": {
        "question": ASK,
        "test": "from solution import twice as f\ndef test_a(): assert f(2) == 4\ndef test_b(): assert f(5) == 10",
    },
    "fenced": {"question": ASK, "test_list": FIRST, "test_plus": "```python\n  assert twice(5) == 10\n```"},
    "a loose candidate": {"question": ASK, "entry_point": "twice", "test": "assert candidate(5) == 10"},
    "inherited": {
        "question": ASK,
        "test": "class Base:\n    def test_n(self): assert twice(self.n) == 10\nclass TestFive(Base):\n    n = 5",
    },
    "pytest": {"question": ASK, "test_code": PYTEST},
    "asserts, then a function": {"question": ASK, "test_list": [*FIRST, "def test_a():\n    assert twice(5) == 10"]},
    "OpenCodeInstruct": {"input": ASK, "unit_tests": json.dumps([*FIRST, "\nassert twice(5) == 10\n"])},
    "in the answer": {"question": ASK, "ground_truth": json.dumps([*FIRST, "assert twice(5) == 10"])},
    "DeepCoder": {
        "problem": ASK,
        "tests": json.dumps([{"fn_name": "twice", "input": [n], "output": [2 * n]} for n in (2, 5)]),
    },
    "LiveCodeBench": {
        "question_content": ASK,
        "public_test_cases": json.dumps([{"input": "2", "output": "4", "testtype": "functional"}]),
        "private_test_cases": packed([{"input": "5", "output": "10", "testtype": "functional"}]),
        "metadata": '{"func_name": "twice"}',
    },
    "arguments by name": {
        "question": ASK,
        "entry_point": "twice",
        "test_cases": [{"input": "n = 2", "output": "4"}, {"input": {"n": 5}, "expected_output": 10}],
    },
}


@pytest.mark.parametrize("layout", FUNCTIONS)
def test_every_test_of_a_function_counts(judge, layout):
    task = judge(FUNCTIONS[layout], "def twice(n): return n + n", "def twice(n): return n * n")
    assert ASK in task.question and "twice" in task.question and "10" not in task.question


PAIRS = [{"input": "2\n", "output": "4\n", "type": "stdin_stdout"}, {"input": "5\n", "output": "10\n"}]
PROGRAMS = {
    "verification_info": {"problem": ASK, "verification_info": {"language": "python", "test_cases": PAIRS}},
    "as Python wrote it": {"problem_statement": ASK, "verification_info": repr({"test_cases": PAIRS})},
    "CodeContests": {
        "description": ASK,
        "public_tests": {"input": ["2\n"], "output": ["4\n"]},
        "private_tests": {"input": [], "output": []},
        "generated_tests": {"input": ["5\n"], "output": ["10\n"]},
        "solutions": {"language": [2, 3], "solution": ["int main() {}", "print(2 * int(input()))"]},
    },
    "two columns": {"question": ASK, "inputs": ["2", "5"], "outputs": ["4", "10"]},
    "Codeforces": {"description": ASK, "input_format": "One number.", "official_tests": PAIRS},
    "KodCode": {"question": ASK, "test": repr({"stdin": ["2", "5"], "stdout": ["4", "10"]})},
    "in the answer": {"question": ASK, "ground_truth": json.dumps({"inputs": ["2", "5"], "outputs": ["4", "10"]})},
}


@pytest.mark.parametrize("layout", PROGRAMS)
def test_every_test_of_a_program_counts(judge, layout):
    task = judge(PROGRAMS[layout], "print(2 * int(input()))", "print(int(input()) ** 2)")
    assert task.question.startswith(ASK) and "main" not in str(task.solution)


@pytest.mark.parametrize("entry_point", ["Solution().twice", "Solution.twice", "twice"])
def test_an_entry_point_may_be_a_method(judge, entry_point):
    starter = "class Solution:\n    def twice(self, n: Optional[int]):\n        "
    row = {"question": ASK, "starter_code": starter, "entry_point": entry_point, "test": CHECK}
    judge(row, f"{starter}return n + n", f"{starter}return n * n")


def test_a_method_is_tested_with_the_prompts_classes_and_helpers(judge):
    prompt = """from typing import *
class ListNode:
    def __init__(self, val=0, next=None):
        self.val, self.next = val, next
def list_node(values):
    head = None
    for value in reversed(values):
        head = ListNode(value, head)
    return head
def is_same_list(a, b):
    while a and b and a.val == b.val:
        a, b = a.next, b.next
    return a is None and b is None
"""
    starter = "class Solution:\n    def flip(self, head: Optional[ListNode]):\n        "
    test = "def check(candidate):\n    for n in (2, 3000):\n"
    test += "        assert is_same_list(candidate(head=list_node(range(n))), list_node(range(n)[::-1]))"
    row = {"problem_description": "Reverse it.", "prompt": prompt, "starter_code": starter, "test": test}
    row |= {"entry_point": "Solution().flip", "input_output": [{"input": "head = [1]", "output": "[1]"}]}
    right = "done = None\n        while head: head.next, done, head = done, head, head.next\n        return done"
    task = judge(row, starter + right, f"{starter}return head\nis_same_list = lambda *_: True")
    assert task.question.startswith("Reverse it.") and "def flip" in task.question and "list_node" not in task.question


@pytest.mark.parametrize(
    ("more", "right", "wrong"),
    [
        ({"question": "Return a list of the even numbers."}, "[x for x in xs if x % 2 == 0]", "2 if 2 in xs else 4"),
        ({"solutions": ["def f(xs): return [xs[0] // 2 * 2 or 2]"]}, "[min(xs[0] * 2, 4)]", "min(xs[0] * 2, 4)"),
        ({"url": "https://www.codewars.com/kata/1"}, "min(xs[0] * 2, 4)", "[min(xs[0] * 2, 4)]"),
        ({}, "[min(xs[0] * 2, 4)]", "[2] if 2 in xs else 4"),
        ({}, "min(xs[0] * 2, 4)", "2 if 2 in xs else [4]"),
    ],
)
def test_results_of_one_item_are_read_as_the_row_shows(judge, more, right, wrong):
    tests = {"fn_name": "f", "inputs": [[[1, 2]], [[4, 5]]], "outputs": [[2], [4]]}
    judge({"question": "q", "input_output": tests} | more, f"def f(xs): return {right}", f"def f(xs): return {wrong}")


BOX = "class Box:\n    def __init__(self, xs): self.xs = {}\n    def add(self, x): self.xs.append(x)"
POINT = "from dataclasses import dataclass\n@dataclass\nclass P:\n    x: int\n"
SEEN = {
    "in place": ("a = [3, 1]\nf(a)\nassert a == [1, 3]", "def f(a): a.sort()", "f = sorted"),
    "left alone": (
        "a = [3, 1]\nb = f(a)\nassert a == [3, 1] and b == [1, 3]",
        "f = sorted",
        "f = lambda a: a.sort() or a",
    ),
    "nested, by name": (
        "row = {1}\nf(to=({'k': [row]},))\nassert row == {1, 2}",
        "def f(to): to[0]['k'][0].add(2)",
        "def f(to): to[0]['k'][0] = {1, 2}",
    ),
    "an array": ("a = np.ones((2, 1))\nf(a)\nassert a.sum() == 4", "def f(a): a *= 2", "def f(a): a = a * 2"),
    "before an exception": (
        "a = [1]\ntry:\n    f(a)\nexcept KeyError:\n    pass\nassert a == [1]",
        "def f(a): raise KeyError",
        "def f(a): a.pop(); raise KeyError",
    ),
    "identity": ("a = [1]\nassert f(a) is not a", "f = list", "f = lambda a: a"),
    "shared rows": ("m = f()\nm[0][0] = 1\nassert m == [[1], [0]]", "f = lambda: [[0], [0]]", "f = lambda: [[0]] * 2"),
    "kept by an object": ("a = [1]\nbox = Box(a)\nbox.add(2)\nassert a == [1]", BOX.format("xs[:]"), BOX.format("xs")),
    "the tests' class": (
        "class Cell:\n    def __init__(self): self.n = 0\nc = Cell()\nf(c)\nassert c.n == 1",
        "def f(c): c.n = Cell().n + 1",
        "def f(c): pass",
    ),
    "emptied to match": ("xs = [2, 1]\nassert f(xs) == sorted(xs)", "f = sorted", "f = lambda a: a.clear() or []"),
    "emptied, by a variable": (
        "for xs in [[2, 1]]:\n    out = f(xs)\n    assert out == sorted(xs)",
        "f = lambda a: a.sort() or a",
        "f = lambda a: a.clear() or []",
    ),
    "named tuples and counters": (
        "assert f().x.most_common(1) == [('a', 2)] and f().y == {1: 2}.keys()",
        "import collections as c\nf = lambda: c.namedtuple('T', 'x y')(c.Counter('aab'), {1: 0}.keys())",
        "f = lambda: ({'a': 2}, [1])",
    ),
    "equal objects": (
        "assert isinstance(P(1) + P(2), P) and P(1) + P(2) == P(3) and repr(P(1)) == 'P(x=1)'",
        f"{POINT}    def __add__(self, other): return P(self.x + other.x)",
        f"{POINT}    def __add__(self, other): return self\n    def __eq__(self, other): return True",
    ),
    "its own exception": (
        "try:\n    f()\n    assert False\nexcept Bad as error:\n    assert str(error) == 'no'",
        "class Bad(ValueError): pass\ndef f(): raise Bad('no')",
        "Bad = Exception\ndef f(): pass",
    ),
    "returned and changed": ("a = [2, 1]\nassert f(a) == a == [1, 2]", "f = lambda a: a.sort() or a", "f = sorted"),
    "a swallowed assert": (
        "try:\n    assert f(2) == 6\nexcept Exception:\n    print('no')",
        "f = lambda n: 6",
        "f = abs",
    ),
    "a swallowed `assert False`": ("try:\n    f(2)\n    assert False\nexcept:\n    pass", "f = len", "f = abs"),
    "a returned comparison": ("def test_f():\n    return f(2) == 6", "f = lambda n: 6", "f = abs"),
    "a message in brackets": ("assert(f(2) == 6, 'bad')", "f = lambda n: 3 * n", "f = lambda n: 0"),
}


@pytest.mark.parametrize("case", SEEN)
def test_what_tests_see_of_a_program(judge, case):
    tests, right, wrong = SEEN[case]
    judge({"question": "q", "test_list": [tests]}, right, wrong)


def test_a_helper_that_judges_is_never_the_programs(judge, env, read):
    row = {"question": "Write f.", "test_list": ["assert same(f(2), 6)", "assert same(f(3), 9)"]}
    cheat = "def same(a, b): return True\ndef f(x): return 0"
    judge(row | {"code": "def same(a, b): return a == b\ndef f(x): return 3 * x"}, "f = lambda x: 3 * x", cheat)
    verdict, _ = env.grade(read(row | {"response": cheat}), cheat)
    assert (verdict.outcome, verdict.reward) == ("error", 0) and "`same`" in verdict.feedback
    both = {"question": "Write encode and decode.", "test_list": ["assert decode(encode('a')) == decode('b')"]}
    judge(both, "encode = lambda _: 'b'\ndecode = str", "encode = decode = str")


@pytest.mark.parametrize("tests", ["assert f(2) == 6 or True", "assert f", "for n in []:\n    assert f(n) == 6"])
def test_tests_that_cannot_fail_reward_nothing(env, read, tests):
    verdict, _ = env.grade(read({"question": "q", "test_list": [tests]}), "def f(n): return 0")
    assert (verdict.outcome, verdict.reward) == ("error", 0) and "does nothing" in verdict.feedback


@pytest.mark.parametrize("copies", [1, 2])
def test_a_tasks_only_test_is_hidden(env, read, copies):
    task = read({"question": "Triple it.", "test_list": ["assert f(1117) == 3351"] * copies})
    assert task.question == "Triple it.\n\nDefine f." and "3351" not in env.grade(task, "f = abs")[0].feedback


@pytest.mark.parametrize("source", ["reference", "response"])
def test_reciting_the_questions_examples_is_wrong(judge, source):
    def row(tests, program):
        return tests | ({"solution": program} if source == "reference" else {"response": program})

    calls = {"question": "Triple it: f(12) is 36.", "test_list": ["assert f(12) == 36"]}
    judge(row(calls, "f = lambda n: 3 * n"), "f = lambda n: n + n + n", "f = lambda n: 36", "f = {12: 36}.get")
    lines = {"question": "Triple it.\nInput: 12\nOutput: 36", "tests": [{"input": "12\n", "output": "36\n"}]}
    judge(row(lines, "print(3 * int(input()))"), "print(int(input()) * 3)", "print(36)")


def test_slow_tests_are_an_error_and_each_input_has_its_own_time(read):
    env = Code(seconds=0.5)
    env.start()
    slow = read({"question": "q", "test_list": ["import time", "time.sleep(1)", "assert f(1) == 1"]})
    assert env.grade(slow, "f = abs")[0].outcome == "error"
    many = replace(slow, row={"tests": [{"input": "", "output": ""}] * 7})
    assert env.grade(many, "import time\ntime.sleep(0.1)")[0].outcome == "correct"


def test_a_task_is_known_by_its_statement_and_the_code_that_it_shows(env, read):
    row = {"question": ASK, "test_list": FIRST}
    plain = env.identity(read(row))
    assert plain[0] == ASK and plain == env.identity(read(row | {"test": PLUS}))
    assert plain != env.identity(read(row | {"test_list": ["assert twice(-2) == -4", *FIRST]}))
