"""Episodes and examples as Parquet. Every file has the same explicit schema, even an empty one."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from reasonray.core.records import Episode, Example, Outcome, Turn
from reasonray.store.files import Store
from reasonray.store.manifests import FORMAT, Tally

_IDS = pa.list_(pa.int32())
_TURN = pa.struct(
    {
        "policy": pa.string(),
        "messages": pa.list_(pa.struct({"role": pa.string(), "content": pa.string()})),
        "prompt_ids": _IDS,
        "completion_ids": _IDS,
        "given": pa.int32(),
        "logprobs": pa.list_(pa.float32()),
        "text": pa.string(),
        "finish": pa.string(),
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
    },
    metadata={"reasonray.format": str(FORMAT)},
)
EXAMPLES = pa.schema(
    {
        "example_id": pa.string(),
        "episode_id": pa.string(),
        "task_id": pa.string(),
        "round": pa.int32(),
        "role": pa.string(),
        "reward": pa.float64(),
        "input_ids": _IDS,
        "loss_mask": pa.list_(pa.bool_()),
        "prefix_length": pa.int32(),
        "rejected_episode_id": pa.string(),
        "rejected_ids": _IDS,
        "rejected_mask": pa.list_(pa.bool_()),
        "segments": _IDS,
        "rewards": pa.list_(pa.float64()),
    },
    metadata={"reasonray.format": str(FORMAT)},
)
_TALLY = b"reasonray.tally"


def write_episodes(store: Store, name: str, episodes: Sequence[Episode], tally: Tally) -> None:
    rows = [vars(episode) | {"turns": [vars(turn) for turn in episode.turns]} for episode in episodes]
    _write(store, name, pa.Table.from_pylist(rows, EPISODES), tally)


def write_examples(store: Store, name: str, examples: Sequence[Example], tally: Tally) -> None:
    _write(store, name, pa.Table.from_pylist([vars(example) for example in examples], EXAMPLES), tally)


def read_table(store: Store, name: str) -> pa.Table:
    return _read(store, name)[0]


def read_examples(store: Store, names: Sequence[str]) -> pa.Table:
    """Columns that are newer than a file are null."""
    tables = [EXAMPLES.remove_metadata().empty_table(), *(read_table(store, name) for name in names)]
    return pa.concat_tables(tables, promote_options="default")


def read_episodes(store: Store, name: str) -> list[Episode]:
    rows = read_table(store, name).to_pylist()
    return [
        Episode(**row | {"outcome": Outcome(row["outcome"]), "turns": [Turn(**turn) for turn in row["turns"]]})
        for row in rows
    ]


def read_tally(store: Store, name: str) -> Tally:
    """A chunk's counts. The whole file is read, so a damaged chunk never counts."""
    return Tally.model_validate_json(_read(store, name)[1])


def _read(store: Store, name: str) -> tuple[pa.Table, bytes]:
    """A chunk's rows, and the counts in its footer."""
    content = store.read(name)
    try:
        file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
        return file.read().replace_schema_metadata(), (file.metadata.metadata or {})[_TALLY]
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:  # the bytes are here, so it is not the store
        raise store.damaged(name, error) from None


def read_format(store: Store, name: str) -> int:
    """The format of the version that wrote a chunk."""
    return int(store.read(name, pq.read_schema).metadata[b"reasonray.format"])


def _write(store: Store, name: str, table: pa.Table, tally: Tally) -> None:
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, table.schema, compression="zstd", write_page_checksum=True) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({_TALLY: tally.model_dump_json()})
    store.write(name, sink.getvalue())
