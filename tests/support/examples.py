import random
from dataclasses import replace

import pyarrow as pa
import pytest
import torch

from reasonray.config.training import Ppo, Train
from reasonray.core.records import Example, Policy, PreferencePair, SegmentedExample
from reasonray.core.tally import Tally
from reasonray.models.find import Weights
from reasonray.store.files import Store
from reasonray.store.tables import EXAMPLES, write_examples
from reasonray.training.requests import GrpoStep, PpoStep, SeriesStep, Sft, TrainRequest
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


def weighted(tasks, seed=0):
    """Examples for group RL, whose sampler was far enough from a tiny model that some ratios are capped."""
    rng = random.Random(seed)
    return [
        replace(e, advantage=rng.uniform(-1, 1), logprobs=[rng.uniform(-8, -4) for _ in range(sum(e.loss_mask))])
        for e in random_examples(tasks, seed)
    ]


PPO = PpoStep(Ppo(batch_size=32, learning_rate=1e-2, critic_learning_rate=1e-3, kl=0.01))
GRPO = GrpoStep(learning_rate=1e-2, sampled_tokens=200)


class Steps:
    """Sends a series' requests as the driver does. Step n stores its adapter as `NAME-n`."""

    def __init__(self, model, folder, name, objective, **settings):
        self.store = Store(str(folder))
        self.first = TrainRequest(Weights(str(model)), [], Policy(), name, Train(**settings), 0, objective)
        self.number = 0
        self.unsaved = []
        self.lose_the_trainer()

    def lose_the_trainer(self):
        self.trainer = Trainer(self.store, torch.device("cpu"))

    def take(self, examples, ends_round=False):
        self.number += 1
        name = f"{self.first.output}-{self.number}"
        write_examples(self.store, f"{name}.parquet", examples, Tally())
        step = SeriesStep(self.first.output, self.number, self.number - 1, tuple(self.unsaved), ends_round)
        self.request = replace(self.first, files=[f"{name}.parquet"], output=name, seed=self.number, step=step)
        result = self.trainer.train(self.request, table(examples), lambda _: None)
        self.unsaved = [] if result.saved else [*self.unsaved, self.request]
        return result


def both_series(model, folder, name, after_step=lambda: None, **settings):
    """In the second step one of two workers has no example, and the third goes on in a new learner."""
    for kind, objective, make in (("ppo", PPO, segmented), ("grpo", GRPO, weighted)):
        steps = Steps(model, folder, f"{kind}-{name}", objective, **settings)
        for tasks in (6, 1, 3):
            if tasks == 3:
                steps.lose_the_trainer()
            steps.take(make(tasks), ends_round=tasks == 6)
            after_step()
