"""From an episode to a training example: its tokens, its masks, and the chat that they render."""

from dataclasses import replace

from reasonray.core.records import Episode, Example, Message, Turn, digest
from reasonray.rollout.conversation import recited_turn
from reasonray.rollout.prompts import TaskPrompts, TurnPrompt, chat_of
from reasonray.rollout.requests import Services


def make_example(services: Services, prompts: TaskPrompts, episode: Episode, opening: list[Message] | None) -> Example:
    """An episode as an example of the role that the stage selects for, as played or behind another opening."""
    (role,) = services.request.policies
    return _example_of(services, role, episode, _turns_to_train(services, prompts, role, episode, opening))


def make_weighted_example(services: Services, episode: Episode, advantage: float) -> Example:
    """An episode exactly as it was sampled, with only the tokens that the policy drew under the loss."""
    example = _example_of(services, episode.role, episode, episode.turns)
    drawn = example.sampled_mask or []
    return replace(
        example,
        example_id=episode.episode_id,  # so that equal episodes count as often as they were drawn
        loss_mask=drawn,
        prefix_length=drawn.index(True) if any(drawn) else example.prefix_length,  # a supplied beginning is shared too
        advantage=advantage,
    )


def _example_of(services: Services, role: str, episode: Episode, turns: list[Turn]) -> Example:
    first = turns[0]
    ids: list[int] = []
    loss_mask: list[bool] = []
    sampled_mask: list[bool] = []
    rewinds = []
    for turn in turns:  # masks go by position, never by token id, so the end-of-turn token is always trained
        if turn.rewound:
            rewinds.append((len(ids), turn.rewound))
        in_prompt = [False] * len(turn.prompt_ids)
        ids += turn.prompt_ids + turn.completion_ids
        loss_mask += in_prompt + [True] * len(turn.completion_ids)
        sampled_mask += in_prompt + turn.sampled_mask

    sampled = [turn for turn in turns if turn.logprobs]
    as_sampled = _tokens(turns) == _tokens(episode.turns) and not any(turn.hinted for turn in turns)
    # An episode of format 1 was stored without the worked examples that its prompt may hold.
    messages = None if first.worked_examples is None else chat_of(turns, services.setup.models[role].renderer)
    return Example(
        # Without the prompt's tokens, which change once worked examples are dropped.
        example_id=digest(episode.task_id, first.messages, ids[len(first.prompt_ids) :]),
        episode_id=episode.episode_id,
        task_id=episode.task_id,
        round=services.request.stage.round,
        role=role,
        reward=episode.reward,
        input_ids=ids,
        loss_mask=loss_mask,
        prefix_length=len(first.prompt_ids),
        source=episode.source,
        messages=messages,
        sampled_mask=sampled_mask,
        policy=sampled[-1].policy if sampled else None,
        logprobs=[logprob for turn in turns for logprob in turn.logprobs] if as_sampled else None,
        rewinds=rewinds,
    )


def _turns_to_train(
    services: Services, prompts: TaskPrompts, role: str, episode: Episode, opening: list[Message] | None
) -> list[Turn]:
    """The episode's turns, in the role's own tokens and behind the prompt that it is to learn them with."""
    models = services.setup.models
    first, *later = episode.played if opening else episode.turns
    settings = services.prompt(role if opening else episode.role).role
    drops_examples = bool(settings.examples) and not settings.examples_in_training
    other_model = models[role] is not models[episode.role]
    if not (opening or drops_examples or other_model):
        return episode.turns

    prompt = prompts.opening(role, opening or first.messages, role_examples=settings.examples_in_training)
    renderer = models[role].renderer

    def behind(prompt: TurnPrompt, turn: Turn) -> Turn:
        if other_model:  # its tokens mean nothing to this one
            return recited_turn(renderer, prompt, turn.text)
        return replace(
            turn,
            messages=prompt.messages,
            prompt_ids=prompt.ids,
            worked_examples=prompt.worked_examples,
            rewound=prompt.rewound,
        )

    turns = [behind(prompt, first)]
    for turn in later:
        turns.append(behind(prompts.follow_up(role, turns, turn.messages), turn))
    return turns


def _tokens(turns: list[Turn]) -> list[tuple[list[int], list[int]]]:
    return [(turn.prompt_ids, turn.completion_ids) for turn in turns]
