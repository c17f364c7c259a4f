"""Results as text. What a model or a task file wrote can act neither on a terminal nor on a page."""

from collections.abc import Iterable, Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from reasonray.driver.display import duration, inert
from reasonray.results.folder import adapter_name, short


def table(rows: Iterable[Mapping[str, Any]]) -> str:
    """Markdown, padded so that it also reads well as it is."""
    if not (rows := list(rows)):
        return ""
    head, *body = cells = [[_cell(value) for value in row] for row in (rows[0], *(row.values() for row in rows))]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    lines = [head, ["-" * width for width in widths], *body]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _cell(value: Any) -> str:
    return inert(" ".join(str("" if value is None else value).split())).replace("|", r"\|")


def _code(text: str) -> str:
    """Markdown's inline code, in which no link or tag is one."""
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
_TEMPLATES.filters |= {"table": table, "duration": duration, "short": short, "code": _code, "ascii": ascii}
_TEMPLATES.filters |= {"reward": "{:.3f}".format, "adapter_name": adapter_name}
_TEMPLATES.filters |= {"percent": "{:.1%}".format, "points": lambda x: f"{100 * x:+.1f}", "number": "{:,.0f}".format}
