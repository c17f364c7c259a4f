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
from functools import partial
from pathlib import Path

from reasonray.config.pools import Limits
from reasonray.config.schema import Plugin, Source
from reasonray.envs.code import Code, extract_program
from reasonray.envs.code.problems import read_problem
from reasonray.envs.runtime.worker import EnvWorker, Move
from reasonray.sandbox.client import Sandbox
from reasonray.tasks.read import read_tasks

SUM = "print(sum(map(int, input().split())))"


def read(path):
    env = Code()
    return read_tasks(Source(path=str(path)), env.prepare, read_row=env.read_row)


def python(flags, program, stdin=""):
    command = [sys.executable, *flags, "-c", program]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, check=True).stdout


def compare(title, tests, ours, theirs, repeats):
    """`theirs` is given a way to start Python. All take turns, so that a change in load falls on each."""
    works = {
        "sandbox": ours,
        "python": partial(theirs, partial(python, [])),
        "python -I -S": partial(theirs, partial(python, ["-I", "-S"])),  # without site-packages and their hooks
    }
    rates = {name: [] for name in works}
    for _ in range(repeats):
        for name, work in works.items():
            began = time.perf_counter()
            work()
            rates[name].append(tests / (time.perf_counter() - began))
    print(f"{title}: sandbox {statistics.median(rates['sandbox']):.0f} tests/s")
    for name in list(works)[1:]:
        ratios = sorted(a / b for a, b in zip(rates["sandbox"], rates[name], strict=True))
        print(
            f"  {name}: {statistics.median(rates[name]):.0f} tests/s; the sandbox has "
            f"{statistics.median(ratios):.1f} times that rate ({ratios[0]:.1f} to {ratios[-1]:.1f})"
        )


def speed(data, repeats=5):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # one core for each side
    with closing(Sandbox()) as sandbox:

        def sums(run):
            assert all(run(SUM, f"{n} 1") == f"{n + 1}\n" for n in range(50))

        def confined(program, stdin):
            return sandbox.run(program, 10, stdin).stdout

        compare("a process for each test", 50, lambda: sums(confined), sums, repeats)

    tasks = read(data / "mbpp/mbpp.jsonl")[:30]
    scripts = [
        f"{extract_program(task.solution, [])}\n{problem.setup}\n{test.code}"
        for task, problem in zip(tasks, map(read_problem, tasks), strict=True)
        for test in problem.tests
    ]
    with closing(EnvWorker(Plugin(name="code"), Limits())) as worker:

        def grade():
            assert all(v.reward == 1 for v in worker.play([Move(t.id, t, (t.solution,)) for t in tasks]))

        compare("MBPP through a worker", len(scripts), grade, lambda run: list(map(run, scripts)), repeats)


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
