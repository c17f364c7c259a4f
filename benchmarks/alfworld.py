"""Every ALFWorld walkthrough through `grade`, then a worker's memory over 200 episodes.

`python -m benchmarks.alfworld FOLDER`, where FOLDER/walkthroughs.json maps game paths to winning commands.
"""

import json
import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import psutil

from reasonray.config.pools import Limits
from reasonray.config.schema import Plugin
from reasonray.core.records import Task
from reasonray.envs.runtime.worker import EnvWorker, Move
from tests.support.command import reasonray
from tests.support.scripted_runs import write_jsonl

WORKERS, EPISODES, AT_ONCE = 3, 200, 4
PATIENCE = 120  # seconds for a step, so that a busy machine changes no result


def grade(walkthroughs):
    with tempfile.TemporaryDirectory() as scratch:
        rows = [{"game": game, "actions": actions} for game, actions in walkthroughs.items()]
        file, started = write_jsonl(Path(scratch, "games.jsonl"), rows), time.monotonic()
        result = reasonray(
            "grade", "--env", "alfworld", "--workers", WORKERS, "--timeout", PATIENCE, file, timeout=None
        )
    outcomes = Counter(json.loads(line)["outcome"] for line in result.stdout.splitlines())
    print(f"grade, {WORKERS} workers: {dict(outcomes)} in {time.monotonic() - started:.0f} s", flush=True)
    assert outcomes == {"correct": len(rows)}, result.stderr


def memory(walkthroughs):
    """Episodes take turns, as they do in a run: samples of one game, two games at a time."""
    games, sizes = list(walkthroughs), {}
    with closing(EnvWorker(Plugin(name="alfworld"), Limits(step_seconds=PATIENCE))) as worker:
        (child,) = psutil.Process().children()
        for first in range(0, EPISODES, AT_ONCE):
            live = {str(n): games[n // 2 % len(games)] for n in range(first, first + AT_ONCE)}
            for turn in range(max(len(walkthroughs[game]) for game in live.values()) + 1):
                for name, game in list(live.items()):
                    task = Task(name, "", row={"game": game})
                    (reply,) = worker.play([Move(name, task, tuple(walkthroughs[game][:turn]))])
                    if not isinstance(reply, list | str):
                        assert reply.outcome == "correct", (game, reply)
                        del live[name]
            assert not live, live
            if (played := first + AT_ONCE) % 20 == 0:
                sizes[played] = child.memory_info().rss / 2**20
                mapped = sum("libdownward" in region.path for region in child.memory_maps())
                print(
                    f"{played:3} episodes: {sizes[played]:.0f} MiB, {child.num_fds()} open files, "
                    f"{mapped} planner library, {child.cpu_times().user:.0f} s of CPU",
                    flush=True,
                )
    assert sizes[EPISODES] < 1.1 * sizes[EPISODES // 2], "memory grows"


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    known = {
        str(folder / game): steps for game, steps in json.loads((folder / "walkthroughs.json").read_text()).items()
    }
    with tempfile.TemporaryDirectory() as cache:
        os.environ["ALFWORLD_DATA"] = cache  # importing alfworld creates this folder
        grade(known)
        memory(known)
