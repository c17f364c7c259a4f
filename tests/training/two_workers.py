"""One of the two processes of `test_two_workers_equal_one_even_when_a_worker_has_nothing`, which reads its files."""

import sys

import pytest
import torch
import torch.distributed as dist
from transformers import AutoModelForCausalLM

from reasonray.models import devices
from reasonray.store.files import Store
from reasonray.training.gradients import Gradients
from reasonray.training.logprobs import Scorer
from reasonray.training.requests import Dpo, PassTooLarge
from reasonray.training.trainer import Trainer
from tests.support.examples import both_series, interrupt, random_examples, random_pairs, train
from tests.training.test_gradients import adapted, as_on_a_gpu, out_of_memory_above


def uneven_shares(rank, model, folder):
    scorer = Scorer(AutoModelForCausalLM.from_pretrained(model))
    adapted(scorer.model)
    gradients = Gradients(scorer, 30)
    examples = random_examples(6)
    for name, cut in (("uneven", 2), ("empty", 0)):
        loss, _ = gradients.compute(examples[:cut] if rank else examples[cut:])
        torch.save((loss, gradients.flat), f"{folder}/{name}-{rank}.pt")


def every_objective(model, folder):
    train(model, folder, "two", random_examples(9), batch_size=4, epochs=1)
    for full in (False, True):
        settings = {"batch_size": 4, "epochs": 1, "full": full, "fsdp": True, "micro_batch_tokens": 30}
        train(model, folder, f"sharded-{full}", random_examples(9), **settings)
        interrupt(model, folder, f"resumed-{full}", random_examples(9), **settings)
        dist.barrier()
        train(model, folder, f"resumed-{full}", random_examples(9), **settings)
        interrupt(model, folder, f"shrunk-{full}", random_examples(9), **settings)
    settings = {"batch_size": 4, "epochs": 2, "micro_batch_tokens": 40, "fsdp": True}
    train(model, folder, "dpo", random_pairs(9), objective=Dpo(0.1), **settings)
    for fsdp in (False, True):
        both_series(model, folder, f"fsdp-{fsdp}", dist.barrier, fsdp=fsdp, micro_batch_tokens=40)


def sharded_as_on_gpus(rank, model, folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices, "compute_dtype", as_on_a_gpu)
        for full in (False, True):
            trainer = Trainer(Store(folder), torch.device("cpu"))
            settings = {"trainer": trainer, "batch_size": 4, "epochs": 1, "full": full, "fsdp": True}
            result = train(model, folder, f"half-{full}", random_examples(9), **settings)
            torch.save((result.losses, trainer.dtype), f"{folder}/half-{full}-{rank}.pt")
        out_of_memory_above(0, patch)
        with pytest.raises(PassTooLarge):
            train(model, folder, "tight", random_examples(9), batch_size=100, fsdp=True)


def main(rank, model, folder):
    dist.init_process_group("gloo", init_method=f"file://{folder}/meet", rank=rank, world_size=2)
    uneven_shares(rank, model, folder)
    every_objective(model, folder)
    sharded_as_on_gpus(rank, model, folder)


if __name__ == "__main__":
    main(int(sys.argv[1]), *sys.argv[2:])
