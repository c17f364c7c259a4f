"""A warm start's chats and pairs: which of its sources hold them, and which of them ask what is held out."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from reasonray.config.locations import is_hub_name
from reasonray.config.schema import Job, TaskSource
from reasonray.config.task_sources import WARM_START_KEY, by_key
from reasonray.core.errors import UserError
from reasonray.core.records import GENERATOR, Message, Task
from reasonray.envs.base import Extended
from reasonray.envs.runtime.environments import Environments
from reasonray.tasks.chat_rows import exported_file, holds_chats, read_chats
from reasonray.tasks.chats import Chat
from reasonray.tasks.messages import context
from reasonray.tasks.mixing import tasks_by_source
from reasonray.tasks.prompt import Prompt
from reasonray.tasks.sameness import key_of, loosely


def read_warm_chats(job: Job, envs: Environments, notes: list[str]) -> dict[str, list[Chat]]:
    """By their keys, the sources of the warm start that hold chats or pairs."""
    sources = by_key(WARM_START_KEY, job.warm_start.tasks if job.warm_start else None)
    read = {}
    for key, source in sources.items():
        if _is_environments_own(envs.of(key), source) or not holds_chats(source):
            continue
        chats = [replace(chat, source=key) for chat in read_chats(source, source.system, notes.append)]
        read[key] = [chat.mixed_in(str(source.name)) for chat in chats] if len(sources) > 1 else chats
    return read


def without_held_out(
    job: Job, envs: Environments, chats: Mapping[str, list[Chat]], held_out: Mapping[str, list[Task]], notes: list[str]
) -> list[Chat]:
    """The chats in which the user asks no held-out task. Those are given by what a note calls their set."""
    left = dict(chats)
    for where, tasks in held_out.items() if chats else ():
        questions = _Questions(job, envs, tasks)
        for key, own in left.items():
            asked = {chat.id: task for chat in own if (task := questions.asked_in(chat))}
            if not asked:
                continue
            first = next(chat for chat in own if chat.id in asked)
            instance = f"row {first.as_read.id}, which asks its task '{asked[first.id].id}'"
            if len(asked) == len(own):
                raise UserError(f"{key}: every row also stands in {where}, such as {instance}")
            notes.append(f"{key}: left out {len(asked):,} also in {where}, such as {instance}.")
            left[key] = [chat for chat in own if chat.id not in asked]
    return [chat for own in left.values() for chat in own]


def system_notes(job: Job, envs: Environments, chats: Mapping[str, list[Chat]], tasks: list[Task]) -> list[str]:
    """A note for each source that has no system message, if the first of the job's tasks is posed with one."""
    lacking = [key for key, own in chats.items() if not any(_has_system(chat.opening) for chat in own)]
    if not (lacking and tasks):
        return []
    opening = Prompt.of(job, tasks[0].source, GENERATOR).ask(tasks[0], envs.opening(tasks[0]))
    return [
        f"{key}: its rows are trained with no system message, and the tasks are posed with one; {key}.system adds one."
        for key in lacking
        if _has_system(opening)
    ]


def _has_system(opening: list[Message]) -> bool:
    return opening[0]["role"] == "system"


def _is_environments_own(env: Extended, source: TaskSource) -> bool:
    """A folder or a name may stand for the environment's own tasks, and is then not to be loaded as a data set."""
    if exported_file(source.path) or not (is_hub_name(source.path) or Path(source.path).is_dir()):
        return False
    try:
        return env.rows(source, source.split or "train") is not None
    except Exception:  # reading its tasks will say what is wrong
        return True


class _Questions:
    """Held-out tasks by how a user's message may word them: plainly, as their environment does, or as the job does."""

    def __init__(self, job: Job, envs: Environments, tasks: list[Task]) -> None:
        self._tasks: dict[bytes, list[tuple[Task, set[bytes]]]] = {}
        self._lengths: set[int] = set()  # of the wordings, as they are compared
        for source, own in tasks_by_source(tasks).items():
            prompt = Prompt.of(job, source, GENERATOR)
            for task in own:
                opening = envs.opening(task)
                wordings = {task.question, *_user_texts(opening)[-1:], *_user_texts(prompt.ask(task, opening))[-1:]}
                history = set(map(_key, _user_texts(context(task.row))))
                for wording in wordings:
                    self._tasks.setdefault(_key(wording), []).append((task, history))
                    self._lengths.add(len(loosely(wording)))
        # A game may open alike whatever its task, and that opening then asks none of them.
        for key, worded in list(self._tasks.items()):
            if len({_key(task.question) for task, _ in worded}) > 1:
                self._tasks[key] = [(task, history) for task, history in worded if _key(task.question) == key]

    def asked_in(self, chat: Chat) -> Task | None:
        """A task with earlier turns is asked only where those are too: "Why?" alone gives nothing away."""
        said = dict.fromkeys(map(_key, _user_texts(chat.messages)))
        if chat.runs_on:  # its question may end anywhere
            whole = loosely(chat.question)
            said |= dict.fromkeys(key_of([whole[:length]]) for length in sorted(self._lengths) if length < len(whole))
        for key in said:
            for task, history in self._tasks.get(key, ()):
                if history <= said.keys():
                    return task
        return None


def _user_texts(messages: list[Message]) -> list[str]:
    return [message["content"] for message in messages if message["role"] == "user"]


def _key(text: str) -> bytes:
    return key_of([loosely(text)])
