"""The pilot's checks. One that does not apply to the job, or that an earlier fault kept from running, is left out."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from reasonray.backends.gpus import UnusableGpu
from reasonray.core.errors import RunError, StorageError
from reasonray.core.records import Outcome
from reasonray.driver.observations import WorkerReport
from reasonray.driver.prepare import Prepared
from reasonray.driver.resources import GIB, PoolPlan
from reasonray.engines.server import NotServed
from reasonray.models.probe import QUANTIZED_NOISE
from reasonray.models.quantization import FOUR_BIT
from reasonray.pilot.measurements import Measurements
from reasonray.pilot.outlook import Outlook
from reasonray.store.files import Store
from reasonray.training.requests import AllReduceFailed, Diverged

ALL_REDUCE_SECONDS = 30
ABOVE_NOISE = 10  # a served adapter must change the log-probabilities by so many times their noise
TELLING_EPISODES = 60  # with no success among so many, the true share is under 5% with 95% confidence

# The faults that stop a run, by the check that they fail. Any other fails `run`.
FAULTS = {
    StorageError: "storage",
    UnusableGpu: "driver",
    AllReduceFailed: "all_reduce",
    Diverged: "loss",
    NotServed: "adapter",
}


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str


def check_storage(store: Store) -> Check:
    """Try the store in the pilot's own folder. A folder is deleted too, since object stores treat that apart."""
    content = b"reasonray"
    try:
        store.write("trial/file", content)
        if store.names("trial") != ["file"] or store.read("trial/file") != content:
            return Check("storage", False, "a file that was just written is not listed, or reads differently")
        store.delete("trial")
        if store.exists("trial/file"):
            return Check("storage", False, "a folder that was just deleted is still there")
    except (RunError, OSError) as error:
        return Check("storage", False, str(error))
    return Check("storage", True, "the output can be written, listed, read and deleted from")


def check_flight(whole: Prepared, measured: Measurements, outlook: Outlook | None) -> list[Check]:
    checks = [
        *_driver(measured),
        *_devices(whole, measured),
        *_all_reduce(measured),
        *_run(measured),
        *_loss(measured),
        *_adapter(measured),
        *_hand_over(measured),
        *_learning(whole, measured, outlook),
    ]
    if measured.failure is None:
        return checks
    name = next((name for kind, name in FAULTS.items() if isinstance(measured.failure, kind)), "run")
    others = [check for check in checks if check.name != name]
    return [*others, Check(name, False, str(measured.failure))]


def _reports(measured: Measurements) -> Iterator[tuple[PoolPlan, WorkerReport]]:
    """What each engine and each training worker reported, with the plan of its pool."""
    plan = measured.plan
    if not plan:
        return
    for pool in plan.engines:
        for report in measured.observed.engines.get(pool.name, ()):
            yield pool, report
    for report in measured.observed.trainers:
        yield plan.trainer, report


def _driver(measured: Measurements) -> Iterator[Check]:
    """A worker that cannot use its GPU raises, which fails this check."""
    drivers = {report.driver for pool, report in _reports(measured) if pool.gpus}
    if drivers:
        details = sorted(driver or "a GPU has no driver" for driver in drivers)
        yield Check("driver", all(drivers), "; ".join(details))


def _devices(whole: Prepared, measured: Measurements) -> Iterator[Check]:
    """Each worker must be on the device, and in the precision, that was planned for it."""
    as_planned: dict[str, bool] = {}  # by description, so that like workers are named once
    for pool, report in _reports(measured):
        if report.device == "endpoint":
            continue
        dtypes = _planned_dtypes(whole, pool, is_trainer=report in measured.observed.trainers)
        on_planned_device = (report.device == "cuda") == bool(pool.gpus)
        ok = on_planned_device and (not dtypes or report.dtype in dtypes)
        device = report.gpu.name if report.gpu else report.device
        description = f"{pool.name} on {device} in {report.dtype}"
        if not ok:
            planned_device = "cuda" if pool.gpus else "the CPU"
            description += f", not {planned_device} in {' or '.join(dtypes) or report.dtype}"
        as_planned[description] = ok
    if as_planned:
        yield Check("devices", all(as_planned.values()), "; ".join(as_planned))


def _planned_dtypes(whole: Prepared, pool: PoolPlan, is_trainer: bool) -> list[str]:
    """Empty where the job leaves it to vLLM, or its models differ."""
    in_4_bits = [bool(model.weights.quantization) for model in whole.models.values() if not model.endpoint]
    if any(in_4_bits):
        return [FOUR_BIT] if all(in_4_bits) else []
    if is_trainer and whole.job.train.full:
        return ["float32"]
    quantized = any("quantization_config" in model.config for model in whole.models.values())
    if not is_trainer and (quantized or whole.job.engine.vllm_args.keys() & {"dtype", "quantization"}):
        return []
    # On a CPU it depends on the model and on the worker's processor, which the driver does not know.
    return ["bfloat16"] if pool.gpus else ["float32", "bfloat16"]


def _all_reduce(measured: Measurements) -> Iterator[Check]:
    times = [report.all_reduce_seconds for report in measured.observed.trainers if report.all_reduce_seconds]
    if times:
        detail = f"{len(times)} training workers joined and all-reduced in {max(times):.1f} s"
        yield Check("all_reduce", max(times) <= ALL_REDUCE_SECONDS, f"{detail}; the limit is {ALL_REDUCE_SECONDS} s")


def _run(measured: Measurements) -> Iterator[Check]:
    if measured.finished_run:
        names = dict.fromkeys(played.stage.name for played in measured.stages)
        errors = [played.stage.tally.error for played in measured.stages if played.stage.tally.error]
        detail = f"an episode ended in an error: {errors[0]}" if errors else f"these stages ran: {', '.join(names)}"
        yield Check("run", not errors, detail)


def _loss(measured: Measurements) -> Iterator[Check]:
    if stress := measured.stress:
        losses = stress.result.losses
        detail = f"steps on examples of {stress.length} tokens gave {', '.join(f'{loss:.3g}' for loss in losses)}"
        yield Check("loss", all(map(math.isfinite, losses)), detail)


def _adapter(measured: Measurements) -> Iterator[Check]:
    """An engine that disagrees with the trainer raises. This asks more: that the agreement cannot be chance."""
    agreements = [report.agreement for _, report in _reports(measured) if report.agreement]
    if agreements and measured.stress and measured.stress.result.policy.adapter:
        worst = min(agreements, key=lambda agreement: agreement.served - ABOVE_NOISE * agreement.noise)
        quantized = worst.allowed_noise == QUANTIZED_NOISE  # its base differs by design, so that is no noise
        clear = quantized or worst.served > ABOVE_NOISE * worst.noise
        detail = str(worst) if clear else f"{worst}; that is not {ABOVE_NOISE} times the noise"
        yield Check("adapter", clear, detail)


def _hand_over(measured: Measurements) -> Iterator[Check]:
    """Where engines and trainer take turns on the GPUs, each must find them free."""
    observed = measured.observed
    if not (observed.hand_overs and measured.stress):
        return
    problems = list(dict.fromkeys(observed.failed_sleeps))
    gpus = [(pool, report.gpu) for pool, report in _reports(measured) if report.gpu]
    for pool, gpu in gpus:
        if not gpu.is_free:
            problems.append(
                f"{pool.name} found {gpu.used / GIB:.1f} of its GPU's {gpu.total / GIB:.0f} GiB still in use"
            )
    detail = "engines and trainer changed places, but no driver reports the GPUs' memory"
    if gpus:
        detail = f"engines and trainer each found at most {max(gpu.used for _, gpu in gpus) / GIB:.1f} GiB in use"
    yield Check("hand_over", not problems, "; ".join(problems) or detail)


def _learning(whole: Prepared, measured: Measurements, outlook: Outlook | None) -> Iterator[Check]:
    if not (outlook and measured.finished_run and whole.job.rounds):
        return
    episodes = outlook.attempts.episodes
    right = outlook.attempts.count(Outcome.CORRECT)
    attempts = f"{right} of {episodes} first attempts were right"
    if not outlook.has_accuracy:
        attempts = f"{episodes} first attempts had a mean reward of {outlook.attempts.mean_reward:.3f}"
    detail = f"{attempts}, and the round kept {outlook.examples} examples"
    if outlook.examples:
        yield Check("learning", True, detail)
    elif episodes >= TELLING_EPISODES and not whole.job.warm_start:
        yield Check("learning", False, f"{detail}, so there is nothing to learn from")
