"""Which tasks are held out. Tasks that are the same share a key, and a key lies on one side."""

import hashlib
import heapq
from collections.abc import Collection, Iterable, Sequence

FEWEST_VALIDATION = 10  # fewer could not tell one round from another


def validation_sizes(distinct: Sequence[int]) -> list[int]:
    """How many of each source's distinct tasks to hold out for validation: none if all together are too few."""
    sizes = [_share(count, usual=32, maximum=500) for count in distinct]
    return sizes if sum(sizes) >= FEWEST_VALIDATION else [0] * len(sizes)


def eval_size(distinct: int) -> int:
    """How many of so many distinct tasks to hold out for evaluation: at least one."""
    return max(1, _share(distinct, usual=100, maximum=1000))


def draw(keys: Iterable[bytes], count: int, seed: int, last: Collection[bytes] = ()) -> list[bytes]:
    """The first keys of a shuffle that depends on the seed and not on the rows' order. Those in `last` come last."""
    salt = str(seed).encode()

    def place(key: bytes) -> tuple[bool, bytes]:
        return key in last, hashlib.blake2b(salt + key, digest_size=16).digest()

    return heapq.nsmallest(count, keys, key=place)


def _share(distinct: int, usual: int, maximum: int) -> int:
    """A tenth of the tasks, raised to `usual` if that is more, but never over a fifth or the `maximum`."""
    wanted = max(distinct // 10, usual)
    return min(wanted, distinct // 5, maximum)
