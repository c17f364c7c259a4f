"""Learning from failures: try again with them in view, and train on a late success as if it had come first."""

from collections.abc import Iterable, Sequence

from reasonray.core.records import Episode, Example, Message, Outcome
from reasonray.methods.retry import reflection
from reasonray.rollout import Group


def failed(group: Group, episodes: Iterable[Episode]) -> list[Episode]:
    """Those that the job does not accept, and that there is something to learn from."""
    return [e for e in episodes if e.played and e.outcome != Outcome.ERROR and not group.accepts(e)]


def recall(
    group: Group,
    role: str,
    tries: Sequence[Episode],
    request: str,
    *,
    graded: bool = True,
    examples: Sequence[Message] = (),
    then: Episode | None = None,
) -> list[Message]:
    """An opening that shows attempts, from the first on. They lose their middle to leave room for another.

    `then` is that other, if it is known already.
    """
    opening, last, renderer = tries[0].turns[0].messages, tries[-1], group.renderer(role)

    def frame(attempts: str, feedback: str) -> list[Message]:
        messages = reflection.recall(opening, attempts, feedback, request)
        return messages if role == tries[0].role else group.word(role, messages)

    # An episode of several turns is likely to need as much again as the last one took.
    needed = sum(len(turn.prompt_ids + turn.completion_ids) for turn in (then or last).played[1:])
    needed += len(then.played[0].completion_ids) if then else group.sampling.max_tokens
    room = group.room(role, frame("", ""), examples)
    note = reflection.NOTE_TOKENS + len(renderer.encode(opening[-1]["content"]))
    budget = max(0 if then else room // 4, room - needed - note)
    feedback = reflection.safe_feedback(last.feedback, group.task.answer) if graded else reflection.UNKNOWN
    feedback = renderer.shorten(feedback, budget // 2)
    attempts = "\n\n".join(map(reflection.transcript, tries))
    return frame(renderer.shorten(attempts, budget - len(renderer.encode(feedback))), feedback)


def first_attempt(group: Group, episode: Episode) -> Episode:
    while episode.parent_id:
        episode = next(other for other in group.earlier if other.episode_id == episode.parent_id)
    return episode


def standalone(group: Group, episodes: Iterable[Episode]) -> list[Episode]:
    """The accepted episodes that make sense without the attempts before them."""
    kept = []
    for episode in filter(lambda episode: group.accepts(episode), episodes):
        opening = first_attempt(group, episode).turns[0].messages
        if episode.parent_id and reflection.mentions(reflection.LOOKS_BACK, episode, opening):
            group.count("late successes left out for mentioning an earlier attempt")
        else:
            kept.append(episode)
    return kept


def as_first_attempts(group: Group, episodes: Iterable[Episode] | None = None) -> list[Example]:
    """Successes, early or late, behind the prompt of a first attempt."""
    kept = group.select(standalone(group, group.earlier if episodes is None else episodes))
    group.count("examples from late successes", sum(bool(episode.parent_id) for episode in kept))
    return [group.example(episode, first_attempt(group, episode).turns[0].messages) for episode in kept]
