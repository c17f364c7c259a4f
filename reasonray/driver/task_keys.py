"""What makes two of a job's tasks the same, and what makes a task the same as a prompt's worked example."""

import reprlib
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from reasonray.core.errors import UserError, describe
from reasonray.core.records import Message, Task, digest
from reasonray.envs.base import Extended, extended, innermost
from reasonray.tasks.messages import context
from reasonray.tasks.prompt import Prompt
from reasonray.tasks.sameness import key_of, loosely


class Keyed(NamedTuple):
    """A task, with the digests by which it is compared."""

    task: Task
    key: bytes  # equal for tasks that are the same
    question_key: bytes  # the key, but for a system message that tells tasks with one question apart


class TaskKeys:
    """Gives the tasks of a source their keys. A run of format 1 keeps the rule that it began with."""

    def __init__(self, prompt: Prompt, env: Extended, is_format_1: bool) -> None:
        """`prompt` is the generator's, and `env` the environment, of that source."""
        self._is_format_1 = is_format_1
        self._key = _format_1_key(prompt) if is_format_1 else _key(prompt, env)

    def of(self, tasks: list[Task]) -> list[Keyed]:
        pool = []
        for task in tasks:
            key = self._key(task)
            pool.append(Keyed(task, key=key, question_key=key))
        return pool if self._is_format_1 else _told_apart_by_system(pool)


def part_by_overlap(pool: list[Keyed], others: list[Keyed]) -> tuple[list[Keyed], list[Keyed]]:
    """The tasks of a pool that are not among the others, and those that are."""
    keys = {other.key for other in others}
    question_keys = {other.question_key for other in others}
    apart: list[Keyed] = []
    overlapping: list[Keyed] = []
    for keyed in pool:
        # A task that its system message does not set apart is the same as any with its question.
        if keyed.key in keys or keyed.key in question_keys or keyed.question_key in keys:
            overlapping.append(keyed)
        else:
            apart.append(keyed)
    return apart, overlapping


def part_by_repetition(pool: list[Keyed], env: Extended) -> tuple[list[Task], list[Task]]:
    """The distinct tasks of a pool, and those that repeat an earlier one."""
    counts = Counter(keyed.key for keyed in pool)
    seen: set[tuple[bytes, str]] = set()
    distinct: list[Task] = []
    repeats: list[Task] = []
    for keyed in pool:
        difference = _difference(env, keyed.task) if counts[keyed.key] > 1 else ""
        if (keyed.key, difference) in seen:
            repeats.append(keyed.task)
        else:
            distinct.append(keyed.task)
            seen.add((keyed.key, difference))
    return distinct, repeats


def part_by_examples(tasks: list[Task], env: Extended, prompt: Prompt) -> tuple[list[Task], list[Task]]:
    """The tasks that are not among a role's worked examples, and those that are."""
    examples = [Task("", example.question, row=example.row) for example in prompt.role.examples]
    example_wordings = {_through_template(prompt, example, example.question) for example in examples}
    unseen: list[Task] = []
    shown: list[Task] = []
    for task in tasks:
        wording, _ = _identity(env, task)
        wordings = {_through_template(prompt, task, text) for text in (task.question, wording)}
        if wordings & example_wordings:
            shown.append(task)
        else:
            unseen.append(task)
    return unseen, shown


def _key(prompt: Prompt, env: Extended) -> Callable[[Task], bytes]:
    """Tasks are the same if the environment says so, and their earlier turns and the columns that are shown agree.

    A template's own words play no part, so that rewording it moves no task to the other side of a split.
    """
    columns = sorted(prompt.columns - {"id", "question"})
    shows_question = "question" in prompt.columns or not columns

    def key(task: Task) -> bytes:
        wording, exact = _identity(env, task)
        texts = [wording] if shows_question else []
        if task.row:
            texts += [message["content"] for message in context(task.row) if message["role"] != "system"]
        if any(column not in task.row for column in columns):
            prompt.question(task, wording)  # raises, unless the template can do without that column
        texts += [str(task.row.get(column)) for column in columns]
        return key_of([exact, *map(loosely, texts)])

    return key


def _format_1_key(prompt: Prompt) -> Callable[[Task], bytes]:
    """Tasks are the same if the generator's template words them alike, but for case and spacing."""

    def key(task: Task) -> bytes:
        words = prompt.question(task, task.question).casefold().split()
        return key_of(["".join(words)])

    return key


def _identity(env: Extended, task: Task) -> tuple[str, str]:
    try:
        identity = env.identity(task)
    except Exception as error:
        raise UserError(f"env: the identity of task '{task.id}' raised {describe(error)}") from error
    match identity:
        case (str(wording), str(exact)):
            return wording, exact
    raise UserError(
        f'env: `identity` must return two strings, (wording, exact), such as (task.question, ""); '
        f"for task '{task.id}' it returned {reprlib.repr(identity)}"
    )


def _told_apart_by_system(pool: list[Keyed]) -> list[Keyed]:
    """A system message is mostly a manner of answering. It makes another task only where it makes another answer."""
    counts = Counter(keyed.key for keyed in pool)
    answers: dict[bytes, set[str]] = {}
    for task, key, _ in pool:
        system = _system_text(task) if counts[key] > 1 else ""
        if system:
            # With no answer to go by, each system message is taken to make its own.
            answers.setdefault(key, set()).add(system if task.answer is None else task.answer)
    ambiguous = {key for key, key_answers in answers.items() if len(key_answers) > 1}

    told_apart = []
    for keyed in pool:
        if keyed.key in ambiguous:
            keyed = keyed._replace(key=key_of([keyed.key.hex(), _system_text(keyed.task)]))
        told_apart.append(keyed)
    return told_apart


def _difference(env: Extended, task: Task) -> str:
    """What may still tell apart tasks with one key. More counts in an environment that does not say what does."""
    if type(extended(innermost(env))).identity is not Extended.identity:
        return _system_text(task)
    opening = [loosely(message["content"]) for message in _opening(env, task)]
    return digest(_system_text(task), opening, task.row if task.answer is None else task.answer)


def _system_text(task: Task) -> str:
    return "".join(loosely(message["content"]) for message in context(task.row) if message["role"] == "system")


def _opening(env: Extended, task: Task) -> list[Message]:
    try:
        return env.open(task).messages
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"env: opening task '{task.id}' raised {describe(error)}") from error


def _through_template(prompt: Prompt, task: Task, text: str) -> str:
    """A question as a role's template words it, in the form that is compared. An id makes no difference to it."""
    try:
        return loosely(prompt.question(replace(task, id=""), text))
    except UserError:
        prompt.question(task, text)  # the same failure, naming the task
        raise
