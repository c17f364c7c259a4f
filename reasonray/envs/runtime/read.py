"""A source's tasks, as an environment reads them."""

from collections.abc import Callable, Collection

from reasonray.config.schema import Source
from reasonray.core.errors import UserError
from reasonray.core.records import Task
from reasonray.envs.base import Environment, extended
from reasonray.envs.reward import Reward
from reasonray.tasks.read import LONG_RESPONSE, MAX_RESPONSE, read_tasks, reason, replies
from reasonray.tasks.rows import Rows, numbered, read_rows


def read_for(
    env: Environment,
    source: Source,
    split: str = "train",
    *,
    graded: bool = False,
    note: Callable[[str], None] | None = None,
) -> list[Task]:
    """A source as an environment reads it. To be `graded`, each row needs a reply, and a task may have several."""
    env = extended(env)

    def prepare(task: Task) -> Task:
        if graded and not replies(task):
            raise ValueError("no `response` to grade, and no list of `actions`")
        if graded and sum(map(len, replies(task))) > MAX_RESPONSE:
            raise ValueError(LONG_RESPONSE)
        return env.prepare(task)

    def rows(source: Source, split: str, question_columns: Collection[str]) -> Rows:
        try:
            if (own := env.rows(source, source.split or split)) is not None:
                yield from numbered(own)
                return
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"{source.path}: {reason(error)}") from error
        yield from read_rows(source, split, question_columns)

    env.origin = source.path
    foreign = env if isinstance(env, Reward) and env.as_written else None
    tasks = read_tasks(
        source,
        prepare,
        split,
        graded=graded,
        read_row=env.read_row,
        read_rows=rows,
        whole_row=env.whole_row,
        as_written=foreign is not None,
        note=note,
    )
    try:
        return foreign.as_table(tasks) if foreign else tasks
    except ValueError as error:
        raise UserError(f"{source.path}: {error}") from None
