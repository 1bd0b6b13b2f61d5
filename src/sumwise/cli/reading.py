"""The options of every command that reads a table."""

import functools
import inspect
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from sumwise.cli.options import Word, say

if TYPE_CHECKING:
    from sumwise.data.tables import Table
    from sumwise.tables import TableModel
    from sumwise.tables.bagging import Settings
    from sumwise.tables.schema import Encoded, Schema


@dataclass(frozen=True)
class Reader:
    kind: Annotated[
        list[str] | None,
        Option(
            help="A column's kind, as COLUMN=KIND: continuous, count, date, ordered, category, "
            "yes/no, identifier or text; or its order, as size=S<M<L. Repeat for more."
        ),
    ] = None
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether a table names its columns.")
    ] = None
    skip: Annotated[int, Option(min=0, help="Lines to pass over before a table.")] = 0
    separator: Annotated[Word, Option(help="Between a table's cells: a character, or tab.")] = None
    decimal: Annotated[Word, Option(help="A table's decimal mark: . or ,")] = None
    dates: Annotated[Word, Option(help="day-first or month-first.")] = None
    missing: Annotated[
        list[str] | None,
        Option(help="What marks a hole, in place of NA, ? and the like. Repeat for more."),
    ] = None
    sheet: Annotated[Word, Option(help="Of a workbook. [default: the largest]")] = None
    encoding: Annotated[str, Option(help="Of a table's text, such as cp1252 or utf-16.")] = "utf-8"

    def table(self, path: str | Path) -> "Table":
        from sumwise.data.tables import read_table

        return read_table(path, **{key: v for key, v in vars(self).items() if key != "kind"})

    def inferred(self, table: "Table") -> tuple["Schema", "Encoded"]:
        """Shows what the columns were taken for."""
        from sumwise.tables.schema import infer

        kinds: dict[str, Any] = {}
        for text in self.kind or ():
            if not (match := re.fullmatch(r"(.+?)=(?:ordered:)?(.+)", text)):
                raise ValueError(f"--kind takes COLUMN=KIND, such as zip=category, not {text!r}")
            kinds[match[1]] = match[2].split("<") if "<" in match[2] else match[2].strip().lower()
        schema, encoded = infer(table, kinds)
        say(f"{len(table):,} rows{'' if table.has_header else ' and no header'}:\n{schema}")
        return schema, encoded

    def modelled(
        self, table: "Table", model: Path | None, settings: "Settings", valid: "Table | None" = None
    ) -> tuple["TableModel", "Encoded"]:
        """The saved model, or else one of the table itself."""
        from sumwise.tables.model import fitted

        if model is None:
            schema, encoded = self.inferred(table)
            return fitted(schema, encoded, settings, valid), encoded
        saved = self.saved(model, settings.minutes)
        return saved, saved.schema.encode(table)

    def saved(self, path: Path, minutes: float | None = None) -> "TableModel":
        from sumwise.loading import load
        from sumwise.tables import TableModel

        if self.kind or minutes is not None:
            raise ValueError("--kind and --minutes are for fitting, and not for a saved model")
        model = load(path)
        if not isinstance(model, TableModel):
            raise ValueError(f"{path} is a model of images or arrays, and not of a table")
        return model


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """Spreads a command's `reader` into its options, and prints what reading has to report."""
    signature, names = inspect.signature(command), [field.name for field in fields(Reader)]

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        reader = Reader(**{name: arguments.pop(name) for name in names})
        with warnings.catch_warnings():
            warnings.filterwarnings("always", module=r"sumwise\..*tables", category=UserWarning)
            warnings.showwarning = lambda message, *_, **__: say(str(message))
            command(reader=reader, **arguments)

    options = [p for p in signature.parameters.values() if p.name != "reader"]
    options += inspect.signature(Reader).parameters.values()
    wrapper.__signature__ = signature.replace(parameters=options)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {option.name: option.annotation for option in options}
    return wrapper
