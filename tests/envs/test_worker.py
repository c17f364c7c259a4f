import itertools
import os
import threading
from contextlib import closing

import pytest

from reasonray import Task
from reasonray.config.pools import Limits
from reasonray.config.schema import Plugin
from reasonray.envs.runtime.worker import EnvWorker, Move
from tests.support.scripted_runs import PLUGINS

TASK = Task("1", "q", "7")


def worker(name, **limits):
    return closing(EnvWorker(Plugin(name=f"{PLUGINS}:{name}"), Limits(**limits)))


@pytest.mark.parametrize(
    ("action", "outcome", "feedback"),
    [
        ("hang", "error", "more than 1 s"),
        ("die", "error", "process died"),
        ("raise", "error", 'raise KeyError("the grader\'s own bug")'),
        ("nan", "error", "between 0 and 1"),
    ],
)
def test_a_bad_step_has_its_own_outcome_and_harms_no_other(action, outcome, feedback):
    with worker("Unruly", step_seconds=1) as env:
        bad, good = env.play([Move("a", TASK, (action,)), Move("b", TASK, ("7",))])
    assert (bad.outcome, bad.reward, good.outcome) == (outcome, 0, "correct") and feedback in bad.feedback


def test_an_error_is_retried(tmp_path):
    with worker("Unruly") as env:
        assert env.play([Move("a", TASK, (f"die once {tmp_path}/7",))])[0].outcome == "correct"


def test_a_lost_session_is_replayed_and_a_repeated_move_counts_once():
    with worker("Guess") as env:
        assert env.play([Move("a", TASK), Move("a", TASK, ("1",))])[1] == "higher"
        env.play([Move("b", TASK, ("die",))])
        assert env.play([Move("a", TASK, ("1", "9"))] * 2) == ["lower", "lower"]
        assert env.play([Move("a", TASK, ("1", "9", "7"))])[0].feedback == "in 3"


SLOW = """import time
from pathlib import Path
from reasonray import Outcome, Verdict
from reasonray.envs import Extended, OneAnswer

class Slow(OneAnswer, Extended):
    step_seconds = 0.5

    def start(self):
        time.sleep(0.6)

    def grade(self, task, response):
        with Path(__file__).with_name("calls").open("a") as calls:
            print(response, file=calls)
        time.sleep(float(response))
        return Verdict(1.0, Outcome.CORRECT)
"""


def slow(folder, **limits):
    (folder / "slow.py").write_text(SLOW)
    return closing(EnvWorker(Plugin(name=f"{folder}/slow.py:Slow"), Limits(**limits)))


def test_the_environment_sets_the_limit_and_a_hanging_grader_is_tried_again_only_once(tmp_path):
    with slow(tmp_path) as env:
        verdicts = env.play([Move(action, TASK, (action,)) for action in ("100", "200", "0")])
    assert [verdict.outcome for verdict in verdicts] == ["error", "error", "correct"]
    assert "more than 0.5 s" in verdicts[0].feedback
    assert (tmp_path / "calls").read_text().split() == ["100", "100", "200", "0"]


def test_the_job_overrides_the_environments_limit(tmp_path):
    with slow(tmp_path, step_seconds=1e12) as env:
        assert env.play([Move("a", TASK, ("0.7",))])[0].outcome == "correct"


def test_a_looping_program_is_the_models_failure_however_low_the_limit():
    task = Task("1", "q", row={"test_list": ["assert f(1) == 1"]})
    with closing(EnvWorker(Plugin(name="code", seconds=0.5), Limits(step_seconds=0.001))) as env:
        looping, right = env.play([Move("a", task, (program,)) for program in ("while True: pass", "f = abs")])
    assert (looping.outcome, right.outcome) == ("timeout", "correct")


def test_an_executed_replys_time_is_not_the_graders():
    program = "import time\ntime.sleep(1)\nprint(7)"
    with worker("LastNumber", step_seconds=0.5) as env:
        assert env.play([Move("a", TASK, (program,), executed=True)])[0].outcome == "correct"


def test_a_child_starts_while_another_thread_sets_variables():
    """As an engine's libraries do, while a local run starts its environment."""
    done = threading.Event()
    names = [f"REASONRAY_TEST_{number}" for number in range(1000)]

    def set_and_unset():
        for name in itertools.takewhile(lambda _: not done.is_set(), itertools.cycle(names)):
            os.putenv(name, "1")
            if name == names[-1]:
                list(map(os.unsetenv, names))

    thread = threading.Thread(target=set_and_unset)
    thread.start()
    try:
        with closing(EnvWorker(Plugin(name=f"{PLUGINS}:LastNumber"), Limits(), lazy=True)) as env:
            for _ in range(40):
                env._spawn()
                env.close()
            done.set()
            assert env.play([Move("a", TASK, ("7",))])[0].outcome == "correct"
    finally:
        done.set()
        thread.join()
        list(map(os.unsetenv, names))
