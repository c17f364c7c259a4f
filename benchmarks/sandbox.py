"""Measures the sandbox against starting `python` for each test, and grades every reference solution.

    python -m benchmarks.sandbox speed|references DATA

DATA holds mbpp/mbpp.jsonl, mbpp/sanitized-mbpp.json, humaneval/HumanEval.jsonl.gz and apps/*.jsonl.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

from reasonray.config.schema import Limits, Plugin, Source
from reasonray.envs.code import Code, extract_program
from reasonray.envs.code_problems import read_problem
from reasonray.envs.worker import EnvWorker, Move
from reasonray.sandbox.client import Sandbox
from reasonray.tasks.read import read_tasks

SUM = "print(sum(map(int, input().split())))"


def read(path):
    env = Code()
    return read_tasks(Source(path=str(path)), env.prepare, read_row=env.read_row)


def python(program, stdin=""):
    """The baseline has no isolation, and skips site-packages, whose hooks would slow its start."""
    done = subprocess.run([sys.executable, "-I", "-S", "-c", program], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def compare(title, tests, ours, theirs, repeats):
    """The two take turns, so that a change in the machine's load falls on both."""
    rates = [], []
    for _ in range(repeats):
        for work, found in zip((ours, theirs), rates, strict=True):
            began = time.perf_counter()
            work()
            found.append(tests / (time.perf_counter() - began))
    ratios = sorted(a / b for a, b in zip(*rates, strict=True))
    print(
        f"{title}: sandbox {statistics.median(rates[0]):.0f} tests/s, python {statistics.median(rates[1]):.0f}, "
        f"ratio {statistics.median(ratios):.1f} ({ratios[0]:.1f} to {ratios[-1]:.1f})"
    )


def speed(data, repeats=5):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # one core for each side
    with closing(Sandbox()) as sandbox:

        def sums(run):
            assert all(run(SUM, f"{n} 1") == f"{n + 1}\n" for n in range(50))

        def confined(program, stdin):
            return sandbox.run(program, 10, stdin).stdout

        compare("a process for each test", 50, lambda: sums(confined), lambda: sums(python), repeats)

    tasks = read(data / "mbpp/mbpp.jsonl")[:30]
    scripts = [
        f"{extract_program(task.solution, [])}\n{problem.setup}\n{test.code}"
        for task, problem in zip(tasks, map(read_problem, tasks), strict=True)
        for test in problem.tests
    ]
    with closing(EnvWorker(Plugin(name="code"), Limits())) as worker:

        def grade():
            assert all(v.reward == 1 for v in worker.play([Move(t.id, t, (t.solution,)) for t in tasks]))

        compare("MBPP through a worker", len(scripts), grade, lambda: list(map(python, scripts)), repeats)


def references(data):
    with closing(EnvWorker(Plugin(name="code"), Limits())) as worker:
        for pattern in ("humaneval/*.jsonl.gz", "mbpp/*.json*", "apps/*.jsonl"):
            for path in sorted(data.glob(pattern)):
                tasks, began = [task for task in read(path) if task.solution], time.perf_counter()
                verdicts = worker.play([Move(task.id, task, (task.solution,)) for task in tasks])
                failed = [(task, v) for task, v in zip(tasks, verdicts, strict=True) if v.outcome != "correct"]
                print(f"{path.name}: {len(tasks) - len(failed)} of {len(tasks)} in {time.perf_counter() - began:.0f} s")
                for task, verdict in failed:
                    print(f"  {task.id} {verdict.outcome}: {verdict.feedback[-150:]!r}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["speed", "references"])
    parser.add_argument("data", type=Path)
    arguments = parser.parse_args()
    {"speed": speed, "references": references}[arguments.what](arguments.data)
