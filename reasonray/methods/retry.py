"""Learning from failures: try again with them in view, and train on a late success as if it had come first."""

from collections.abc import Iterable, Sequence

from reasonray.records import Episode, Example, Message, Outcome
from reasonray.roles import reflection
from reasonray.rollout import Group


def failed(group: Group, episodes: Iterable[Episode]) -> list[Episode]:
    """Those that the job does not accept, and that there is something to learn from."""
    return [e for e in episodes if e.played and e.outcome != Outcome.ERROR and not group.select([e])]


def recall(
    group: Group,
    role: str,
    tries: Sequence[Episode],
    request: str,
    *,
    graded: bool = True,
    examples: Sequence[Message] = (),
) -> list[Message]:
    """An opening that shows attempts, from the first on. They lose their middle to leave room for another."""
    opening, last, chat = tries[0].turns[0].messages, tries[-1], group.chat(role)
    feedback = reflection.hide(group.task.answer, last.feedback or "It failed.") if graded else reflection.UNKNOWN
    room = group.room(role, reflection.recall(opening, "", "", request), examples)
    # An episode of several turns is likely to need as much again as the last one took.
    needed = sum(len(turn.prompt_ids + turn.completion_ids) for turn in last.played[1:]) + group.sampling.max_tokens
    budget = max(room // 4, room - needed - reflection.NOTE_TOKENS - len(chat.encode(opening[-1]["content"])))
    feedback = chat.shorten(feedback, budget // 2)
    attempts = chat.shorten("\n\n".join(map(reflection.transcript, tries)), budget - len(chat.encode(feedback)))
    return reflection.recall(opening, attempts, feedback, request)


def first_attempt(group: Group, episode: Episode) -> Episode:
    while episode.parent_id:
        episode = next(other for other in group.earlier if other.episode_id == episode.parent_id)
    return episode


def standalone(group: Group, episodes: Iterable[Episode]) -> list[Episode]:
    """The accepted episodes that make sense without the attempts before them."""
    kept = []
    for episode in filter(lambda episode: group.select([episode]), episodes):
        if episode.parent_id and reflection.looks_back(episode, first_attempt(group, episode).turns[0].messages):
            group.count("late successes left out for mentioning an earlier attempt")
        else:
            kept.append(episode)
    return kept


def as_first_attempts(group: Group, episodes: Iterable[Episode] | None = None) -> list[Example]:
    """Successes, early or late, behind the prompt of a first attempt."""
    kept = group.select(standalone(group, group.earlier if episodes is None else episodes))
    group.count("examples from late successes", sum(bool(episode.parent_id) for episode in kept))
    return [group.example(episode, first_attempt(group, episode).turns[0].messages) for episode in kept]
