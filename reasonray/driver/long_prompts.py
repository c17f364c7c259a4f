"""Tasks whose prompt fills the context, so that the model has no room to answer."""

from collections.abc import Callable
from dataclasses import dataclass

from reasonray.config.schema import Job
from reasonray.config.task_sources import TRAIN_KEY, WARM_START_KEY, for_source
from reasonray.core.errors import UserError
from reasonray.core.records import GENERATOR, VALIDATION_KEY, Task
from reasonray.driver.task_sets import TaskSets
from reasonray.tasks.mixing import tasks_by_source


def check_lengths(job: Job, tasks: TaskSets, context: int, prompt_tokens: Callable[[Task], int], strict: bool) -> None:
    """Refuse limits that leave no room to answer, and note in `tasks` the prompts that are too long."""
    sets = tasks.by_key()
    shortest = {}  # the tokens of each source's shortest prompt
    for source, own in tasks_by_source(task for task_set in sets.values() for task in task_set).items():
        shortest[source] = prompt_tokens(min(own, key=lambda task: len(task.question)))
    limits = {"engine.context": context}
    if job.train.max_length and job.role(GENERATOR).examples_in_training:
        limits["train.max_length"] = job.train.max_length
    fewest = min(shortest.values())
    for key, limit in limits.items():
        if fewest >= limit:
            raise UserError(f"{key}: {limit} tokens leave no room to answer; the shortest prompt has {fewest}")

    for key, task_set in sets.items():
        if key == VALIDATION_KEY and tasks.validation_is_trained_on:
            tasks.too_long[key] = tasks.too_long[TRAIN_KEY if tasks.train else WARM_START_KEY]
            continue
        tasks.too_long[key] = set()
        for source, own in tasks_by_source(task_set).items():
            lengths = PromptLengths(context, prompt_tokens, shortest[source])
            name = f"{key}, {own[0].source_name}" if own[0].source_name else key
            tasks.too_long[key] |= lengths.too_long(name, own, tasks.notes, strict)
            if key not in (TRAIN_KEY, WARM_START_KEY):
                lengths.note_cramped(name, own, tasks.notes, for_source(job, source).eval_sampling.max_tokens)


@dataclass(frozen=True)
class PromptLengths:
    """Measures tasks' prompts against a model's context."""

    context: int  # in tokens
    count: Callable[[Task], int]  # the tokens of a task's prompt
    overhead: int  # the tokens of a short task's prompt, so more than what every prompt has besides its task

    def too_long(self, name: str, tasks: list[Task], notes: list[str], strict: bool) -> set[str]:
        """The ids of the tasks whose prompts leave no room to answer, of which it adds a note.

        If `strict`, a set of mostly such tasks is refused, since it would measure only the context.
        """
        lengths = self._at_least(tasks, self.context)
        if not lengths:
            return set()
        longest = max(lengths, key=lengths.__getitem__)
        finding = (
            f"{name}: {len(lengths):,} of {len(tasks):,} prompts are too long for the context of {self.context:,} "
            f"tokens, and leave no room to answer; task '{longest}' has {lengths[longest]:,}"
        )
        if strict and 2 * len(lengths) > len(tasks):
            raise UserError(f"{finding}. Raise engine.context, or shorten them")
        notes.append(f"{finding}. They count as truncated, unless you raise engine.context.")
        return set(lengths)

    def note_cramped(self, name: str, tasks: list[Task], notes: list[str], max_tokens: int) -> None:
        """Adds a note if it is the context, and not `max_tokens`, that limits some replies."""
        lengths = self._at_least(tasks, self.context - max_tokens + 1)
        room = {task_id: self.context - length for task_id, length in lengths.items() if length < self.context}
        if room:
            tightest = min(room, key=room.__getitem__)
            notes.append(
                f"{name}: {len(room):,} of {len(tasks):,} prompts leave fewer than {max_tokens:,} tokens of the "
                f"context for a reply; task '{tightest}' leaves {room[tightest]:,}."
            )

    def _at_least(self, tasks: list[Task], tokens: int) -> dict[str, int]:
        """By task id, the length of each prompt that has at least so many tokens."""
        # A token is at least a byte, so most tasks are too short to need counting.
        counted = {task.id: self.count(task) for task in tasks if self.overhead + _bytes(task) >= tokens}
        return {task_id: length for task_id, length in counted.items() if length >= tokens}


def _bytes(task: Task) -> int:
    """The size of all that a prompt could show of a task."""
    return len(f"{task.question}{task.row or ''}".encode(errors="replace"))
