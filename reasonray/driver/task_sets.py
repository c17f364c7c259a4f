"""A job's tasks, read and parted so that nothing that is held out is trained on, shown or counted twice."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from reasonray.config.schema import Job, Source
from reasonray.core.errors import UserError
from reasonray.core.records import VALIDATION_KEY, Task, digest, eval_key
from reasonray.driver.task_keys import Keyed, TaskKeys, part_by_examples, part_by_overlap, part_by_repetition
from reasonray.envs.base import Extended
from reasonray.envs.runtime.read import read_for
from reasonray.tasks.sameness import key_of
from reasonray.tasks.split import draw, eval_size, validation_size

TRAIN_KEY = "tasks.train"
WARM_START_KEY = "warm_start.tasks"
SPLIT_KEY = "tasks"  # of one source that is split three ways
MAX_TRAINED_ON_VALIDATION = 200  # training tasks that each round is scored on, where none can be held out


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
        """The sets that are not empty, by their key in the job."""
        sets = {TRAIN_KEY: self.train, WARM_START_KEY: self.warm_start}
        sets |= {eval_key(name): tasks for name, tasks in self.eval.items()}
        sets[VALIDATION_KEY] = self.validation
        return {key: tasks for key, tasks in sets.items() if tasks}


def read_sets(job: Job, env: Extended, begun_in: int) -> TaskSets:
    """`begun_in` is the run's format. A run of format 1 keeps the tasks that it began with."""
    is_format_1 = begun_in == 1
    reader = _Reader(job, env, is_format_1)
    notes = reader.notes

    # Each set loses the tasks of the held-out sets that were read before it.
    evals = {name: reader.read(eval_key(name), source, "test") for name, source in job.tasks.eval.items()}
    held_out = {f"the eval set '{name}'": pool for name, pool in evals.items()}
    validation = reader.read(VALIDATION_KEY, job.tasks.validation, "validation")
    validation = reader.without(VALIDATION_KEY, validation, held_out)
    held_out["validation"] = validation
    train = reader.read(TRAIN_KEY, job.tasks.train, "train")
    train = reader.without(TRAIN_KEY, train, held_out)
    all_warm = reader.read(WARM_START_KEY, job.warm_start.tasks if job.warm_start else None, "train")
    warm = reader.without(WARM_START_KEY, all_warm, held_out)
    if reader.unsplit:  # what the seed leaves of the warm start's tasks differs too
        reader.unsplit += _tasks(all_warm)

    if not is_format_1 and not job.tasks.validation and (train or warm):
        reader.unsplit += _tasks(train + warm)
        validation = _draw_validation(train, warm, job.seed)
        if validation:
            notes.append(f"Held out {len(validation):,} of the training tasks as validation, to choose the best round.")
            drawn = {keyed.key for keyed in validation}
            train = [keyed for keyed in train if keyed.key not in drawn]
            warm = [keyed for keyed in warm if keyed.key not in drawn]

    sets = TaskSets(train=_tasks(train), notes=notes, unsplit=reader.unsplit)
    if job.warm_start:
        sets.warm_start = _tasks(warm) or sets.train
    if is_format_1:
        sets.validation = _tasks(validation)
        sets.eval = {name: _tasks(pool) for name, pool in evals.items()}
    else:
        sets.eval = {name: reader.scorable(eval_key(name), pool) for name, pool in evals.items()}
        if validation:
            sets.validation = reader.scorable(VALIDATION_KEY, validation)
        elif train or warm:
            sets.validation = _trained_on_validation(train or warm, job.seed)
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
    """Reads sources and takes tasks out of them, with a note for the user each time.

    The `name` that its methods take is the set's key in the job.
    """

    def __init__(self, job: Job, env: Extended, is_format_1: bool) -> None:
        self.notes: list[str] = []
        self.unsplit: list[Task] = []
        self._job = job
        self._env = env
        self._keys = TaskKeys(job, env, is_format_1)
        self._splits: dict[str, dict[str, list[Keyed]]] = {}  # so that a source that is split is read once

    def read(self, name: str, source: Source | None, split: str) -> list[Keyed]:
        if source is None:
            return []
        if source.part is None:
            tasks = read_for(self._env, source, split, note=self.notes.append)
            env = env_name(self._job)
            return self._keys.of([replace(task, source=name, env=env) for task in tasks])

        whole = source.model_copy(update={"part": None, "limit": source.part.rows})
        split_id = digest(whole.model_dump(), source.part.seed)
        if split_id not in self._splits:
            self._splits[split_id] = self._split_three_ways(whole, source.part.seed)
        part = self._splits[split_id][source.part.name]
        return part[: source.limit]

    def without(self, name: str, pool: list[Keyed], held_out: dict[str, list[Keyed]]) -> list[Keyed]:
        """The pool without any task of the held-out sets, which are given by what a note calls them."""
        for where, others in held_out.items():
            pool, leaked = part_by_overlap(pool, others)
            if leaked and not pool:
                raise UserError(f"{name}: every task also stands in {where}")
            self._note_left_out(name, _tasks(leaked), f"also in {where}")
        return pool

    def scorable(self, name: str, pool: list[Keyed]) -> list[Task]:
        """Each task once, and none whose answer a prompt's worked examples give away."""
        tasks, repeats = part_by_repetition(pool, self._env)
        self._note_left_out(name, repeats, "that repeat an earlier task")

        for role, settings in self._job.roles.items():
            if not settings.examples:
                continue
            unseen, shown = part_by_examples(tasks, self._env, role, settings)
            if unseen:
                self._note_left_out(name, shown, f"also in roles.{role}.examples")
                tasks = unseen
                continue
            problem = f"{name}: every task also stands in roles.{role}.examples"
            if self._job.tasks.train or self._job.warm_start:
                raise UserError(problem)
            self.notes.append(f"{problem}, so the prompt holds its answer.")  # `solve` may be asked anything
        return tasks

    def _split_three_ways(self, source: Source, seed: int) -> dict[str, list[Keyed]]:
        """Keys are drawn, and not rows, so that tasks that are the same fall on one side."""
        pool = self.read(SPLIT_KEY, source, "train")
        self.unsplit += _tasks(pool)
        keys = {keyed.key for keyed in pool}
        if len(keys) < 2:
            raise UserError(f"{source.path}: holds one distinct task, so it cannot be split; set tasks.train instead")

        num_eval = eval_size(len(keys))
        drawn = draw(keys, num_eval + validation_size(len(keys)), seed)
        sides = dict.fromkeys(drawn[:num_eval], "eval") | dict.fromkeys(drawn[num_eval:], "validation")
        parts: dict[str, list[Keyed]] = {"train": [], "validation": [], "eval": []}
        for keyed in pool:
            parts[sides.get(keyed.key, "train")].append(keyed)

        sizes = ", ".join(f"{len(part):,} for {name}" for name, part in parts.items())
        self.notes.append(f"{source.path}: split by seed {seed} into {sizes}.")
        return parts

    def _note_left_out(self, name: str, tasks: list[Task], why: str) -> None:
        if tasks:
            self.notes.append(f"{name}: left out {len(tasks):,} {why}, such as task '{tasks[0].id}'.")


def _draw_validation(train: list[Keyed], warm: list[Keyed], seed: int) -> list[Keyed]:
    """Training tasks to hold out, or the warm start's if there are none. Those in both are taken last."""
    pool = train or warm
    keys = {keyed.key for keyed in pool}
    demonstrated = {keyed.key for keyed in warm} if train else set()  # the warm start would lose them too
    drawn = set(draw(keys, validation_size(len(keys)), seed, last=demonstrated))
    return [keyed for keyed in pool if keyed.key in drawn]


def _trained_on_validation(pool: list[Keyed], seed: int) -> list[Task]:
    """Training tasks that choose the best round, and are still trained on."""
    by_id = {key_of([task.id]): task for task in _tasks(pool)}
    drawn = set(draw(by_id, MAX_TRAINED_ON_VALIDATION, seed))
    return [task for key, task in by_id.items() if key in drawn]


def _tasks(pool: list[Keyed]) -> list[Task]:
    return [keyed.task for keyed in pool]
