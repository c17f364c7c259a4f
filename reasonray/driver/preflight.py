"""Refuses a job that would fail only after its cluster has started, and names the setting to change."""

from contextlib import closing
from dataclasses import dataclass, replace

from reasonray.config.schema import Job
from reasonray.config.task_sources import longest_reply, task_sources
from reasonray.config.training import Train
from reasonray.core.errors import RunError, UserError, first_line
from reasonray.core.records import GENERATOR, Outcome, Task, Verdict
from reasonray.driver.prepare import Prepared
from reasonray.driver.quantization_checks import check_served
from reasonray.driver.resources import PoolPlan, Resources
from reasonray.envs.runtime.worker import EnvWorker, Move
from reasonray.envs.scoring import Attempt, Pending
from reasonray.models import memory
from reasonray.models.find import Model
from reasonray.models.memory import GIB, Shape
from reasonray.models.quantization import FOUR_BIT, stored_as
from reasonray.tasks.mixing import tasks_by_source
from reasonray.training.plan import default_micro_batch

# vLLM refuses every request beyond these.
MAX_STOP_STRINGS = 4
MAX_TEMPERATURE = 2.0

WITHOUT_BFLOAT16 = ("K80", "P4", "P100", "T4", "V100")
GPUS_PER_NODE = 8  # as is usual


@dataclass(frozen=True)
class MemoryEstimate:
    """Bytes on each GPU, or without GPUs in host memory."""

    engine: float  # at least, since its cache takes what is left
    trainer: float  # 0 if nothing is trained
    micro_batch_tokens: int
    host: float  # for each GPU


def checked_plan(prepared: Prepared, plan: Resources, host_bytes: float | None) -> Resources:
    """Refuse a plan that cannot work. In the plan that is returned, engines sleep only if there is memory for that.

    `host_bytes` is this machine's memory, if the job would run here.
    """
    job = prepared.job
    if plan.engine == "vllm":
        _check_requests(job)
        _check_bfloat16(job, plan)
    for role, model in prepared.models.items():
        if not model.endpoint:
            check_served(job, role, model, plan, prepared.shapes[model.weights])
            _check_heads(job, role, model)
    for role, shape in _shapes(prepared).items():
        pool = plan.pools[role]
        if not _is_smaller_in_engine(job, prepared.models[role], plan.engine):
            _check_engine_fits(prepared, role, shape, pool, pool.gpu_bytes if plan.gpus else host_bytes)

    trained = _largest_trained(prepared)
    available = plan.trainer.gpu_bytes if plan.gpus else host_bytes
    if trained is None or available is None:
        return plan
    _check_trainer_fits(prepared, trained, plan.trainer, available)
    fits_on_gpu = _min_trainer_bytes(job, job.train, trained, plan.trainer) + memory.SLEEPING_ENGINE_BYTES <= available
    needed_on_host = plan.gpus * memory.host_bytes(trained, job.train, sleeps=True)
    fits_on_host = host_bytes is None or needed_on_host <= host_bytes
    return replace(plan, sleeps=plan.sleeps and fits_on_gpu and fits_on_host)


def estimate_memory(prepared: Prepared, plan: Resources) -> MemoryEstimate | None:
    """None where no model is loaded, or Transformers can build none of them."""
    shapes = _shapes(prepared)
    if not shapes:
        return None
    train = prepared.job.train
    engine = max(
        memory.engine_bytes(shape, prepared.models[role].context, plan.pools[role].gpus)
        for role, shape in shapes.items()
    )
    largest = max(shapes.values(), key=lambda shape: shape.parameters)
    trained = _largest_trained(prepared)
    tokens = train.micro_batch_tokens or default_micro_batch(bool(plan.gpus))
    if trained is None:
        return MemoryEstimate(engine, 0, tokens, memory.host_bytes(largest, train, sleeps=False))
    workers = plan.trainer.max_replicas
    available = plan.trainer.gpu_bytes
    if available and not train.micro_batch_tokens:
        if plan.sleeps:
            available -= memory.SLEEPING_ENGINE_BYTES
        tokens = memory.largest_micro_batch(trained, train, workers, available)
    trainer = memory.trainer_bytes(trained, train, workers, bool(plan.gpus), tokens)
    return MemoryEstimate(engine, trainer, tokens, memory.host_bytes(largest, train, plan.sleeps))


def try_adapters(prepared: Prepared) -> None:
    """Put the job's LoRA adapter on each model that it trains, without their weights."""
    job = prepared.job
    if job.train.full and not job.has_series:
        return
    for weights in {prepared.models[role].weights for role in prepared.trained}:
        from reasonray.training.adapters import try_adapter

        try:
            try_adapter(weights, job.train)
        except UserError:
            raise
        except Exception as error:  # Transformers and PEFT raise many kinds
            raise UserError(
                f"train.lora.targets: no adapter can be put on '{weights.name}': {first_line(error)[:300]}"
            ) from None


def try_grading(prepared: Prepared) -> str:
    """Start each environment as a worker would, and have it answer one reply. Returns a line on each."""
    trials = []
    tried = []
    for first, *_ in tasks_by_source(task for tasks in prepared.tasks.by_key().values() for task in tasks).values():
        env = prepared.envs.plugin(first.source)
        if env not in tried:
            tried.append(env)
            trials.append((first.env, _try_one_reply(prepared, first)))
    if len(trials) == 1:
        return trials[0][1]
    return "\n".join(f"{name}: {trial}" for name, trial in trials)


def _try_one_reply(prepared: Prepared, first: Task) -> str:
    key = prepared.envs.key(first.source)
    task = first.as_read
    reply = task.solution or task.answer or "I do not know."
    limits = prepared.job.limits.model_copy(update={"retries": 0})
    try:
        with closing(EnvWorker(prepared.envs.plugin(task.source), limits)) as worker:
            (result,) = worker.play([Move("check", task, (reply,))])
            if isinstance(result, Pending) and not result.questions:
                tokens = prepared.models[GENERATOR].renderer.encode(reply)
                group = Move("check", task, attempts=(Attempt(task, (reply,), result.answer, completion_ids=tokens),))
                (result,) = group.verdicts(*worker.play([group]))
    except RunError as error:
        raise UserError(f"{key}: {error}") from None
    excerpt = reply if len(reply) <= 40 else f"{reply[:37]}..."
    trial = f"task '{first.id}' answered with {excerpt!r}"
    if not isinstance(result, Verdict):
        return f"{trial} goes on to another turn"
    if isinstance(result, Pending):
        return f"{trial} goes to the {result.questions[0].role}, which `pilot` tries"
    if result.outcome == Outcome.ERROR:
        raise UserError(f"{key}: grading {trial} ended in an error:\n{result.feedback}")
    parts = ", ".join(f"{name} {value:g}" for name, value in result.metrics.items())
    return f"{trial} is {result.outcome}, with reward {result.reward:g}" + (f" ({parts})" if parts else "")


def _shapes(prepared: Prepared) -> dict[str, Shape]:
    shapes = {role: prepared.shapes.get(model.weights) for role, model in prepared.models.items()}
    return {role: shape for role, shape in shapes.items() if shape}


def _largest_trained(prepared: Prepared) -> Shape | None:
    shapes = _shapes(prepared)
    trained = [shapes[role] for role in prepared.trained if role in shapes]
    return max(trained, key=lambda shape: shape.parameters, default=None)


def _check_requests(job: Job) -> None:
    for key, source in task_sources(job).items():
        if source.stop and len(set(source.stop)) > MAX_STOP_STRINGS:
            raise UserError(f"{key}.stop: vLLM takes at most {MAX_STOP_STRINGS} strings, not {len(source.stop)}")
    for key, sampling in (("sampling", job.sampling), ("evaluation", job.eval_sampling)):
        if len(set(sampling.stop)) > MAX_STOP_STRINGS:
            raise UserError(f"{key}.stop: vLLM takes at most {MAX_STOP_STRINGS} strings, not {len(sampling.stop)}")
        if sampling.temperature > MAX_TEMPERATURE:
            raise UserError(f"{key}.temperature: vLLM takes at most {MAX_TEMPERATURE:g}, not {sampling.temperature:g}")


def _check_bfloat16(job: Job, plan: Resources) -> None:
    for pool in plan.engines:
        if pool.accelerator in WITHOUT_BFLOAT16 and "dtype" not in job.engine.vllm_args:
            raise UserError(
                f"engine.accelerator: vLLM cannot compute in bfloat16 on a {pool.accelerator}; "
                "choose a newer GPU, or set engine.vllm_args.dtype=float16"
            )


def _pool_key(job: Job, role: str) -> str:
    """The job key that sets up the role's engines."""
    settings = job.role(role)
    return f"roles.{role}.engine" if settings.model or settings.engine else "engine"


def _tensor_parallel_sizes(model: Model, max_gpus: int) -> list[int]:
    """The numbers of GPUs over which vLLM can spread a model."""
    sizes = list(range(1, max_gpus + 1))
    heads = model.config.get("num_attention_heads") or model.config.get("n_head")
    if not isinstance(heads, int):
        return sizes
    key_heads = model.config.get("num_key_value_heads") or heads
    # With more GPUs than key heads, each head is copied to as many of them.
    return [size for size in sizes if heads % size == 0 and (key_heads % size == 0 or size % key_heads == 0)]


def _check_heads(job: Job, role: str, model: Model) -> None:
    # By the setting and not by the plan, since the job may be checked on a machine with no GPU.
    key = _pool_key(job, role)
    settings = job.engine if key == "engine" else job.role(role).engine
    if settings is None or settings.gpus <= 1 or job.gpus == 0:
        return
    gpus = int(settings.gpus)
    sizes = _tensor_parallel_sizes(model, max(gpus, GPUS_PER_NODE))
    if gpus not in sizes:
        raise UserError(
            f"{key}.gpus: the attention heads of '{model.weights.name}' cannot be divided among {gpus} GPUs; "
            f"choose from: {', '.join(map(str, sizes))}"
        )


def _is_smaller_in_engine(job: Job, model: Model, engine: str) -> bool:
    """Whether vLLM holds the weights in a quantization whose size the estimate does not know."""
    quantized = "quantization" in job.engine.vllm_args or stored_as(model.config) not in (None, FOUR_BIT)
    return engine == "vllm" and quantized


def _four_bit_shape(prepared: Prepared, role: str) -> Shape | None:
    """The role's model in 4 bits, if the job could ask for that."""
    from reasonray.models.shapes import find_shape

    job = prepared.job
    model = prepared.models[role]
    if job.quantization or job.train.full or job.train.fsdp or stored_as(model.config):
        return None
    shape = find_shape(replace(model.weights, quantization=FOUR_BIT), None)
    return shape if shape and not shape.has_experts else None


def _check_engine_fits(prepared: Prepared, role: str, shape: Shape, pool: PoolPlan, available: float | None) -> None:
    job = prepared.job
    model = prepared.models[role]
    needed = memory.engine_bytes(shape, model.context, pool.gpus)
    if available is None or needed <= available:
        return
    remedies = []
    contexts = [2**power for power in range(9, model.context.bit_length() + 1)]
    fitting = [context for context in contexts if memory.engine_bytes(shape, context, pool.gpus) <= available]
    if fitting and max(fitting) > longest_reply(job):
        remedies.append(f"engine.context={max(fitting)}")
    if pool.gpus:
        card_bytes = available / min(1, pool.gpus)
        for gpus in _tensor_parallel_sizes(model, GPUS_PER_NODE):
            if memory.engine_bytes(shape, model.context, gpus) <= card_bytes:
                remedies.append(f"{_pool_key(job, role)}.gpus={gpus}")
                break
    four_bit = _four_bit_shape(prepared, role)
    if four_bit and memory.engine_bytes(four_bit, model.context, pool.gpus) <= available:
        remedies.append(f"quantization={FOUR_BIT}")
    whose = "an engine" if role == GENERATOR else f"the {role}'s engine"
    raise _too_large(f"{whose} needs at least", needed, available, pool, remedies)


def _min_trainer_bytes(job: Job, train: Train, shape: Shape, pool: PoolPlan) -> float:
    """With the passes that the job sets, or else with passes of one reply: a default shrinks as it must."""
    one_reply = min(longest_reply(job), train.max_length or longest_reply(job))
    tokens = train.micro_batch_tokens or one_reply
    return memory.trainer_bytes(shape, train, pool.max_replicas, bool(pool.gpus), tokens)


def _check_trainer_fits(prepared: Prepared, shape: Shape, pool: PoolPlan, available: float) -> None:
    job = prepared.job
    train = job.train
    needed = _min_trainer_bytes(job, train, shape, pool)
    if needed <= available:
        return

    def fits(workers: int = pool.max_replicas, **changes: object) -> bool:
        changed = train.model_copy(update=changes)
        return _min_trainer_bytes(job, changed, shape, replace(pool, max_replicas=workers)) <= available

    remedies = []
    if train.micro_batch_tokens and fits(micro_batch_tokens=None):
        remedies.append("train.micro_batch_tokens=null")
    if train.full and fits(full=False):
        remedies.append("train.full=false")
    four_bit = [_four_bit_shape(prepared, role) for role in prepared.trained]
    if all(each and _min_trainer_bytes(job, train, each, pool) <= available for each in four_bit):
        remedies.append(f"quantization={FOUR_BIT}")
    can_shard = pool.gpus and not shape.quantized
    if can_shard and fits(fsdp=True):
        remedies.append("train.fsdp=true")
    elif can_shard:
        for workers in (2**power for power in range(1, 9)):
            if workers > pool.max_replicas and fits(workers, fsdp=True):
                remedies.append(f"train.fsdp=true gpus={workers}")
                break
    raise _too_large("a training worker needs about", needed, available, pool, remedies)


def _too_large(who_needs: str, needed: float, available: float, pool: PoolPlan, remedies: list[str]) -> UserError:
    if pool.gpus:
        where = f"one {pool.accelerator}" if pool.accelerator else "a GPU"
        if pool.gpus < 1:
            where = f"its share of {where}"
        remedies.append("engine.accelerator to a larger GPU")
    else:
        where = "this machine"
        remedies.append("gpus and engine.accelerator, for a cluster")
    return UserError(
        f"the job cannot fit: {who_needs} {needed / GIB:.1f} GiB, and {where} has {available / GIB:.1f}. "
        f"Set {'; or '.join(remedies)}; or choose a smaller model"
    )
