"""Breakpoints in a user's code, on a terminal, on pipes, in a notebook and under a debugger."""

import asyncio
import os
import pty
import select
import subprocess
import sys
import time

import pytest
from rich.console import Console

import reasonray
from reasonray.backends.local.environments import ChildEnvironments
from reasonray.config.load import load_job
from reasonray.driver.debugger import debugger_attached
from reasonray.driver.display import Display
from reasonray.envs.runtime.child import WATCHDOG_SPARE
from reasonray.envs.runtime.worker import Move
from reasonray.rollout.requests import Setup
from tests.support.command import write_job
from tests.support.scripted_runs import PLUGINS, read_rows

PAUSING = """
def reward(row, response):
    print("grading", row["id"])
    score = 0
    if row["id"] == "t100":
        breakpoint()
    return score
"""
HIDE_CURSOR = "\x1b[?25l"


@pytest.fixture
def job(job, tmp_path):
    (tmp_path / "reward.py").write_text(PAUSING)
    return job | {"rounds": 0, "limits": {"step_seconds": 0.5}}


def outcomes(job):
    return {episode["task_id"]: episode["outcome"] for episode in read_rows(job["output"], "episodes")}


@pytest.fixture
def run_typing(job, command, tmp_path, monkeypatch):
    """Runs the job in this process, with a pipe as its standard input."""

    def run(typed):
        read_end, write_end = os.pipe()
        os.write(write_end, typed.encode())
        os.close(write_end)
        original = os.dup(0)
        os.dup2(read_end, 0)
        try:
            with os.fdopen(read_end) as stdin:
                monkeypatch.setattr(sys, "stdin", stdin)
                return command("run", write_job(tmp_path / "job.yaml", job), "--local")
        finally:
            os.dup2(original, 0)
            os.close(original)

    return run


def test_a_breakpoint_takes_the_terminal_from_the_bar_and_has_no_time_limit(job, tmp_path):
    def read_until(text):
        seen = b""
        while text.encode() not in seen:
            assert select.select([terminal], [], [], 300)[0], seen
            seen += os.read(terminal, 4096)
        return seen.decode(errors="replace")

    terminal, device = pty.openpty()
    command = [sys.executable, "-m", "reasonray", "run", write_job(tmp_path / "job.yaml", job), "--local"]
    with subprocess.Popen(
        command, stdin=device, stdout=device, stderr=device, env=os.environ | {"TERM": "xterm"}
    ) as run:
        os.close(device)
        try:
            before = read_until("(Pdb) ")
            assert HIDE_CURSOR in before and "grading t100" in before  # a bar was drawn
            assert before.endswith("-> return score\r\n(Pdb) ") or before.endswith("-> breakpoint()\r\n(Pdb) ")
            time.sleep(0.5 + 2 * WATCHDOG_SPARE + 0.5)  # past the step's limit, and the child's own
            os.write(terminal, b"p row['answer'], __import__('time').sleep(1)\n")
            assert read_until("(Pdb) ").split("\r\n")[1:] == ["(102, None)", "(Pdb) "]
            os.write(terminal, b"score = 1\ncontinue\n")
            read_until("95% interval")
            assert run.wait(60) == 0
        finally:
            run.kill()
            os.close(terminal)
    assert outcomes(job) == {"t100": "correct", "t101": "wrong", "t200": "wrong", "t201": "wrong"}


def test_quitting_pdb_stops_the_run_and_records_no_error(job, run_typing):
    status, _, shown = run_typing("p 6 * 7\nquit\n")
    assert status == 1 and "(Pdb) 42" in shown and "stopped at a breakpoint" in shown
    assert "t100" not in outcomes(job) and "Traceback" not in shown


@pytest.mark.long
def test_under_a_debugger_the_grader_runs_in_the_debugged_process(job, tmp_path):
    (tmp_path / "reward.py").write_text("async def reward(row, response):\n    return 1\n")
    typed = f"tbreak {tmp_path}/reward.py:2\ncontinue\np 'at ' + row['id']\ncontinue\nquit\n"
    command = [sys.executable, "-m", "pdb", "-m", "reasonray", "run", write_job(tmp_path / "job.yaml", job), "--local"]
    result = subprocess.run(command, input=typed, capture_output=True, text=True, timeout=300)
    assert "(Pdb) 'at t" in result.stdout and "A debugger is attached" in result.stderr
    assert set(outcomes(job).values()) == {"correct"}


def test_a_breakpoint_in_a_method(job, run_typing, tmp_path):
    (tmp_path / "method.py").write_text("""
class Paused:
    roles = ("generator",)

    async def round(self, r):
        breakpoint()
        return
""")
    job |= {"env": f"{PLUGINS}:LastNumber", "method": f"{tmp_path}/method.py:Paused", "rounds": 1}
    status, _, shown = run_typing("p r.number + 41\ncontinue\n")
    assert status == 0 and "(Pdb) 42" in shown, shown


def test_in_a_notebook_workers_take_turns_at_its_prompt(job, monkeypatch, capsys):
    """A notebook replaces `input`. Each worker is given one command that only it can answer."""

    def notebook_input(prompt):
        prompts.append(prompt)
        return next(commands)

    async def play_on_two_workers():
        setup = Setup(load_job(job), models={}, sources={"env": b""})
        environments = ChildEnvironments(setup, 2, Display(None, Console(stderr=True)))
        try:
            with environments.reserve() as first, environments.reserve() as second:
                moves = [[Move(name, reasonray.Task("t100", "q", row={"id": "t100"}), (name,))] for name in "ab"]
                return await asyncio.gather(first(moves[0]), second(moves[1]))
        finally:
            await environments.close()

    prompts = []
    commands = iter(["score = float(response == 'a')", "continue"] * 2)
    monkeypatch.setattr("builtins.input", notebook_input)
    (first,), (second,) = asyncio.run(play_on_two_workers())
    assert (first.outcome, second.outcome) == ("correct", "wrong") and prompts == ["(Pdb) "] * 4
    assert capsys.readouterr().err.count("reward.py(") == 2


@pytest.mark.parametrize(("module", "is_debugger"), [("bdb", True), ("coverage.pytracer", False)])
def test_measuring_coverage_is_not_debugging(module, is_debugger, monkeypatch):
    def trace(*_):
        pass

    trace.__module__ = module
    monkeypatch.setattr(sys, "gettrace", lambda: trace)
    assert debugger_attached() == is_debugger
