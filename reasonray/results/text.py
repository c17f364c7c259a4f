"""Renders the templates. What a model or a task file wrote can act neither on a terminal nor on a page."""

from collections.abc import Iterable, Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from reasonray.driver.display import duration, inert
from reasonray.results.folder import adapter_name, short


def table(rows: Iterable[Mapping[str, Any]]) -> str:
    """A Markdown table, padded so that it also reads well as it is."""
    rows = list(rows)
    if not rows:
        return ""
    header = [_cell(column) for column in rows[0]]
    body = [[_cell(value) for value in row.values()] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(header, *body, strict=True)]
    rule = ["-" * width for width in widths]

    lines = []
    for cells in [header, rule, *body]:
        padded = [cell.ljust(width) for cell, width in zip(cells, widths, strict=True)]
        lines.append(f"| {' | '.join(padded)} |")
    return "\n".join(lines)


def _cell(value: Any) -> str:
    if value is None:
        return ""
    one_line = " ".join(str(value).split())
    return inert(one_line).replace("|", r"\|")


def _code(text: str) -> str:
    """The text as Markdown's inline code, where a link or a tag has no effect."""
    return "`" + _cell(text).replace("`", "'") + "`"


def render(name: str, /, **values: Any) -> str:
    return _TEMPLATES.get_template(name).render(values)


_TEMPLATES = Environment(
    loader=PackageLoader("reasonray.results"),
    autoescape=select_autoescape(),
    undefined=StrictUndefined,
    extensions=["jinja2.ext.do"],
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "adapter_name": adapter_name,
    "ascii": ascii,
    "code": _code,
    "duration": duration,
    "number": "{:,.0f}".format,
    "percent": "{:.1%}".format,
    "points": lambda share: f"{100 * share:+.1f}",
    "reward": "{:.3f}".format,
    "short": short,
    "table": table,
}
