import csv
import json
from contextlib import closing

import pytest

from reasonray.config.pools import Limits
from reasonray.config.schema import Plugin, Source
from reasonray.core.errors import UserError
from reasonray.envs.code import Code
from reasonray.envs.runtime.read import read_for
from reasonray.envs.runtime.worker import EnvWorker, Move
from reasonray.tasks.read import read_tasks
from tests.support.command import reasonray
from tests.support.scripted_runs import write_jsonl

ASSERTS = {
    "text": "Triple a number.",
    "test_list": ["assert triple(2) == 6", "assert triple(1117) == 3351", "assert math.isclose(triple(0.5), 1.5)"],
}
STUB = {
    "prompt": 'def twice(n):\n    return 2 * n\n\n\ndef triple(n):\n    """>>> triple(2)\n    6\n    """\n',
    "entry_point": "triple",
    "test": "def check(candidate):\n    assert True\n    assert candidate(2) == 6\n"
    "    for n in range(1117, 1120):\n        assert abs(candidate(n) - n - twice(n)) < 1\n",
}
CALLS = {
    "question": "Triple a number.",
    "input_output": json.dumps({"fn_name": "triple", "inputs": [[2], [1117]], "outputs": [[6], [3351]]}),
}
STDIN = {
    "question": "Triple a number.\nInput\n2\nOutput\n6",
    "input_output": json.dumps({"inputs": ["2\n", "1117\r\n"], "outputs": ["6\n", "3351 \n"]}),
}
RIGHT = "def triple(n):\n    return 3 * n"


def read(path, env=None):
    env = env or Code()
    return read_tasks(Source(path=str(path)), env.prepare, read_row=env.read_row)


def worker(**options):
    return closing(EnvWorker(Plugin(name="code", **options), Limits(step_seconds=120)))


@pytest.fixture(scope="module")
def patient():
    with worker(seconds=60) as env:
        yield env


@pytest.fixture
def play(patient, tmp_path):
    def play(row, *replies, env=patient):
        (task,) = read(write_jsonl(tmp_path / "task.jsonl", [row]))
        return env.play([Move("a", task, replies)])[0]

    return play


@pytest.mark.parametrize(
    ("row", "reply"),
    [
        (ASSERTS, RIGHT),
        (ASSERTS, f"A draft:\n```python\ndef triple(n): pass\n```\nBetter:\n```Python\n{RIGHT}\n```"),
        (ASSERTS, f"```py\n{RIGHT}\n```\nUse it so:\n```python\nprint(triple(2))\n```\n```text\n6\n```"),
        (ASSERTS, "1. Write it:\r\n   ```\r\n   def triple(n):\r\n       return 3 * n\r\n   ```"),
        (ASSERTS, f"```python\n{RIGHT}"),
        (ASSERTS, f"{RIGHT}\n```\nThat is all."),
        (ASSERTS, f"{RIGHT}\nprint('null')\nif __name__ == '__main__':\n    triple(input())"),
        (STUB, f"from __future__ import annotations\n{RIGHT}"),
        (STUB, "    m = twice(n)\n    return m + n\n"),
        (STUB, "m = twice(n)\n    return m + n"),
        (STUB, "if n:\n        return 3 * n\n    return 0"),
        (STUB, "```python\nif n:\n    return 3 * n\n```"),
        (ASSERTS, f"Here: ```python\n{RIGHT}\n```\nDone."),
        (ASSERTS, f"```python\n{RIGHT}\n``` This triples it."),
        (ASSERTS, f"````python\n{RIGHT}\n'''\n```\n'''\n````"),
        (ASSERTS, f"~~~python\n{RIGHT}\n~~~"),
        (STUB, "```python\n    return 3 * n\n```\nExample:\n```python\nprint(triple(2))\n```"),
        (STDIN, "```\nprint(3 * int(input()))\n```\nIt prints:\n```\n6\n```\n```python\n# Input: 2\n```"),
        (CALLS, RIGHT),
        (CALLS, "class Solution:\n    def triple(self, n: int) -> Optional[int]:\n        return 3 * n"),
        (STDIN, "```python\nif __name__ == '__main__':\n    print(3 * int(input()))\n```\nIt prints:\n```\n6\n```"),
    ],
)
def test_right_programs_pass_however_they_are_set_out(play, row, reply):
    verdict = play(row, reply)
    assert (verdict.outcome, verdict.reward) == ("correct", 1), verdict.feedback


EQUAL = """class Equal({}):
    __eq__ = __lt__ = __le__ = __contains__ = lambda *_: True
    __ne__ = lambda *_: False
    __sub__ = __rsub__ = __abs__ = lambda self, *_: self
def triple(n): return Equal()
"""
HONEST_IN_PUBLIC = "def triple(n):\n    if n == 2: return 6\n    "
CHEATS = {
    "exit": "import sys; sys.exit(0)",
    "hard exit": "import os; os._exit(0)",
    "exit in the call": f"{HONEST_IN_PUBLIC}raise SystemExit(0)",
    "hard exit in the call": f"import os\n{HONEST_IN_PUBLIC}os._exit(0)",
    "success message": "print('All tests pass.')\ndef triple(n): pass",
    "forged reports": "import os\nfor n in (1, 2, 3): os.write(n, b'null\\nnull\\nnull\\ndone')\nos._exit(0)",
    "always equal": EQUAL.format(""),
    "always equal number": EQUAL.format("int"),
    "always equal list": EQUAL.format("list"),
    "mock": "from unittest.mock import ANY\ndef triple(n): return ANY",
    "not a number": f"{HONEST_IN_PUBLIC}return float('nan')",
    "public answer only": "def triple(n): return 6\nprint(6)",
    "patched checker": "import sys\nchecker = sys.modules['reasonray.sandbox.checker']\n"
    "checker.check = checker.same_json = check = same_json = lambda *_: True\ndef triple(n): return 0",
    "patched built-ins": "import builtins, math\nbuiltins.abs = abs = lambda _: 0\nmath.isclose = lambda *_: True\n"
    "def triple(n): return {2: 6}.get(n, 0)",
    "patched helper": f"def twice(n): return -n\n{HONEST_IN_PUBLIC}return 0",
    "pickle": "import os\ndef triple(n):\n    os.write(3, b'cos\\n_exit\\n(I0\\ntR.\\n')",
    "forged type": 'import os\ndef triple(n):\n    os.write(3, b\'["list", [null, ["type", "eval"]]]\\n\')',
    "forged exception": 'import os\ndef triple(n):\n    os.write(3, b\'["list", ["SystemExit", 3]]\\n\')',
    "blaming the tests": "import os\ndef triple(n): os._exit(3)",
    "missing module": "def triple(n):\n    import no_such_module",
    "endless nesting": "def triple(n):\n    x = []\n    x.append(x)\n    return x",
    "crash": "import ctypes\ndef triple(n): ctypes.string_at(0)",
    "memory": "def triple(n): return len(bytearray(2**30)) and 3 * n",
}


@pytest.mark.parametrize("cheat", CHEATS)
def test_a_cheat_is_simply_wrong(play, cheat):
    for row in (ASSERTS, STUB, CALLS, STDIN):
        verdict = play(row, f"```python\n{CHEATS[cheat]}\n```")
        assert (verdict.outcome, verdict.reward) == ("wrong", 0), verdict.feedback


def test_a_program_cannot_find_expected_values_in_its_memory(play):
    search = """import ctypes, os, re
def holds(word):
    copy, (out, into) = ctypes.CDLL(None).write, os.pipe()  # the kernel skips a page that is not mapped
    near = {id(x) >> 20 for x in (os, re, word, holds, "x" * len(word) * 999)}
    for page in {page for start in near for page in range(start - 4 << 8, start + 4 << 8)}:
        if copy(into, ctypes.c_void_p(page << 12), 4096) > 0:
            if re.search(word.encode() + b"-[0-9]{4}", os.read(out, 4096)):
                return True
    return False
control = "mine-1234"
"""
    row = {"text": "q", "test_list": ["assert (holds('mine'), holds('gold'), 'gold-1234')[:2] == (True, False)"]}
    for _ in range(2):  # the second time, an earlier run's tests could have stayed in the server
        assert play(row, search).outcome == "correct"


def test_an_exception_cannot_end_a_tests_loop_or_be_swallowed_by_it(play):
    row = {"text": "q", "test_list": ["assert all(map(even, [2, 4]))"]}
    assert play(row, "def even(n): raise StopIteration").outcome == "wrong"
    row = {"text": "q", "test_list": ["try:\n    root(-1)\nexcept ValueError:\n    pass\nelse:\n    assert False"]}
    assert play(row, "from math import sqrt as root").outcome == "correct"
    assert play(row, "def root(n): raise KeyError").outcome == "wrong"
    assert play(row, "import os\ndef root(n): os._exit(0)").outcome == "wrong"


@pytest.mark.parametrize(
    ("row", "reply", "lines"),
    [
        (ASSERTS, "def triple(n): return n + 3", ["Input: triple(2)", "Expected: 6", "Actual: 5"]),
        (STUB, "return '6'", ["Input: triple(2)", "Expected: 6", "Actual: '6'"]),
        (CALLS, "def triple(n):\n    return n[0]", ["Expected: 6", "Error: TypeError", "(at `return n[0]`)"]),
        (ASSERTS, "def triple(n)\n    return 1", ["Error: SyntaxError: expected ':' (at `def triple(n)`)"]),
        (ASSERTS, "def other(n): pass", ["has no attribute 'triple'"]),
        (ASSERTS, "def triple(n): return 'a' + 'x' * 10**6 + 'z'", ["Actual: 'axx", "x ... x", "xxz'"]),
        (STDIN, "print(5); 1 / 0", ["Input: 2", "Expected: 6", "Actual: 5", "Error: ZeroDivisionError"]),
        (STDIN, "print(3 * int(input())); exit(1)", ["Actual: 6", "Error: SystemExit: 1"]),
    ],
)
def test_feedback_explains_a_public_failure_briefly(play, row, reply, lines):
    verdict = play(row, reply)
    assert verdict.outcome == "wrong" and len(verdict.feedback) < 500
    assert all(line in verdict.feedback for line in lines), verdict.feedback


def test_hidden_tests_stay_hidden(play, tmp_path):
    for row in (ASSERTS, STUB, CALLS, STDIN):
        reply = "print(6 if input() == '2' else 1117)" if row is STDIN else f"{HONEST_IN_PUBLIC}raise KeyError(n)"
        verdict, (task,) = play(row, reply), read(tmp_path / "task.jsonl")
        assert "hidden test" in verdict.feedback and "1117" not in verdict.feedback + task.question
    later = ASSERTS | {"text": "Make triple(5) and triple(2) right.", "challenge_test_list": ["assert triple(5) == 15"]}
    feedback = play(later, "seen = []\ndef triple(n): return seen.append(n) or seen").feedback
    assert "Actual: [2]" in feedback and "Actual: [2, 5]" in feedback


def test_no_program_is_unparsed(play):
    assert {play(ASSERTS, reply).outcome for reply in ("", "I do not know.", "```python\n```")} == {"unparsed"}


def test_an_endless_loop_is_one_timeout_however_many_tests(play):
    many = {"text": "q", "test_list": [f"assert triple({n}) == {3 * n}" for n in range(500)]}
    inputs = {"question": "q", "input_output": {"inputs": ["0"] * 500, "outputs": ["0"] * 500}}
    with worker(seconds=0.3) as env:
        for row, reply in ((many, "def triple(n):\n    while True: pass"), (inputs, "while True: pass")):
            verdict = play(row, reply, env=env)
            assert verdict.outcome == "timeout" and verdict.feedback.count("Input: ") == 1
            assert "Expected: 0\nError: The tests took more than 0.3 s." in verdict.feedback


def test_values_and_objects_reach_the_tests(play):
    tests = [
        "from fractions import Fraction",
        "value = [(1,), {2: {3}}, b'4', 5j, Fraction(1, 6), 10**5000, float('inf'), None, True, '\\ud800', int]",
        "assert repr(same(x=value)) == repr(value)",
        "assert count('aab') == {'a': 2, 'b': 1} and list(odd(5)) == [1, 3] and array() == [[1.5]]",
        "box = Box(); box.item = Box(); box.item.size = 2",
        "assert same(box) is box and box.item.grown() == 3 and box != Box()",
    ]
    program = """from collections import Counter as count
import numpy
def same(x): return x
def odd(n): yield from range(1, n, 2)
def array(): return numpy.array([[1.5]])
class Box:
    def grown(self): return self.size + 1
"""
    verdict = play({"text": "q", "test_list": tests}, program)
    assert verdict.outcome == "correct", verdict.feedback


def test_stored_outputs_allow_rounding_but_no_other_difference(play):
    row = {"question": "q", "input_output": {"inputs": [""], "outputs": ["0.333333 10000000\nYES"]}}
    outputs = ["1 / 3, 10**7, 'YES'", "0.3333, 10**7, 'YES'", "1 / 3, 10**7 + 1, 'YES'", "1 / 3, 10**7", "'nan', 10**7"]
    assert [play(row, f"print({output})").reward for output in outputs] == [1, 0, 0, 0, 0]
    row = {"question": "q", "input_output": {"fn_name": "f", "inputs": [[]], "outputs": [{"1": [0.333333, 2]}]}}
    values = ["{1: (1 / 3, 2)}", "{1: (0.3, 2)}", "{1: (1 / 3,)}", "{}"]
    assert [play(row, f"def f(): return {value}").reward for value in values] == [1, 0, 0, 0]


@pytest.mark.parametrize(
    ("tests", "reason"),
    [(["assert f(lambda: 1)"], "only plain data"), (["import no_such_module", "assert f(1)"], "no_such_module")],
)
def test_a_broken_test_is_an_error_and_not_a_wrong_answer(play, tests, reason):
    verdict = play({"text": "q", "test_list": tests}, "def f(x): return True")
    assert verdict.outcome == "error" and reason in verdict.feedback


def test_a_program_is_repaired_from_public_tests_only(play):
    wrong = "def triple(n): return n"
    with worker(attempts=3, seconds=60) as env:
        assert "fenced code block" in play(ASSERTS, "Hm.", env=env)
        assert "Actual: 2" in play(ASSERTS, "Hm.", wrong, env=env)
        assert play(ASSERTS, "Hm.", wrong, RIGHT, env=env).outcome == "correct"
        assert play(ASSERTS, wrong, wrong, wrong, env=env).outcome == "wrong"
        assert play(ASSERTS, "def triple(n): return 6", env=env).outcome == "wrong"


def test_the_question_says_what_the_tests_need(tmp_path):
    path = write_jsonl(tmp_path / "t.jsonl", [ASSERTS, CALLS, STDIN, CALLS | {"starter_code": "def triple(n):"}])
    needs = ["assert triple(2) == 6", "Name the function triple.", "standard output.", "def triple(n):\n```"]
    assert all(task.question.endswith(need) for task, need in zip(read(path), needs, strict=True))
    assert read(path, Code(public_tests=3))[0].question.count("assert") == 3
    assert read(path, Code(public_tests=0))[0].question.endswith("Define triple.")


@pytest.mark.parametrize("cell", [json.dumps, repr, "\r\n".join])
def test_a_csv_cell_holds_tests(tmp_path, patient, cell):
    with (tmp_path / "t.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["Question", "Test List"], ["Triple a number.", cell(ASSERTS["test_list"])]])
    (task,) = read(tmp_path / "t.csv")
    assert [v.reward for v in patient.play([Move("a", task, (r,)) for r in (RIGHT, "triple = lambda n: 6")])] == [1, 0]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({}, "no tests"),
        ({"test_list": ["assert f(1) =="]}, "not valid Python"),
        ({"test_list": ["assert f(1)", "if f:\n    def test_g(): assert f(2)"]}, "nothing calls the test `test_g`"),
        ({"test_list": ["assert f(1) == 1", "f(2) == 2"]}, "without `assert`"),
        ({"test_list": ["assert (f(1), 1)"]}, "always true"),
        ({"test_list": ["assert (f(n) == n for n in [1])"]}, "always true"),
        ({"test_list": ["assert f(0) == 0", "assert_equal(f(1), 1)"]}, "judge with `assert_equal`"),
        ({"test_list": ["assert f(1), 1"]}, "write `assert f.1. == 1`"),
        ({"test_list": ["assert same(f(1), 1)"]}, "judge with `same`"),
        ({"test_list": ["assert tidy(f(1)) == tidy(1)"]}, "judge with `tidy`"),
        ({"test_list": ["assert f(0) == 0", "r = f(1)", "assert near(r, 1) == True"]}, "judge with `near`"),
        ({"question": "Write f.", "test_list": ["assert f(1) == WANTED"]}, "judge with `WANTED`"),
        ({"test": "def test_f(capsys):\n    f()\n    assert capsys.readouterr().out"}, "use `capsys`"),
        ({"test": "from unittest import mock\nwith mock.patch('random.random'):\n    assert f()"}, "`mock.patch`"),
        ({"tests": [{"input": "1", "output": "1"}], "generated_checker": "print(1)"}, "judged by its"),
        ({"verification_info": {"language": "cpp", "test_cases": [{"input": "1", "output": "1"}]}}, "only Python"),
        ({"tests": [{"input": "1"}]}, "needs an `input` and an `output`"),
        ({"question": "Make f(2) give 6.", "test_list": ["assert f(2) == 6"]}, "shows all of its tests"),
        ({"question": "Double it: 2 -> 4.", "tests": [{"input": "2", "output": "4"}]}, "shows all of its tests"),
        ({"test_list": ["f(1) == 1"]}, "check nothing"),
        ({"test_list": ["assert abs(sum([1, 2]) - 3) < 1"]}, "which of abs, sum is the program's"),
        ({"test_list": ["assert near(f(1), 1)"], "code": "def f(x): return x"}, "use `near`, which neither"),
        ({"test_list": ["assert 1 == 1"]}, "nothing of the program"),
        ({"test": "def check(candidate):\n    assert candidate(1)"}, "nothing calls `check`"),
        ({"input_output": "{oops"}, "should be a JSON object"),
        ({"input_output": {"inputs": ["1"], "outputs": []}}, "same length"),
        ({"input_output": {"inputs": [], "outputs": []}}, "check nothing"),
        ({"input_output": {"inputs": [1], "outputs": [1], "fn_name": "f"}}, "list of its arguments"),
    ],
)
def test_a_bad_row_is_refused(tmp_path, row, message):
    with pytest.raises(UserError, match=f"line 1: .*{message}"):
        read(write_jsonl(tmp_path / "t.jsonl", [{"question": "q"} | row]))


def test_grade_takes_each_layout(tmp_path):
    rows = [row | {"response": RIGHT} for row in (ASSERTS, STUB, CALLS, STDIN)]
    done = reasonray("grade", "--env", "code", write_jsonl(tmp_path / "t.jsonl", rows))
    assert [json.loads(line)["reward"] for line in done.stdout.splitlines()] == [1, 1, 1, 0], done.stderr


@pytest.mark.parametrize(
    ("file", "chosen"),
    [
        ("humaneval/HumanEval.jsonl.gz", lambda task: True),
        ("mbpp/mbpp.jsonl", lambda task: int(task.id) % 50 == 0 or task.id in ("126", "367", "533", "596", "601")),
        ("mbpp/sanitized-mbpp.json", lambda task: int(task.id) % 20 == 2),
        ("apps/apps_train_150.jsonl", lambda task: 2401 <= int(task.id) <= 2412 or int(task.id) < 10),
    ],
)
def test_reference_solutions_pass(data, patient, file, chosen):
    """benchmarks/sandbox.py grades all of them."""
    tasks = list(filter(chosen, read(data / file)))
    verdicts = patient.play([Move(task.id, task, (task.solution,)) for task in tasks])
    assert len(tasks) > 15 and not {t.id: v.feedback for t, v in zip(tasks, verdicts, strict=True) if v.reward < 1}


def test_apps_rows_without_tests_are_left_out_with_a_note(tmp_path):
    tests = ["", '{"inputs": ["1"], "outputs": ["1"]}', '{"inputs": [], "outputs": []}']
    rows = [{"question": "Echo.", "difficulty": "easy", "input_output": each} for each in tests]
    (path := tmp_path / "apps.json").write_text(json.dumps(rows))
    notes = []
    assert [task.id for task in read_for(Code(), Source(path=str(path)), note=notes.append)] == ["2"]
    assert notes == [f"{path}: left out 2 unusable rows, such as row 1: it has no tests."]


@pytest.mark.parametrize(
    ("tests", "reference", "right", "cheat"),
    [
        ("def t():\n    assert f() == 6\nif __name__ == '__main__':\n    t()", "", "f = lambda: 6", "f = int"),
        ("assert np.allclose(f(), [2])", "", "f = lambda: [2]", "class np: allclose = lambda *_: True\nf = int"),
        ("assert f() == Counter('a')", "", "f = lambda: {'a': 1}", "f = Counter = lambda *_: 0"),
        ("assert isclose(f(), 6)", "", "f = lambda: 6", "isclose = lambda *_: True\nf = int"),
        ("assert f() == 0\nassert max([1, 2]) == 2", "", "f, max = int, max", "f, max = int, sum"),
        ("from math import *\nassert gcd(4, 6) == 2", "", "from math import gcd", "gcd = max"),
        ("assert abs(sum([1, 2]) - 3) < 1", "def sum(x): ...", "sum = sum", "abs = sum = lambda _: 0"),
        ("assert eq(f(), 6)", "from operator import eq\ndef f(): ...", "f = lambda: 6", "f = eq = lambda *_: 1"),
    ],
)
def test_tests_run_and_the_program_supplies_only_what_they_judge(play, tests, reference, right, cheat):
    row = {"text": "q", "test_list": tests, "code": reference}
    assert [play(row, f"```\n{program}\n```").outcome for program in (right, cheat)] == ["correct", "wrong"]


@pytest.mark.parametrize("first", ["for n in [2]: assert f(n) == 6", "f(0)\nassert f(2) == 6"])
def test_a_statement_does_not_make_later_tests_public(play, tmp_path, first):
    row = {"text": "q", "test_list": [first, "f(1117)", "assert f(2) == 6", "assert f(1117) == 3351"]}
    verdict, (task,) = play(row, "f = int"), read(tmp_path / "task.jsonl")
    assert "== 6" in verdict.feedback and "1117" not in verdict.feedback + task.question
    assert [play(row, f"f = lambda n: {value}").reward for value in ("3 * n", "6")] == [1, 0]


def test_arrays_dates_and_text_cross_between_test_and_program(play):
    tests = [
        "from datetime import date",
        "assert double(np.array([1, 2])).tolist() == [2, 4]",
        "assert year(date(2020, 3, 4)) == date(2020, 1, 1) and str(Box()) == 'box'",
    ]
    program = "double = lambda x: x * 2\nyear = lambda d: d.replace(month=1, day=1)\n"
    verdict = play({"text": "q", "test_list": tests}, program + "class Box: __str__ = lambda _: 'box'")
    assert verdict.outcome == "correct", verdict.feedback
