"""`tasks` and `grade`: an environment without a job, a model or Ray."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from pydantic import ValidationError

from reasonray import plugins
from reasonray.chat import final_answer
from reasonray.config.load import locate, locate_plugin
from reasonray.config.schema import Limits, Plugin, Source
from reasonray.envs.worker import EnvWorker, Move
from reasonray.errors import UserError
from reasonray.records import Outcome, Task, Verdict
from reasonray.tasks.read import read_tasks


def read(
    file: str, env: str, config: str | None, split: str | None, columns: list[str], *, graded: bool = False
) -> tuple[Plugin, list[Task]]:
    plugin = Plugin(name=locate_plugin(env, Path.cwd()))
    environment = plugins.build("env", plugin)
    mapping = dict(column.partition("=")[::2] for column in columns)
    try:
        source = Source.model_validate(
            {"path": locate(file, Path.cwd(), hub=True), "config": config, "split": split, "columns": mapping}
        )
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"{'--column' if problem['loc'][0] == 'columns' else 'FILE'}: {problem['msg']}") from None

    def prepare(task: Task) -> Task:
        if graded and not _replies(task):
            raise ValueError("no `response` to grade, and no list of `actions`")
        return environment.prepare(task)

    # Several answers to a task are usual.
    return plugin, read_tasks(source, prepare, unique=not graded, read_row=getattr(environment, "read_row", dict))


def grade_rows(env: Plugin, tasks: list[Task]) -> Iterator[tuple[Task, Verdict]]:
    with closing(EnvWorker(env, Limits())) as worker:
        for number, task in enumerate(tasks):
            actions = [action for action in map(final_answer, _replies(task)) if action is not None]
            if len(actions) < len(_replies(task)):
                yield task, Verdict(0.0, Outcome.TRUNCATED, "The reasoning was never closed.")
                continue
            (reply,) = worker.play([Move(str(number), task, tuple(actions))])
            unfinished = Verdict(0.0, Outcome.TRUNCATED, "The actions ended before the episode did.")
            yield task, reply if isinstance(reply, Verdict) else unfinished


def _replies(task: Task) -> list[str]:
    if isinstance(actions := task.row.get("actions"), list):
        return [str(action) for action in actions]
    return ["" if task.row["response"] is None else str(task.row["response"])] if "response" in task.row else []
