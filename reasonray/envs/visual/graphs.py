"""A GQA scene graph as a picture: every reply is read from its annotations."""

import re
from typing import NamedTuple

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
# These match a question in its plain form, which has no articles.
_CLASS_QUESTION = re.compile(f"(?:what|which) (?:is )?(?P<category>{'|'.join(CLASSES)}) (?:is|of) (?P<name>.+)")
_IS_QUESTION = re.compile("(?P<what>what |who )?is (?P<phrase>.+)")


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
    """A scene graph as GQA's files hold it. `objects` are by id."""

    width: PositiveInt
    height: PositiveInt
    objects: dict[str, Thing]


class _Edge(NamedTuple):
    """A relation between the objects with two ids, as in "cup on table"."""

    subject: str
    relation: str
    object: str


class Graph:
    """A `Picture` of a scene. Its helpers know an object by its id."""

    def __init__(self, scene: Scene) -> None:
        self.frame = Rect(0, 0, scene.width, scene.height)
        self._things = scene.objects
        self._boxes: dict[str, Rect] = {}
        self._edges: list[_Edge] = []
        for thing_id, thing in scene.objects.items():
            self._boxes[thing_id] = Rect(thing.x, thing.y, thing.x + thing.w, thing.y + thing.h).within(self.frame)
            for relation in thing.relations:
                if relation.object in scene.objects:
                    self._edges.append(_Edge(thing_id, plain(relation.name), relation.object))

    def find(self, box: Rect, name: str) -> list[Rect]:
        return [self._boxes[thing_id] for thing_id in self._inside(box, name)]

    def verify(self, box: Rect, name: str, attribute: str) -> bool:
        return any(self._has(thing_id, plain(attribute)) for thing_id in self._referents(box, name))

    def choose(self, box: Rect, *labels: str) -> str:
        for thing_id in self._referents(box, "this"):
            for label in labels:
                if self._is_a(thing_id, plain(label)) or self._has(thing_id, plain(label)):
                    return label
        raise Refused("the scene graph gives this patch none of the labels")

    def query(self, box: Rect, question: str) -> str:
        """Answers a question in one of the `FORMS`."""
        text = re.sub(r"\b(are|s)\b", "is", plain(question))  # the `s` is that of "what's"
        answers = []
        if match := _CLASS_QUESTION.fullmatch(text):
            answers = self._class_answers(box, match["category"], match["name"])
        elif match := _IS_QUESTION.fullmatch(text):
            answer_form = self._what_answers if match["what"] else self._yes_no_answers
            answers = answer_form(box, match["phrase"])
        if not answers:
            raise Refused(FORMS)
        return answers[0]

    def _class_answers(self, box: Rect, category: str, name: str) -> list[str]:
        """For "What color is the X?": those of its attributes, and its name, whose last word is in the category."""
        descriptions = []
        for thing_id in self._referents(box, name):
            descriptions += [*self._attributes(thing_id), plain(self._things[thing_id].name)]
        members = CLASSES[category].split()
        return [text for text in descriptions if text.rpartition(" ")[2] in members]

    def _what_answers(self, box: Rect, phrase: str) -> list[str]:
        """For "What is this?", "What is the X RELATION?" and "What is RELATION the X?"."""
        if phrase in ("this", "it"):
            found = self._referents(box, "this")
        else:
            subjects = self._leading_referents(box, phrase)
            objects = [(rest, thing_id) for rest, name in _splits(phrase) for thing_id in self._referents(box, name)]
            found = [edge.object for edge in self._edges if (edge.subject, edge.relation) in subjects]
            found += [edge.subject for edge in self._edges if (edge.relation, edge.object) in objects]
        return [self._things[thing_id].name for thing_id in found]

    def _yes_no_answers(self, box: Rect, phrase: str) -> list[str]:
        """For "Is the X ATTRIBUTE?" and "Is the X RELATION the Y?". There is no answer if there is no X."""
        subjects = self._leading_referents(box, phrase)
        if not subjects:
            return []
        is_so = any(self._has(thing_id, claim) for thing_id, claim in subjects)
        return ["yes" if is_so else "no"]

    def _leading_referents(self, box: Rect, phrase: str) -> list[tuple[str, str]]:
        """Each object that the first words of a phrase may name, with the rest of the phrase."""
        return [(thing_id, rest) for name, rest in _splits(phrase) for thing_id in self._referents(box, name)]

    def _has(self, thing_id: str, claim: str) -> bool:
        """Whether an object has an attribute, such as "red", or a relation, such as "on table"."""
        if claim in self._attributes(thing_id):
            return True
        for edge in self._edges:
            if edge.subject == thing_id and claim.startswith(f"{edge.relation} "):
                other_name = claim.removeprefix(f"{edge.relation} ")
                if self._is_a(edge.object, other_name):
                    return True
        return False

    def _attributes(self, thing_id: str) -> list[str]:
        return [plain(attribute) for attribute in self._things[thing_id].attributes]

    def _is_a(self, thing_id: str, name: str) -> bool:
        """Whether a name fits an object: its own, its class's, or either after its attributes, as in "white wall"."""
        if name in ("this", "it", "object"):
            return True
        first_word, _, rest = name.partition(" ")
        if rest and first_word in self._attributes(thing_id) and self._is_a(thing_id, rest):
            return True
        nouns = [name]
        for category, members in CLASSES.items():
            if same_noun(category, name):
                nouns += members.split()
        actual_name = plain(self._things[thing_id].name)
        return any(same_noun(actual_name, noun) for noun in nouns)

    def _inside(self, box: Rect, name: str) -> list[str]:
        """The objects of this name that lie mostly in the box, the largest first."""
        found = [
            thing_id
            for thing_id, thing_box in self._boxes.items()
            if thing_box.mostly_in(box) and self._is_a(thing_id, plain(name))
        ]
        return sorted(found, key=lambda thing_id: -self._boxes[thing_id].area)

    def _referents(self, box: Rect, name: str) -> list[str]:
        """The objects that a name means in a patch.

        A patch that `find` returned stands for its own object, and not for others of that name within it.
        """
        found = self._inside(box, name)
        if box == self.frame:
            return found
        exact = [thing_id for thing_id in found if self._boxes[thing_id] == box]
        return exact or found


def _splits(phrase: str) -> list[tuple[str, str]]:
    """Each way to cut a phrase in two, since a name at its start or end may have several words."""
    words = phrase.split()
    return [(" ".join(words[:cut]), " ".join(words[cut:])) for cut in range(1, len(words))]
