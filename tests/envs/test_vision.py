"""The `images` back end. The real weights are used only where they have been downloaded."""

import json
import string

import pytest
import torch
import transformers
from huggingface_hub import try_to_load_from_cache

from reasonray.cli.check import describe
from reasonray.config.load import load_job
from reasonray.config.schema import Source
from reasonray.core.errors import UserError
from reasonray.envs.common.objects import Rect
from reasonray.envs.runtime.read import read_for
from reasonray.envs.visual import Visual
from tests.envs.scenes import program
from tests.support.scripted_runs import write_jsonl

Image, ImageDraw = pytest.importorskip("PIL.Image"), pytest.importorskip("PIL.ImageDraw")
vision = pytest.importorskip("reasonray.envs.visual.vision")

REAL = ("google/owlvit-base-patch32", "Salesforce/blip-vqa-base")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """A red disc on the left and a blue square on the right; and the same, saved on its side as cameras do."""
    folder, image = tmp_path_factory.mktemp("photos"), Image.new("RGB", (400, 240), "white")
    ImageDraw.Draw(image).ellipse((30, 60, 150, 180), "red")
    ImageDraw.Draw(image).rectangle((250, 70, 350, 170), "blue")
    image.convert("RGBA").save(folder / "shapes.png")
    (exif := Image.Exif())[0x0112] = 6
    image.rotate(90, expand=True).save(folder / "turned.JPG", exif=exif)
    return folder


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Folders with random weights of the real classes."""
    folder, letters = tmp_path_factory.mktemp("models"), list(string.ascii_lowercase)
    layers = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    seeing, size = layers | {"image_size": 32, "patch_size": 8}, {"height": 32, "width": 32}
    torch.manual_seed(0)

    tokens = ["!", *letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    tokenizer = transformers.CLIPTokenizer({t: n for n, t in enumerate(tokens)}, [], pad_token="!", model_max_length=16)
    reading = layers | {"vocab_size": len(tokens), "bos_token_id": 53, "eos_token_id": 54}
    config = transformers.OwlViTConfig(text_config=reading, vision_config=seeing, projection_dim=16)
    detector = transformers.OwlViTForObjectDetection(config)
    torch.nn.init.zeros_(detector.box_head.dense2.weight)  # so that each box is its cell of the grid
    for part in (detector, transformers.OwlViTProcessor(transformers.OwlViTImageProcessorPil(size=size), tokenizer)):
        part.save_pretrained(folder / "detector")

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[DEC]", "yes", "no", *letters]
    tokenizer = transformers.BertTokenizer({token: n for n, token in enumerate(tokens)})
    reading = layers | {"vocab_size": len(tokens), "bos_token_id": 5, "sep_token_id": 3, "encoder_hidden_size": 16}
    vqa = transformers.BlipForQuestionAnswering(transformers.BlipConfig(text_config=reading, vision_config=seeing))
    for part in (vqa, transformers.BlipProcessor(transformers.BlipImageProcessorPil(size=size), tokenizer)):
        part.save_pretrained(folder / "vqa")
    return str(folder / "detector"), str(folder / "vqa")


def graded(env, tmp_path, cases):
    rows = [{"image": image, "question": "?", "answer": answer} for image, _, answer in cases]
    tasks = read_for(env, Source(path=str(write_jsonl(tmp_path / "tasks.jsonl", rows))))
    env.start()
    return [env.grade(task, program(f"return {case[1]}")) for task, case in zip(tasks, cases, strict=True)]


@pytest.mark.parametrize("file", ["shapes.png", "turned.JPG"])
def test_what_is_found_in_a_patch_lies_apart_in_the_whole_images_pixels(small, photos, file):
    photo = vision.Photo(vision.load(*small), -1, (photos / file).read_bytes())
    assert photo.frame == (0, 0, 400, 240)
    found = photo.find(patch := Rect(200, 100, 400, 240), "square " * 20)
    assert len(found) > 1 and all(box.area and box.within(patch) == box for box in found)
    assert sum(one.coincides(other) for one in found for other in found) == len(found)
    assert photo.choose(Rect(0, 0, 1, 3), "a", "b") == photo.choose(Rect(0, 0, 1, 3), "b", "a")


def test_every_call_of_a_program_reaches_the_models_and_none_twice(small, photos, tmp_path, monkeypatch):
    seen, inputs = [], vision.Photo._inputs
    monkeypatch.setattr(vision.Photo, "_inputs", lambda *args: seen.append(args[-1]) or inputs(*args))
    calls = (
        'image.exists("a"), image.simple_query("b"), image.best_text_match(["c", "d"]), image.verify_property("e", "f")'
    )
    cases = [("shapes", f"[{calls}][-1]", answer) for answer in ("yes", "no")]
    verdicts = graded(Visual(None, str(photos), *small, seconds=60), tmp_path, cases)
    assert {verdict.outcome for verdict in verdicts} == {"correct", "wrong"}
    assert seen == [[["a photo of a a"]], "b", "Is this c or d?", "Is the e f?"]


def test_a_checkpoint_of_another_model_is_refused(small, tmp_path):
    config = transformers.BlipConfig.from_pretrained(small[1])
    transformers.BlipForConditionalGeneration(config).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="does not hold the weights of a BlipForQuestionAnswering"):
        vision.load(small[0], str(tmp_path))


@pytest.mark.parametrize(("folder", "message"), [("", "has no image 'beach'"), ("absent", "absent is not a folder")])
def test_a_missing_image_is_found_before_a_model_loads(photos, tmp_path, folder, message):
    with pytest.raises(UserError, match=message):
        graded(Visual(images=str(photos / folder), vqa="absent"), tmp_path, [("beach", "", "yes")])


@pytest.mark.skipif(
    not all(try_to_load_from_cache(name, "model.safetensors") for name in REAL), reason="not downloaded"
)
def test_the_real_models_see(photos, tmp_path):
    cases = [
        ("shapes", 'image.find("red circle")[0].right < image.center_x', "yes"),
        ("shapes", 'image.exists("giraffe")', "no"),
        ("shapes", 'image.crop(0, 0, 200, 240).best_text_match(["green", "red", "blue"])', "red"),
        ("shapes", 'image.verify_property("circle", "red")', "yes"),
        ("shapes", 'image.verify_property("circle", "green")', "no"),
        ("turned.JPG", 'image.crop(200, 0, 400, 240).simple_query("What color is the square?")', "blue"),
    ]
    verdicts = graded(Visual(images=str(photos), seconds=600), tmp_path, cases)
    assert [verdict.answer for verdict in verdicts] == [answer for *_, answer in cases]


def test_the_gpu_job_passes_check(photos, roomy, tmp_path, pytestconfig):
    local = [f"model={roomy}", "gpus=2", "engine.context=2048", f"env.images={photos}"]
    for name in ("train", "eval"):
        row = {"question": f"Is it for {name}?", "answer": "no", "imageId": "shapes"}
        (path := tmp_path / f"{name}.json").write_text(json.dumps({"07": row}))
        local.append(f"tasks.{name}.path={path}")
    assert "environment: 4 x 0.25 GPU" in describe(load_job(pytestconfig.rootpath / "jobs/rerest-visual.yaml", local))
