"""A message about a plug-in's failure shows the user's own lines, and none that only called them."""

import pytest

from reasonray import Task, UserError
from reasonray.config.schema import Plugin, Source
from reasonray.core.errors import describe, plugin_traceback, suggest
from reasonray.envs.runtime.load import build_env
from reasonray.envs.runtime.read import read_for

MINE = """\
import json
from reasonray.envs import Extended, OneAnswer

def parses(row, response):
    return json.loads(response)

async def waits(row, response):
    return row["gone"]

def too_high(row, response):
    return 7

class Forgetful(OneAnswer):
    def grade(self, response): ...

class Needy(Forgetful):
    def __init__(self):
        open("gone.txt")

class Careless(Forgetful, Extended):
    def read_row(self, row):
        row["question"] = "q"

class Listing(Forgetful, Extended):
    def rows(self, source, split):
        return ["q"]

class Wordy(OneAnswer):
    def grade(self, task, response):
        return "correct"

class Hasty:
    roles = ("generator",)
    def __init__(self):
        self.size = {}["gone"]
    async def round(self, r): ...
"""


@pytest.fixture
def build(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    return lambda name: build_env(Plugin(name=f"{tmp_path}/mine.py:{name}"))


def failure(env, kind):
    with pytest.raises(kind) as caught:
        env.open(Task("t", "q")).step("reply")
    # Without this test's own frame, as a worker would have it.
    return caught.value.with_traceback(caught.value.__traceback__.tb_next)


@pytest.mark.parametrize(("name", "kind", "line"), [("parses", ValueError, 5), ("waits", KeyError, 8)])
def test_a_failure_is_shown_from_the_users_own_line(build, name, kind, line):
    error = failure(build(name), kind)
    last_traceback = plugin_traceback(error).rpartition("Traceback (most recent call last):\n")[2]
    assert f'mine.py", line {line}, in {name}' in last_traceback.splitlines()[0]
    assert describe(error).endswith(f"mine.py, line {line})")


@pytest.mark.parametrize(
    ("name", "kind", "start"),
    [
        ("too_high", ValueError, "ValueError: the score 7"),
        ("Forgetful", TypeError, "TypeError: Forgetful.grade()"),
        ("Wordy", TypeError, "TypeError: `grade` returns a Verdict"),
    ],
)
def test_a_failure_outside_the_users_code_has_no_frames(build, name, kind, start):
    error = failure(build(name), kind)
    (only_line,) = plugin_traceback(error).splitlines()
    assert only_line.startswith(start) and describe(error) == only_line


def test_a_fault_in_a_built_in_keeps_its_frames():
    with pytest.raises(AttributeError) as caught:
        build_env(Plugin(name="hotpot")).prepare(None)
    error = caught.value.with_traceback(caught.value.__traceback__.tb_next)
    assert "hotpot" in plugin_traceback(error).splitlines()[1]


def test_a_constructor_that_fails_is_named_with_its_line(build):
    with pytest.raises(UserError, match=r"FileNotFoundError: .*mine\.py, line 18\)"):
        build("Needy")


@pytest.mark.parametrize(
    ("name", "message"),
    [("Careless", "line 2: .*`read_row` must return the row"), ("Listing", "`rows` must give dictionaries")],
)
def test_a_hook_that_returns_the_wrong_thing_is_named(build, tmp_path, name, message):
    (tmp_path / "t.csv").write_text("question\nq\n")
    with pytest.raises(UserError, match=message):
        read_for(build(name), Source(path=f"{tmp_path}/t.csv"))


def test_the_command_shows_a_methods_failure_from_the_users_own_line(command, tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "job.yaml").write_text("model: a/b\ntasks: t.csv\nmethod: mine.py:Hasty\n")
    status, _, shown = command("check", "job.yaml")
    assert status != 0 and "KeyError: 'gone'" in shown and "line 35" in shown
    assert shown.count(".py") == shown.count("mine.py")


def test_a_suggestion_is_never_what_was_typed():
    assert suggest("env", ["env", "envs"]) == "did you mean 'envs'?"
