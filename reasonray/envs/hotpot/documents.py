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
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)\s+(?![a-z])|\n\s*\n")
# These match most pages, all of which would have to be scored.
_COMMON = frozenset(re.findall(r"\w+", "a an and are as at by for from in is it of on or that the to was with"))


class Index:
    def __init__(self, pages: Iterable[Page]) -> None:
        self._pages: dict[str, Page] = {}
        for title, sentences in pages:
            # Questions share paragraphs, and a long document may come in several rows.
            known = self._pages.setdefault(_key(title), (title, []))[1]
            known[:] = dict.fromkeys(known + sentences)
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
        return self._pages.get(_key(title))

    def search(self, query: str, count: int) -> list[str]:
        """The titles of the best matches. A word in a title counts five times."""
        words = re.findall(r"[^\W_]+", query.lower())[:MAX_WORDS]
        match = " OR ".join(f'"{word}"' for word in [word for word in words if word not in _COMMON] or words)
        ranked = "SELECT rowid FROM page WHERE page MATCH ? ORDER BY bm25(page, 5, 1), rowid LIMIT ?"
        return [self._titles[number] for (number,) in self._db.execute(ranked, (match, count))] if match else []


def read_pages(source: Source) -> Iterator[Page]:
    """From a folder of text files, or from rows with a `title` and `text` or with HotpotQA's `context`."""
    folder = Path(source.path)
    if files := sorted(file for file in folder.rglob("*") if file.suffix.lower() in (".txt", ".md")):
        yield from (_page(file.stem, file.read_text("utf-8-sig", "replace")) for file in files[: source.limit])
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
        context = json.loads(context) if isinstance(context, str) else context
        pairs = zip(context["title"], context["sentences"], strict=True) if isinstance(context, dict) else context
        return [_page(*(pair if isinstance(pair, list | tuple) else (pair["title"], pair["text"]))) for pair in pairs]
    except (ValueError, TypeError, KeyError):
        raise ValueError("`context` should be a JSON list of [title, sentences] pairs") from None


def _page(title: Any, text: Any) -> Page:
    sentences = text if isinstance(text, list) else _SENTENCE_END.split(str(text))
    parts = rf"\S.{{0,{MAX_SENTENCE - 1}}}(?!\S)|\S{{{MAX_SENTENCE}}}"
    return html.unescape(str(title)), [part for s in sentences for part in re.findall(parts, " ".join(str(s).split()))]


def _key(title: str) -> str:
    return " ".join(html.unescape(title).replace("_", " ").casefold().split()).strip("\"'")
