"""Rows from an XML file, each of which is an element that holds a question."""

from collections.abc import Callable, Iterator
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from reasonray.core.errors import UserError


def xml_rows(path: str, content: bytes, is_question: Callable[[str], bool]) -> Iterator[dict[str, Any]]:
    """The elements of every kind that holds a question. Their attributes and children are the columns."""
    try:
        root = ElementTree.fromstring(content)
    except (ElementTree.ParseError, ValueError, LookupError) as error:  # the last two for its encoding
        raise UserError(f"{path}: not valid XML: {error}") from None
    try:
        row_tags = {holder.tag for holder in _question_holders(root, is_question)}
        elements = [element for element in root.iter() if element.tag in row_tags]
        for element in elements or root:  # the environment may make a question from other columns
            yield element.attrib | _children(element)
    except RecursionError:
        raise UserError(f"{path}: its elements are nested too deeply") from None


def _question_holders(element: Element, is_question: Callable[[str], bool]) -> Iterator[Element]:
    if any(is_question(child.tag) and _is_text(child) for child in element):
        yield element
        return
    for child in element:
        yield from _question_holders(child, is_question)


def _children(element: Element) -> dict[str, Any]:
    """The values of an element's children, by tag. A tag that is repeated gives a list."""
    values: dict[str, list[Any]] = {}
    for child in element:
        values.setdefault(child.tag, []).append(_value(child))
    return {tag: found[0] if len(found) == 1 else found for tag, found in values.items()}


def _value(element: Element) -> Any:
    if _is_text(element):  # with its markup, or x<sup>2</sup> would read as x2
        inner = (ElementTree.tostring(child, "unicode") for child in element)
        return "".join([element.text or "", *inner]).strip()
    children = _children(element)
    if len(children) == 1:  # it only wraps them, as <options> does each <option>
        (only,) = children.values()
        return only
    return children


def _is_text(element: Element) -> bool:
    """Whether it holds text, which may have markup in it, and not just other elements."""
    if len(element) == 0:
        return True
    between_children = [element.text, *(child.tail for child in element)]
    return any(text and text.strip() for text in between_children)
