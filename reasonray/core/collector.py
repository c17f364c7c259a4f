"""The garbage collector's pace, for the processes that are reasonray's own."""

import gc

YOUNG_OBJECTS = 50_000  # made between two collections; Python's default is 700


def collect_seldom() -> None:
    """Tasks and episodes are many small objects with few cycles, and by default the collector visits each often."""
    gc.set_threshold(YOUNG_OBJECTS)
