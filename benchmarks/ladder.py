"""The ladder beside ReST and the best single method: `python -m benchmarks.ladder FOLDER [words] [countdown]`.

Each method runs with three seeds, one run to a core, and `compare` prints the tables. Finished runs are not repeated.
"""

import subprocess
import sys
from pathlib import Path

from benchmarks.seeds import JOBS, REASONRAY, run, run_seeds

DESK = JOBS / "desk"


def words(_):
    return {
        "rest": [DESK / "rest.yaml", "sampling.samples=3", "train.epochs=3", "train.learning_rate=1e-3"],
        "smart": [DESK / "smart.yaml", "patience=99"],
        "ladder": [DESK / "ladder.yaml"],
    }


def countdown(folder):
    run(folder / "warm", [DESK / "guided.yaml", "rounds=0"])
    warm = f"model={folder}/warm/models/generator/round-000"
    job = [DESK / "guided.yaml", "architecture=null", "warm_start=null", warm, "tasks_per_round=4000"]
    # The default for a model from scratch. Given as `model`, this one would be taken to read instructions.
    ladder = "method={name: ladder, rungs: [guidance]}"
    return {"rest": [*job, "method=rest"], "guided": job, "ladder": [*job, ladder]}


if __name__ == "__main__":
    tasks = {"words": words, "countdown": countdown}
    for name in sys.argv[2:] or tasks:
        folder = Path(sys.argv[1], name).resolve()
        subprocess.run([*REASONRAY, "compare", *run_seeds(folder, tasks[name](folder))], check=True)
