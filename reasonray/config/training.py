"""The keys that say how a role is trained: in a round, by PPO and by group RL."""

from typing import Any, Literal

from reasonray.config.section import Section, free, key

GROUP_SIZE = 8  # group RL's answers to a task, by default
# How a series samples: from the policy's own distribution, which is the one whose log-probabilities engines report.
ON_POLICY: dict[str, Any] = {"temperature": 1.0, "top_p": 1.0, "top_k": None, "enough": None}

SeriesName = Literal["ppo", "grpo"]  # the objectives that alternate sampling and updating in many small steps
HelpSource = Literal["guidance", "success", "reflection"]


class Lora(Section):
    rank: int = key(16, "The adapter's rank, PEFT's `r`.", ge=1, le=512)
    alpha: float | None = key(None, "PEFT's `lora_alpha`. Default: twice the rank.", gt=0)
    targets: list[str] | None = key(
        None,
        "PEFT's `target_modules`. Default: [the linear layers that engines serve](models.md#lora-targets).",
        min_length=1,
    )


class Train(Section):
    start: Literal["fresh", "continue"] = key(
        "fresh", "Begin each round's training from the weights of round 0, or continue from the last round's."
    )
    data: Literal["all", "replay", "round"] = key(
        "all", "Train on the examples of all rounds, of this one with half as many earlier ones, or of this one alone."
    )
    objective: Literal["sft", "dpo"] = key("sft", "The generator's loss in a round. Other roles use SFT.")
    beta: float = key(0.1, "DPO's beta: higher keeps the model nearer to where it began.", gt=0)
    full: bool = key(False, "Fine-tune every weight instead of a LoRA adapter.")
    lora: Lora = key(Lora(), "The adapter.")
    learning_rate: float | None = key(
        None, "The peak learning rate. Default: 5e-4, or 1e-5 with `full`; a tenth of that for DPO.", gt=0
    )
    epochs: int | None = key(
        None, "Passes over the examples. Default: 1, or up to 3 to give a small set about 24 steps.", ge=1
    )
    max_length: int | None = key(
        None, "Examples of more tokens are dropped, not truncated. Default: `engine.context`.", ge=2
    )
    batch_size: int | None = free(
        None,
        "Examples in a step, over all workers. Default: half the square root of their number, from 4 to 128.",
        ge=1,
    )
    micro_batch_tokens: int | None = free(
        None,
        "Tokens in one forward pass; this sets memory use. Default: up to 16384, as the GPU allows, else 512.",
        ge=1,
    )
    workers: int | None = free(None, "Training workers, one GPU each. Default: one per GPU, or 1.", ge=1)
    min_workers: int | None = free(None, "Train on as few as this while GPUs are lacking. Default: `workers`.", ge=1)
    accelerator: str | None = free(None, "The workers' GPU type. Default: `engine.accelerator`.")
    fsdp: bool = free(False, "Shard the model's layers over the workers, for a model too large for one GPU.")
    checkpoint_seconds: float = free(300.0, "Seconds between checkpoints: the most that a lost worker costs.", ge=0)


class Ppo(Section):
    steps: int = free(100, "How many times to sample and then update. Raise it to go on with a finished run.", ge=1)
    tasks_per_step: int = key(256, "Tasks in a step, taken in turn. Each gets one answer, at temperature 1.", ge=1)
    batch_size: int = key(64, "Episodes in an update. A step makes one pass over its episodes.", ge=1)
    segment: Literal["line", "token"] = key("line", "The part of a reply that counts as one action.")
    learning_rate: float = free(1e-5, "The learning rate of the actor's adapter.", gt=0)
    critic_learning_rate: float = free(1e-4, "The learning rate of the critic's adapter and value head.", gt=0)
    clip: float = key(0.2, "How far a segment's probability ratio may stray from 1.", gt=0, lt=1)
    gamma: float = key(1.0, "The discount for each segment.", gt=0, le=1)
    gae_lambda: float = key(1.0, "The lambda of the advantage estimate; lower trusts the critic more.", ge=0, le=1)
    kl: float = key(0.0, "The weight of a KL penalty for leaving the policy that PPO began from.", ge=0)


class GroupRl(Section):
    steps: int | None = free(
        None, "Updates in a round. Default: enough for one pass over `tasks_per_round`, or over all tasks.", ge=1
    )
    tasks_per_step: int | None = key(
        None, "Groups in an update. Default: 32, or as few as 2 to give a round about 24 steps.", ge=1
    )
    samples: int | None = key(
        None, "Answers in a group. Default: 8, or with `method: grpo` any `sampling.samples` that the job sets.", ge=2
    )
    learning_rate: float | None = free(
        None, "It is constant. Default: 1e-4, or with `method: grpo` any `train.learning_rate` that the job sets.", gt=0
    )
    help: list[HelpSource] = key(
        ["guidance", "success", "reflection"],
        "Where [help](grpo.md#help-for-all-wrong-groups) looks for a right answer, in order. `[]` turns it off.",
    )
    ahead: int = key(1, "With GPUs of their own, engines sample this many steps ahead of the trainer.", ge=0, le=6)
