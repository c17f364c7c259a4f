"""An image as a picture: an open-vocabulary detector finds objects, and BLIP answers questions."""

import functools
import math
from io import BytesIO
from typing import Any, NamedTuple

from PIL import Image, ImageOps
from transformers import AutoModelForZeroShotObjectDetection, AutoProcessor, BlipForQuestionAnswering

from reasonray.envs.common.objects import Rect
from reasonray.models.devices import pick_device

MAX_FOUND = 16  # objects that one `find` returns
ANSWER_TOKENS = 10
MIN_SIDE = 4  # pixels; the processors take a side of 1 or 3 for the colour channels


class Models(NamedTuple):
    detector: Any
    detector_processor: Any
    vqa: Any
    vqa_processor: Any


def load(detector: str, vqa: str) -> Models:
    return Models(
        detector=_load_model(AutoModelForZeroShotObjectDetection, detector),
        detector_processor=AutoProcessor.from_pretrained(detector),
        vqa=_load_model(BlipForQuestionAnswering, vqa),
        vqa_processor=AutoProcessor.from_pretrained(vqa),
    )


def _load_model(model_class: Any, name: str) -> Any:
    model, report = model_class.from_pretrained(name, output_loading_info=True)
    if report["missing_keys"]:  # Transformers would go on with random ones
        raise ValueError(f"{name} does not hold the weights of a {type(model).__name__}")
    return model.to(pick_device(gpus=1)).requires_grad_(False)


class Photo:
    """A `Picture` of the image in `file`. The detector reports what it scores above `threshold`."""

    def __init__(self, models: Models, threshold: float, file: bytes) -> None:
        self._models = models
        self._threshold = threshold
        self._image = ImageOps.exif_transpose(Image.open(BytesIO(file))).convert("RGB")
        self.frame = Rect(0, 0, *self._image.size)
        # A task's samples and repairs make many of the same calls, so each photo caches those that run a model.
        for method in ("find", "query", "_likeliest"):
            setattr(self, method, functools.lru_cache(1024)(getattr(self, method)))

    def find(self, box: Rect, name: str) -> list[Rect]:
        """The likeliest objects first, without those that only repeat an earlier one."""
        processor = self._models.detector_processor
        outputs = self._models.detector(**self._inputs(processor, box, [[f"a photo of a {name}"]]))
        (detections,) = processor.post_process_grounded_object_detection(
            outputs, threshold=self._threshold, target_sizes=[(box.height, box.width)]
        )
        by_score = detections["scores"].argsort(descending=True)
        kept: list[Rect] = []
        for left, top, right, bottom in detections["boxes"][by_score].round().tolist():
            in_image = Rect(box.left + left, box.top + top, box.left + right, box.top + bottom).within(box)
            if in_image.area and not any(in_image.coincides(earlier) for earlier in kept):
                kept.append(in_image)
            if len(kept) == MAX_FOUND:
                break
        return kept

    def verify(self, box: Rect, name: str, attribute: str) -> bool:
        return self._likeliest(box, f"Is the {name} {attribute}?", "yes", "no") == "yes"

    def query(self, box: Rect, question: str) -> str:
        processor = self._models.vqa_processor
        ids = self._models.vqa.generate(**self._inputs(processor, box, question), max_new_tokens=ANSWER_TOKENS)
        return processor.decode(ids[0, 1:], skip_special_tokens=True)

    def choose(self, box: Rect, *labels: str) -> str:
        return self._likeliest(box, f"Is this {' or '.join(labels)}?", *labels)

    def _likeliest(self, box: Rect, question: str, *answers: str) -> str:
        """The answer to which BLIP gives the highest probability. The image and question are encoded once."""
        vqa = self._models.vqa
        processor = self._models.vqa_processor
        inputs = self._inputs(processor, box, question)
        image_states = vqa.vision_model(inputs.pixel_values)[0]
        question_states = vqa.text_encoder(inputs.input_ids, encoder_hidden_states=image_states)[0]

        def loss(answer: str) -> float:
            ids = processor.tokenizer(answer, return_tensors="pt").input_ids.to(question_states.device)
            ids[0, 0] = vqa.decoder_start_token_id
            return vqa.text_decoder(ids, encoder_hidden_states=question_states, labels=ids, reduction="sum").loss.item()

        return min(answers, key=loss)

    def _inputs(self, processor: Any, box: Rect, text: Any) -> Any:
        """A model's inputs for a text and the part of the image within `box`."""
        left, top, right, bottom = map(math.floor, box)
        crop = self._image.crop((left, top, max(right, left + MIN_SIDE), max(bottom, top + MIN_SIDE)))
        return processor(images=crop, text=text, truncation=True, return_tensors="pt").to(self._models.vqa.device)
