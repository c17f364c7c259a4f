"""The source of release 0.1.0, from git, for the benchmarks that measure against it."""

import subprocess
from pathlib import Path

COMMIT = "7bda441"
CHECKOUT = Path(__file__).parents[1]


def tree_of(side, folder):
    """The source that a side runs from: this checkout, or for a `released_` side, a copy that is made in `folder`."""
    if not side.startswith("released_"):
        return str(CHECKOUT)
    tree = folder / COMMIT
    if not tree.exists():
        tree.mkdir()
        archive = subprocess.run(["git", "archive", COMMIT], cwd=CHECKOUT, check=True, capture_output=True).stdout
        subprocess.run(["tar", "-x"], cwd=tree, input=archive, check=True)
    return str(tree)
