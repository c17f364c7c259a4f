"""`init`: a job that runs as it is."""

from pathlib import Path

from reasonray.core.errors import UserError
from reasonray.tasks.word_problems import word_problems

JOB = """\
# The ladder on one-step word problems, for a laptop. On Linux it also tries programs, which run in a sandbox.
model: HuggingFaceTB/SmolLM2-135M-Instruct
env: math
tasks:
  train: data/word_problems_train.jsonl
  validation: {path: data/word_problems_validation.jsonl, limit: 24}
  eval: data/word_problems_eval.jsonl
method: ladder
rounds: 2
tasks_per_round: 40
sampling: {samples: 2, max_tokens: 48, temperature: 0.8}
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
