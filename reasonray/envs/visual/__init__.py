"""Visual programming: the model answers a question about an image that it never sees, by a program that looks.

The program calls the API of `patch` in the sandbox. `running` passes each call to a `Picture`, which is a scene graph
(`graphs`), an image under vision models (`vision`), or a made-up one that exposes guesses (`imagined`).
"""

import functools
import importlib.util
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import Field, PositiveFloat

from reasonray.config.schema import Files, Source
from reasonray.core.errors import UserError
from reasonray.core.records import Outcome, Task, Verdict, digest
from reasonray.envs.base import Extended, OneAnswer, Session
from reasonray.envs.code import extract_program
from reasonray.envs.common.files import as_sources, keyed_rows, whole_json
from reasonray.envs.visual.files import ImageFolders, read_scenes, validated_scene
from reasonray.envs.visual.grading import grade_program
from reasonray.envs.visual.graphs import Graph, Scene
from reasonray.envs.visual.running import Picture, normalize
from reasonray.sandbox.client import Sandbox
from reasonray.tasks.read import replies

MAX_PROGRAM = 20_000  # characters
IMAGE_STEP_SECONDS = 120.0  # for fetching an image, or for one call of the vision models on a busy CPU
MAX_PHOTOS = 64  # that a worker keeps open, with the models' replies about them
NO_BACK_END = "nothing answers a program's calls; set the option `scene_graphs` or `images`"

SYSTEM = """You cannot see the image. Write a Python function answer(image) that looks at it and returns the answer \
to the question: a word or two, or True or False. Reply with one fenced code block. The image is a patch, which has:
find(name) -> a list of patches
exists(name) -> bool
verify_property(name, attribute) -> bool
simple_query(question) -> str, for a short question such as "What is this?" or "What is on the table?"
best_text_match(labels) -> the label that fits best
crop(left, top, right, bottom) -> a patch
left, top, right, bottom, width, height, center_x, center_y: in pixels, from the whole image's top left

For example, for "What color is the kite to the left of the tall tree?":
```python
def answer(image):
    tree = [tree for tree in image.find("tree") if tree.verify_property("tree", "tall")][0]
    kite = image.crop(0, 0, tree.center_x, image.bottom).find("kite")[0]
    return kite.simple_query("What color is the kite?")
```"""


class Visual(OneAnswer, Extended):
    system = SYSTEM
    gives_answers = True

    def __init__(
        self,
        scene_graphs: Files = None,
        images: Files = None,
        detector: str = "google/owlvit-base-patch32",
        vqa: str = "Salesforce/blip-vqa-base",
        threshold: Annotated[float, Field(gt=0, lt=1)] = 0.1,
        seconds: PositiveFloat = 6.0,
        run_without_isolation: bool = False,
    ) -> None:
        if scene_graphs and images:
            raise ValueError("set `scene_graphs` or `images`, not both")
        if images and not importlib.util.find_spec("PIL"):
            raise ValueError("`images` needs an extra: pip install 'reasonray[vision]'")
        self._graph_files = as_sources(scene_graphs)
        self._images = ImageFolders(as_sources(images)) if images else None
        self._detector = detector
        self._vqa = vqa
        self._threshold = threshold
        self._seconds = seconds
        self._isolated = not run_without_isolation
        if self._images:
            self.step_seconds = IMAGE_STEP_SECONDS

    def rows(self, source: Source, split: str) -> Iterable[dict[str, Any]] | None:
        content = whole_json(source.path)
        if _is_graphvqa(content):
            return [
                {"id": question_id, "question": question, "answer": answer, "image_id": image_id}
                for image_id, question, _, question_id, answer, *_ in content
            ]
        return keyed_rows(content)

    def read_row(self, row: dict[str, Any]) -> dict[str, Any]:
        """A task carries its scene graph, so that no worker has to load them all."""
        image_id = str(row.pop("imageid", None) or row.get("image_id") or row.get("image") or "").strip()
        if not image_id and (self._images or not row.get("scene")):
            raise ValueError("no `image_id`, which names the image or its scene graph")
        scene = row.pop("scene", None) or self._scenes.get(image_id)
        if self._graph_files and not scene:
            raise ValueError(f"env.scene_graphs has no image '{image_id}'")
        row = row | {"image_id": image_id}
        if self._images:
            self._images.check(image_id)
        elif scene:
            row["scene"] = validated_scene(scene, image_id)
        return row

    def prepare(self, task: Task) -> Task:
        if not normalize(task.answer or "") and not task.unlabelled:
            raise ValueError("no answer; fill it in, or name its column in `columns` or --column")
        if replies(task) and not self._has_picture(task):
            raise ValueError(NO_BACK_END)
        return task

    def identity(self, task: Task) -> tuple[str, str]:
        """The same question about another image is another task."""
        if "scene" in task.row:
            return task.question, digest(task.row["scene"])
        if self._images:
            return task.question, self._images.file(task.row["image_id"]).name
        return task.question, task.row["image_id"]

    def open(self, task: Task) -> Session:
        if not self._has_picture(task):
            raise UserError(f"env: {NO_BACK_END}")
        return super().open(task)

    def start(self) -> None:
        self._sandbox = Sandbox(isolated=self._isolated)
        if self._images:
            self._start_vision(self._images)

    def _start_vision(self, images: ImageFolders) -> None:
        from reasonray.envs.visual import vision

        models = vision.load(self._detector, self._vqa)
        images.list_files()  # here, since a large folder would take longer than a step may

        @functools.lru_cache(MAX_PHOTOS)
        def open_photo(image_id: str) -> Picture:
            return vision.Photo(models, self._threshold, images.file(image_id).read())

        self._open_photo = open_photo

    def grade(self, task: Task, response: str) -> Verdict:
        program = extract_program(response, ["answer"]) or ""
        if "answer" not in program or len(program) > MAX_PROGRAM:
            return Verdict(0.0, Outcome.UNPARSED, "Define a short function answer(image), in a fenced code block.")
        return grade_program(self._sandbox, program, self._picture(task), task, self._seconds)

    def _has_picture(self, task: Task) -> bool:
        return self._images is not None or "scene" in task.row

    def _picture(self, task: Task) -> Picture:
        if self._images:
            return self._open_photo(task.row["image_id"])
        return Graph(Scene(**task.row["scene"]))

    @functools.cached_property
    def _scenes(self) -> dict[str, Any]:
        return read_scenes(self._graph_files)


def _is_graphvqa(content: Any) -> bool:
    """GraphVQA keeps GQA's questions as a list of lists, whose first five items are known by position."""
    if not isinstance(content, list) or not content:
        return False
    return all(isinstance(row, list) and len(row) >= 5 for row in content)
