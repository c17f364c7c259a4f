"""A job's tasks, read and parted so that nothing that is held out is trained on, shown or counted twice."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import NamedTuple

from reasonray.config.schema import Job, Role, Source
from reasonray.core.errors import UserError, describe
from reasonray.core.records import GENERATOR, VALIDATION_KEY, Message, Task, digest, eval_key
from reasonray.envs.base import Extended
from reasonray.envs.runtime.read import read_for
from reasonray.tasks.messages import context
from reasonray.tasks.prompt import Prompt
from reasonray.tasks.sameness import key_of, loosely
from reasonray.tasks.split import draw, eval_size, validation_size

TRAIN_KEY = "tasks.train"
WARM_START_KEY = "warm_start.tasks"
SPLIT_KEY = "tasks"  # of one source that is split three ways
MOST_CHOOSING = 200  # training tasks that each round is scored on, where none can be held out


@dataclass
class TaskSets:
    train: list[Task] = field(default_factory=list)
    warm_start: list[Task] = field(default_factory=list)
    validation: list[Task] = field(default_factory=list)  # what each round is scored on, to choose the best
    eval: dict[str, list[Task]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # for the user
    validation_is_trained_on: bool = False  # there were too few tasks to hold any out
    too_long: dict[str, set[str]] = field(default_factory=dict)  # by key, the ids whose prompt fills the context
    unsplit: list[Task] = field(default_factory=list)  # all that the seed parted, so the same for every seed

    def by_key(self) -> dict[str, list[Task]]:
        sets = {TRAIN_KEY: self.train, WARM_START_KEY: self.warm_start}
        sets |= {eval_key(name): tasks for name, tasks in self.eval.items()}
        sets[VALIDATION_KEY] = self.validation
        return {key: tasks for key, tasks in sets.items() if tasks}


class Keyed(NamedTuple):
    key: bytes  # equal for tasks that are the same
    task: Task
    question: bytes  # the key, but for a system message that tells tasks with one question apart


def read_sets(job: Job, env: Extended, begun_in: int) -> TaskSets:
    """`begun_in` is the run's format. A run of format 1 keeps the tasks that it began with."""
    first_format = begun_in == 1
    reader = _Reader(job, env, first_format)
    notes = reader.notes
    evals = {name: reader.read(eval_key(name), source, "test") for name, source in job.tasks.eval.items()}
    held_out = {f"the eval set '{name}'": pool for name, pool in evals.items()}
    validation = reader.without(
        VALIDATION_KEY, reader.read(VALIDATION_KEY, job.tasks.validation, "validation"), held_out
    )
    held_out["validation"] = validation
    train = reader.without(TRAIN_KEY, reader.read(TRAIN_KEY, job.tasks.train, "train"), held_out)
    warm_source = job.warm_start.tasks if job.warm_start else None
    all_warm = reader.read(WARM_START_KEY, warm_source, "train")
    warm = reader.without(WARM_START_KEY, all_warm, held_out)
    if reader.unsplit:  # what the seed leaves of the warm start's tasks differs too
        reader.unsplit += _tasks(all_warm)

    if not validation and not first_format and (train or warm):
        if not job.tasks.validation:
            reader.unsplit += _tasks(train + warm)
            validation = _hold_out(train or warm, warm if train else [], job.seed)
        if validation:
            notes.append(f"Held out {len(validation):,} of the training tasks as validation, to choose the best round.")
            taken = {each.key for each in validation}
            train = [each for each in train if each.key not in taken]
            warm = [each for each in warm if each.key not in taken]

    sets = TaskSets(train=_tasks(train), notes=notes, unsplit=reader.unsplit)
    if job.warm_start:
        sets.warm_start = _tasks(warm) or sets.train
    if first_format:
        sets.validation = _tasks(validation)
        sets.eval = {name: _tasks(pool) for name, pool in evals.items()}
    else:
        sets.eval = {name: reader.fit_to_score(eval_key(name), pool) for name, pool in evals.items()}
        if validation:
            sets.validation = reader.fit_to_score(VALIDATION_KEY, validation)
        elif train or warm:
            sets.validation = _choosing(train or warm, job.seed)
            sets.validation_is_trained_on = True
            notes.append(
                "There are too few tasks to hold any out for validation, so the training tasks choose the best round."
            )
    if not sets.eval:
        notes.append("There is no tasks.eval, so the run will not measure held-out accuracy.")
    return sets


def env_name(job: Job) -> str:
    """As tasks and episodes record it: without the folder of a user's file, which differs from machine to machine."""
    return Path(job.env.name).name


class _Reader:
    def __init__(self, job: Job, env: Extended, first_format: bool) -> None:
        self.notes: list[str] = []
        self.unsplit: list[Task] = []
        self._job, self._env = job, env
        self._key = _format_1_key(job) if first_format else _key(job, env)
        self._by_system = not first_format
        self._parts: dict[str, dict[str, list[Keyed]]] = {}

    def read(self, name: str, source: Source | None, split: str) -> list[Keyed]:
        """`name` is the job's key for the source."""
        if source is None:
            return []
        if source.part is None:
            tasks = read_for(self._env, source, split, note=self.notes.append)
            env = env_name(self._job)
            tasks = [replace(task, source=name, env=env) for task in tasks]
            keys = map(self._key, tasks)
            pool = [Keyed(key, task, key) for key, task in zip(keys, tasks, strict=True)]
            return _told_apart(pool) if self._by_system else pool
        whole = source.model_copy(update={"part": None, "limit": source.part.rows})
        split_id = digest(whole.model_dump(), source.part.seed)
        if split_id not in self._parts:
            self._parts[split_id] = self._three_parts(whole, source.part.seed)
        return self._parts[split_id][source.part.name][: source.limit]

    def without(self, name: str, pool: list[Keyed], held_out: dict[str, list[Keyed]]) -> list[Keyed]:
        for where, others in held_out.items():
            taken = {each.key for each in others}
            # A task that its system message does not set apart is the same as any with its question.
            questions = {each.question for each in others}
            stays = [not (each.key in taken or each.key in questions or each.question in taken) for each in pool]
            leaked = [each.task for each, stay in zip(pool, stays, strict=True) if not stay]
            if leaked and len(leaked) == len(pool):
                raise UserError(f"{name}: every task also stands in {where}")
            if leaked:
                self._left_out(name, leaked, f"also in {where}")
                pool = list(compress(pool, stays))
        return pool

    def fit_to_score(self, name: str, pool: list[Keyed]) -> list[Task]:
        """Each task once, and none whose answer a prompt gives away."""
        return self._not_shown(name, self._once(name, pool))

    def _three_parts(self, source: Source, seed: int) -> dict[str, list[Keyed]]:
        pool = self.read(SPLIT_KEY, source, "train")
        self.unsplit += _tasks(pool)
        keys = {each.key for each in pool}
        if len(keys) < 2:
            raise UserError(f"{source.path}: holds one distinct task, so it cannot be split; set tasks.train instead")
        evals = eval_size(len(keys))
        drawn = draw(keys, evals + validation_size(len(keys)), seed)
        sides = dict.fromkeys(drawn[:evals], "eval") | dict.fromkeys(drawn[evals:], "validation")
        parts: dict[str, list[Keyed]] = {"train": [], "validation": [], "eval": []}
        for each in pool:
            parts[sides.get(each.key, "train")].append(each)
        sizes = ", ".join(f"{len(part):,} for {name}" for name, part in parts.items())
        self.notes.append(f"{source.path}: split by seed {seed} into {sizes}.")
        return parts

    def _once(self, name: str, pool: list[Keyed]) -> list[Task]:
        counts = Counter(each.key for each in pool)
        seen: set[tuple[bytes, str]] = set()
        kept: list[Task] = []
        copies: list[Task] = []
        for key, task, _ in pool:
            mark = (key, self._difference(task) if counts[key] > 1 else "")
            (copies if mark in seen else kept).append(task)
            seen.add(mark)
        if copies:
            self._left_out(name, copies, "that repeat an earlier task")
        return kept

    def _difference(self, task: Task) -> str:
        """What may still tell apart tasks with one question, in an environment that does not say what does."""
        if type(self._env).identity is not Extended.identity:
            return _system(task)
        opening = [loosely(message["content"]) for message in _opening(self._env, task)]
        return digest(_system(task), opening, task.row if task.answer is None else task.answer)

    def _not_shown(self, name: str, tasks: list[Task]) -> list[Task]:
        for role, settings in self._job.roles.items():
            if not settings.examples:
                continue
            prompt = Prompt(role, settings)
            examples = [Task("", example.question, row=example.row) for example in settings.examples]
            worked = {_worded(prompt, example, example.question) for example in examples}
            kept: list[Task] = []
            shown: list[Task] = []
            for task in tasks:
                wordings = {_worded(prompt, task, text) for text in (task.question, self._env.identity(task)[0])}
                (shown if wordings & worked else kept).append(task)
            if not kept:
                problem = f"{name}: every task also stands in roles.{role}.examples"
                if self._job.tasks.train or self._job.warm_start:
                    raise UserError(problem)
                self.notes.append(f"{problem}, so the prompt holds its answer.")  # `solve` may be asked anything
                continue
            if shown:
                self._left_out(name, shown, f"also in roles.{role}.examples")
            tasks = kept
        return tasks

    def _left_out(self, name: str, tasks: list[Task], why: str) -> None:
        self.notes.append(f"{name}: left out {len(tasks):,} {why}, such as task '{tasks[0].id}'.")


def _opening(env: Extended, task: Task) -> list[Message]:
    try:
        return env.open(task).messages
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"env: opening task '{task.id}' raised {describe(error)}") from error


def _hold_out(pool: list[Keyed], demonstrated: list[Keyed], seed: int) -> list[Keyed]:
    """Tasks that the warm start shows are taken last, since it would lose them."""
    keys = {each.key for each in pool}
    drawn = set(draw(keys, validation_size(len(keys)), seed, last={each.key for each in demonstrated}))
    return [each for each in pool if each.key in drawn]


def _choosing(pool: list[Keyed], seed: int) -> list[Task]:
    by_id = {key_of([each.task.id]): each.task for each in pool}
    drawn = set(draw(by_id, MOST_CHOOSING, seed))
    return [task for key, task in by_id.items() if key in drawn]


def _tasks(pool: list[Keyed]) -> list[Task]:
    return [each.task for each in pool]


def _worded(prompt: Prompt, task: Task, text: str) -> str:
    """A question through a role's template, in which an id is no difference."""
    try:
        return loosely(prompt.question(replace(task, id=""), text))
    except UserError:
        prompt.question(task, text)  # the same failure, naming the task
        raise


def _key(job: Job, env: Extended) -> Callable[[Task], bytes]:
    """Tasks are the same if the environment says so, and their earlier turns and the columns that are shown agree.

    A template's own words play no part, so that rewording it moves no task to the other side of a split.
    """
    prompt = Prompt(GENERATOR, Role(template=job.role(GENERATOR).template))
    shown = prompt.columns
    columns = sorted(shown - {"id", "question"})
    shows_question = "question" in shown or not columns

    def key(task: Task) -> bytes:
        try:
            wording, exact = env.identity(task)
        except Exception as error:
            raise UserError(f"env: the identity of task '{task.id}' raised {describe(error)}") from error
        texts = [wording] if shows_question else []
        if task.row:
            texts += [message["content"] for message in context(task.row) if message["role"] != "system"]
        if not task.row.keys() >= set(columns):
            prompt.question(task, wording)  # raises, unless the template can do without that column
        texts += [str(task.row.get(column)) for column in columns]
        return key_of([exact, *map(loosely, texts)])

    return key


def _told_apart(pool: list[Keyed]) -> list[Keyed]:
    """A system message is mostly a manner of answering. It makes another task only where it makes another answer."""
    counts = Counter(each.key for each in pool)
    answers: dict[bytes, set[str]] = {}
    for each in pool:
        if counts[each.key] > 1 and (system := _system(each.task)):
            answers.setdefault(each.key, set()).add(system if each.task.answer is None else each.task.answer)
    decisive = {key for key, given in answers.items() if len(given) > 1}
    return [
        each._replace(key=key_of([each.key.hex(), _system(each.task)])) if each.key in decisive else each
        for each in pool
    ]


def _system(task: Task) -> str:
    return "".join(loosely(message["content"]) for message in context(task.row) if message["role"] == "system")


def _format_1_key(job: Job) -> Callable[[Task], bytes]:
    prompt = Prompt(GENERATOR, job.role(GENERATOR))
    return lambda task: key_of(["".join(prompt.question(task, task.question).casefold().split())])
