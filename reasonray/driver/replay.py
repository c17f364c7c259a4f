"""`train.data`: which rounds' examples a training stage reads."""

import math
import random
from collections.abc import Sequence

from reasonray.config.training import Train
from reasonray.store.manifests import Stage

REPLAY_SHARE = 0.5  # earlier examples that are replayed, for each new one


def earlier_examples(settings: Train, earlier: float, new: float) -> float:
    """How many of the earlier rounds' examples are trained on beside the new ones."""
    return {"all": earlier, "replay": min(earlier, REPLAY_SHARE * new), "round": 0}[settings.data]


def example_files(settings: Train, selections: Sequence[Stage], seed: int) -> list[str]:
    """`selections` are a role's select stages, with this round's last. Earlier examples are drawn by the file."""
    *earlier, latest = selections
    files = [file for stage in earlier if stage.tally.examples for file in stage.files]
    available = sum(stage.tally.examples for stage in earlier)
    wanted = earlier_examples(settings, available, latest.tally.examples)
    if wanted < available:
        files = random.Random(seed).sample(files, math.ceil(len(files) * wanted / available))
    return [*files, *latest.files]
