"""Statements that are built once, together with the type of their rows."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar, cast

from sqlalchemy import (
    BindParameter,
    ColumnElement,
    Dialect,
    Executable,
    FromClause,
    Join,
    Select,
    TableValuedAlias,
    Text,
    TypeDecorator,
    bindparam,
    func,
    literal_column,
    select,
)
from sqlalchemy.dialects.sqlite.base import SQLiteCompiler

Row = TypeVar("Row")
Condition = ColumnElement[bool]
AnySelect: TypeAlias = "Select[*tuple[Any, ...]]"
Parameters = Mapping[str, Any]


@dataclass(frozen=True)
class Query(Generic[Row]):
    statement: Executable
    make: Callable[[Sequence[Any]], Row]


def rows(row_type: Callable[..., Row], statement: Executable) -> Query[Row]:
    """For a statement whose columns are the fields of a named tuple or a dataclass, in order."""
    return Query(statement, lambda row: row_type(*row))


def values(_: type[Row], statement: Executable) -> Query[Row]:
    """For a statement with one column."""
    return Query(statement, lambda row: cast(Row, row[0]))


def pairs(statement: Executable) -> Query[tuple[Any, Any]]:
    """For a statement with two columns, to make a dictionary of."""
    return Query(statement, lambda row: (row[0], row[1]))


def dicts(row_type: type[Row], statement: Executable) -> Query[Row]:
    """For a statement whose columns are the keys of a typed dictionary, in order."""
    names = list(row_type.__annotations__)
    return Query(statement, lambda row: cast(Row, dict(zip(names, row, strict=True))))


def select_fields(row_type: type[Any], table: FromClause, **others: ColumnElement[Any]) -> AnySelect:
    """Selects a column for each field of the row type: the one given under its name, or else the table's."""
    return select(*(others[name] if name in others else table.c[name] for name in row_type.__annotations__))


def parameter(name: str, kind: Any = None) -> BindParameter[Any]:
    """A value that is given each time the statement runs."""
    return bindparam(name, type_=kind)


class _JsonList(TypeDecorator[Iterable[Any]]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Iterable[Any] | None, dialect: Dialect) -> str:
        return json.dumps(list(value or ()))


def each(name: str) -> TableValuedAlias:
    """A table with the column `value`, from one parameter that holds any number of values."""
    return func.json_each(parameter(name, _JsonList())).table_valued("value", "key")


def part(entries: TableValuedAlias, place: int) -> ColumnElement[Any]:
    """Of a table from `each` whose values are lists."""
    return func.json_extract(entries.c.value, literal_column(f"'$[{place}]'"))


def among(column: ColumnElement[Any], name: str) -> Condition:
    return column.in_(select(each(name).c.value))


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def is_one_of(column: ColumnElement[Any], *words: str) -> Condition:
    """For our own words. They are written into the statement, because SQLite picks an index before it sees values."""
    return column.bool_op("IN")(literal_column(f"({', '.join(map(quoted, words))})"))


def hinted(statement: AnySelect, table: FromClause, index: str | None) -> AnySelect:
    """Makes SQLite use that index, or only the key. It has no statistics to choose by."""
    return statement.with_hint(table, f"INDEXED BY {index}" if index else "NOT INDEXED")


class Compiler(SQLiteCompiler):
    """Keeps plans fixed: it writes index hints, and joins tables in the order in which they are named."""

    def get_from_hint_text(self, table: FromClause, text: str | None) -> str | None:
        return text

    def visit_join(self, join: Join, asfrom: bool = False, from_linter: Any = None, **options: Any) -> str:
        left, right = (self.process(side, asfrom=True, **options) for side in (join.left, join.right))
        condition = self.process(cast(Condition, join.onclause), **options)
        return f"{left} {'LEFT' if join.isouter else 'CROSS'} JOIN {right} ON {condition}"
