"""Group RL with and without help, at equal sampled tokens: `python -m benchmarks.grpo_help FOLDER`.

A model of a million parameters is warm-started on four-number Countdown, and then trained on larger targets than it has
seen, where nearly every group starts all wrong. Finished runs are not repeated.
"""

import functools
import math
import random
import sys
from pathlib import Path

import reasonray
from reasonray.envs.countdown.generate import Generator

SEEDS = (0, 1, 2)
STEPS = 80  # with help
TRAINING_PUZZLES = 900
ENV = {"name": "countdown", "size": 4, "format": "compact", "demonstrations": "solution"}
SHARED = {
    "roles": {"generator": {"system": ""}},
    "sampling": {"max_tokens": 48},
    "engine": {"kind": "transformers", "max_batch": 256},
}
WARM_START = SHARED | {
    "architecture": {
        "model_type": "llama",
        "num_hidden_layers": 4,
        "hidden_size": 128,
        "intermediate_size": 384,
        "num_attention_heads": 4,
        "max_position_embeddings": 128,
        "tie_word_embeddings": True,
    },
    "env": ENV | {"numbers": [1, 9], "targets": [5, 40]},
    "tasks": {
        "train": {"path": "generated", "split": "train", "limit": 2000},
        "validation": {"path": "generated", "split": "validation", "limit": 300},
    },
    "warm_start": {
        "tasks": {"path": "generated", "split": "warm_start", "limit": 6000},
        "learning_rate": 3e-3,
        "epochs": 8,
    },
    "train": {"full": True, "batch_size": 64, "micro_batch_tokens": 2048},
    "rounds": 0,
}
HARD = SHARED | {
    "env": ENV,
    "method": "grpo",
    "grpo": {"tasks_per_step": 16, "samples": 6, "learning_rate": 1e-3},
    "train": {"micro_batch_tokens": 2048},
    "rounds": 1,
}


@functools.cache
def hard_tasks():
    """The range has few puzzles, so all that training does not need are held out to measure it."""
    generator = Generator(size=4, numbers=(1, 9), targets=(42, 50), seed=0)

    def distinct(split):
        puzzles = {(tuple(sorted(puzzle.nums)), puzzle.target): puzzle for puzzle, _ in generator.puzzles(split)}
        return [{"nums": list(puzzle.nums), "target": puzzle.target} for puzzle in puzzles.values()]

    pool = distinct("train")
    random.Random(0).shuffle(pool)
    held_out = pool[TRAINING_PUZZLES:] + distinct("test_seen")
    return {"train": pool[:TRAINING_PUZZLES], "validation": distinct("validation"), "eval": held_out}


def train(folder, name, seed, *overrides):
    """Returns the run's folder, and its sampled tokens by stage."""
    output = folder / f"{name}-{seed}"
    model = folder / "warm/models/generator/round-000"
    job = HARD | {"model": str(model), "tasks": hard_tasks(), "seed": seed, "output": str(output)}
    stages = reasonray.run(job, *overrides, local=True)["rounds"][1]["stages"]
    return output, {stage["name"]: stage["completion_tokens"] for stage in stages if not stage["scores"]}


def main(folder):
    if not (folder / "warm/summary.json").exists():
        reasonray.run(WARM_START | {"output": str(folder / "warm")}, local=True)
    helped = [train(folder, "help", seed, f"grpo.steps={STEPS}") for seed in SEEDS]
    # Without help, a run gets as many more steps as the dearest seed's help would pay for.
    steps = math.ceil(max(STEPS * sum(tokens.values()) / tokens["grpo"] for _, tokens in helped))
    plain = [train(folder, "plain", seed, f"grpo.steps={steps}", "grpo.help=[]") for seed in SEEDS]
    print(reasonray.compare(*(output for output, _ in plain + helped), round=1))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
