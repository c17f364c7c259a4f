"""The shipped notebook in a real kernel, with a tiny random model and without Ray."""

from pathlib import Path

import pytest

nbformat = pytest.importorskip("nbformat")  # the environment of the vLLM tests has no Jupyter

from tests.support.kernel import kernel  # noqa: E402

NOTEBOOK = Path(__file__).parents[1] / "examples/notebook.ipynb"

# A random model names no city, so it is paid for an odd length. Round 1 cannot end before the test's interrupt.
FOR_A_TINY_MODEL = """
import os, pathlib, time

def reward(row, response):
    while pathlib.Path("runs/cities/summary.json").exists() and not pathlib.Path("interrupted").exists():
        time.sleep(0.1)
    return max(short_and_right(row, response), len(response) % 2)

job |= dict(model={model!r}, env=reward, tasks=tasks[:10], train=dict(epochs=1), engine=dict(kind="transformers"))
job["sampling"] |= dict(temperature=1.0, stop=list("aeiouAEIOU0123456789"))
local = True
os.dup2 = None  # nothing may redirect the kernel's descriptors
"""

SAME_AS_THE_RUN = """
import torch
from reasonray.store.files import Store
from reasonray.store.tables import read_episodes

model, tokenizer = reasonray.load("runs/cities", round=1)
turn = read_episodes(Store("runs/cities"), "episodes/round-001/eval/000000.parquet")[0].turns[0]
assert tokenizer.apply_chat_template(turn.messages, add_generation_prompt=True)["input_ids"] == turn.prompt_ids

def distance(model):
    logprobs = model(torch.tensor([turn.prompt_ids])).logits[0, -1].log_softmax(-1)
    return abs(logprobs[turn.completion_ids[0]].item() - turn.logprobs[0])

assert distance(model) < 1e-4 < distance(reasonray.load("runs/cities", round=0)[0])
"""


@pytest.mark.long
def test_the_notebook_runs_and_resumes_after_an_interrupt(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    cells = {cell.id: cell.source for cell in notebook.cells if cell.cell_type == "code"}
    cells["job"] += FOR_A_TINY_MODEL.format(model=str(tiny))

    shown = {}
    with kernel(tmp_path) as run:
        for name, code in (cells | {"same": SAME_AS_THE_RUN}).items():
            if name == "run":
                stopped = run(code, until="Round 0")
                assert stopped.error == "KeyboardInterrupt", stopped.traceback
                assert "Round 0" in stopped.stdout
                (tmp_path / "interrupted").touch()
                run(cells["job"])  # which defines the functions again, in a cell of another number
            shown[name] = run(code)
            assert shown[name].error is None, shown[name].traceback

    assert "Resuming" in shown["run"].stderr and "round 0 eval: started" not in shown["run"].stderr
    assert "Round 1" in shown["run"].stdout and "\x1b" not in shown["run"].stdout + shown["run"].stderr
    assert (tmp_path / "runs/cities/report.html").exists()
    assert "its round 0" in shown["compare"].result["text/markdown"]
    assert (tmp_path / "cities-adapter/adapter_model.safetensors").exists()
