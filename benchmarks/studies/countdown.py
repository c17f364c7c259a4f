"""The study of Guided-ReST and PPO, with a small model from scratch."""

from functools import cache
from random import Random

from benchmarks.seeds import run
from benchmarks.studies.study import DESK, Row, Study
from reasonray.envs.countdown import search
from reasonray.envs.countdown.generate import Generator
from tests.support.scripted_runs import write_jsonl


@cache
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


def jobs(folder, seed):
    run(folder / "warm", [DESK / "guided.yaml", "--local", "rounds=0"])
    hard = write_jsonl(folder / "hard.jsonl", (puzzle._asdict() for puzzle in hard_puzzles()))
    warm = ["architecture=null", "warm_start=null", f"model={folder}/warm/models/generator/round-000"]
    job = [DESK / "guided.yaml", *warm, f"tasks.eval.hard={hard}", "tasks_per_round=3000"]
    # As many tokens as `rest`. The rate did best on validation, and is also this small model's rate for SFT.
    ppo = [*job, "rounds=0", "ppo={steps: 26, learning_rate: 1.0e-3}"]
    return {
        "rest": [*job, "method=rest", "tasks_per_round=3300"],
        "guided": job,
        # The default for a model from scratch. Given as `model`, this one would be taken to read instructions.
        "ladder": [*job, "method={name: ladder, rungs: [guidance]}"],
        "ppo": ppo,
        "ppo-on-defaults": [*job, "rounds=0", "ppo={steps: 16}"],
        "ppo-on-tokens": [*ppo, "ppo.segment=token"],
    }


COUNTDOWN = Study(
    "Countdown",
    jobs,
    [
        Row("rest", eval_set="seen"),
        Row("guided", "rest", eval_set="seen"),
        Row("guided", "rest", eval_set="unseen"),
        Row("guided", "rest", eval_set="hard"),
        Row("ladder", "guided", eval_set="seen"),
        Row("ladder", "guided", eval_set="hard"),
        Row("ppo-on-defaults", eval_set="seen"),
        Row("ppo-on-defaults", eval_set="unseen"),
        Row("ppo", eval_set="seen"),
        Row("ppo", eval_set="unseen"),
        Row("ppo", "rest", eval_set="seen"),
        Row("ppo", "ppo-on-tokens", eval_set="seen"),
    ],
)
