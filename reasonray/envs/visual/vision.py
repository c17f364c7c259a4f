"""An image as a picture: an open-vocabulary detector finds objects, and BLIP answers questions."""

import functools
import math
from io import BytesIO
from typing import Any

from PIL import Image, ImageOps
from transformers import AutoModelForZeroShotObjectDetection, AutoProcessor, BlipForQuestionAnswering

from reasonray.envs.common.objects import Rect
from reasonray.models.devices import pick_device

MAX_FOUND, ANSWER_TOKENS = 16, 10
MIN_SIDE = 4  # pixels; the processors take a side of 1 or 3 for the colour channels


def load(detector: str, vqa: str) -> list[tuple[Any, Any]]:
    """Each model with its processor."""
    models = []
    for kind, name in ((AutoModelForZeroShotObjectDetection, detector), (BlipForQuestionAnswering, vqa)):
        model, report = kind.from_pretrained(name, output_loading_info=True)
        if report["missing_keys"]:  # Transformers would go on with random ones
            raise ValueError(f"{name} does not hold the weights of a {type(model).__name__}")
        models.append((model.to(pick_device(gpus=1)).requires_grad_(False), AutoProcessor.from_pretrained(name)))
    return models


class Photo:
    def __init__(self, models: list[tuple[Any, Any]], threshold: float, file: bytes) -> None:
        (self._detector, self._for_detector), (self._vqa, self._for_vqa) = models
        self._image, self._threshold = ImageOps.exif_transpose(Image.open(BytesIO(file))).convert("RGB"), threshold
        self.frame = Rect(0, 0, *self._image.size)
        for call in ("find", "query", "_likeliest"):  # a task's samples and repairs make many of the same calls
            setattr(self, call, functools.lru_cache(1024)(getattr(self, call)))

    def find(self, box: Rect, name: str) -> list[Rect]:
        """The likeliest first."""
        outputs = self._detector(**self._inputs(self._for_detector, box, [[f"a photo of a {name}"]]))
        (found,) = self._for_detector.post_process_grounded_object_detection(
            outputs, threshold=self._threshold, target_sizes=[(box.bottom - box.top, box.right - box.left)]
        )
        kept: list[Rect] = []
        for left, top, right, bottom in found["boxes"][found["scores"].argsort(descending=True)].round().tolist():
            own = Rect(box.left + left, box.top + top, box.left + right, box.top + bottom).within(box)
            if own.area and len(kept) < MAX_FOUND and not any(map(own.coincides, kept)):
                kept.append(own)
        return kept

    def verify(self, box: Rect, name: str, attribute: str) -> bool:
        return self._likeliest(box, f"Is the {name} {attribute}?", "yes", "no") == "yes"

    def query(self, box: Rect, question: str) -> str:
        ids = self._vqa.generate(**self._inputs(self._for_vqa, box, question), max_new_tokens=ANSWER_TOKENS)
        return self._for_vqa.decode(ids[0, 1:], skip_special_tokens=True)

    def choose(self, box: Rect, *labels: str) -> str:
        return self._likeliest(box, f"Is this {' or '.join(labels)}?", *labels)

    def _likeliest(self, box: Rect, question: str, *answers: str) -> str:
        inputs = self._inputs(self._for_vqa, box, question)
        seen = self._vqa.vision_model(inputs.pixel_values)[0]
        asked = self._vqa.text_encoder(inputs.input_ids, encoder_hidden_states=seen)[0]

        def loss(answer: str) -> float:
            ids = self._for_vqa.tokenizer(answer, return_tensors="pt").input_ids.to(asked.device)
            ids[0, 0] = self._vqa.decoder_start_token_id
            return self._vqa.text_decoder(ids, encoder_hidden_states=asked, labels=ids, reduction="sum").loss.item()

        return min(answers, key=loss)

    def _inputs(self, processor: Any, box: Rect, text: Any) -> Any:
        left, top, right, bottom = map(math.floor, box)
        crop = self._image.crop((left, top, max(right, left + MIN_SIDE), max(bottom, top + MIN_SIDE)))
        return processor(images=crop, text=text, truncation=True, return_tensors="pt").to(self._vqa.device)
