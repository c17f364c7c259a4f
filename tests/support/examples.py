import random

import pyarrow as pa
import pytest
import torch

from reasonray.config.schema import Ppo, Train
from reasonray.core.records import Example, Policy, PreferencePair, SegmentedExample
from reasonray.models.find import Weights
from reasonray.store.files import Store
from reasonray.store.tables import EXAMPLES
from reasonray.training.requests import PpoStep, Sft, TrainRequest
from reasonray.training.trainer import Trainer


def random_examples(tasks, seed=0):
    """Groups of uneven size and length, with shared prompts and untrained stretches as in a multi-turn episode."""
    rng, examples = random.Random(seed), []
    for task in range(tasks):
        prompt = rng.choices(range(256), k=rng.randint(1, 20))
        for sample in range(rng.randint(1, 4)):
            mask = [True, *rng.choices([True, True, False], k=rng.randint(0, 15))]
            ids, name = prompt + rng.choices(range(256), k=len(mask)), f"{task}-{sample}"
            examples.append(
                Example(name, name, str(task), 1, "generator", 1, ids, [False] * len(prompt) + mask, len(prompt))
            )
    return examples


def random_pairs(tasks):
    examples, others = random_examples(tasks), random_examples(4 * tasks, seed=1)
    return [
        PreferencePair(
            **vars(e),
            rejected_episode_id=o.episode_id,
            rejected_ids=o.input_ids[o.prefix_length :],
            rejected_mask=o.loss_mask[o.prefix_length :],
        )
        for e, o in zip(examples, others, strict=False)
    ]


def table(examples):
    return pa.Table.from_pylist([vars(example) for example in examples], EXAMPLES)


def train(model, folder, output, examples, start=None, trainer=None, report=lambda _: None, objective=None, **settings):
    trainer = trainer or Trainer(Store(str(folder)), torch.device("cpu"))
    order = TrainRequest(Weights(str(model)), [], start or Policy(), output, Train(**settings), 1, objective or Sft())
    return trainer.train(order, table(examples), report)


def interrupt(*args, **settings):
    """Train for two steps, with a checkpoint after each."""

    def report(progress):
        if progress.step == 2:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        train(*args, report=report, checkpoint_seconds=0, **settings)


def segmented(tasks):
    rng, examples = random.Random(0), []
    for example in random_examples(tasks):
        left, segments = sum(example.loss_mask), []
        while left:
            segments.append(rng.randint(1, min(4, left)))
            left -= segments[-1]
        examples.append(SegmentedExample(**vars(example), segments=segments, rewards=[rng.random() for _ in segments]))
    return examples


def ppo_step(trainer, model, number, examples, name="ppo"):
    settings = Ppo(batch_size=32, learning_rate=1e-2, critic_learning_rate=1e-3)
    previous = f"checkpoints/{name}-{number - 1}.pt" if number else None
    objective = PpoStep(settings, previous)
    order = TrainRequest(Weights(str(model)), [], Policy(), f"{name}-{number}", Train(), number, objective)
    return trainer.train(order, table(examples), lambda _: None)
