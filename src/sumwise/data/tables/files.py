"""Picks the reader or the writer for a table."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sumwise.checks import fits_in_memory
from sumwise.data.tables.delimited import read_delimited, written
from sumwise.data.tables.table import Fills, Reading, Table, distinct_names
from sumwise.data.tables.workbooks import read_workbook, write_workbook
from sumwise.data.tables_by_name import DELIMITED, PARQUET, WORKBOOKS, suffix_of
from sumwise.storage import at_home, replacing
from sumwise.storage.tables import as_text


def read_table(source: Any, **options: Any) -> Table:
    """Reads a CSV, TSV, Parquet or Excel file, or wraps a DataFrame or an array.

    The options are `header`, `skip`, `separator`, `decimal`, `dates`, `missing`, `sheet` and
    `encoding`.
    """
    if isinstance(source, Table):
        return source
    reading = Reading(**options)
    if not isinstance(source, str | Path):
        return _wrapped(source, reading)
    path = at_home(source)
    try:
        if (suffix := suffix_of(path)) in PARQUET:
            return _wrapped(_read_parquet(path), reading)
        return (read_workbook if suffix in WORKBOOKS else read_delimited)(path, reading, suffix)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ValueError(f"cannot read {path}: {cause}") from error


def _wrapped(source: Any, reading: Reading) -> Table:
    if not isinstance(source, pd.DataFrame) and hasattr(source, "to_pandas"):
        source = source.to_pandas()
    if np.ndim(source) != 2 and not isinstance(source, dict):
        raise TypeError(
            f"a table is a path, a DataFrame or a 2-D array, not {type(source).__name__}"
        )
    frame = source if isinstance(source, pd.DataFrame) else pd.DataFrame(source)
    has_header = list(frame.columns) != list(range(frame.shape[1]))
    labels = list(frame.columns) if has_header else [""] * frame.shape[1]
    return Table(frame, distinct_names(labels), reading, has_header)


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    def kept(kind: pa.DataType) -> Any:
        return None if pa.types.is_dictionary(kind) else pd.ArrowDtype(kind)

    with path.open("rb") as file:
        try:
            stored = pyarrow.parquet.ParquetFile(file)
            cells = stored.metadata.num_rows * stored.metadata.num_columns
            fits_in_memory(f"a table of {cells:,} cells", 32 * cells, "use fewer rows")
            return stored.read().to_pandas(types_mapper=kept)
        except pa.ArrowException as error:
            raise ValueError(f"it is damaged or is not a Parquet file ({error})") from error


def check_output(path: Path) -> None:
    is_packed = path.suffix.lower() == ".gz"
    if suffix_of(path) not in (*DELIMITED, *([] if is_packed else [*PARQUET, ".xlsx"])):
        raise ValueError(f"the output must be a .csv, .tsv, .parquet or .xlsx file, not {path}")


def write_filled(path: Path, table: Table, fills: Fills) -> bool:
    """Writes the source again with these fills, if `path` is of its format."""
    suffixes = {suffix_of(path), table.suffix}
    are_both_text = suffixes <= set(DELIMITED) and ".tsv" not in suffixes
    if table.rewrite is None or not (len(suffixes) == 1 or are_both_text):
        return False
    with replacing(path) as temporary:
        table.rewrite(temporary, fills)
    return True


def write_frame(path: Path, frame: pd.DataFrame, has_header: bool = True) -> None:
    """No text in a CSV or a workbook can act as a formula."""
    check_output(path)
    with replacing(path) as temporary:
        if (suffix := suffix_of(path)) in PARQUET:
            mixed = {name: "string" for name in frame if _is_mixed(frame[name])}
            frame.astype(mixed).to_parquet(temporary)
            return
        frame = frame.reset_index(allow_duplicates=True) if any(frame.index.names) else frame
        if suffix == ".xlsx":
            write_workbook(temporary, frame, has_header)
        else:
            with written(temporary, "utf-8") as file:
                writer = csv.writer(file, delimiter="\t" if suffix == ".tsv" else ",")
                writer.writerows([map(as_text, map(str, frame.columns))] * has_header)
                for start in range(0, len(frame), 50_000):
                    block = frame.iloc[start : start + 50_000]
                    writer.writerows(
                        zip(*(_texts(cells) for _, cells in block.items()), strict=True)
                    )


def _is_mixed(column: pd.Series) -> bool:
    return column.dtype == object and pd.api.types.infer_dtype(column).startswith("mixed")


def _texts(column: pd.Series) -> list[str]:
    texts = column.astype("string").fillna("").tolist()
    if column.dtype == object:  # dates among other things
        pairs = zip(texts, column.tolist(), strict=True)
        texts = [t.removesuffix(" 00:00:00") if type(v) is pd.Timestamp else t for t, v in pairs]
    return texts if column.dtype.kind in "biufM" else list(map(as_text, texts))
