"""Refuses a job that would fail only after its cluster has started, and names the setting to change."""

from contextlib import closing
from dataclasses import dataclass, replace

from reasonray.config.schema import Job, Train
from reasonray.core.errors import RunError, UserError, first_line
from reasonray.core.records import GENERATOR, Outcome, Verdict
from reasonray.driver.prepare import Prepared
from reasonray.driver.resources import PoolPlan, Resources
from reasonray.envs.runtime.worker import EnvWorker, Move
from reasonray.models import memory
from reasonray.models.find import Model
from reasonray.models.memory import GIB, Shape
from reasonray.training.plan import default_micro_batch

# vLLM refuses every request beyond these.
MOST_STOP_STRINGS = 4
HIGHEST_TEMPERATURE = 2.0

WITHOUT_BFLOAT16 = ("K80", "P4", "P100", "T4", "V100")


@dataclass(frozen=True)
class MemoryEstimate:
    """Bytes on each GPU, or without GPUs in host memory."""

    engine: float  # the least: a cache takes what is left
    trainer: float  # 0 if nothing is trained
    micro_batch_tokens: int
    host: float  # for each GPU


def checked_plan(prepared: Prepared, plan: Resources, host_bytes: float | None) -> Resources:
    """`host_bytes` is this machine's memory, if the job would run here."""
    if plan.engine == "vllm":
        _check_requests(prepared.job)
        _check_bfloat16(prepared.job, plan)
    for role, model in prepared.models.items():
        if not model.endpoint:
            _check_heads(prepared.job, role, model, plan.pools[role])
    for role, shape in _shapes(prepared).items():
        room = plan.memory_of(plan.pools[role]) if plan.gpus else host_bytes
        _check_engine_fits(prepared, role, shape, plan.pools[role], room)

    trained = _largest_trained(prepared)
    room = plan.memory_of(plan.trainer) if plan.gpus else host_bytes
    if trained is None or room is None:
        return plan
    _check_trainer_fits(prepared.job, trained, plan, room)
    least = _least_trainer_bytes(prepared.job, prepared.job.train, trained, plan.trainer)
    on_host = plan.gpus * memory.host_bytes(trained, prepared.job.train, sleeps=True)
    has_room = least + memory.SLEEPING_ENGINE_BYTES <= room and (host_bytes is None or on_host <= host_bytes)
    return replace(plan, sleeps=plan.sleeps and has_room)


def estimate_memory(prepared: Prepared, plan: Resources) -> MemoryEstimate | None:
    """None where no model is loaded, or no model's config uses the usual names."""
    shapes, train = _shapes(prepared), prepared.job.train
    if not shapes:
        return None
    engine = max(
        memory.engine_bytes(shape, prepared.models[role].context, plan.pools[role].gpus)
        for role, shape in shapes.items()
    )
    largest = max(shapes.values(), key=lambda shape: shape.parameters)
    trained = _largest_trained(prepared)
    tokens = train.micro_batch_tokens or default_micro_batch(bool(plan.gpus))
    if trained is None:
        return MemoryEstimate(engine, 0, tokens, memory.host_bytes(largest, train, sleeps=False))
    if (room := plan.memory_of(plan.trainer)) and not train.micro_batch_tokens:
        if plan.sleeps:
            room -= memory.SLEEPING_ENGINE_BYTES
        tokens = memory.largest_micro_batch(trained, train, plan.trainer.most, room)
    trainer = memory.trainer_bytes(trained, train, plan.trainer.most, bool(plan.gpus), tokens)
    return MemoryEstimate(engine, trainer, tokens, memory.host_bytes(largest, train, plan.sleeps))


def try_adapters(prepared: Prepared) -> None:
    """Put the job's LoRA adapter on each model that it trains, without their weights."""
    job = prepared.job
    if job.train.full and not job.ppo:
        return
    for weights in {prepared.models[role].weights for role in prepared.trained}:
        from reasonray.training.adapters import try_adapter

        try:
            try_adapter(weights, job.train)
        except Exception as error:  # Transformers and PEFT raise many kinds
            raise UserError(
                f"train.lora.targets: no adapter can be put on '{weights.name}': {first_line(error)[:300]}"
            ) from None


def try_grading(prepared: Prepared) -> str:
    """Start the environment as a worker would, and have it answer one reply. Returns what came of that, in words."""
    task = next(iter(prepared.tasks.by_key().values()))[0]
    reply = task.solution or task.answer or "I do not know."
    try:
        with closing(EnvWorker(prepared.job.env, prepared.job.limits.model_copy(update={"retries": 0}))) as worker:
            (result,) = worker.play([Move("check", task, (reply,))])
    except RunError as error:
        raise UserError(f"env: {error}") from None
    said = f"task '{task.id}' answered with {reply if len(reply) <= 40 else reply[:37] + '...'!r}"
    if not isinstance(result, Verdict):
        return f"{said} goes on to another turn"
    if result.outcome == Outcome.ERROR:
        raise UserError(f"env: grading {said} ended in an error:\n{result.feedback}")
    return f"{said} is {result.outcome}, with reward {result.reward:g}"


def _shapes(prepared: Prepared) -> dict[str, Shape]:
    shapes = {role: Shape.of(model.config) for role, model in prepared.models.items()}
    return {role: shape for role, shape in shapes.items() if shape}


def _largest_trained(prepared: Prepared) -> Shape | None:
    shapes = _shapes(prepared)
    trained = [shapes[role] for role in prepared.trained if role in shapes]
    return max(trained, key=lambda shape: shape.parameters, default=None)


def _check_requests(job: Job) -> None:
    for key, sampling in (("sampling", job.sampling), ("evaluation", job.eval_sampling)):
        if len(set(sampling.stop)) > MOST_STOP_STRINGS:
            raise UserError(f"{key}.stop: vLLM takes at most {MOST_STOP_STRINGS} strings, not {len(sampling.stop)}")
        if sampling.temperature > HIGHEST_TEMPERATURE:
            raise UserError(
                f"{key}.temperature: vLLM takes at most {HIGHEST_TEMPERATURE:g}, not {sampling.temperature:g}"
            )


def _check_bfloat16(job: Job, plan: Resources) -> None:
    for need in plan.engines:
        if need.accelerator in WITHOUT_BFLOAT16 and "dtype" not in job.engine.vllm_args:
            raise UserError(
                f"engine.accelerator: vLLM cannot compute in bfloat16 on a {need.accelerator}; "
                "choose a newer GPU, or set engine.vllm_args.dtype=float16"
            )


def _pool_key(job: Job, role: str) -> str:
    return f"roles.{role}.engine" if job.role(role).model or job.role(role).engine else "engine"


def _splits(model: Model, most: int) -> list[int]:
    """The numbers of GPUs over which vLLM can spread a model."""
    heads = model.config.get("num_attention_heads") or model.config.get("n_head")
    if not isinstance(heads, int):
        return list(range(1, most + 1))
    key_heads = model.config.get("num_key_value_heads") or heads
    # With more GPUs than key heads, each head is copied to as many of them.
    return [n for n in range(1, most + 1) if heads % n == 0 and (key_heads % n == 0 or n % key_heads == 0)]


def _check_heads(job: Job, role: str, model: Model, need: PoolPlan) -> None:
    key = _pool_key(job, role)
    settings = job.engine if key == "engine" else job.role(role).engine
    # By the setting, since the job may be checked on a machine with no GPU.
    gpus = int(settings.gpus) if settings and job.gpus != 0 else 1
    if gpus > 1 and gpus not in (splits := _splits(model, max(gpus, 8))):
        raise UserError(
            f"{key}.gpus: the attention heads of '{model.weights.name}' cannot be divided among {gpus} GPUs; "
            f"choose from: {', '.join(map(str, splits))}"
        )


def _check_engine_fits(prepared: Prepared, role: str, shape: Shape, need: PoolPlan, room: float | None) -> None:
    job, model = prepared.job, prepared.models[role]
    needed = memory.engine_bytes(shape, model.context, need.gpus)
    quantized = "quantization" in job.engine.vllm_args or "quantization_config" in model.config
    if room is None or needed <= room or quantized:
        return
    key = _pool_key(job, role)
    remedies = []
    contexts = (2**power for power in range(model.context.bit_length(), 8, -1))
    fitting = (n for n in contexts if memory.engine_bytes(shape, n, need.gpus) <= room)
    if (context := next(fitting, 0)) > job.sampling.max_tokens:
        remedies.append(f"engine.context={context}")
    if need.gpus:
        card = room / min(1, need.gpus)
        fitting = (n for n in _splits(model, 8) if memory.engine_bytes(shape, model.context, n) <= card)
        remedies += [f"{key}.gpus={gpus}" for gpus in fitting][:1]
    whose = "an engine" if role == GENERATOR else f"the {role}'s engine"
    raise _too_large(f"{whose} needs at least", needed, room, need, remedies)


def _least_trainer_bytes(job: Job, train: Train, shape: Shape, need: PoolPlan) -> float:
    """With the passes that the job sets, or else with passes of one reply: a default shrinks as it must."""
    tokens = train.micro_batch_tokens or min(job.sampling.max_tokens, train.max_length or job.sampling.max_tokens)
    return memory.trainer_bytes(shape, train, need.most, bool(need.gpus), tokens)


def _check_trainer_fits(job: Job, shape: Shape, plan: Resources, room: float) -> None:
    need, train = plan.trainer, job.train
    needed = _least_trainer_bytes(job, train, shape, need)
    if needed <= room:
        return

    def fits(workers: int = need.most, **changes: object) -> bool:
        return _least_trainer_bytes(job, train.model_copy(update=changes), shape, replace(need, most=workers)) <= room

    remedies = []
    if train.micro_batch_tokens and fits(micro_batch_tokens=None):
        remedies.append("train.micro_batch_tokens=null")
    if train.full and fits(full=False):
        remedies.append("train.full=false")
    counts = [need.most, *(2**power for power in range(1, 9) if 2**power > need.most)] if need.gpus else []
    for workers in [workers for workers in counts if fits(workers, fsdp=True)][:1]:
        remedies.append("train.fsdp=true" if workers == need.most else f"train.fsdp=true gpus={workers}")
    raise _too_large("a training worker needs about", needed, room, need, remedies)


def _too_large(who_needs: str, needed: float, room: float, need: PoolPlan, remedies: list[str]) -> UserError:
    if need.gpus:
        where = f"{'its share of ' * (need.gpus < 1)}{'one ' + need.accelerator if need.accelerator else 'a GPU'}"
        remedies.append("engine.accelerator to a larger GPU")
    else:
        where = "this machine"
        remedies.append("gpus and engine.accelerator, for a cluster")
    return UserError(
        f"the job cannot fit: {who_needs} {needed / GIB:.1f} GiB, and {where} has {room / GIB:.1f}. "
        f"Set {'; or '.join(remedies)}; or choose a smaller model"
    )
