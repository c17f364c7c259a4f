"""Visual programming: the model answers a question about an image that it never sees, by a program that looks."""

import functools
import importlib.util
import time
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import Field, PositiveFloat, ValidationError

from reasonray.config.schema import Files, Source
from reasonray.core.errors import UserError
from reasonray.core.records import Outcome, Task, Verdict, digest
from reasonray.envs.base import Extended, OneAnswer, Session
from reasonray.envs.code import extract_program
from reasonray.envs.common.files import as_sources, keyed_rows, whole_json
from reasonray.envs.visual.graphs import Graph, Scene
from reasonray.envs.visual.imagined import reads_image
from reasonray.envs.visual.running import Picture, Run, normal, run_program
from reasonray.sandbox.checker import shorten
from reasonray.sandbox.client import Sandbox
from reasonray.store.files import Store
from reasonray.tasks.read import replies
from reasonray.tasks.rows import read_rows

MAX_PROGRAM = 20_000  # characters
IMAGE_STEP_SECONDS = 120.0  # for fetching an image, or for one call of the vision models on a busy CPU
IMAGE_TYPES = (".jpg", ".jpeg", ".png", ".webp")
NO_BACK_END = "nothing answers a program's calls; set the option `scene_graphs` or `images`"
GUESS = "The function's answer does not follow from the image. Return what its calls on the image find."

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
        self._graph_files, self._folders = as_sources(scene_graphs), as_sources(images)
        self._detector, self._vqa, self._threshold, self._seconds = detector, vqa, threshold, seconds
        self._isolated = not run_without_isolation
        if self._folders:
            self.step_seconds = IMAGE_STEP_SECONDS

    def rows(self, source: Source, split: str) -> Iterable[dict[str, Any]] | None:
        content = whole_json(source.path)
        if isinstance(content, list) and content and all(isinstance(row, list) and len(row) > 4 for row in content):
            return [{"id": r[3], "question": r[1], "answer": r[4], "image_id": r[0]} for r in content]  # GraphVQA's
        return keyed_rows(content)

    def read_row(self, row: dict[str, Any]) -> dict[str, Any]:
        """A task carries its scene graph, so that no worker has to load them all."""
        image = str(row.pop("imageid", None) or row.get("image_id") or row.get("image") or "").strip()
        if not image and (self._folders or not row.get("scene")):
            raise ValueError("no `image_id`, which names the image or its scene graph")
        scene = row.pop("scene", None) or self._graphs.get(image)
        if self._folders:
            self._check_image(image)
        if self._graph_files and not scene:
            raise ValueError(f"env.scene_graphs has no image '{image}'")
        return row | {"image_id": image} | ({"scene": _checked(scene, image)} if scene and not self._folders else {})

    def prepare(self, task: Task) -> Task:
        if not normal(task.answer or ""):
            raise ValueError("no answer; fill it in, or name its column in `columns` or --column")
        if replies(task) and not (self._folders or "scene" in task.row):
            raise ValueError(NO_BACK_END)
        return task

    def identity(self, task: Task) -> tuple[str, str]:
        """The same question about another image is another task."""
        if "scene" in task.row:
            return task.question, digest(task.row["scene"])
        image = task.row["image_id"]
        return task.question, self._images[image][0][1] if self._folders else image

    def open(self, task: Task) -> Session:
        if not (self._folders or "scene" in task.row):
            raise UserError(f"env: {NO_BACK_END}")
        return super().open(task)

    def start(self) -> None:
        self._sandbox = Sandbox(isolated=self._isolated)
        if self._folders:
            from reasonray.envs.visual import vision

            photo = functools.partial(vision.Photo, vision.load(self._detector, self._vqa), self._threshold)
            images = self._images
            self._photo = functools.lru_cache(64)(lambda image: photo(Store.read(*images[image][0])))

    def grade(self, task: Task, response: str) -> Verdict:
        program = extract_program(response, ["answer"]) or ""
        if "answer" not in program or len(program) > MAX_PROGRAM:
            return Verdict(0.0, Outcome.UNPARSED, "Define a short function answer(image), in a fenced code block.")
        real: Picture = self._photo(task.row["image_id"]) if self._folders else Graph(Scene(**task.row["scene"]))
        run = run_program(self._sandbox, program, real, self._seconds)
        deadline = time.monotonic() + self._seconds  # for all the made-up pictures together

        def run_on(picture: Picture) -> Run:
            seconds = deadline - time.monotonic()
            if seconds <= 0:
                raise TimeoutError
            return run_program(self._sandbox, program, picture, seconds)

        too_slow = Verdict(0.0, Outcome.TIMEOUT, f"The program took more than {self._seconds:g} s.")
        if run.result.limit == "time":
            return too_slow
        try:
            # Before the gold answer is looked at, or the feedback would tell a lucky guess from another.
            reads = bool(run.answer) and reads_image(run, task.question, program, real.frame, run_on)
        except TimeoutError:
            return too_slow
        if run.result.limit:
            return Verdict(0.0, Outcome.WRONG, f"The program broke the {run.result.limit} limit.")
        if run.result.exit_code:
            return Verdict(0.0, Outcome.WRONG, f"The program failed. {shorten(run.result.stderr)}")
        if not reads:
            return Verdict(0.0, Outcome.WRONG, GUESS)
        if run.answer == normal(str(task.answer)):
            return Verdict(1.0, Outcome.CORRECT, "The answer is correct.", run.answer)
        return Verdict(0.0, Outcome.WRONG, f"The function returned {run.answer!r}, which is wrong.", run.answer)

    @functools.cached_property
    def _graphs(self) -> dict[str, Any]:
        graphs: dict[str, Any] = {}
        for source in self._graph_files:
            for _, row in read_rows(source, "train", ()):
                for image, scene in row.items():
                    if graphs.setdefault(image, scene) != scene:
                        raise ValueError(f"env.scene_graphs has two different graphs of image '{image}'")
        return graphs

    @functools.cached_property
    def _images(self) -> dict[str, list[tuple[Store, str]]]:
        """The folder and file of the images that a name, with or without its suffix, may mean."""
        images: dict[str, list[tuple[Store, str]]] = {}
        for store in map(Store, dict.fromkeys(folder.path for folder in self._folders)):
            for file in map(PurePosixPath, store.names()):
                if file.suffix.lower() in IMAGE_TYPES:
                    images.setdefault(file.stem, []).append((store, file.name))
                    images.setdefault(file.name, []).append((store, file.name))
        if not images:
            raise ValueError(f"env.images: {self._folders[0].path} is not a folder of {', '.join(IMAGE_TYPES)} files")
        return images

    def _check_image(self, image: str) -> None:
        files = self._images.get(image)
        if not files:
            raise ValueError(f"env.images has no image '{image}'")
        if len(files) > 1 and len({store.read(name) for store, name in files}) > 1:
            places = " and ".join(store.location(name) for store, name in files)
            raise ValueError(f"the image '{image}' may be either of {places}; give them different names")


def _checked(scene: Any, image: str) -> dict[str, Any]:
    try:
        return (Scene.model_validate_json if isinstance(scene, str) else Scene.model_validate)(scene).model_dump()
    except ValidationError as error:
        where, problem = "".join(f".{key}" for key in error.errors()[0]["loc"]), error.errors()[0]["msg"]
        raise ValueError(f"the graph of image '{image}' is not in GQA's layout: scene{where}: {problem}") from None
