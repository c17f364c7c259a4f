"""The keys and values of rows that have finished, so that an episode's next turn computes only what is new in it."""

from reasonray.engines.decoders import Row, reusable_tokens
from reasonray.engines.kv_cache import KvCache, Snapshot

MIN_SAVING = 64  # tokens; fewer are not worth copying
MAX_ROWS = 256  # each new row is compared with all of them


class FinishedRows:
    """Until a finished row would have saved a new one work, only tokens are kept, which costs no memory."""

    def __init__(self, cache: KvCache) -> None:
        self.max_tokens: float = 0  # of all that it keeps
        self._cache = cache
        self._snapshots: dict[Row, Snapshot | None] = {}  # the oldest first
        self._are_continued = False

    def keep(self, row: Row, slot: int) -> None:
        if not MIN_SAVING <= row.cached <= self.max_tokens:
            return
        self._snapshots[row] = self._cache.snapshot(slot, row.cached) if self._are_continued else None
        while len(self._snapshots) > MAX_ROWS or sum(kept.cached for kept in self._snapshots) > self.max_tokens:
            del self._snapshots[next(iter(self._snapshots))]

    def resume(self, row: Row, slot: int, at_hand: int) -> bool:
        """Fill a new row's slot from a finished row, if that has far more of its tokens than the `at_hand` ones."""
        reusable = {donor: reusable_tokens(row, donor) for donor in reversed(self._snapshots)}
        donor = max(reusable, key=reusable.__getitem__, default=None)
        if donor is None or reusable[donor] < at_hand + MIN_SAVING:
            return False
        self._are_continued = True
        snapshot = self._snapshots[donor]
        if snapshot is None:
            return False

        row.cached = reusable[donor]
        self._cache.restore(snapshot, slot, row.cached)
        if row.cached == donor.cached:  # the new row holds all of it
            del self._snapshots[donor]
        return True

    def forget(self) -> None:
        self._snapshots.clear()
        self._are_continued = False
