"""Finds a task that two sources share, where they have different rules for what makes two tasks the same."""

from collections import Counter
from functools import cached_property

from reasonray.config.schema import Plugin
from reasonray.core.records import Task
from reasonray.driver.task_keys import Keyed
from reasonray.tasks.prompt import Prompt
from reasonray.tasks.sameness import key_of, loosely


class CrossLeaks:
    """A task's key depends on its environment and on the columns that its template shows.

    Between sources that differ in either, keys say nothing, so the question decides. It does so only if it is that of a
    single task in at least one of the two sources: "What is in the picture?" may be asked of any number of tasks.
    """

    def __init__(self) -> None:
        self._sources: dict[str | None, _Source] = {}

    def add(self, key: str, env: Plugin, prompt: Prompt, pool: list[Keyed]) -> None:
        """A source, with the generator's prompt for it and all that was read from it."""
        rule = (env.name, frozenset(prompt.columns - {"id"}))
        self._sources[key] = _Source(rule, pool)

    def part(self, pool: list[Keyed], others: list[Keyed]) -> tuple[list[Keyed], list[Keyed]]:
        """The tasks of a pool that are not among the others, and those that are."""
        if len({source.rule for source in self._sources.values()}) == 1:
            return pool, []
        askers: dict[bytes, set[_Source]] = {}
        for other in others:
            askers.setdefault(_question(other.task), set()).add(self._sources[other.task.source])

        apart: list[Keyed] = []
        overlapping: list[Keyed] = []
        for keyed in pool:
            own = self._sources[keyed.task.source]
            question = _question(keyed.task)
            if any(_ask_the_same(own, other, question) for other in askers.get(question, ())):
                overlapping.append(keyed)
            else:
                apart.append(keyed)
        return apart, overlapping


class _Source:
    def __init__(self, rule: tuple[str, frozenset[str]], pool: list[Keyed]) -> None:
        self.rule = rule
        self._pool = pool

    @cached_property
    def tasks_by_question(self) -> Counter[bytes]:
        """How many distinct tasks ask each question."""
        distinct = {(_question(keyed.task), keyed.key) for keyed in self._pool}
        return Counter(question for question, _ in distinct)


def _ask_the_same(one: _Source, other: _Source, question: bytes) -> bool:
    return one.rule != other.rule and 1 in (one.tasks_by_question[question], other.tasks_by_question[question])


def _question(task: Task) -> bytes:
    return key_of([loosely(task.question)])
