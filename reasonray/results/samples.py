"""`samples`: episodes by filter, or one with its lineage."""

from reasonray.core.errors import UserError, suggest
from reasonray.results.folder import RunFolder
from reasonray.results.query import Row, query, with_texts
from reasonray.results.text import render


def matching(run: RunFolder, limit: int, wanted: Row) -> tuple[list[Row], int]:
    """The first episodes whose columns have these values, and how many have them in all."""
    found = list(query(run, render("matching.sql", columns=list(wanted)), limit=limit, **wanted))
    if found:
        return with_texts(run, found), found[0]["total"]
    _refuse_unknown_values(run, wanted)
    return [], 0


def lineage(run: RunFolder, episode_id: str) -> list[Row]:
    """An episode, those that it builds on and those that build on it. Each follows its parent, and has a `depth`."""
    family = {row["episode_id"]: row for row in query(run, render("family.sql"), id=episode_id)}
    if episode_id not in family:
        raise UserError(f"--show: no episode has the id '{episode_id}'; `samples RUN` lists them")

    def ancestors(row: Row) -> list[Row]:
        parent = family.get(row["parent_id"])
        return [*ancestors(parent), parent] if parent else []

    def descendants(row: Row) -> list[Row]:
        found = []
        for other in family.values():
            if other["parent_id"] == row["episode_id"]:
                found += [other, *descendants(other)]
        return found

    episode = family[episode_id]
    related = [*ancestors(episode), episode, *descendants(episode)]
    return [row | {"depth": len(ancestors(row))} for row in with_texts(run, related)]


def _refuse_unknown_values(run: RunFolder, wanted: Row) -> None:
    """A round, stage or role that no episode has is likely a mistake."""
    for column in sorted(wanted.keys() & {"round", "stage", "role"}):
        known = [str(row[column]) for row in query(run, f"SELECT DISTINCT {column} FROM episodes ORDER BY 1")]
        value = str(wanted[column])
        if value not in known:
            raise UserError(f"--{column}: no episode has '{value}'; {suggest(value, known)}")
