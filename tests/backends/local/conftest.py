import pytest

from tests.support.scripted_runs import sum_rows, write_jsonl


@pytest.fixture
def job(job, tmp_path):
    """For the real engine and trainer. Its grader is in reward.py, which a test may overwrite."""
    job["tasks"] = {
        "train": str(write_jsonl(tmp_path / "train.jsonl", sum_rows(0, 4))),
        "validation": str(write_jsonl(tmp_path / "validation.jsonl", sum_rows(200, 2))),
        "eval": str(write_jsonl(tmp_path / "eval.jsonl", sum_rows(100, 2))),
    }
    (tmp_path / "reward.py").write_text("def reward(row, response):\n    return len(response) % 2\n")
    return job | {
        "env": f"{tmp_path}/reward.py:reward",
        "sampling": {"samples": 4, "max_tokens": 8, "temperature": 1.0, "stop": list("aeiouAEIOU0123456789")},
        "evaluation": {"temperature": 1.0, "max_tokens": 60},  # long enough to meet a stop string
        "engine": {"kind": "transformers"},
        "train": {"epochs": 1},
        "rounds": 1,
    }
