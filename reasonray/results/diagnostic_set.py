"""`diagnose --build`: a run's own answers, and errors planted in the right ones, in MR-GSM8K's format."""

import json
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

from reasonray.core.errors import UserError
from reasonray.core.records import Episode, Outcome, derive_seed, digest
from reasonray.envs.diagnosis import LABEL, REASON, STEP, STEPS, planting, verifier
from reasonray.envs.diagnosis.verifier import Diagnosis
from reasonray.methods.retry.reflection import transcript
from reasonray.results.folder import RunFolder
from reasonray.store.tables import read_stage

TEST_EVERY = 5  # one problem in so many is held out
PER_PROBLEM = 8  # answers, at most, so that memory goes by the number of problems


def write_set(run: str, folder: Path) -> str:
    files = {name: folder / f"{name}.json" for name in ("train", "test")}
    for file in files.values():
        if file.exists():
            raise UserError(f"--build: {file} exists already")
    sets: dict[str, list[dict[str, Any]]] = {name: [] for name in files}
    for question, answers in _answers(RunFolder(run)).items():
        held_out = derive_seed("".join(question.casefold().split())) % TEST_EVERY == 0
        sets["test" if held_out else "train"] += [row for episode in answers for row in _rows(question, episode)]
    if not any(sets.values()):
        raise UserError(f"{run} has no finished first attempts at its training tasks")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, rows in sets.items():
            files[name].write_text(json.dumps(rows, indent=1))
    except OSError as error:
        raise UserError(f"--build: {folder}: {error.strerror}") from None
    return "\n".join(f"{files[name]}: {len(rows)} solutions, with synthetic labels" for name, rows in sets.items())


def _answers(run: RunFolder) -> dict[str, list[Episode]]:
    """By question. Never those to eval or validation tasks: a verifier trained on them could not be used on them."""
    run.round()  # refuses a run that has finished none
    stages = [stage for stage in run.stages if stage.kind == "explore" and not (stage.evaluates or stage.series)]
    found: dict[str, dict[str, Episode]] = {}
    for episode in (episode for stage in stages for episode in read_stage(run.store, stage)):
        if episode.played and not episode.parent_id and episode.outcome in (Outcome.CORRECT, Outcome.WRONG):
            distinct = found.setdefault(episode.turns[0].messages[-1]["content"], {})
            if len(distinct) < PER_PROBLEM and episode.text.strip():
                distinct.setdefault(episode.text, episode)
    return {question: list(distinct.values()) for question, distinct in found.items()}


def _rows(question: str, episode: Episode) -> Iterator[dict[str, Any]]:
    def row(kind: str, shown: list[str], found: Diagnosis) -> dict[str, Any]:
        label = {
            LABEL: "correct" if found.correct else "wrong",
            STEP: found.step or "N/A",
            REASON: found.reason or "N/A",
        }
        head = {"uuid": digest(episode.episode_id, kind), "question": question, "question_type": kind}
        return head | {STEPS: verifier.numbered(shown)} | label

    steps = verifier.split_steps(transcript(episode))
    if episode.outcome == Outcome.WRONG:  # the environment does not say at which step
        yield row("sampled", steps, Diagnosis(False, reason="The final answer is wrong."))
    elif sound := planting.sound(steps):
        yield row("sampled", steps, sound)
        if wrong := planting.plant(question, steps, Random(episode.episode_id)):
            yield row("planted", *wrong)
