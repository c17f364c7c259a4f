"""An image as a picture: an open-vocabulary detector finds objects, and BLIP answers questions."""

import functools
import math
from typing import Any

import torch
from PIL import Image, ImageOps
from transformers import AutoModelForZeroShotObjectDetection, AutoProcessor, BlipForQuestionAnswering

from reasonray.envs.objects import Rect

MAX_FOUND, ANSWER_TOKENS = 16, 10
MIN_SIDE = 4  # pixels; the processors take a side of 1 or 3 for the colour channels


class Models:
    def __init__(self, detector: str, vqa: str, threshold: float) -> None:
        self._device, self._threshold = "cuda" if torch.cuda.is_available() else "cpu", threshold
        self._detector = AutoModelForZeroShotObjectDetection.from_pretrained(detector).to(self._device)
        self._vqa = BlipForQuestionAnswering.from_pretrained(vqa).to(self._device)
        self._for_detector, self._for_vqa = map(AutoProcessor.from_pretrained, (detector, vqa))

    @torch.inference_mode()
    def detect(self, image: Image.Image, name: str) -> list[Rect]:
        """The likeliest first."""
        inputs = self._for_detector(images=image, text=[[f"a photo of a {name}"]], truncation=True, return_tensors="pt")
        (found,) = self._for_detector.post_process_grounded_object_detection(
            self._detector(**inputs.to(self._device)), threshold=self._threshold, target_sizes=[image.size[::-1]]
        )
        return [Rect(*box) for box in found["boxes"][found["scores"].argsort(descending=True)].round().tolist()]

    @torch.inference_mode()
    def answer(self, image: Image.Image, question: str) -> str:
        ids = self._vqa.generate(**self._question(image, question), max_new_tokens=ANSWER_TOKENS)
        return self._for_vqa.decode(ids[0, 1:], skip_special_tokens=True)

    @torch.inference_mode()
    def likeliest(self, image: Image.Image, question: str, answers: tuple[str, ...]) -> str:
        inputs = self._question(image, question)
        seen = self._vqa.vision_model(inputs.pixel_values)[0]
        asked = self._vqa.text_encoder(inputs.input_ids, encoder_hidden_states=seen)[0]

        def loss(answer: str) -> float:
            ids = self._for_vqa.tokenizer(answer, return_tensors="pt").input_ids.to(self._device)
            ids[0, 0] = self._vqa.decoder_start_token_id
            return self._vqa.text_decoder(ids, encoder_hidden_states=asked, labels=ids, reduction="sum").loss.item()

        return min(answers, key=loss)

    def _question(self, image: Image.Image, question: str) -> Any:
        return self._for_vqa(images=image, text=question, truncation=True, return_tensors="pt").to(self._device)


class Photo:
    def __init__(self, models: Models, file: Any) -> None:
        self._models, self._image = models, ImageOps.exif_transpose(Image.open(file)).convert("RGB")
        self.frame = Rect(0, 0, *self._image.size)
        # A task's samples and repairs make many of the same calls.
        self._seen = functools.lru_cache(1024)(lambda model, box, *texts: model(self._crop(box), *texts))

    def find(self, box: Rect, name: str) -> list[Rect]:
        kept: list[Rect] = []
        for left, top, right, bottom in self._seen(self._models.detect, box, name):
            found = Rect(box.left + left, box.top + top, box.left + right, box.top + bottom).within(box)
            if found.area and len(kept) < MAX_FOUND and not any(map(found.coincides, kept)):
                kept.append(found)
        return kept

    def verify(self, box: Rect, name: str, attribute: str) -> bool:
        return self._seen(self._models.likeliest, box, f"Is the {name} {attribute}?", ("yes", "no")) == "yes"

    def query(self, box: Rect, question: str) -> str:
        return self._seen(self._models.answer, box, question)

    def choose(self, box: Rect, *labels: str) -> str:
        return self._seen(self._models.likeliest, box, f"Is this {' or '.join(labels)}?", labels)

    def _crop(self, box: Rect) -> Image.Image:
        left, top, right, bottom = map(math.floor, box)
        return self._image.crop((left, top, max(right, left + MIN_SIDE), max(bottom, top + MIN_SIDE)))
