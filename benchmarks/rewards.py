"""Measures reward functions and reasoning-gym: `python -m benchmarks.rewards [slow] [kinds]`."""

import json
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from reasonray.config.pools import Limits
from reasonray.config.schema import Plugin, Source
from reasonray.envs import Attempt, gym
from reasonray.envs.runtime.load import build_env
from reasonray.envs.runtime.read import read_for
from reasonray.envs.runtime.worker import EnvWorker, Move

CALLS = 8
SLOW = """
import asyncio
import time

def plain(row, response):
    time.sleep(1)
    return 1

async def verl_async(solution_str):
    await asyncio.sleep(1)
    return 1

def trl_plain(completions):
    time.sleep(1)
    return [1] * len(completions)

async def trl_async(completions):
    await asyncio.sleep(1)
    return [1] * len(completions)
"""


def slow():
    """Eight calls of a second each, in one environment worker that has started."""
    with tempfile.TemporaryDirectory() as folder:
        functions = Path(folder, "slow.py")
        functions.write_text(SLOW)
        rows = Path(folder, "tasks.jsonl")
        rows.write_text("".join(json.dumps({"question": f"Task {number}"}) + "\n" for number in range(CALLS)))
        for name in ("plain", "verl_async", "trl_plain", "trl_async"):
            for concurrency in (1, None):
                plugin = Plugin(name=f"{functions}:{name}", concurrency=concurrency)
                tasks = read_for(build_env(plugin), Source(path=str(rows)))
                if name.startswith("trl"):
                    moves = [Move(task.id, task, attempts=(Attempt(task, ("reply",)),)) for task in tasks]
                else:
                    moves = [Move(task.id, task, ("reply",)) for task in tasks]
                with closing(EnvWorker(plugin, Limits())) as worker:
                    started = time.monotonic()
                    replies = worker.play(moves)
                    seconds = time.monotonic() - started
                assert all(getattr(reply, "verdicts", [reply])[0].reward == 1 for reply in replies)
                print(f"{name}, concurrency {concurrency or 'by default'}: {seconds:.2f} s")


def kinds():
    """Every kind of reasoning-gym: the outcomes of gold, empty and nonsense answers."""
    from reasoning_gym.factory import DATASETS

    names = sorted(DATASETS.keys() - {"composite"})
    env = gym.Gym(names)
    env.start()
    outcomes = Counter()
    for task in read_for(env, Source(path="generated", limit=3 * len(names))):
        for name, reply in (("gold", task.solution), ("empty", ""), ("nonsense", "<answer>no idea</answer>")):
            if reply is not None:
                outcomes[f"{name} {env.grade(task, reply).outcome}"] += 1
    print(f"{len(names)} kinds: {dict(outcomes)}")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("slow", "kinds"):
        {"slow": slow, "kinds": kinds}[part]()
