"""How the generator's template renders a warm start's chats, and what it makes of them, before anything is trained."""

import json
from itertools import pairwise

from reasonray.config.schema import Job
from reasonray.core.errors import UserError
from reasonray.core.records import GENERATOR
from reasonray.models.find import Model, find_model
from reasonray.models.renderer import Renderer
from reasonray.models.template import TEMPLATE_ERRORS, uses_argument
from reasonray.models.tool_calls import OPEN_CALL, offered
from reasonray.rollout.transcripts import template_refuses
from reasonray.tasks.chats import Chat, messages_of

MAX_VARIANTS = 8  # every worker holds a tokenizer for each


def chat_models(job: Job, generator: Model, chats: list[Chat], notes: list[str]) -> dict[str, Model]:
    """By `Chat.rendering`, the generator with another renderer, for the chats that need one."""
    models = {}
    variants: dict[str, Model] = {}
    for rendering, chat in {chat.rendering: chat for chat in reversed(chats)}.items():
        template = generator.renderer.template.source
        used = {name: value for name, value in chat.template_args.items() if uses_argument(template, name)}
        changes: dict[str, object] = {}
        if job.chat_template_args | used != job.chat_template_args:
            changes["chat_template_args"] = job.chat_template_args | used
        if chat.is_long_pair and generator.renderer.rewrites:  # DPO compares two whole sequences
            changes["chat_history"] = "sampled"
        if not changes:
            continue
        name = json.dumps(changes, sort_keys=True)
        if name not in variants:
            if len(variants) == MAX_VARIANTS:
                raise UserError(f"{chat.source}: `chat_template_kwargs` may take at most {MAX_VARIANTS} values")
            variants[name] = _variant(job.model_copy(update=changes), generator, chat)
            notes += [note for note in _notes(chat, changes) if note not in notes]
        models[rendering] = variants[name]

    tried = set()
    for chat in chats:
        if (shape := _shape(chat)) not in tried:
            tried.add(shape)
            _try(models.get(chat.rendering, generator).renderer, chat)
    return models


def _variant(job: Job, generator: Model, chat: Chat) -> Model:
    try:
        return find_model(job, job.model_key(GENERATOR), generator.weights.name, generator.weights.revision)
    except UserError as error:
        raise UserError(f"{chat.source}, row {chat.as_read.id}: with its `chat_template_kwargs`, {error}") from None


def _notes(chat: Chat, changes: dict[str, object]) -> list[str]:
    notes = []
    if arguments := changes.get("chat_template_args"):
        notes.append(
            f"{chat.source}: rows are trained with their own `chat_template_kwargs`, {json.dumps(arguments):.200}. "
            "To have the tasks posed so too, set chat_template_args."
        )
    if "chat_history" in changes:
        notes.append(
            "The chat template rewrites earlier turns, and DPO compares whole sequences. So where a side of a pair "
            "has several replies, each is trained behind the earlier ones as they are written."
        )
    return notes


def _shape(chat: Chat) -> tuple[frozenset[tuple[str, str]], bool]:
    """What a template is likely to refuse a chat for: which roles follow which, and whether it has calls."""
    roles = (pairwise(message["role"] for message in messages_of(side)) for side in chat.sides)
    return frozenset().union(*roles), _has_calls(chat)


def _has_calls(chat: Chat) -> bool:
    return any(OPEN_CALL in exchange.reply for side in chat.sides for exchange in side)


def _try(renderer: Renderer, chat: Chat) -> None:
    if _has_calls(chat) and not offered(chat.opening) and not renderer.tool_format.is_standard:
        raise UserError(
            f"{chat.source}, row {chat.as_read.id}: it calls tools and lists none, so the calls cannot be put "
            "in this model's form; list the tools in a column `tools`"
        )
    try:
        for side in chat.sides:
            renderer.render(messages_of(side)[:-1])
    except TEMPLATE_ERRORS as error:
        raise template_refuses(chat, error) from None
