"""A verifier on real rows of MR-GSM8K, before and after it learns from errors planted in GSM8K's training solutions."""

import json
import re
from random import Random

from benchmarks.studies.study import Row, Study, public_data, read_rows, warm_adapter
from reasonray.envs.diagnosis import LABEL, REASON, STEP, STEPS, planting, verifier
from tests.support.scripted_runs import write_jsonl

LESSONS = 48  # solutions, each both as it is and with an error
RIGHT_SOLUTIONS = 32
JOB = {
    "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "env": "diagnosis",
    "rounds": 0,
    "tasks": {},
    "sampling": {"max_tokens": 128},
    "verifier": {"max_tokens": 128},
    "engine": {"kind": "transformers"},
}
_CALCULATOR_NOTE = re.compile(r"<<.*?>>")


def marked(question, steps, diagnosis):
    label = "correct" if diagnosis.correct else "wrong"
    return {"question": question, STEPS: verifier.numbered(steps), LABEL: label, STEP: diagnosis.step or "N/A"}


def lessons(rng):
    problems = read_rows(public_data("gsm8k/train.jsonl"))
    rng.shuffle(problems)
    rows = []
    for problem in problems:
        question = problem["question"]
        steps = verifier.split_steps(_CALCULATOR_NOTE.sub("", problem["answer"]))
        sound = planting.sound(steps)
        if sound and (planted := planting.plant(question, steps, rng)):
            for shown, diagnosis in ((steps, sound), planted):
                rows.append(marked(question, shown, diagnosis) | {"solution": str(diagnosis)})
        if len(rows) == 2 * LESSONS:
            break
    return rows


def real_rows():
    """Those in the authors' grading files whose question is GSM8K's own. Every one of their solutions is wrong."""
    files = sorted(public_data("mr-gsm8k").glob("*_eval_results.json"))
    distinct = {row["uuid"]: row for file in files for row in json.loads(file.read_text())}
    return [row for row in distinct.values() if row["question_type"] == "original"]


def jobs(folder, seed):
    rows = real_rows()
    columns = ("uuid", "question", STEPS, LABEL, STEP, REASON)
    wrong = write_jsonl(folder / "wrong.jsonl", ({column: row[column] for column in columns} for row in rows))
    # To reject everything earns some of the steps, so the same questions' reference solutions are marked too.
    right = write_jsonl(
        folder / "right.jsonl",
        (
            marked(row["question"], verifier.split_steps(row["ground_truth_solution"]), verifier.Diagnosis(True))
            for row in rows[:RIGHT_SOLUTIONS]
        ),
    )
    job = folder / "job.yaml"
    job.write_text(json.dumps(JOB))
    taught = write_jsonl(folder / f"lessons-{seed}.jsonl", lessons(Random(seed)))
    training = [f"warm_start={{tasks: {taught}, epochs: 1}}", f"tasks.validation={{path: {taught}, limit: 2}}"]
    adapter = warm_adapter(folder / f"warm-{seed}", [job, *training, f"seed={seed}"])
    marking = [job, "method=diagnose", f"tasks.eval.wrong={wrong}", f"tasks.eval.right={right}"]
    return {"untrained": marking, "trained": [*marking, f"roles.verifier.adapter={adapter}"]}


MR_GSM8K = Study(
    "MR-GSM8K",
    jobs,
    [
        Row("trained", "untrained", paper="20.8 after training, for Llama-2-70B", eval_set="wrong"),
        Row("trained", "untrained", paper="31.7 after training", eval_set="right"),
    ],
    untrained=("untrained",),
)
