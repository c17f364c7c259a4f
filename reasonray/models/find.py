"""Finding a job's model and reading its small files. No weights are loaded here."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reasonray.config.locations import HUB_NAME
from reasonray.config.schema import Endpoint, Job
from reasonray.core.errors import UserError, first_line
from reasonray.core.records import digest
from reasonray.models.renderer import EndpointRenderer, Renderer

PROMPT_ROOM = 3584  # the default context is this much longer than one reply
ENDPOINT_BYTES = 2**22  # in an episode; the server knows the real limit


@dataclass(frozen=True)
class Weights:
    """Where any process loads a model from: a folder, or a Hub name pinned to one commit."""

    name: str
    revision: str | None = None

    def fingerprint(self) -> str:
        if self.revision:
            return f"{self.name}@{self.revision}"
        hashes = []
        for path in sorted(Path(self.name).iterdir()):
            if path.suffix in (".safetensors", ".bin", ".json", ".jinja", ".model"):
                with path.open("rb") as file:
                    hashes.append((path.name, hashlib.file_digest(file, "sha256").hexdigest()))
        return f"folder:{digest(hashes)}"


@dataclass(frozen=True)
class Model:
    weights: Weights
    config: dict[str, Any]  # the language model's part of config.json
    renderer: Renderer
    context: int
    endpoint: Endpoint | None = None  # it is served there, and `weights` is only its name


def served_model(endpoint: Endpoint) -> Model:
    return Model(Weights(endpoint.model, "endpoint"), {}, EndpointRenderer(), ENDPOINT_BYTES, endpoint)


def find_model(job: Job, key: str, name: str, revision: str | None) -> Model:
    """`key` is where the job names it."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    on_hub = HUB_NAME.fullmatch(name)

    def fetch(file: str, revision: str | None) -> Path:
        return Path(hf_hub_download(name, file, revision=revision)) if on_hub else Path(name, file)

    try:
        path = fetch("config.json", revision)
        config = json.loads(path.read_bytes())
    except Exception as error:  # the Hub client has a family of errors for each transport
        raise UserError(f"{key}: cannot read '{name}' as a Hub model or a folder: {first_line(error)}") from None
    weights = Weights(name, path.parent.name if on_hub else None)  # the cache names a folder by its commit
    try:
        eos = json.loads(fetch("generation_config.json", weights.revision).read_bytes()).get("eos_token_id")
    except (EntryNotFoundError, FileNotFoundError):
        eos = None
    config = config.get("text_config", config)
    renderer = _renderer(job, key, weights, [eos] if isinstance(eos, int) else eos or [])
    return Model(weights, config, renderer, _context(job, config))


def load_tokenizer(weights: Weights) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(weights.name, revision=weights.revision)


def _renderer(job: Job, key: str, weights: Weights, eos_ids: list[int]) -> Renderer:
    from jinja2 import TemplateError

    try:
        tokenizer = load_tokenizer(weights)
    except (OSError, ValueError) as error:
        raise UserError(f"{key}: cannot load the tokenizer of '{weights.name}': {first_line(error)}") from None
    if not tokenizer.chat_template:
        raise UserError(f"{key}: '{weights.name}' has no chat template; choose an instruction-tuned model")
    for name in job.chat_template_args if key == "model" else ():
        if not re.search(rf"\b{re.escape(name)}\b", str(tokenizer.chat_template)):
            raise UserError(f"chat_template_args.{name}: the chat template of '{weights.name}' does not use it")
    try:
        return Renderer(tokenizer, job.chat_template_args, eos_ids)
    except (TemplateError, TypeError) as error:  # the second for an argument that is ours to set
        raise UserError(f"{key}: the chat template of '{weights.name}' fails: {first_line(error)}") from None


def _context(job: Job, config: dict[str, Any]) -> int:
    wanted = job.engine.context or max(job.sampling.max_tokens, job.eval_sampling.max_tokens) + PROMPT_ROOM
    limit = config.get("max_position_embeddings") or config.get("n_positions") or wanted
    if job.engine.context and wanted > limit:
        raise UserError(f"engine.context: {wanted} is more than the model's limit of {limit} tokens")
    return min(wanted, limit)
