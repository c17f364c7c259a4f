"""What VPEval's rows ask for, as objects and relations."""

import re
from typing import Any

from reasonray.core.errors import Unusable
from reasonray.envs.common.objects import plain
from reasonray.envs.layout.grader import MAX_BOXES
from reasonray.envs.layout.relations import SCALE, SPATIAL

# A call such as spatialEval(image, 'dog,cat,left') or countEval(objDet(image, 'dog'), '==2').
_CHECK = re.compile(
    r"\b(?P<skill>object|count|spatial|scale)Eval\("
    r"(?:objDet\()?image, ?'(?P<argument>[^']*+)'"
    r"(?:\), ?'=*+(?P<count>[^']*+)')?"
)


def from_objects(objects: list[dict[str, Any]]) -> tuple[list[str], list[str]]:
    """The objects and relations of a skill file's row. Its last object holds its relation to the first."""
    names = [str(item.get("coconame") or "") for item in objects]
    relation = objects[-1].get("scale") or objects[-1].get("relation")
    if not relation:
        return names, []
    return names, [_relation(names[-1], names[0], str(relation))]


def from_program(code: str) -> tuple[list[str], list[str]]:
    """The objects and relations of an open-ended file's row. Checks of colour, style and lettering are passed over."""
    counts: dict[str, int] = {}
    relations = []
    for skill, argument, count in _CHECK.findall(code):
        *names, relation = [plain(part) for part in argument.split(",")]
        if skill == "object":
            counts.setdefault(plain(argument), 1)
        elif skill == "count" and re.fullmatch("[1-9][0-9]?", count) and int(count) <= MAX_BOXES:
            counts[plain(argument)] = int(count)
        elif skill != "count" and len(names) == 2:
            relations.append(_relation(names[0], names[1], relation))
            for name in names:
                counts[name] = max(counts.get(name, 0), names.count(name))
        else:
            raise Unusable(f"boxes cannot be checked for the {skill} '{count or argument}'")
    return [name for name, count in counts.items() for _ in range(count)], relations


def _relation(first: str, second: str, text: str) -> str:
    """A relation in the grader's words. VPEval's `text` is known by one of them, such as "left" or "bigger"."""
    words = plain(text).split()
    for relation in SPATIAL + SCALE:
        if relation.split()[0] in words:
            return f"{first} {relation} {second}"
    raise Unusable(f"boxes cannot be checked for the relation '{text}'")
