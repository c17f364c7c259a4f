"""Titled documents, and a BM25 index over them: SQLite's FTS5."""

import html
import json
import re
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from reasonray.config.schema import Source
from reasonray.core.errors import UserError
from reasonray.tasks.columns import column_name
from reasonray.tasks.rows import read_rows

Page = tuple[str, list[str]]  # a title and its sentences

TEXT_COLUMNS = ("text", "contents", "content", "body")
MAX_SENTENCE = 600  # characters; a longer one is cut into parts
MAX_WORDS = 24  # of a query
_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!\b[A-Z]\.)\s+(?![a-z])"  # space after a stop, but not after an initial or before lower case
    r"|\n\s*\n"  # or a blank line
)
_SENTENCE_PART = re.compile(
    rf"\S.{{0,{MAX_SENTENCE - 1}}}(?!\S)"  # as many whole words as fit
    rf"|\S{{{MAX_SENTENCE}}}"  # or the start of a word that is too long
)
# These match most pages, all of which would have to be scored.
_STOP_WORDS = frozenset(re.findall(r"\w+", "a an and are as at by for from in is it of on or that the to was with"))


class Index:
    """Finds a page by its title, or titles by a query. Pages with the same title are joined."""

    def __init__(self, pages: Iterable[Page]) -> None:
        self._pages: dict[str, Page] = {}
        for title, sentences in pages:
            # Questions share paragraphs, and a long document may come in several rows.
            _, known = self._pages.setdefault(_title_key(title), (title, []))
            known[:] = dict.fromkeys(known + sentences)  # in order, and each once
        self._titles = [title for title, _ in self._pages.values()]
        self._db = sqlite3.connect(":memory:")
        self._db.execute("CREATE VIRTUAL TABLE page USING fts5(title, text, content='', tokenize='porter unicode61')")
        self._db.executemany(
            "INSERT INTO page(rowid, title, text) VALUES (?, ?, ?)",
            ((number, title, " ".join(text)) for number, (title, text) in enumerate(self._pages.values())),
        )

    def __del__(self) -> None:
        if hasattr(self, "_db"):
            self._db.close()

    def page(self, title: str) -> Page | None:
        return self._pages.get(_title_key(title))

    def search(self, query: str, count: int) -> list[str]:
        """The titles of the best matches. A word in a title counts five times."""
        words = re.findall(r"[^\W_]+", query.lower())[:MAX_WORDS]
        if not words:
            return []
        keywords = [word for word in words if word not in _STOP_WORDS] or words
        any_keyword = " OR ".join(f'"{word}"' for word in keywords)
        ranking = "SELECT rowid FROM page WHERE page MATCH ? ORDER BY bm25(page, 5, 1), rowid LIMIT ?"
        return [self._titles[number] for (number,) in self._db.execute(ranking, (any_keyword, count))]


def read_pages(source: Source) -> Iterator[Page]:
    """The pages of a folder of text files, or of rows with a `title` and `text` or with HotpotQA's `context`."""
    files = sorted(file for file in Path(source.path).rglob("*") if file.suffix.lower() in (".txt", ".md"))
    if files:
        for file in files[: source.limit]:
            yield _page(file.stem, file.read_text("utf-8-sig", "replace"))
        return
    for number, (place, raw) in enumerate(read_rows(source, "train", ("title", "context")), 1):
        row = {column_name(name): value for name, value in raw.items()}
        text = next((row[name] for name in TEXT_COLUMNS if name in row), None)
        try:
            if row.get("title") and text is not None:
                yield _page(row["title"], text)
            elif row.get("context"):
                yield from context_pages(row["context"])
            else:
                raise ValueError("a document has a `title` and a `text`")
        except ValueError as error:
            raise UserError(f"{source.path}, {place}: {error}") from None
        if number == source.limit:
            return


def context_pages(context: Any) -> list[Page]:
    """HotpotQA's paragraphs, in its authors' layout or in the Hub's."""
    try:
        if isinstance(context, str):
            context = json.loads(context)
        if isinstance(context, dict):
            context = zip(context["title"], context["sentences"], strict=True)
        pages = []
        for paragraph in context:
            if isinstance(paragraph, list | tuple):
                title, sentences = paragraph
                pages.append(_page(title, sentences))
            else:
                pages.append(_page(paragraph["title"], paragraph["text"]))
        return pages
    except (ValueError, TypeError, KeyError):
        raise ValueError("`context` should be a JSON list of [title, sentences] pairs") from None


def _page(title: Any, text: Any) -> Page:
    """`text` is a list of sentences, or a text to cut into them."""
    sentences = text if isinstance(text, list) else _SENTENCE_END.split(str(text))
    parts = []
    for sentence in sentences:
        single_spaced = " ".join(str(sentence).split())
        parts += _SENTENCE_PART.findall(single_spaced)
    return html.unescape(str(title)), parts


def _title_key(title: str) -> str:
    """A title without what a search may differ in: case, spacing, underscores and quotes around it."""
    words = html.unescape(title).replace("_", " ").casefold().split()
    return " ".join(words).strip("\"'")
