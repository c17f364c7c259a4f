"""Multi-hop questions, answered in ReAct style with Search, Lookup and Finish."""

import functools
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from pydantic import PositiveInt

from reasonray.config.schema import Files, Source
from reasonray.core.errors import UserError
from reasonray.core.records import Task, Verdict
from reasonray.envs.base import Extended, Session
from reasonray.envs.common import react
from reasonray.envs.common.files import as_sources
from reasonray.envs.hotpot import answers
from reasonray.envs.hotpot.documents import Index, context_pages, read_pages

OPENING_SENTENCES = 5  # that a search shows of the page that it finds
SIMILAR_TITLES = 5  # that it lists where it finds none
_TOOL_CALL = re.compile(
    r"\b(?P<tool>search|lookup|finish) ?"
    r"\[(?P<argument>(?:[^][\n]|\[[^][\n]*\])*)\]",  # it may hold brackets, as in Search[Blur [band]]
    re.IGNORECASE,
)

SYSTEM = """Answer the question by looking things up. Each turn, write a 'Thought:' line, then one 'Action:' line:
Search[title] shows the start of that page, or lists similar titles.
Lookup[word] shows the next sentence with that word on the page last found.
Finish[answer] gives your answer, in as few words as possible.

For example, to find which sea the birthplace of the cellist Oda Brenner lies on:
Thought: First I need her birthplace.
Action: Search[Oda Brenner]
Observation: Oda Brenner (born 1931 in Halsvik) is a cellist and teacher.
Thought: Now I need the sea at Halsvik.
Action: Search[Halsvik]
Observation: Halsvik is a port town of 9,000 people.
Thought: The page may name the sea further down.
Action: Lookup[sea]
Observation: (1 of 1) Its harbour opens on the Baltic Sea.
Thought: That is the answer.
Action: Finish[Baltic Sea]"""


class Hotpot(Extended):
    stop = react.STOP
    several_turns = True
    gives_answers = True

    def __init__(self, documents: Files = None, max_steps: PositiveInt = 6) -> None:
        """Without `documents`, a question searches the paragraphs of its own row."""
        self._sources = as_sources(documents)
        self._max_steps = max_steps

    def rows(self, source: Source, split: str) -> None:
        # Only workers build the index, and a wrong path should be found before there are any.
        for documents in self._sources:
            if next(read_pages(documents), None) is None:
                raise UserError(f"env.documents: {documents.path} holds no documents")

    def read_row(self, row: dict[str, Any]) -> dict[str, Any]:
        row = react.with_turns(row)
        context = row.pop("context", None)
        if self._sources:
            return row
        if not context and not row.get("actions"):  # a recorded episode can be graded without them
            raise ValueError("no `context` paragraphs to search; add them, or set env.documents")
        return row | {"context": context_pages(context or [])}

    def prepare(self, task: Task) -> Task:
        if not task.answer and not task.unlabelled:
            raise ValueError("no answer; fill it in, or name its column in `columns` or --column")
        return task

    def start(self) -> None:
        self._shared_index = Index(page for source in self._sources for page in read_pages(source))

    def open(self, task: Task) -> Session:
        if self._sources:
            return _SearchSession(task, lambda: self._shared_index, self._max_steps)
        row_index = functools.cache(lambda: Index(task.row["context"]))
        return _SearchSession(task, row_index, self._max_steps)


class _SearchSession(react.ReactSession):
    """`get_index` is called only on a search, so that a session can be opened before any index is built."""

    def __init__(self, task: Task, get_index: Callable[[], Index], max_steps: int) -> None:
        super().__init__(SYSTEM, task.question, max_steps)
        self._gold_answer = task.answer or ""
        self._get_index = get_index
        self._sentences: list[str] | None = None  # of the page last found
        self._lookups: Counter[str] = Counter()  # how often each word has been looked up on it

    def act(self, action: str) -> str | Verdict:
        call = _TOOL_CALL.search(action)
        if not call:
            return "That is not an action. Write Search[title], Lookup[word] or Finish[answer]."
        tool = call["tool"].lower()
        argument = call["argument"].strip()
        if tool == "finish":
            return answers.grade(argument, self._gold_answer)
        if tool == "search":
            return self._search(argument)
        return self._lookup(argument)

    def _search(self, title: str) -> str:
        index = self._get_index()
        if page := index.page(title):
            _, self._sentences = page
            self._lookups.clear()
            return " ".join(self._sentences[:OPENING_SENTENCES])
        if similar := index.search(title, SIMILAR_TITLES):
            return f"No page has that title. Similar: {'; '.join(similar)}"
        return "No page has that title."

    def _lookup(self, word: str) -> str:
        if self._sentences is None:
            return "No page is open. Search for one first."
        word = word.casefold().strip("\"'")
        hits = [sentence for sentence in self._sentences if word in sentence.casefold()]
        self._lookups[word] += 1
        number = self._lookups[word]
        if number > len(hits):
            return "No more results." if hits else "That is not on this page."
        return f"({number} of {len(hits)}) {hits[number - 1]}"
