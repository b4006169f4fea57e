"""Works out the statement that saves a session's or a turn's row, from what changed in it."""

from collections.abc import Callable
from functools import cache
from operator import is_not, itemgetter

from msgspec.structs import astuple

from golemd_server.journal.database import Row
from golemd_server.journal.rows import SessionRow, TurnRow

Statements = dict[str, list[Row]]
"""Each statement, with its arguments for every row that it saves."""


def plan_row(statements: Statements, row: SessionRow | TurnRow, stored: Row | None) -> Row:
    """Returns the row as it will be stored."""
    values = astuple(row)
    if stored is None:
        statements[_insert(type(row))].append(values)
    elif values != stored:
        sql, pick = _update(type(row), bytes(map(is_not, values, stored)))
        statements[sql].append(pick(values))
    return values


@cache
def _insert(row_type: type[SessionRow | TurnRow]) -> str:
    table = "sessions" if row_type is SessionRow else "turns"
    names = row_type.__struct_fields__
    marks = ", ".join(f"${number}" for number in range(1, len(names) + 1))
    return f"INSERT INTO {table} ({', '.join(names)}) VALUES ({marks})"


@cache
def _update(row_type: type[SessionRow | TurnRow], differs: bytes) -> tuple[str, Callable[..., Row]]:
    """A statement and a way to pick its arguments. A token sets no column that has an index."""
    table, key, where = "sessions", [0], "id = $1"
    if row_type is TurnRow:
        table, key = "turns", [0, 1]
        where = "session_id = $1 AND position = $2 AND end_sequence IS NULL"
    names = row_type.__struct_fields__
    changed = [index for index, flag in enumerate(differs) if flag]
    sets = ", ".join(f"{names[i]} = ${n}" for n, i in enumerate(changed, start=len(key) + 1))
    return f"UPDATE {table} SET {sets} WHERE {where}", itemgetter(*key, *changed)
