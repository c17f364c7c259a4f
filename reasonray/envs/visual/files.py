"""The files that questions are about: scene graphs, and folders of images."""

from pathlib import PurePosixPath
from typing import Any, NamedTuple

from pydantic import ValidationError

from reasonray.config.schema import Source
from reasonray.envs.visual.graphs import Scene
from reasonray.store.files import Store
from reasonray.tasks.rows import read_rows

IMAGE_TYPES = (".jpg", ".jpeg", ".png", ".webp")


def read_scenes(sources: list[Source]) -> dict[str, Any]:
    """Every scene graph in these files, by its image's id."""
    scenes: dict[str, Any] = {}
    for source in sources:
        for _, row in read_rows(source, "train", ()):
            for image_id, scene in row.items():
                if scenes.setdefault(image_id, scene) != scene:
                    raise ValueError(f"env.scene_graphs has two different graphs of image '{image_id}'")
    return scenes


def validated_scene(scene: Any, image_id: str) -> dict[str, Any]:
    """The fields of a scene graph that are used. It may be given as JSON text."""
    validate = Scene.model_validate_json if isinstance(scene, str) else Scene.model_validate
    try:
        return validate(scene).model_dump()
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(["scene", *map(str, first["loc"])])
        raise ValueError(f"the graph of image '{image_id}' is not in GQA's layout: {field}: {first['msg']}") from None


class ImageFile(NamedTuple):
    folder: Store
    name: str

    def read(self) -> bytes:
        return self.folder.read(self.name)


class ImageFolders:
    """Finds an image by its id, which is its file's name with or without the suffix."""

    def __init__(self, folders: list[Source]) -> None:
        self._folders = folders
        self._files_by_id: dict[str, list[ImageFile]] = {}

    def file(self, image_id: str) -> ImageFile:
        return self.list_files()[image_id][0]

    def check(self, image_id: str) -> None:
        """Raises ValueError unless the id names one image, or copies of one."""
        files = self.list_files().get(image_id)
        if not files:
            raise ValueError(f"env.images has no image '{image_id}'")
        if len(files) > 1 and len({file.read() for file in files}) > 1:
            places = " and ".join(file.folder.location(file.name) for file in files)
            raise ValueError(f"the image '{image_id}' may be either of {places}; give them different names")

    def list_files(self) -> dict[str, list[ImageFile]]:
        """The files that each id may mean. The folders are listed only once."""
        if self._files_by_id:
            return self._files_by_id
        files: dict[str, list[ImageFile]] = {}
        distinct_paths = dict.fromkeys(folder.path for folder in self._folders)
        for folder in map(Store, distinct_paths):
            for path in map(PurePosixPath, folder.names()):
                if path.suffix.lower() in IMAGE_TYPES:
                    for image_id in (path.stem, path.name):
                        files.setdefault(image_id, []).append(ImageFile(folder, path.name))
        if not files:
            raise ValueError(f"env.images: {self._folders[0].path} is not a folder of {', '.join(IMAGE_TYPES)} files")
        self._files_by_id = files
        return files
