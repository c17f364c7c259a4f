"""The end of a warm start that has preference pairs: DPO, from the weights that its demonstrations have led to."""

from reasonray.config.training import Train
from reasonray.core.records import GENERATOR, Task
from reasonray.driver.chunks import StageInputs
from reasonray.driver.exploring import explore
from reasonray.driver.roles import RoleState
from reasonray.driver.run import Run
from reasonray.driver.selecting import select
from reasonray.driver.training import train, train_request
from reasonray.methods.warm_start import as_given, demonstrate
from reasonray.store.manifests import Stage
from reasonray.store.progress import past_training
from reasonray.training.requests import Dpo

_COMPARE = Stage(round=0, name="compare", kind="explore")
_SELECT = Stage(round=0, name="select-pairs", kind="select", role=GENERATOR)
_TRAIN = Stage(round=0, name="train-pairs", kind="train", role=GENERATOR)


def is_of_pairs(stage: Stage) -> bool:
    return any(stage.manifest == own.manifest for own in (_COMPARE, _SELECT, _TRAIN))


async def train_on_pairs(run: Run, state: RoleState, settings: Train) -> tuple[list[Stage], RoleState]:
    """Returns the sealed stages, and the generator's state after them."""
    pairs: list[Task] = list(run.prepared.tasks.pairs)
    sampling = run.job.sampling
    compared = await explore(run, _COMPARE, demonstrate, StageInputs(pairs, {}, sampling))
    inputs = StageInputs(pairs, {GENERATOR: state.policy}, sampling, over=[compared])
    selected = await select(run, _SELECT, as_given, inputs)
    if selected.tally.overlong:
        run.display.note(f"Dropped {selected.tally.overlong} pairs that are too long to train on.")
    if not selected.tally.examples:
        return [compared, selected], state

    follows_sft = bool(run.prepared.tasks.demonstrations)
    if follows_sft and settings.learning_rate:  # that is SFT's, and DPO's defaults are a tenth of SFT's too
        settings = settings.model_copy(update={"learning_rate": settings.learning_rate / 10})
    suffix = "-dpo" if follows_sft else ""
    request = train_request(run, _TRAIN, selected.files, state.policy, settings, Dpo(settings.beta), suffix)
    trained = await train(run, _TRAIN, request, state.steps, is_past=past_training(run.store, 0))
    run.store.delete(request.checkpoint)
    return [compared, selected, trained], state.after(trained)
