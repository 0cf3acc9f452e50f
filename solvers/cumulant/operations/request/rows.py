"""Rows of data, as states' positions with -1 for a cell that is missing."""

import contextlib
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cumulant.errors import CumulantError, InvalidRequest
from cumulant.model import fields, frames
from cumulant.model.evidence import state_position
from cumulant.model.names import Names
from cumulant.numerics import ragged
from cumulant.numerics.kernels import IntRows

_FORMS = 'a list of rows such as {"rain": "yes"}, a DataFrame, or a table {"variables", "rows"} of states\' positions'
_ID_COLUMNS = ("id", "unnamed: 0")  # pandas gives the second name to an index that it saved
_READ_AS_MISSING = frozenset({"None", "NA", "N/A", "n/a", "NULL", "null", "NaN", "nan"})  # by `pandas.read_csv`
_NO_STATE = -2


class Table:
    """`{"variables", "rows"}` of states' positions. With `"states"`, a cell is a position in its column's list."""

    def __init__(self, names: Names, data: Any) -> None:
        data = frames.as_table(data) if frames.is_frame(data) else data
        if not isinstance(data, Mapping) or data.keys() - {"states"} != {"variables", "rows"}:
            raise InvalidRequest("data: must be a DataFrame, or an object with variables and rows.")
        if not fields.is_sequence(data["rows"]):
            raise InvalidRequest("data.rows: must be a list of rows of states' positions.")
        self.rows, self.warnings = data["rows"], list[str]()
        self.ids: list[Any] | None = None
        self._lookup: NDArray | None = None
        titles = data["variables"].tolist() if hasattr(data["variables"], "tolist") else data["variables"]
        if data.get("states") is None:
            self.variables = names.resolve_all(titles, "data.variables")
            self._counts = names.counts[self.variables]
        else:
            self._look_up(names, titles, data["states"])

    def read(self, chosen: range | list[int], faults: dict[int, CumulantError]) -> IntRows:
        """A row that is wrong goes into `faults`, and is returned empty."""
        if isinstance(chosen, range):
            given = self.rows[chosen.start : chosen.stop]
        else:
            given = self.rows[chosen] if isinstance(self.rows, np.ndarray) else [self.rows[k] for k in chosen]
        try:
            cells = self._checked(given, "data.rows", (len(chosen), len(self._counts)))
        except InvalidRequest:
            cells = np.full((len(chosen), len(self._counts)), -1, np.int32)
            for row, index in enumerate(chosen):
                try:
                    cells[row] = self._checked(given[row], f"data.rows[{index}]", self._counts.shape)
                except InvalidRequest as error:
                    faults[index] = error
        if self._lookup is None:
            return cells
        places = (cells + self._first)[:, self._columns]
        cells = self._lookup[places]
        for row in np.flatnonzero((cells == _NO_STATE).any(axis=1)).tolist() if self._errors else ():
            cause = self._errors[places[row, cells[row].argmin()]]
            faults[chosen[row]], cells[row] = InvalidRequest(f"data.rows[{chosen[row]}], column {cause}"), -1
        return cells

    def _checked(self, given: Any, path: str, shape: tuple[int, ...]) -> IntRows:
        is_whole = isinstance(given, np.ndarray) and given.dtype.kind == "i"
        values = given if is_whole else fields.numbers(given, path, InvalidRequest)
        if values.shape != shape:
            raise InvalidRequest(f"{path}: must be a list of {shape[-1]} numbers, one for each of data.variables.")
        wrong = (values < -1) | (values >= self._counts)
        rule = "must be the position of one of the variable's states, or -1 for unobserved"
        fields.refuse(wrong if is_whole else wrong | (values != np.floor(values)), values, path, rule, InvalidRequest)
        return values.astype(np.int32)

    def _look_up(self, names: Names, titles: Any, lists: Any) -> None:
        """Each of a column's values is matched with a state's name once."""
        is_nested = fields.is_sequence(lists) and all(map(fields.is_sequence, lists))
        if not (is_nested and fields.is_sequence(titles) and len(lists) == len(titles)):
            raise InvalidRequest("data.states: must have a list of states for each of data.variables.")
        self._counts = np.array(list(map(len, lists)), np.int32)
        self._first = ragged.starts(self._counts + 1)[:-1] + 1  # each list has a -1 before it
        self._lookup, self._errors = np.full(int(self._counts.sum()) + len(lists), -1, np.int32), dict[int, str]()
        is_id = [isinstance(t, str) and t.lower() in _ID_COLUMNS and names.find_variable(t) is None for t in titles]
        self._columns = ragged.as_slice(columns := np.flatnonzero(np.logical_not(is_id)))
        self.variables = names.resolve_all([titles[column] for column in columns], "data.variables")
        for column, variable in zip(columns.tolist(), self.variables.tolist(), strict=True):
            title = fields.shown(titles[column])
            for place, value in enumerate(lists[column], self._first[column]):
                try:
                    self._lookup[place] = _position(names, variable, float(value) if _is_small(value) else value, title)
                except InvalidRequest as error:
                    self._lookup[place], self._errors[place] = _NO_STATE, error.detail
            for state in _READ_AS_MISSING.intersection(names.states_of(variable)):
                if state not in lists[column] and (cells := self._column(column)) is not None and (cells < 0).any():
                    self.warnings.append(
                        f"The column {title} has empty cells, and never its state {state!r}, which pandas.read_csv "
                        'takes for an empty cell. If it did, read with keep_default_na=False, na_values=[""].'
                    )
        if any(is_id) and (cells := self._column(column := is_id.index(True))) is not None:
            ids = [value if isinstance(value, str) or _is_small(value) else str(value) for value in lists[column]]
            self.ids = np.array([*ids, None], object)[cells].tolist()

    def _column(self, column: int) -> NDArray | None:
        """None if a row is wrong, which `read` then finds."""
        with contextlib.suppress(LookupError, TypeError, ValueError, OverflowError):
            rows = self.rows
            cells = np.array(rows[:, column] if isinstance(rows, np.ndarray) else [row[column] for row in rows], int)
            return cells if cells.ndim == 1 and ((cells >= -1) & (cells < self._counts[column])).all() else None
        return None


def _is_small(value: Any) -> bool:
    return type(value) is int and abs(value) < 2**53


class Rows:
    """The data of a fit, in any of its forms."""

    def __init__(self, names: Names, data: Any) -> None:
        self._names, self._data = names, data
        is_table = isinstance(data, Mapping) or frames.is_frame(data)
        if not is_table and (not fields.is_sequence(data) or (isinstance(data, np.ndarray) and data.ndim > 1)):
            raise InvalidRequest(f"data: must be {_FORMS}.")
        self._table = Table(names, data) if is_table else None
        self.path, self.count = ("data.rows", len(self._table.rows)) if self._table else ("data", len(data))
        if not self.count:
            raise InvalidRequest("data: must have at least one row.")
        self.warnings = self._table.warnings if self._table else []
        if self._table and isinstance(data, Mapping) and data.get("states") is None and self._holds_spins(self._table):
            self.warnings.append(
                "data.rows has only -1 and 1, so they are read as the spins' states, not as positions."
            )
            self._table.rows = (np.asarray(self._table.rows) > 0).astype(np.int8)

    def blocks(self, size: int) -> Iterator[IntRows]:
        """Each has a row for each of the model's variables, and a column for each of `size` rows of the data."""
        read_named = None if self._table else _NamedReader(self._names)
        for first in range(0, self.count, size):
            if read_named:
                yield np.ascontiguousarray(read_named(self._data[first : first + size], first).T)
                continue
            assert self._table
            faults: dict[int, CumulantError] = {}
            cells = self._table.read(range(first, min(first + size, self.count)), faults)
            if faults:
                raise faults[min(faults)]
            block = np.full((len(self._names.counts), len(cells)), -1, np.int32)
            block[self._table.variables] = cells.T
            yield block

    def _holds_spins(self, table: Table) -> bool:
        """As positions, such rows would say that every spin is either up or missing."""
        names, variables = self._names, table.variables.tolist()
        if not all(list(names.states_of(v)) in (["-1", "1"], ["-1", "+1"]) for v in variables):
            return False
        with contextlib.suppress(InvalidRequest):
            if (np.abs(fields.numbers(table.rows[:1], "", InvalidRequest)) == 1).all():
                values = fields.numbers(table.rows, "", InvalidRequest)
                return bool((np.abs(values) == 1).all() and (values < 0).any())
        return False


def _position(names: Names, variable: int, value: Any, place: str) -> int:
    if isinstance(value, str) and value not in names.states_of(variable):
        value = value.strip()  # as after a CSV's commas
    if value is None or (isinstance(value, str) and not value) or (isinstance(value, float) and math.isnan(value)):
        return -1
    if isinstance(value, int | np.integer) and str(value) in (labels := names.states_of(variable)):
        position = labels.index(str(value))
        if position == value or not 0 <= value < len(labels):  # it cannot be another state's position
            return position
    if fields.is_sequence(value):
        raise InvalidRequest(f"{place}: must be a state's name, its position or null, not {fields.shown(value)}.")
    return state_position(names, variable, value, place)


class _NamedReader:
    """Each distinct value is looked up once for each distinct list of states' names."""

    def __init__(self, names: Names) -> None:
        self._names = names
        self._labels = [names.variable(variable) for variable in range(len(names.counts))]
        self._known = frozenset(self._labels)
        self._take = itemgetter(*self._labels) if len(self._labels) > 1 else lambda row: [row[k] for k in self._labels]
        kinds: dict[Any, int] = {}
        named = names.states or [None] * len(self._labels)
        keys = (count if own is None else tuple(own) for own, count in zip(named, names.counts.tolist(), strict=True))
        self._alike = np.array([kinds.setdefault(key, variable) for variable, key in enumerate(keys)], np.int64)

    def __call__(self, rows: Any, first: int) -> IntRows:
        count, codes = len(self._labels), defaultdict[Any, int](itertools.count().__next__)
        values = list(itertools.chain.from_iterable(self._values(row, first + k) for k, row in enumerate(rows)))
        is_plain = set(map(type, values)) <= {str, int, type(None)}  # True and 1.0 would pass for 1
        coded = np.fromiter(map(codes.__getitem__, values if is_plain else map(repr, values)), np.int64, len(values))
        keys = (coded.reshape(len(rows), count) * count + self._alike).ravel()
        examples, classes = ragged.distinct_rows(keys, np.arange(len(keys) + 1))
        positions = [
            _position(self._names, at % count, values[at], f"data[{first + at // count}].{self._labels[at % count]}")
            for at in examples.tolist()
        ]
        return np.array(positions, np.int32)[classes].reshape(len(rows), count)

    def _values(self, row: Any, index: int) -> Any:
        if not isinstance(row, Mapping):
            raise InvalidRequest(f"data[{index}]: must be an object that gives each observed variable's state.")
        if len(row) == len(self._labels):
            with contextlib.suppress(KeyError):
                return self._take(row)
        for name in row.keys() - self._known:
            self._names.resolve(name, f"data[{index}]")
        return map(row.get, self._labels)
