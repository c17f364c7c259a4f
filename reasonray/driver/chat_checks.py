"""What a job's chat templates mean for it: what they rule out, and what its user should know."""

from collections.abc import Iterable, Mapping

from reasonray.config.schema import Job
from reasonray.core.errors import UserError
from reasonray.core.records import GENERATOR, Message
from reasonray.envs.base import Extended
from reasonray.models.find import Model
from reasonray.models.tool_calls import involves_tools
from reasonray.rollout.pairs import NO_PAIRS_OF_PIECES


def tool_notes(job: Job, openings: Iterable[list[Message]], models: Mapping[str, Model]) -> list[str]:
    """If an opening offers tools, refuses a model that would be asked to call them and whose calls cannot be read."""
    if not any(map(involves_tools, openings)):
        return []
    return [
        f"{key}: its chat template knows no tools, so they are added as docs/tools.md shows, also in its export."
        for key, model in {job.model_key(role): model for role, model in models.items()}.items()
        if not model.endpoint and model.renderer.tool_format.is_added
    ]


def chat_notes(job: Job, training_envs: Iterable[Extended], models: Mapping[str, Model]) -> list[str]:
    """`models` are by role. Refuses a job that could not be trained in the context that it is served in."""
    notes = []
    for key, model in {job.model_key(role): model for role, model in models.items()}.items():
        if model.renderer.is_plain:
            notes.append(
                f"{key} has no chat template, so it gets a plain one: `User:` and `Assistant:`. "
                f"`{key.removesuffix('model')}chat_template` sets another."
            )
    several_turns = any(env.several_turns for env in training_envs)
    if several_turns and job.rounds and not job.generate and models[GENERATOR].renderer.rewrites:
        if job.train.objective == "dpo":
            raise UserError(NO_PAIRS_OF_PIECES)
        notes.append(
            "The chat template rewrites earlier turns, so each reply is trained as a sequence of its own. "
            "chat_history=sampled trains fewer tokens, in a context that a server would not show."
        )
    return notes
