"""Two look-ups. A parcel's depot is known only through its van, so an answer takes one call after the other."""

import random

DEPOTS = ("Bergen", "Cork", "Dijon", "Ghent", "Graz", "Leeds", "Malaga", "Porto", "Tartu", "Turin", "Varna", "Zadar")


def find_van(parcel: str) -> str:
    """Returns the van that carries a parcel.

    Args:
        parcel: The parcel's code.
    """
    if not parcel.startswith("P"):
        raise ValueError(f"{parcel} is not a parcel")
    return f"V{random.Random(parcel).randint(100, 999)}"


def find_depot(van: str) -> str:
    """Returns the depot where a van is.

    Args:
        van: The van's code.
    """
    if not van.startswith("V"):
        raise ValueError(f"{van} is not a van")
    return random.Random(van).choice(DEPOTS)


def grade(row, response):
    """The reply names the right depot, and no other."""
    return [depot for depot in DEPOTS if depot in response] == [row["answer"]]
