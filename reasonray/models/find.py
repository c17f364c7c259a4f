"""Finding a job's model and reading its small files. No weights are loaded here."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reasonray.config.locations import HUB_NAME
from reasonray.config.pools import Endpoint
from reasonray.config.schema import Job
from reasonray.config.task_sources import task_sources
from reasonray.core.errors import UserError, first_line
from reasonray.core.records import TEACHER, digest
from reasonray.models.endpoint_renderer import EndpointRenderer
from reasonray.models.proof import prove
from reasonray.models.quantization import FOUR_BIT, stored_as
from reasonray.models.renderer import Renderer
from reasonray.models.template import TEMPLATE_ERRORS, uses_argument

PROMPT_ROOM = 3584  # the default context is this much longer than one reply
ENDPOINT_BYTES = 2**22  # an endpoint's context, where a token is a byte; only the server knows the real limit


@dataclass(frozen=True)
class Weights:
    """Where any process loads a model from: a folder, or a Hub name pinned to one commit."""

    name: str
    revision: str | None = None
    quantization: str | None = None  # `4bit`, whether it is stored so or quantized as it is loaded

    def fingerprint(self) -> str:
        """Identifies the weights by content: by their commit on the Hub, or by the hashes of a folder's files."""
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
    """What a run knows of a model without loading it."""

    weights: Weights
    config: dict[str, Any]  # the language model's part of config.json
    renderer: Renderer
    context: int  # the most tokens of an episode
    endpoint: Endpoint | None = None  # if set, the model is served there, and `weights` is only its name


def served_model(endpoint: Endpoint) -> Model:
    """A frozen model behind an OpenAI-compatible API."""
    return Model(Weights(endpoint.model, "endpoint"), {}, EndpointRenderer(), ENDPOINT_BYTES, endpoint)


def find_model(job: Job, key: str, name: str, revision: str | None) -> Model:
    """Find a model on the Hub or in a folder. `key` is the job's key that names it, for error messages."""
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
    commit = path.parent.name if on_hub else None  # the Hub's cache names a folder by its commit
    weights = Weights(name, commit, FOUR_BIT if stored_as(config) == FOUR_BIT else job.quantization)

    def read_json(file: str) -> dict[str, Any]:
        try:
            return json.loads(fetch(file, commit).read_bytes())
        except (EntryNotFoundError, FileNotFoundError):
            return {}

    text_config = config.get("text_config", config)  # a multimodal model nests it
    if "quantization_config" in config:
        text_config["quantization_config"] = config["quantization_config"]
    renderer = _renderer(job, key, weights, read_json)
    return Model(weights, text_config, renderer, _context(job, key, text_config))


def load_tokenizer(weights: Weights) -> Any:
    from transformers import AutoTokenizer

    # Where mistral-common is installed, as it is beside vLLM, its own tokenizer would be taken, which has no template.
    return AutoTokenizer.from_pretrained(weights.name, revision=weights.revision, mistral_format=False)


def _eos_ids(generation_config: dict[str, Any]) -> list[int]:
    eos = generation_config.get("eos_token_id")
    if isinstance(eos, int):
        return [eos]
    return eos or []


def _renderer(job: Job, key: str, weights: Weights, read_json: Callable[[str], dict[str, Any]]) -> Renderer:
    """A renderer that has proved itself. `read_json` gives one of the model's files, or nothing if it lacks it."""
    try:
        tokenizer = load_tokenizer(weights)
    except (OSError, ValueError) as error:
        raise UserError(f"{key}: cannot load the tokenizer of '{weights.name}': {first_line(error)}") from None
    template_key = key.removesuffix("model") + "chat_template"
    role = key.removeprefix("roles.").removesuffix(".model")
    given = job.chat_template if key == "model" else job.role(role).chat_template
    if given or not tokenizer.chat_template:  # a model for images may keep its template with its processor
        tokenizer.chat_template = given or read_json("chat_template.json").get("chat_template")
    if key == "model":  # a role's own model may have a template that ignores them
        for name in job.chat_template_args:
            if not uses_argument(str(tokenizer.chat_template or ""), name):
                raise UserError(f"chat_template_args.{name}: the chat template of '{weights.name}' does not use it")
    eos_ids = _eos_ids(read_json("generation_config.json"))
    try:
        renderer = Renderer(tokenizer, job.chat_template_args, eos_ids, keeps_sampled=job.chat_history == "sampled")
        prove(renderer)
    except TEMPLATE_ERRORS as error:
        if given:
            raise UserError(f"{template_key}: this chat template cannot be used: {first_line(error)}") from None
        raise UserError(
            f"{key}: the chat template of '{weights.name}' cannot be used: {first_line(error)}; "
            f"set `{template_key}` to a corrected one"
        ) from None
    return renderer


def _context(job: Job, key: str, config: dict[str, Any]) -> int:
    """The job's `engine.context`, or else room for a prompt and the longest reply, within the model's limit."""
    own_limits = [source.max_tokens for source in task_sources(job).values() if source.max_tokens]
    if job.teacher.max_tokens and TEACHER in job.roles and key == job.model_key(TEACHER):
        own_limits.append(job.teacher.max_tokens)
    longest_reply = max(job.sampling.max_tokens, job.eval_sampling.max_tokens, *own_limits)
    wanted = job.engine.context or longest_reply + PROMPT_ROOM
    limit = config.get("max_position_embeddings") or config.get("n_positions") or wanted
    if job.engine.context and wanted > limit:
        raise UserError(f"engine.context: {wanted} is more than the model's limit of {limit} tokens")
    return min(wanted, limit)
