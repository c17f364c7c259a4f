"""`export`: a run's weights or accepted data, in a folder that is used without reasonray."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from reasonray.config.locations import HUB_NAME
from reasonray.core.errors import UserError, first_line, suggest
from reasonray.core.records import GENERATOR, Message
from reasonray.driver.first_adapters import stored_rank
from reasonray.evaluation import verdict
from reasonray.evaluation.gains import measure
from reasonray.models.find import Weights
from reasonray.models.quantization import stored_as
from reasonray.results.chats import RoleChats
from reasonray.results.folder import RunFolder
from reasonray.results.query import Row, query
from reasonray.results.text import render
from reasonray.results.weights import check_weights
from reasonray.store.manifests import round_name

CARD = "README.md"
DATA = "train.jsonl"
PROVENANCE = ("task_id", "episode_id", "rejected_episode_id", "round", "reward")  # more columns of exported data


def export(location: str, target: str, kind: str | None, number: int | None, role: str, dtype: str) -> str:
    """Returns what it wrote. Nothing appears in `target` until all of it is ready."""
    run, folder = RunFolder(location), Path(target).expanduser()
    if "://" in target or folder.is_file() or any(folder.glob("[!.]*")):
        raise UserError(f"{target}: export needs a new or empty folder on this machine")
    try:
        with _staged(folder) as staging:
            if kind in ("chat", "preference"):
                what = _data(run, staging, kind, number, role)
            else:
                what = _weights(run, staging, kind, number, role, dtype)
    except OSError as error:
        raise UserError(f"exporting to {target}: {first_line(error)}") from None
    return f"Wrote {what} to {target}; {CARD} there says how to load it."


@contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    """A place to write, whose files then move into `folder`. A failure leaves no folder that was not there before."""
    new = [each for each in (folder, *folder.parents) if not each.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".") as staging:
            yield Path(staging)
            for file in Path(staging).iterdir():
                file.rename(folder / file.name)
    except BaseException:
        for each in new:
            with suppress(OSError):
                each.rmdir()
        raise


def _weights(run: RunFolder, folder: Path, kind: str | None, number: int | None, role: str, dtype: str) -> str:
    from reasonray.models.loading import auto_class, load_config

    result, summary = run.round(number), run.summary
    if number is None and summary.helped is False:
        raise UserError(
            f"{run.store.uri}: {verdict.choice(summary)} Nothing was exported; "
            f"to take a round's weights all the same, add --round {summary.judged.round}"
        )
    trained = run.weights(result.round)
    if not (policy := trained.get(role)):
        hint = f"--role: {suggest(role, trained)}" if trained else "--round takes another round"
        raise UserError(f"{run.store.uri} has no trained {role} in round {result.round}; {hint}")
    if kind == "adapter" and policy.base:
        raise UserError(f"--as: the {role} has a base that the run trained, so export it with --as merged")
    for path in filter(None, (policy.base, policy.adapter)):
        check_weights(run.store.fetch(path), path)
    chats = RoleChats(run, role)
    origin = chats.model.weights
    adapter, stop_ids = run.store.fetch(policy.adapter) if policy.adapter else None, list(chats.model.renderer.stop_ids)
    if merged := kind == "merged" or bool(policy.base):
        from reasonray.results.merge import copy_processor, save_merged

        save_merged(
            Weights(str(run.store.fetch(policy.base))) if policy.base else origin, adapter, stop_ids, dtype, folder
        )
        copy_processor(origin, folder)
    else:
        shutil.copytree(str(adapter), folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    renderer = chats.model.renderer
    renderer.save_tokenizer(folder)
    card = render(
        "model.md",
        run=run,
        result=result,
        role=role,
        merged=merged and dtype,
        origin=origin,
        on_hub=HUB_NAME.fullmatch(origin.name),
        choice=verdict.choice(summary) if summary.helped is not None else "",
        gains=[]
        if result is summary.start
        else [measure(run.store, summary, name, until=result) for name in result.eval],
        messages=renderer.for_export(_trained_prompt(run, result.round, role, chats)),
        stop_strings=[*run.job.eval_sampling.stop, *renderer.stop_strings],
        own_template=renderer.is_plain or bool(run.job.chat_template_of(role)),
        stop_ids=stop_ids,
        rank=stored_rank(str(adapter)) if adapter else None,
        model_class=auto_class(load_config(origin)).__name__,
        stored_as=stored_as(chats.model.config),
    )
    (folder / CARD).write_text(card + "\n", encoding="utf-8")
    doubt = ", although training did not help," if summary.helped is False else ""
    return f"the {role} of round {result.round} as {'a merged model' if merged else 'a PEFT adapter'}{doubt}"


def _trained_prompt(run: RunFolder, last: int, role: str, chats: RoleChats) -> list[Message]:
    """A card is published, so it shows only what its weights were trained on, and nothing that is held out."""
    for number in range(last, -1, -1):
        for row in query(run, render("asked.sql"), _files(run, number), role=role):
            return chats.example(row)[0]
    return [Message(role="user", content="...")]


def _data(run: RunFolder, folder: Path, kind: str, number: int | None, role: str) -> str:
    last = len(run.summary.rounds) if number is None else run.round(number).round  # an unfinished round counts
    roles = [row["role"] for row in query(run, "SELECT DISTINCT role FROM examples WHERE round > 0 ORDER BY 1")]
    if roles and role not in roles:
        raise UserError(f"--role: {run.store.uri} has no examples for the {role}; {suggest(role, roles)}")
    chats = RoleChats(run, role)
    count = 0
    with (folder / DATA).open("w", encoding="utf-8") as file:
        for row in _rows(run, chats, kind == "preference", last, role) if roles else ():
            file.write(json.dumps(row) + "\n")
            count += 1
    if not count:
        paired = " beside a worse first attempt" * (kind == "preference")
        raise UserError(f"{run.store.uri} has no accepted answer of the {role}{paired} to export")
    from_pairs = kind == "chat" and role == GENERATOR and run.job.train.objective == "dpo"
    facts = {"kind": kind, "role": role, "count": count, "number": number, "from_pairs": from_pairs}
    card = render("data.md", run=run, drops_reasoning=not chats.model.renderer.renders_reasoning(), **facts)
    (folder / CARD).write_text(card + "\n", encoding="utf-8")
    return f"{count:,} {'conversations' if kind == 'chat' else 'pairs'}" + " (those that DPO paired)" * from_pairs


def _rows(run: RunFolder, chats: RoleChats, paired: bool, last: int, role: str) -> Iterator[Row]:
    sql = render("accepted.sql", paired=paired)
    template_args = {"chat_template_kwargs": run.job.chat_template_args} if run.job.chat_template_args else {}
    seen = set()
    for number in range(1, last + 1):
        for row in query(run, sql, _files(run, number), role=role):
            if row["key"] in seen:
                continue
            seen.add(row["key"])
            prompt, replies = chats.example(row)
            if paired:
                sides = {"prompt": prompt, "chosen": replies, "rejected": chats.replies(row["turns"])}
            else:
                sides = {"messages": prompt + replies}
            chat = {name: chats.model.renderer.for_export(messages) for name, messages in sides.items()}
            yield chat | {column: row[column] for column in PROVENANCE if column in row} | template_args


def _files(run: RunFolder, number: int) -> list[str]:
    return run.files(f"episodes/{round_name(number)}")
