"""What VPEval's rows ask for, as objects and relations."""

import re
from typing import Any

from reasonray.core.errors import Unusable
from reasonray.envs.common.objects import plain
from reasonray.envs.layout.grader import MAX_BOXES, SCALE, SPATIAL

_CHECK = re.compile(r"\b(object|count|spatial|scale)Eval\((?:objDet\()?image, ?'([^']*+)'(?:\), ?'=*+([^']*+)')?")


def from_objects(objects: list[dict[str, Any]]) -> tuple[list[str], list[str]]:
    """A skill file's row. The last object holds its relation to the first."""
    names = [str(item.get("coconame") or "") for item in objects]
    relation = objects[-1].get("scale") or objects[-1].get("relation")
    return names, [_relation(names[-1], names[0], str(relation))] if relation else []


def from_program(code: str) -> tuple[list[str], list[str]]:
    """An open-ended file's row. Its questions about colour, style and lettering are passed over."""
    counts: dict[str, int] = {}
    relations = []
    for kind, argument, count in _CHECK.findall(code):
        *names, relation = parts = [plain(part) for part in argument.split(",")]
        if kind == "object":
            counts.setdefault(plain(argument), 1)
        elif kind == "count" and re.fullmatch("[1-9][0-9]?", count) and int(count) <= MAX_BOXES:
            counts[plain(argument)] = int(count)
        elif kind != "count" and len(parts) == 3:
            relations.append(_relation(names[0], names[1], relation))
            counts |= {name: max(counts.get(name, 0), names.count(name)) for name in names}
        else:
            raise Unusable(f"boxes cannot be checked for the {kind} '{count or argument}'")
    return [name for name, count in counts.items() for _ in range(count)], relations


def _relation(first: str, second: str, text: str) -> str:
    for relation in SPATIAL + SCALE:
        if relation.split()[0] in plain(text).split():
            return f"{first} {relation} {second}"
    raise Unusable(f"boxes cannot be checked for the relation '{text}'")
