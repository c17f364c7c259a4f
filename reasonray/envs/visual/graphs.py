"""A GQA scene graph as a picture: every reply is read from its annotations."""

import re
from collections.abc import Iterable

from pydantic import BaseModel, ConfigDict, PositiveInt

from reasonray.envs.common.objects import Rect, plain, same_noun
from reasonray.envs.visual.running import Refused

# A graph holds names and attributes, but not the classes by which questions ask for them.
CLASSES = {
    "color": "beige black blond blue brown gold gray green khaki maroon orange pink purple red silver tan white yellow",
    "material": "brick cardboard ceramic cloth concrete glass leather metal paper plastic porcelain steel stone wood",
    "shape": "curved octagonal oval rectangular round square triangular",
    "size": "giant huge large little small tiny",
    "person": "baby boy child girl guy lady man player skateboarder skier snowboarder surfer woman",
    "animal": "bear bird cat cow deer dog duck elephant giraffe goat horse kitten lamb puppy sheep zebra",
    "vehicle": "airplane bicycle bike boat bus car motorcycle scooter ship suv taxi train truck van",
    "furniture": "armchair bed bench bookcase cabinet chair couch cupboard desk dresser shelf sofa table",
}
FORMS = (
    "the scene graph has no answer. It takes: What is this? What color (material, shape, size, animal) is the X? "
    "What is RELATION the X? What is the X RELATION? Is the X ATTRIBUTE? Is the X RELATION the Y?"
)


class _Record(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


class Relation(_Record):
    name: str
    object: str


class Thing(_Record):
    name: str
    x: float
    y: float
    w: float
    h: float
    attributes: list[str] = []
    relations: list[Relation] = []


class Scene(_Record):
    width: PositiveInt
    height: PositiveInt
    objects: dict[str, Thing]


class Graph:
    def __init__(self, scene: Scene) -> None:
        self.frame, self._things = Rect(0, 0, scene.width, scene.height), scene.objects
        self._boxes = {k: Rect(t.x, t.y, t.x + t.w, t.y + t.h).within(self.frame) for k, t in scene.objects.items()}
        links = ((key, plain(r.name), r.object) for key, thing in scene.objects.items() for r in thing.relations)
        self._links = [link for link in links if link[2] in scene.objects]

    def find(self, box: Rect, name: str) -> list[Rect]:
        return [self._boxes[key] for key in self._inside(box, name)]

    def verify(self, box: Rect, name: str, attribute: str) -> bool:
        return any(self._has(key, plain(attribute)) for key in self._meant(box, name))

    def choose(self, box: Rect, *labels: str) -> str:
        for key in self._meant(box, "this"):
            for label in labels:
                if self._is(key, plain(label)) or self._has(key, plain(label)):
                    return label
        raise Refused("the scene graph gives this patch none of the labels")

    def query(self, box: Rect, question: str) -> str:
        text = re.sub(r"\b(are|s)\b", "is", plain(question))
        if asked := re.fullmatch(f"(?:what|which) (?:is )?({'|'.join(CLASSES)}) (?:is|of) (.+)", text):
            keys = self._meant(box, asked[2])
            known = (word for key in keys for word in (*self._attributes(key), plain(self._things[key].name)))
            return _first(word for word in known if word.rpartition(" ")[2] in CLASSES[asked[1]].split())
        if not (asked := re.fullmatch("(what |who )?is (.+)", text)):
            raise Refused(FORMS)
        if asked[1] and asked[2] in ("this", "it"):
            return _first(self._things[key].name for key in self._meant(box, "this"))
        words = asked[2].split()
        # A name may have several words, so try each place at which it could end or begin.
        cuts = [(" ".join(words[:cut]), " ".join(words[cut:])) for cut in range(1, len(words))]
        ends = [(key, rest) for name, rest in cuts for key in self._meant(box, name)]
        if asked[1]:
            starts = [(rest, key) for rest, name in cuts for key in self._meant(box, name)]
            found = [b for a, how, b in self._links if (a, how) in ends]
            found += [a for a, how, b in self._links if (how, b) in starts]
            return _first(self._things[key].name for key in found)
        if not ends:
            raise Refused(FORMS)
        return "yes" if any(self._has(key, rest) for key, rest in ends) else "no"

    def _has(self, key: str, text: str) -> bool:
        """An attribute, or a relation and its other end."""
        links = ((how, b) for a, how, b in self._links if a == key and text.startswith(f"{how} "))
        return text in self._attributes(key) or any(self._is(b, text.removeprefix(f"{how} ")) for how, b in links)

    def _attributes(self, key: str) -> list[str]:
        return [plain(attribute) for attribute in self._things[key].attributes]

    def _is(self, key: str, name: str) -> bool:
        members = (word for group, words in CLASSES.items() if same_noun(group, name) for word in words.split())
        own, (first, _, rest) = plain(self._things[key].name), name.partition(" ")
        if rest and first in self._attributes(key) and self._is(key, rest):  # as in "white wall"
            return True
        return name in ("this", "it", "object") or any(same_noun(own, word) for word in (name, *members))

    def _inside(self, box: Rect, name: str) -> list[str]:
        """The largest first."""
        keys = [key for key, own in self._boxes.items() if own.mostly_in(box) and self._is(key, plain(name))]
        return sorted(keys, key=lambda key: -self._boxes[key].area)

    def _meant(self, box: Rect, name: str) -> list[str]:
        """A patch that `find` returned stands for its own object, and not for others of that name within it."""
        keys = self._inside(box, name)
        return [key for key in keys if self._boxes[key] == box != self.frame] or keys


def _first(answers: Iterable[str]) -> str:
    if (answer := next(iter(answers), None)) is None:
        raise Refused(FORMS)
    return answer
