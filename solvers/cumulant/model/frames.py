"""DataFrames of any library, and their rows, as the fields of a request. No model is needed to read one."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cumulant.errors import InvalidRequest

_SHARING_SAMPLE = 256  # cells, from which to judge whether a column's equal cells are one object


def is_frame(value: Any) -> bool:
    return hasattr(value, "columns")


def library_of(frame: Any) -> str:
    return str(_wrapped(frame, "data").implementation)


def as_table(frame: Any, path: str = "data") -> dict[str, Any]:
    """`states` has each column's distinct values, and `rows` each cell's position among those, or -1 if it is empty."""
    columns = list(_wrapped(frame, path).iter_columns())
    coded = []
    for column in columns:
        try:
            coded.append(_coded(column))
        except TypeError as error:
            raise InvalidRequest(
                f"{path}: the column {column.name!r} must have one state in a cell: {error}."
            ) from None
    rows = np.empty((len(columns), len(frame)), np.min_scalar_type(-max([1, *(len(values) for values, _ in coded)])))
    for row, (_, codes) in zip(rows, coded, strict=True):
        row[:] = codes
    states = [list(map(_plain, values)) for values, _ in coded]
    return {"variables": [str(column.name) for column in columns], "states": states, "rows": rows.T}


def as_evidence(row: Any, path: str = "evidence") -> Any:
    """A pandas row, or a frame of one row, as a mapping. Its numbers become floats, which stand for names."""
    if is_frame(row):
        if len(row) != 1:
            raise InvalidRequest(f"{path}: a DataFrame must have one row, not {len(row):,}. For many, use infer_batch.")
        table = as_table(row, path)
        cells = [None if code < 0 else own[code] for own, code in zip(table["states"], table["rows"][0], strict=True)]
        pairs = list(zip(table["variables"], cells, strict=True))
    elif hasattr(row, "isna") and hasattr(row, "items"):
        if not row.index.is_unique:
            raise InvalidRequest(f"{path}: a pandas Series has one label twice. Give each variable once.")
        pairs = [(str(k), None if gap else _plain(v)) for (k, v), gap in zip(row.items(), row.isna(), strict=True)]
    else:
        return row
    return {name: float(cell) if type(cell) is int else None if cell == "" else cell for name, cell in pairs}


def _wrapped(frame: Any, path: str) -> Any:
    import narwhals

    try:
        return narwhals.from_native(frame, eager_only=True)
    except (TypeError, narwhals.exceptions.NarwhalsError) as error:
        raise InvalidRequest(f"{path}: cannot be read as a DataFrame. {str(error)[:300]}") from None


def _coded(column: Any) -> tuple[list[Any], NDArray]:
    """The distinct values, and the position of each cell among them."""
    import narwhals

    if column.implementation.is_pandas_like():  # where one call does it, ten times as fast
        codes, values = _factorized(column.to_native().array)
        values, codes = values.tolist(), codes.astype(np.min_scalar_type(-len(values) - 1))
    elif values := column.drop_nulls().unique().to_list():
        found = column.replace_strict(values, list(range(len(values))), default=-1, return_dtype=narwhals.Int32)
        codes = found.fill_null(-1).to_numpy()
    else:
        codes = np.full(len(column), -1, np.int8)
    return list(map(np.float32, values)) if column.dtype == narwhals.Float32 else values, codes


def _factorized(cells: Any) -> tuple[NDArray, Any]:
    """Cells that are Python objects are first grouped by address, as `read_csv` makes one for each distinct text."""
    if cells.dtype.name == "object" or getattr(cells.dtype, "storage", None) == "python":
        addresses = np.frombuffer(np.asarray(cells).tobytes(), np.intp)
        if 2 * len(np.unique(addresses[:_SHARING_SAMPLE])) < _SHARING_SAMPLE < len(addresses):
            import pandas

            classes, distinct = pandas.factorize(addresses)
            examples = np.empty(len(distinct), np.int64)
            examples[classes] = np.arange(len(classes))
            codes, values = cells[examples].factorize()
            return codes[classes], values
    return cells.factorize()


def _plain(value: Any) -> Any:
    """As JSON can hold it. An interval or a date stands for its text."""
    value = float(str(value)) if isinstance(value, np.float32) else value  # 0.1, and not 0.10000000149
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value if value is None or type(value) in (str, bool, int, float, list, tuple) else str(value)
