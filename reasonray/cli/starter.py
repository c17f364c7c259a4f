"""`init`: a job that runs as it is."""

from pathlib import Path

from reasonray.core.errors import UserError
from reasonray.tasks.word_problems import word_problems

JOB = """\
# Two rounds of ReST on one-step word problems. It takes a few minutes on a laptop.
model: HuggingFaceTB/SmolLM2-135M-Instruct
env: math
tasks:
  train: data/word_problems_train.jsonl
  validation: data/word_problems_validation.jsonl
  eval: data/word_problems_eval.jsonl
method: rest
rounds: 2
tasks_per_round: 64
sampling: {samples: 3, max_tokens: 40, temperature: 0.8}
roles:
  generator: {system: Be brief.}
engine: {kind: transformers}
"""


def starter_files() -> dict[str, str]:
    return {"job.yaml": JOB} | {f"data/word_problems_{split}.jsonl": rows for split, rows in word_problems().items()}


def write_starter(folder: Path) -> Path:
    files = {folder / name: text for name, text in starter_files().items()}
    try:
        for path in files:
            if path.exists():
                raise UserError(f"{path} exists already; choose another folder")
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}") from None
    return folder / "job.yaml"
