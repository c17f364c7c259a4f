"""A scaled-down round of each environment's job, on a real model: `python -m benchmarks.environments DATA [NAME...]`.

So small a model wins no game and finds no page by itself, so most jobs have a warm start. This shows that each path
works from tasks to a trained adapter, and is too small to show anything else. `RUNS=FOLDER` keeps the runs.
"""

import json
import os
import random
import sys
import tempfile
import time
from pathlib import Path

from tests.envs import scenes
from tests.support.command import reasonray
from tests.support.scripted_runs import write_jsonl

ROOT = Path(__file__).parents[1]
SMALL = {"model": "HuggingFaceTB/SmolLM2-135M-Instruct", "rounds": 1, "gpus": 0, "engine.kind": "transformers"}
SMALL["chat_template_args"] = {}  # its template has no switch for thinking
TAUGHT = {"train.learning_rate": 1e-3, "sampling.temperature": 0.7, "sampling.samples": 2}
REPAIRED = TAUGHT | {"train.lora.targets": None, "train.batch_size": 2, "train.epochs": 1, "warm_start.epochs": 2}


def source(path, limit=None, split=None):
    return {"path": str(path), "limit": limit, "split": split, "config": None}


def jobs(data, scratch):
    mbpp, medqa = data / "mbpp/sanitized-mbpp.json", data / "medqa/test.jsonl"
    hotpot = data / "hotpotqa/distractor_200.jsonl"
    questions = [row for row in map(json.loads, hotpot.read_text().splitlines()[4:]) if row["answer"] == "yes"]
    searches = [
        row | {"actions": [f"Action: Search[{row['supporting_facts'][0][0]}]", "Action: Finish[yes]"]}
        for row in questions[:6]
    ]
    walkthroughs = json.loads((data / "alfworld/walkthroughs.json").read_text())
    wins = [
        {"game": str(data / "alfworld" / game), "actions": [f"Action: {step}" for step in walkthroughs[game]]}
        for game in sorted(walkthroughs, key=lambda game: (len(walkthroughs[game]), "valid_unseen" not in game))[:2]
    ]
    graphs = data / "gqa/debug_sceneGraphs.json"
    asked = {r["question"]: r for r in scenes.questions(json.loads(graphs.read_text()))}
    asked = [row for row in asked.values() if row["kind"] in ("exists", "verify", "color")]
    random.Random(0).shuffle(asked)
    parts = {"warm_start.tasks": asked[:16], "tasks.train": asked[16:28], "tasks.eval": asked[28:40]}
    return {
        "sql": ("examples/sql/job.yaml", {"sampling.samples": 4, "sampling.max_tokens": 32}),
        "nim": ("examples/nim/job.yaml", {"sampling.samples": 4, "sampling.max_tokens": 8}),
        "code": (
            "jobs/mbpp.yaml",
            {"tasks.train": source(write_jsonl(scratch / "mbpp.jsonl", shortest(mbpp))), "tasks.validation": None}
            | {"tasks.eval.mbpp": source(mbpp, 2)}
            | {"tasks.eval.humaneval": source(data / "humaneval/HumanEval.jsonl.gz", 2)}
            | {"sampling.samples": 4, "sampling.max_tokens": 64, "sampling.stop": ["\n```\n"]},
        ),
        "guided-code": (
            "jobs/mbpp.yaml",
            {"tasks.train": source(scratch / "mbpp.jsonl", 4), "tasks.validation": None, "method": "guided"}
            | {"tasks.eval.mbpp": source(mbpp, 1)}
            | {"tasks.eval.humaneval": source(data / "humaneval/HumanEval.jsonl.gz", 1)}
            | {"sampling.samples": 3, "sampling.max_tokens": 96, "sampling.stop": ["\n```\n"], "train.epochs": 1}
            | {"evaluation.max_tokens": 16},
        ),
        "guided-math": (
            "jobs/gsm8k.yaml",
            {"tasks.train": source(data / "gsm8k/train.jsonl", 4), "tasks.eval": source(data / "gsm8k/test.jsonl", 2)}
            | {"method": "guided", "sampling.samples": 2, "sampling.max_tokens": 112, "train.epochs": 1}
            | {"evaluation.max_tokens": 16},
        ),
        "choice": (
            "jobs/medqa.yaml",
            {"tasks.train": source(medqa, 12), "tasks.eval.medqa": source(medqa, 4)}
            | {"tasks.eval.jeebench": source(data / "jeebench/dataset.json", 4)}
            | {"sampling.max_tokens": 32, "evaluation.max_tokens": 32}
            | {"roles.generator.system": "Reply with the letter only."},
        ),
        "countdown": (
            "jobs/countdown.yaml",
            TAUGHT
            | {"env.size": 2, "env.numbers": [1, 20], "env.targets": [5, 40], "tasks.train.limit": 16}
            | {"tasks.eval.seen.limit": 4, "tasks.eval.unseen.limit": 4, "sampling.max_tokens": 96}
            | {"warm_start.tasks.limit": 48, "warm_start.epochs": 1, "train.full": False, "train.batch_size": 2},
        ),
        "hotpot": (
            "jobs/hotpot.yaml",
            TAUGHT
            | {"env.documents": [str(hotpot)], "env.max_steps": 3, "sampling.max_tokens": 32}
            | {"tasks.train": source(write_jsonl(scratch / "hotpot.jsonl", searches)), "tasks.eval": source(hotpot, 4)}
            | {"warm_start.epochs": 3, "train.batch_size": 1, "train.epochs": 1}
            | {"roles.generator.system": "Use Search[title], then Finish[answer]."},
        ),
        "alfworld": (
            "jobs/alfworld.yaml",
            TAUGHT
            | {"env.max_steps": 6, "sampling.max_tokens": 24}
            | {"tasks.train": source(write_jsonl(scratch / "alfworld.jsonl", wins))}
            | {"tasks.eval.seen": source(data / "alfworld", 1, "valid_train")}
            | {"tasks.eval.unseen": source(data / "alfworld", 1, "valid_unseen")}
            | {"warm_start.epochs": 10, "train.batch_size": 1, "train.epochs": 1}
            | {"roles.generator.system": "Play the game. Reply with one Action."},
        ),
        "visual": (
            "jobs/rerest-visual.yaml",
            REPAIRED
            | {key: source(write_jsonl(scratch / f"{key}.jsonl", rows)) for key, rows in parts.items()}
            | {"env.images": None, "env.scene_graphs": str(graphs), "sampling.max_tokens": 40}
            | {"roles.generator.system": "Write answer(image)."},
        ),
        "layout": (
            "jobs/rerest-layout.yaml",
            REPAIRED
            | {"warm_start.tasks": source("generated", 24, "warm_start"), "tasks.train.limit": 10}
            | {"tasks.eval": source("generated", 12, "test"), "sampling.max_tokens": 80}
            | {"roles.generator.system": "Lay it out."},
        ),
    }


def shortest(mbpp):
    return sorted(json.loads(mbpp.read_text()), key=lambda row: len(row["code"]))[:8]


def main(data, *names):
    with tempfile.TemporaryDirectory() as scratch:
        known = jobs(Path(data).resolve(), Path(scratch))
        for name in names or known:
            (job, settings), started = known[name], time.monotonic()
            settings = SMALL | settings | {"output": f"{os.environ.get('RUNS', scratch)}/{name}"}
            done = reasonray("run", ROOT / job, *(f"{k}={json.dumps(v)}" for k, v in settings.items()), timeout=None)
            print(f"== {name}: {time.monotonic() - started:.0f} s\n{done.stdout}", flush=True)
            assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    main(*sys.argv[1:])
