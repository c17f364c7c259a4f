"""Multi-hop questions, answered in ReAct style with Search, Lookup and Finish."""

import functools
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Callable
from typing import Any

from pydantic import PositiveInt

from reasonray.config.schema import Files, Source
from reasonray.core.errors import UserError
from reasonray.core.records import Outcome, Task, Verdict
from reasonray.envs.base import Extended, Session
from reasonray.envs.common import react
from reasonray.envs.common.files import as_sources
from reasonray.envs.hotpot.documents import Index, context_pages, read_pages

OPENING, SIMILAR = 5, 5  # the sentences that a search shows, or else the titles
_TOOL = re.compile(r"\b(search|lookup|finish) ?\[((?:[^][\n]|\[[^][\n]*\])*)\]", re.IGNORECASE)
_ARTICLES = {"a", "an", "the"}
_TYPOGRAPHY = str.maketrans("\u2010\u2013\u2014\u2212\u2018\u2019\u201c\u201d\u2044", "----''\"\"/")
_SMALL_DIGIT = re.compile(r"(?<=[0-9])(?=[¼-¾⅐-⅞⁰¹²³⁴-⁹])")  # 3½ is not 31/2
_MARK = re.compile(
    r"(?<=\d),(?=\d{3}\b)"  # parts thousands
    r"|(?P<meaningful>(?<=\d)[-+*^.,/:](?=\d)"  # within a number, a range or a score
    r"|(?<![\w.])-(?=\$?\.?\d)|(?<![\w.])\.(?=\d)|[<>](?= ?\d)"  # before a number
    r"|(?<=[\w+])[+#](?![a-z])|(?:(?<=\b[a-z])|(?<=\bab))[-*](?![\w*]))"  # in C++, F# or a grade of A-
    rf"|[{re.escape(string.punctuation)}]"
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
    gives_answers = True

    def __init__(self, documents: Files = None, max_steps: PositiveInt = 6) -> None:
        """Without `documents`, a question searches the paragraphs of its own row."""
        self._sources, self._max_steps = as_sources(documents), max_steps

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
        if not task.answer:
            raise ValueError("no answer; fill it in, or name its column in `columns` or --column")
        return task

    def start(self) -> None:
        self._shared = Index(page for source in self._sources for page in read_pages(source))

    def open(self, task: Task) -> Session:
        own = functools.cache(lambda: Index(task.row["context"]))
        return _Inquiry(task, (lambda: self._shared) if self._sources else own, self._max_steps)


class _Inquiry(react.ReactSession):
    def __init__(self, task: Task, index: Callable[[], Index], max_steps: int) -> None:
        super().__init__(SYSTEM, task.question, max_steps)
        self._answer, self._index = str(task.answer), index
        self._page: list[str] | None = None
        self._shown: Counter[str] = Counter()  # by word, on this page

    def act(self, action: str) -> str | Verdict:
        if not (call := _TOOL.search(action)):
            return "That is not an action. Write Search[title], Lookup[word] or Finish[answer]."
        tool, argument = call[1].lower(), call[2].strip()
        if tool == "finish":
            return self._finish(argument)
        return self._search(argument) if tool == "search" else self._lookup(argument)

    def _search(self, title: str) -> str:
        if page := self._index().page(title):
            self._page, self._shown = page[1], Counter()
            return " ".join(page[1][:OPENING])
        similar = self._index().search(title, SIMILAR)
        return "No page has that title." + (f" Similar: {'; '.join(similar)}" if similar else "")

    def _lookup(self, word: str) -> str:
        if self._page is None:
            return "No page is open. Search for one first."
        word = word.casefold().strip("\"'")
        hits = [sentence for sentence in self._page if word in sentence.casefold()]
        self._shown[word] += 1
        if (number := self._shown[word]) > len(hits):
            return "No more results." if hits else "That is not on this page."
        return f"({number} of {len(hits)}) {hits[number - 1]}"

    def _finish(self, answer: str) -> Verdict:
        if not answer:
            return Verdict(0.0, Outcome.UNPARSED, "The answer is empty.")
        given, gold = _words(answer), _words(self._answer)
        if given == gold:
            return Verdict(1.0, Outcome.CORRECT, "The answer is correct.", " ".join(given))
        # Neither the answer nor its F1 is quoted: a near miss would give the gold answer away.
        return Verdict(_f1(given, gold), Outcome.WRONG, "The answer is wrong.", " ".join(given))


def _words(answer: str) -> list[str]:
    """HotpotQA's normal form, but for the marks and articles that carry meaning.

    An answer such as `The The` or `!!!` does not vanish either, to match any other that does.
    """
    text = _SMALL_DIGIT.sub(" ", answer)
    text = unicodedata.normalize("NFKC", text).casefold().translate(_TYPOGRAPHY)
    words = _MARK.sub(lambda mark: mark["meaningful"] or "", text).split()
    kept = [word for word in words[:-1] if word not in _ARTICLES] + words[-1:]  # as in "vitamin A"
    return (words if set(words) <= _ARTICLES else kept) or answer.split()


def _f1(given: list[str], gold: list[str]) -> float:
    if any(words in (["yes"], ["no"], ["noanswer"]) for words in (given, gold)):  # these earn no partial credit
        return 0.0
    return 2 * (Counter(given) & Counter(gold)).total() / (len(given) + len(gold))
