"""A fresh adapter on all rounds' examples, beside going on with replay: `python -m benchmarks.replay FOLDER`.

The result sets a default, so it is measured on word problems that no other benchmark holds out.
"""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks.seeds import JOBS, REASONRAY, run_seeds
from reasonray.tasks.word_problems import SPLITS, word_problems

ROUNDS = 3


def trained_tokens(run):
    manifests = run.glob("stages/*/train-generator.json")
    return sum(json.loads(manifest.read_text())["training"]["tokens"] for manifest in manifests)


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "dev.jsonl").write_text(word_problems(SPLITS | {"dev": 96})["dev"])
    job = [JOBS / "quickstart.yaml", "--local", f"rounds={ROUNDS}", "tasks_per_round=32"]
    job += [f"tasks.eval={folder}/dev.jsonl", "tasks.validation.limit=8"]
    runs = run_seeds(folder, {"fresh": job, "replay": [*job, "train.start=continue", "train.data=replay"]})
    subprocess.run([*REASONRAY, "compare", *runs, "--round", str(ROUNDS)], check=True)
    for run in runs:
        print(f"{run.name} trained on {trained_tokens(run):,} tokens")
