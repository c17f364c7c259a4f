"""`load`: a run's model and tokenizer, as objects of Transformers."""

import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer, GenerationConfig

from reasonray.core.errors import UserError, suggest
from reasonray.core.records import Policy
from reasonray.models.find import Weights
from reasonray.models.loading import load_model
from reasonray.results.chats import RoleChats
from reasonray.results.folder import RunFolder
from reasonray.results.weights import check_weights


def load_role(location: str, number: int | None, role: str, device: str | None) -> tuple[Any, Any]:
    """`number` is the round, and by default the best. The adapter is not merged, so nothing of it is rounded away."""
    run = RunFolder(location)
    roles = [name for name in run.round(number).policies if not run.job.role(name).endpoint]
    if role not in roles:
        raise UserError(f"role: {run.store.uri} has no weights of a '{role}'; {suggest(role, roles)}")
    if number is None and run.summary.helped is False:
        advice = "round=N takes a trained one."
        print(
            f"Training did not help in {location}, so this is the model that it started from. {advice}", file=sys.stderr
        )

    policy = run.weights(number).get(role, Policy())
    chats = RoleChats(run, role)
    origin = chats.model
    base = Weights(_checked_folder(run, policy.base)) if policy.base else origin.weights
    model = load_model(base, _device(device))
    if policy.adapter:
        model.load_adapter(_checked_folder(run, policy.adapter))

    # As the run evaluated it, with none of the base's own sampling settings.
    stop_ids = list(origin.renderer.stop_ids)
    model.generation_config = GenerationConfig(
        eos_token_id=stop_ids, pad_token_id=stop_ids[0], max_new_tokens=run.job.eval_sampling.max_tokens
    )
    with tempfile.TemporaryDirectory() as folder:
        chats.save_tokenizer(Path(folder))
        return model.eval(), AutoTokenizer.from_pretrained(folder)


def _checked_folder(run: RunFolder, location: str) -> str:
    folder = run.store.fetch(location)
    check_weights(folder, location)
    return str(folder)


def _device(name: str | None) -> torch.device:
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.device(name)
    except RuntimeError:
        raise UserError(f"device: '{name}' is not one of torch's, such as cpu or cuda:0") from None
