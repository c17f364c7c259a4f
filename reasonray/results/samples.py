"""`samples`: episodes by filter, or one with its lineage."""

from reasonray.core.errors import UserError, suggest
from reasonray.results.folder import RunFolder
from reasonray.results.query import Row, query, whole


def matching(run: RunFolder, limit: int, wanted: Row) -> tuple[list[Row], int]:
    """The first episodes whose columns have these values, and how many have them in all."""
    where = " AND ".join(["true", *(f"{column} = ${column}" for column in wanted)])
    order = "ORDER BY round, stage, task_id, role, sample LIMIT $most"
    sql = f"SELECT episode_id, file, count(*) OVER () AS total FROM episodes WHERE {where} {order}"
    if found := list(query(run, sql, most=limit, **wanted)):
        return whole(run, found), found[0]["total"]
    for column in sorted(wanted.keys() & {"round", "stage", "role"}):
        known = [str(row[column]) for row in query(run, f"SELECT DISTINCT {column} FROM episodes ORDER BY 1")]
        if (value := str(wanted[column])) not in known:
            raise UserError(f"--{column}: no episode has '{value}'; {suggest(value, known)}")
    return [], 0


def lineage(run: RunFolder, episode_id: str) -> list[Row]:
    """An episode, those that it builds on and those that build on it. Each follows its parent, and has a `depth`."""
    task = "SELECT (round, task_id) FROM episodes WHERE episode_id = $id"
    sql = f"SELECT episode_id, parent_id, file FROM episodes WHERE (round, task_id) IN ({task}) ORDER BY stage, sample"
    family = {row["episode_id"]: row for row in query(run, sql, id=episode_id)}
    if episode_id not in family:
        raise UserError(f"--show: no episode has the id '{episode_id}'; `samples RUN` lists them")

    def above(row: Row) -> list[Row]:
        return [*above(family[row["parent_id"]]), row] if row["parent_id"] in family else [row]

    def below(row: Row) -> list[Row]:
        children = [other for other in family.values() if other["parent_id"] == row["episode_id"]]
        return [each for child in children for each in (child, *below(child))]

    found = [*above(family[episode_id]), *below(family[episode_id])]
    return [row | {"depth": len(above(row)) - 1} for row in whole(run, found)]
