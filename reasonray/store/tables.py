"""Episodes and examples as Parquet. Every file has the same explicit schema, even an empty one."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, cast

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from reasonray.core.records import Episode, Example, Message, Outcome, PreferencePair, SegmentedExample, Turn
from reasonray.core.tally import Tally
from reasonray.store.files import Store
from reasonray.store.manifests import FORMAT, Stage

Row = dict[str, Any]

_IDS = pa.list_(pa.int32())
_MASK = pa.list_(pa.bool_())
_FUNCTION = pa.struct({"name": pa.string(), "arguments": pa.string()})
_TOOL_CALL = pa.struct({"id": pa.string(), "type": pa.string(), "function": _FUNCTION})
_MESSAGE = pa.struct(
    {
        "role": pa.string(),
        "content": pa.string(),
        "reasoning_content": pa.string(),
        "tool_calls": pa.list_(_TOOL_CALL),
        "tool_call_id": pa.string(),
        "name": pa.string(),
    }
)
_TURN = pa.struct(
    {
        "policy": pa.string(),
        "messages": pa.list_(_MESSAGE),
        "prompt_ids": _IDS,
        "completion_ids": _IDS,
        "given": pa.int32(),
        "logprobs": pa.list_(pa.float32()),
        "text": pa.string(),
        "finish": pa.string(),
        "reply": _MESSAGE,
        "worked_examples": pa.list_(_MESSAGE),
        "hinted": pa.bool_(),
        "rewound": pa.int32(),
    }
)
EPISODES = pa.schema(
    {
        "episode_id": pa.string(),
        "task_id": pa.string(),
        "round": pa.int32(),
        "stage": pa.string(),
        "role": pa.string(),
        "sample": pa.int32(),
        "parent_id": pa.string(),
        "reward": pa.float64(),
        "outcome": pa.string(),
        "feedback": pa.string(),
        "right_when_cut": pa.bool_(),
        "prompt_tokens": pa.int32(),
        "completion_tokens": pa.int32(),
        "turns": pa.list_(_TURN),
        "answer": pa.string(),
        "label": pa.string(),
        "notes": pa.int32(),
        "rewards": pa.list_(pa.float64()),
        "source": pa.string(),
        "env": pa.string(),
        "metrics": pa.map_(pa.string(), pa.float64()),
    },
    metadata={"reasonray.format": str(FORMAT)},
)

_EXAMPLE_COLUMNS = {
    "example_id": pa.string(),
    "episode_id": pa.string(),
    "task_id": pa.string(),
    "round": pa.int32(),
    "role": pa.string(),
    "reward": pa.float64(),
    "input_ids": _IDS,
    "loss_mask": _MASK,
    "prefix_length": pa.int32(),
}
# Each subclass of `Example` has columns of its own, which are null in the rows of any other.
_SUBCLASS_COLUMNS: dict[type[Example], dict[str, pa.DataType]] = {
    PreferencePair: {"rejected_episode_id": pa.string(), "rejected_ids": _IDS, "rejected_mask": _MASK},
    SegmentedExample: {"segments": _IDS, "rewards": pa.list_(pa.float64())},
}
# What no objective reads. Every training node holds a copy of its examples, so the trainer is not sent these.
_PROVENANCE_COLUMNS = {
    "source": pa.string(),
    "messages": pa.list_(_MESSAGE),
    "sampled_mask": _MASK,
    "policy": pa.string(),
}
# What only group RL reads. The trainer is sent these from a file whose examples have advantages.
_WEIGHT_COLUMNS = {"logprobs": pa.list_(pa.float32()), "advantage": pa.float64()}
_TRAINING_COLUMNS = _EXAMPLE_COLUMNS | _SUBCLASS_COLUMNS[PreferencePair] | _SUBCLASS_COLUMNS[SegmentedExample]
EXAMPLES = pa.schema(
    _TRAINING_COLUMNS | _PROVENANCE_COLUMNS | _WEIGHT_COLUMNS, metadata={"reasonray.format": str(FORMAT)}
)

_TALLY = b"reasonray.tally"  # the key of a chunk's counts in its footer


def write_episodes(store: Store, name: str, episodes: Sequence[Episode], tally: Tally) -> None:
    rows = [vars(episode) | {"turns": [_turn_row(turn) for turn in episode.turns]} for episode in episodes]
    _write(store, name, pa.Table.from_pylist(rows, EPISODES), tally)


def write_examples(store: Store, name: str, examples: Sequence[Example], tally: Tally) -> None:
    rows = [vars(example) | {"messages": _message_rows(example.messages)} for example in examples]
    _write(store, name, pa.Table.from_pylist(rows, EXAMPLES), tally)


def read_table(store: Store, name: str) -> pa.Table:
    return _read(store, name)[0]


def read_episodes(store: Store, name: str, task_id: str | None = None) -> list[Episode]:
    """All of a file's, or those of one task."""
    table = read_table(store, name)
    if task_id is not None:
        table = table.filter(pc.field("task_id") == task_id)
    episodes = []
    for row in table.to_pylist():
        turns = [_turn_from_row(turn) for turn in row["turns"]]
        metrics = dict(row.get("metrics") or ())
        episodes.append(Episode(**row | {"outcome": Outcome(row["outcome"]), "turns": turns, "metrics": metrics}))
    return episodes


def read_stage(store: Store, stage: Stage) -> Iterator[Episode]:
    """The episodes of a sealed explore stage."""
    for file in stage.files:
        yield from read_episodes(store, file)


def read_examples(store: Store, names: Sequence[str]) -> pa.Table:
    """The columns that training needs. Those that are newer than a file are null."""
    tables = [pa.schema(_TRAINING_COLUMNS).empty_table()]
    for name in names:
        table = read_table(store, name)
        is_weighted = "advantage" in table.column_names and table["advantage"].null_count < len(table)
        wanted = _TRAINING_COLUMNS | _WEIGHT_COLUMNS if is_weighted else _TRAINING_COLUMNS
        tables.append(table.select([column for column in table.column_names if column in wanted]))
    return pa.concat_tables(tables, promote_options="default")


def example_from_row(row: Row) -> Example:
    """A row of `read_examples`, as the class whose columns it fills."""
    shared = {column: row[column] for column in _EXAMPLE_COLUMNS | _WEIGHT_COLUMNS if column in row}
    for subclass, columns in _SUBCLASS_COLUMNS.items():
        extra = {column: row[column] for column in columns}
        if None not in extra.values():
            return subclass(**shared, **extra)
    return Example(**shared)


def message_from_row(row: Row) -> Message:
    """Parquet gives every message every field, and a message has only those that it uses."""
    return cast(Message, {field: value for field, value in row.items() if value is not None})


def read_tally(store: Store, name: str) -> Tally:
    """A chunk's counts. The whole file is read, so a damaged chunk never counts."""
    return Tally.model_validate_json(_read(store, name)[1])


def read_format(store: Store, name: str) -> int:
    """The format of the version that wrote a chunk."""
    return int(store.read(name, pq.read_schema).metadata[b"reasonray.format"])


def _turn_row(turn: Turn) -> Row:
    return vars(turn) | {"messages": _message_rows(turn.messages)}


def _message_rows(messages: list[Message] | None) -> list[Any] | None:
    if messages is None:
        return None
    return [_with_arguments_as_text(message) if message.get("tool_calls") else message for message in messages]


def _with_arguments_as_text(message: Message) -> Row:
    """OpenAI gives a call's arguments as JSON text, and chat templates take them as a mapping."""
    calls = []
    for call in message["tool_calls"]:
        function = dict(call.get("function", call))
        if not isinstance(function.get("arguments"), str):
            function["arguments"] = json.dumps(function.get("arguments") or {})
        calls.append({**call, "function": function})
    return {**message, "tool_calls": calls}


def _turn_from_row(row: Row) -> Turn:
    """A turn of format 1 has neither a `reply` nor its `worked_examples`."""
    examples = row.get("worked_examples")
    fields: Row = {
        "messages": [message_from_row(message) for message in row["messages"]],
        "reply": message_from_row(row.get("reply") or {"role": "assistant", "content": row["text"]}),
        "worked_examples": None if examples is None else [message_from_row(message) for message in examples],
    }
    return Turn(**row | fields)


def _read(store: Store, name: str) -> tuple[pa.Table, bytes]:
    """A chunk's rows, and the counts in its footer."""
    content = store.read(name)
    try:
        file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
        return file.read().replace_schema_metadata(), (file.metadata.metadata or {})[_TALLY]
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:  # the bytes are here, so it is not the store
        raise store.damaged(name, error) from None


def _write(store: Store, name: str, table: pa.Table, tally: Tally) -> None:
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, table.schema, compression="zstd", write_page_checksum=True) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({_TALLY: tally.model_dump_json()})
    store.write(name, sink.getvalue())
