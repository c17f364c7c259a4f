"""Training at its hardest: full forward passes of the longest example that the job can have."""

import itertools
import math
import random
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence

from reasonray.config.task_sources import longest_reply
from reasonray.core.records import Episode, Example, Policy, PreferencePair
from reasonray.core.tally import Tally
from reasonray.driver.prepare import Prepared
from reasonray.driver.run import Run
from reasonray.methods.warm_start import demonstration
from reasonray.pilot.measurements import Stress
from reasonray.store import tables
from reasonray.tasks.chats import messages_of
from reasonray.training.requests import Dpo, TrainProgress, TrainRequest, supervised_objective

RANDOM_TOKENS = 4
STEPS = 3  # the first also warms up, and is not timed
FILE = "examples/stress.parquet"


def longest_example(prepared: Prepared, role: str, episodes: Sequence[Episode]) -> int:
    """The tokens of the whole job's longest example, judging by the small run's episodes."""
    job = prepared.job
    model = prepared.models[role]
    limit = job.train.max_length or model.context
    if any(len(episode.turns) > 1 for episode in episodes):
        return limit

    def tokens_of_longest(texts: Iterable[str]) -> int:
        return len(model.renderer.encode(max(texts, key=len, default="")))

    tasks = [*prepared.tasks.train, *prepared.tasks.warm_start]
    played = {episode.task_id for episode in episodes}
    longest_question = tokens_of_longest(task.question for task in tasks)
    longest_played_question = tokens_of_longest(task.question for task in tasks if task.id in played)
    longest_played_prompt = max(len(episode.turns[0].prompt_ids) for episode in episodes if episode.turns)
    longest_prompt = longest_played_prompt + longest_question - longest_played_question

    longest_demonstration = tokens_of_longest("".join(demonstration(task)) for task in prepared.tasks.warm_start)
    sides = (side for chat in prepared.tasks.chats + prepared.tasks.pairs for side in chat.sides)
    longest_chat = tokens_of_longest("\n\n".join(message["content"] for message in messages_of(side)) for side in sides)
    return min(limit, max(longest_chat, longest_prompt + max(longest_reply(job), longest_demonstration)))


async def stress(
    run: Run,
    role: str,
    length: int,
    step_tokens: int,
    episodes: Sequence[Episode],
    first_reply: Callable[[Policy], Awaitable[float]],
) -> Stress:
    """Trains on examples of that length, cut from the episodes' own text, and has the engines serve the result."""
    job = run.prepared.job
    settings = job.train.model_copy(update={"epochs": STEPS})
    objective = Dpo(job.train.beta) if run.prepared.tasks.pairs else supervised_objective(job, role, job.rounds)
    paired = isinstance(objective, Dpo)
    tokens_per_example = 2 * length if paired else length
    count = max(1, step_tokens // tokens_per_example)
    examples = _examples(role, episodes, length, count, paired)
    tables.write_examples(run.store, FILE, examples, Tally(examples=count))
    request = TrainRequest(
        weights=run.prepared.models[role].weights,
        files=[FILE],
        start=run.prepared.policies[role],
        output=f"{'models' if settings.full else 'adapters'}/{role}/stress",
        settings=settings.model_copy(update={"batch_size": count}),
        seed=job.seed,
        objective=objective,
    )
    step_ends: list[float] = []
    started = time.monotonic()
    with run.display.bar(f"training on examples of {length} tokens", STEPS, 0, "steps") as bar:

        def report(progress: TrainProgress) -> None:
            step_ends.append(time.monotonic())
            bar.update(progress.step, f"loss {progress.loss:.3f}")

        result = await run.backend.train(request, report)
    seconds = time.monotonic() - started
    step_seconds = (step_ends[-1] - step_ends[-STEPS]) / (STEPS - 1)
    return Stress(
        length=length,
        result=result,
        seconds_per_token=step_seconds * STEPS / result.tokens,
        overhead_seconds=max(0, seconds - STEPS * step_seconds),
        return_seconds=await first_reply(result.policy),
    )


def _examples(role: str, episodes: Sequence[Episode], length: int, count: int, paired: bool) -> list[Example]:
    """Examples of `length` tokens, in which as large a share is trained on as the episodes' replies have."""
    role_episodes = [episode for episode in episodes if episode.role == role] or episodes
    turns = [turn for episode in role_episodes for turn in episode.turns]
    tokens = [token for turn in turns for token in turn.prompt_ids + turn.completion_ids]
    text = itertools.cycle(tokens)
    rng = random.Random(0)

    def sequence(size: int) -> list[int]:
        """Its beginning is random, since the trainer computes only once what two sequences begin with."""
        return [*rng.choices(tokens, k=RANDOM_TOKENS), *itertools.islice(text, size)][:size]

    completion_tokens = sum(len(turn.completion_ids) for turn in turns)
    prompt_tokens = sum(len(turn.prompt_ids) for turn in turns)
    trained = min(length - 1, math.ceil(length * completion_tokens / (completion_tokens + prompt_tokens)))
    mask = [False] * (length - trained) + [True] * trained

    examples = []
    for number in range(count):
        name = f"stress-{number}"
        example = Example(
            example_id=name,
            episode_id=name,
            task_id=name,
            round=0,
            role=role,
            reward=1.0,
            input_ids=sequence(length),
            loss_mask=mask,
            prefix_length=1,
        )
        if paired:
            rejected_ids = sequence(length - 1)
            example = PreferencePair(
                **vars(example), rejected_episode_id=name, rejected_ids=rejected_ids, rejected_mask=mask[1:]
            )
        examples.append(example)
    return examples
