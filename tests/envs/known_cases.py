"""Small task files whose rows each hold a reply and its right reward, as `expected`."""

from pathlib import Path

from reasonray.config.schema import Source
from reasonray.envs.runtime.read import read_for
from reasonray.tasks.read import replies

CASES = Path(__file__).parent / "cases"


def misgraded(env, file):
    tasks = read_for(env, Source(path=str(file)), graded=True)
    rewards = [env.open(task).step(replies(task)[0]).reward for task in tasks]
    return [
        (replies(task), reward) for task, reward in zip(tasks, rewards, strict=True) if reward != task.row["expected"]
    ]
