"""What `benchmarks.methods` runs: for each kind of task, the jobs, and which of them is whose control."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from random import Random

from benchmarks.seeds import JOBS, SEEDS, run
from reasonray.envs.countdown import search
from reasonray.envs.countdown.generate import Generator
from reasonray.tasks.word_problems import SPLITS, word_problems

DESK = JOBS / "desk"


@dataclass(frozen=True)
class Row:
    """A line of the table. With no control, a job is set against its own round 0."""

    job: str
    control: str | None = None
    paper: str = ""
    eval_set: str = "eval"


@dataclass(frozen=True)
class Study:
    title: str
    jobs: Callable[[Path], dict[str, list]]  # by name, the arguments of `reasonray run`; it may write into the folder
    rows: list[Row]
    seeds: range = SEEDS


def svamp(_):
    job = [DESK / "svamp.yaml"]
    return {
        "rest": job,
        "ladder": [*job, "method=ladder", "sampling.samples=2", "tasks_per_round=160"],
        "grpo": [*job, "method=grpo"],
    }


def words(folder):
    """The methods were designed with the desk jobs' eval set in view, so they are measured on other problems."""
    held_out = folder / "eval.jsonl"
    held_out.write_text(word_problems(SPLITS | {"dev": 96, "test": 96})["test"])  # `benchmarks.replay` has `dev`
    methods = ("rest", "ladder", "smart", "rerest", "grpo")
    jobs = {method: [DESK / f"{method}.yaml", f"tasks.eval={held_out}"] for method in methods}
    # SMART with one strategy has nothing to choose or to retry, so it is ReST on that strategy.
    return jobs | {"rest-on-programs": [*jobs["smart"], "method.strategies=[program-of-thought]", "sampling.samples=5"]}


def hard_puzzles():
    """The held-out puzzles of `guided.yaml` that two of the searches in its warm start both fail."""
    generator = Generator(size=3, numbers=(1, 15), targets=(5, 60), seed=0)
    held_out = [puzzle for split in ("test_seen", "test_unseen") for puzzle, _ in generator.puzzles(split)]
    distinct = {(tuple(sorted(puzzle.nums)), puzzle.target): puzzle for puzzle in held_out}
    rng = Random(0)

    def is_solved(puzzle):
        events = search.within(search.random_search(puzzle, rng), max_nodes=4)
        return any(node.nums == (puzzle.target,) for _, node in events)

    return [puzzle for puzzle in distinct.values() if not any(is_solved(puzzle) for _ in range(2))]


def countdown(folder):
    run(folder / "warm", [DESK / "guided.yaml", "--local", "rounds=0"])
    hard = folder / "hard.jsonl"
    hard.write_text("".join(json.dumps(puzzle._asdict()) + "\n" for puzzle in hard_puzzles()))
    warm = ["architecture=null", "warm_start=null", f"model={folder}/warm/models/generator/round-000"]
    job = [DESK / "guided.yaml", *warm, f"tasks.eval.hard={hard}", "tasks_per_round=3000"]
    ppo = [*job, "rounds=0", "ppo={steps: 16}"]
    return {
        "rest": [*job, "method=rest", "tasks_per_round=3300"],
        "guided": job,
        # The default for a model from scratch. Given as `model`, this one would be taken to read instructions.
        "ladder": [*job, "method={name: ladder, rungs: [guidance]}"],
        "ppo": ppo,
        "ppo-on-tokens": [*ppo, "ppo.segment=token"],
    }


STUDIES = {
    "svamp": Study(
        "SVAMP",
        svamp,
        [Row("rest"), Row("grpo", "rest"), Row("ladder"), Row("ladder", "rest")],
        seeds=range(1),  # a run takes over half an hour
    ),
    "words": Study(
        "word problems",
        words,
        [
            Row("rest"),
            Row("grpo", "rest"),
            Row("rerest", "rest", paper="+2.0 on HotpotQA, +14.1 on ALFWorld"),
            Row("smart"),
            Row("smart", "rest", paper="up to +15 on GSM8K, over prompting"),
            Row("smart", "rest-on-programs"),
            Row("ladder", "rest"),
            Row("ladder", "smart"),
            Row("ladder", "rest-on-programs"),
        ],
    ),
    "countdown": Study(
        "Countdown",
        countdown,
        [
            Row("rest", eval_set="seen"),
            Row("guided", "rest", "over +10 with PPO, at half the tokens", eval_set="seen"),
            Row("guided", "rest", eval_set="unseen"),
            Row("guided", "rest", eval_set="hard"),
            Row("ladder", "guided", eval_set="seen"),
            Row("ladder", "guided", eval_set="hard"),
            Row("ppo", eval_set="seen"),
            Row("ppo", eval_set="unseen"),
            Row("ppo", "ppo-on-tokens", eval_set="seen"),
        ],
    ),
}
