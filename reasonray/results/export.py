"""`export`: a run's weights or accepted data, in a folder that is used without reasonray."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from reasonray.config.locations import HUB_NAME
from reasonray.core.errors import UserError, first_line, suggest
from reasonray.core.records import GENERATOR, Message, Policy
from reasonray.driver.first_adapters import stored_rank
from reasonray.evaluation import verdict
from reasonray.evaluation.gains import measure
from reasonray.evaluation.summary import RoundSummary
from reasonray.models.find import Weights
from reasonray.models.quantization import stored_as
from reasonray.models.tool_calls import offered
from reasonray.results.chats import RoleChats
from reasonray.results.folder import RunFolder
from reasonray.results.query import Row, query
from reasonray.results.text import render
from reasonray.results.weights import check_weights
from reasonray.store import progress
from reasonray.store.manifests import round_name

CARD = "README.md"
DATA = "train.jsonl"
PROVENANCE = ("task_id", "episode_id", "rejected_episode_id", "round", "reward")  # more columns of exported data


def export(location: str, target: str, kind: str | None, number: int | None, role: str, dtype: str) -> str:
    """Returns a sentence that says what it wrote. Nothing appears in `target` until all of it is ready."""
    run = RunFolder(location)
    if run.job.generate:
        kind = kind or "chat"
    folder = Path(target).expanduser()
    if "://" in target or folder.is_file() or any(folder.glob("[!.]*")):
        raise UserError(f"{target}: export needs a new or empty folder on this machine")
    try:
        with _staged(folder) as staging:
            if kind in ("chat", "preference"):
                written = _export_data(run, staging, kind, number, role)
            else:
                written = _export_weights(run, staging, kind, number, role, dtype)
    except OSError as error:
        raise UserError(f"exporting to {target}: {first_line(error)}") from None
    return f"Wrote {written} to {target}; {CARD} there says how to load it."


@contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    """A place to write, whose files then move into `folder`. A failure leaves no folder that was not there before."""
    new_folders = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".") as staging:
            yield Path(staging)
            for file in Path(staging).iterdir():
                file.rename(folder / file.name)
    except BaseException:
        for path in new_folders:
            with suppress(OSError):
                path.rmdir()
        raise


def _export_weights(run: RunFolder, folder: Path, kind: str | None, number: int | None, role: str, dtype: str) -> str:
    """Write a role's adapter or merged model, with its tokenizer and its card. Returns what that is, in words."""
    result = run.round(number)
    if number is None and run.summary.helped is False:
        raise UserError(
            f"{run.store.uri}: {verdict.choice(run.summary)} Nothing was exported; "
            f"to take a round's weights all the same, add --round {run.summary.judged.round}"
        )
    policy = _trained_policy(run, result.round, role)
    if kind == "adapter" and policy.base:
        raise UserError(f"--as: the {role} has a base that the run trained, so export it with --as merged")
    for path in (policy.base, policy.adapter):
        if path:
            check_weights(run.store.fetch(path), path)

    chats = RoleChats(run, role)
    origin = chats.model.weights
    adapter = run.store.fetch(policy.adapter) if policy.adapter else None
    merged = kind == "merged" or bool(policy.base)
    if merged:
        from reasonray.results.merge import copy_processor, save_merged

        base = Weights(str(run.store.fetch(policy.base))) if policy.base else origin
        save_merged(base, adapter, list(chats.model.renderer.stop_ids), dtype, folder)
        copy_processor(origin, folder)
    else:
        shutil.copytree(str(adapter), folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    chats.save_tokenizer(folder)
    card = _model_card(run, result, role, chats, merged_dtype=dtype if merged else None)
    (folder / CARD).write_text(card + "\n", encoding="utf-8")

    form = "a merged model" if merged else "a PEFT adapter"
    caveat = ", although training did not help," if run.summary.helped is False else ""
    return f"the {role} of round {result.round} as {form}{caveat}"


def _trained_policy(run: RunFolder, number: int, role: str) -> Policy:
    trained = run.weights(number)
    if role not in trained:
        hint = f"--role: {suggest(role, trained)}" if trained else "--round takes another round"
        raise UserError(f"{run.store.uri} has no trained {role} in round {number}; {hint}")
    return trained[role]


def _model_card(run: RunFolder, result: RoundSummary, role: str, chats: RoleChats, merged_dtype: str | None) -> str:
    """`merged_dtype` is None for an adapter."""
    from reasonray.models.loading import auto_class, load_config

    adapter_path = run.weights(result.round)[role].adapter
    adapter = run.store.fetch(adapter_path) if adapter_path else None
    summary = run.summary
    origin = chats.model.weights
    renderer = chats.model.renderer
    tool_format = renderer.tool_format if chats.uses_tools else None
    has_added_tools = tool_format is not None and tool_format.is_added
    prompt = _trained_prompt(run, result.round, role, chats)
    gains = {}
    if result is not summary.start:
        gains = {name: measure(run.store, summary, name, until=result) for name in result.eval}
    return render(
        "model.md",
        run=run,
        result=result,
        role=role,
        merged_dtype=merged_dtype,
        origin=origin,
        on_hub=HUB_NAME.fullmatch(origin.name),
        choice=verdict.choice(summary) if summary.helped is not None else "",
        gains=gains,
        messages=renderer.for_export(prompt),
        tools=offered(prompt),
        tool_format=tool_format,
        stop_ids=list(renderer.stop_ids),
        stop_strings=[*run.job.eval_sampling.stop, *renderer.stop_strings],
        own_template=renderer.is_plain or has_added_tools or bool(run.job.chat_template_of(role)),
        rank=stored_rank(str(adapter)) if adapter else None,
        model_class=auto_class(load_config(origin)).__name__,
        stored_as=stored_as(chats.model.config),
    )


def _trained_prompt(run: RunFolder, last_round: int, role: str, chats: RoleChats) -> list[Message]:
    """A prompt for the card. That is published, so it shows only what was trained on, and nothing that is held out."""
    for number in range(last_round, -1, -1):
        rows = list(query(run, render("one_example.sql"), _episode_files(run, number), role=role))
        if rows:
            prompt, _ = chats.example(rows[0])
            return prompt
    return [Message(role="user", content="...")]


def _export_data(run: RunFolder, folder: Path, kind: str, number: int | None, role: str) -> str:
    """Write a role's accepted chats or preference pairs, with their card. Returns what that is, in words."""
    paired = kind == "preference"
    last_round = progress.last_round(run.store) if number is None else run.round(number).round  # even if unfinished
    roles = [row["role"] for row in query(run, "SELECT DISTINCT role FROM examples WHERE round > 0 ORDER BY 1")]
    if roles and role not in roles:
        raise UserError(f"--role: {run.store.uri} has no examples for the {role}; {suggest(role, roles)}")

    chats = RoleChats(run, role)
    count = 0
    if roles:
        with (folder / DATA).open("w", encoding="utf-8") as file:
            for row in _data_rows(run, chats, paired, last_round, role):
                file.write(json.dumps(row) + "\n")
                count += 1
    if not count:
        condition = " beside a worse first attempt" if paired else ""
        raise UserError(f"{run.store.uri} has no accepted answer of the {role}{condition} to export")

    from_pairs = not paired and role == GENERATOR and run.job.train.objective == "dpo"
    up_to = None if number is None else last_round
    facts = {"kind": kind, "role": role, "count": count, "number": up_to, "from_pairs": from_pairs}
    drops_reasoning = not chats.model.renderer.renders_reasoning()
    card = render("data.md", run=run, drops_reasoning=drops_reasoning, uses_tools=chats.uses_tools, **facts)
    (folder / CARD).write_text(card + "\n", encoding="utf-8")
    if paired:
        return f"{count:,} pairs"
    caveat = " (those that DPO paired)" if from_pairs else ""
    return f"{count:,} conversations{caveat}"


def _data_rows(run: RunFolder, chats: RoleChats, paired: bool, last_round: int, role: str) -> Iterator[Row]:
    """The lines of the data file. An example that several rounds accepted comes once."""
    sql = render("accepted.sql", paired=paired)
    template_args = {"chat_template_kwargs": run.job.chat_template_args} if run.job.chat_template_args else {}
    for_export = chats.model.renderer.for_export
    seen = set()
    for number in range(1, last_round + 1):
        for row in query(run, sql, _episode_files(run, number), role=role):
            if row["key"] in seen:
                continue
            seen.add(row["key"])
            prompt, replies = chats.example(row)
            asked = for_export(prompt)
            accepted = for_export(prompt + replies)[len(asked) :]
            chat: Row = {"messages": [*map(_untrained, asked), *accepted]}
            if paired:
                rejected = for_export(prompt + chats.replies(row["turns"]))[len(asked) :]
                chat = {"prompt": asked, "chosen": accepted, "rejected": rejected}
            if tools := offered(prompt):
                chat["tools"] = tools
            provenance = {column: row[column] for column in PROVENANCE if column in row}
            yield chat | provenance | template_args


def _untrained(message: Row) -> Row:
    """A prompt's message. A reply there, as in a worked example, has OpenAI's mark of one that is not to be learnt."""
    return message | {"weight": 0} if message["role"] == "assistant" else message


def _episode_files(run: RunFolder, number: int) -> list[str]:
    return run.files(f"episodes/{round_name(number)}")
