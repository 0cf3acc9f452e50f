"""Complete rows of data, as states' positions."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cumulant.errors import InvalidRequest
from cumulant.model import fields
from cumulant.model.evidence import state_position
from cumulant.model.names import Names
from cumulant.numerics import ragged

_FORMS = 'a list of rows such as {"rain": "yes"}, or a table {"variables", "rows"} of states\' positions'


def read_rows(names: Names, data: Any, size: int) -> Iterator[NDArray]:
    """Blocks of `size` rows, each with a column for each of the model's variables."""
    is_table = isinstance(data, Mapping)
    if (is_table and data.keys() != {"variables", "rows"}) or not fields.is_sequence(
        data["rows"] if is_table else data
    ):
        raise InvalidRequest(f"data: must be {_FORMS}.")
    rows = data["rows"] if is_table else data
    if not len(rows):
        raise InvalidRequest("data: must have at least one row.")
    read = _TableReader(names, data["variables"]) if is_table else _NamedReader(names)
    for first in range(0, len(rows), size):
        yield read(rows[first : first + size], first)


class _TableReader:
    def __init__(self, names: Names, variables: Any) -> None:
        self._columns = names.resolve_all(variables, "data.variables")
        for missing in np.setdiff1d(np.arange(len(names.counts)), self._columns)[:1]:
            name = fields.shown(names.variable(missing))
            raise InvalidRequest(f"data.variables: {name} is missing. A fit needs every variable in every row.")
        self._counts, self._order = names.counts[self._columns], np.argsort(self._columns)

    def __call__(self, rows: Any, first: int) -> NDArray:
        try:
            return self._checked(rows, "data.rows", (len(rows), len(self._counts)))[:, self._order]
        except InvalidRequest:
            for index, row in enumerate(rows):  # to name the row at fault
                self._checked(row, f"data.rows[{first + index}]", self._counts.shape)
            raise

    def _checked(self, given: Any, path: str, shape: tuple[int, ...]) -> NDArray:
        values = fields.numbers(given, path, InvalidRequest)
        if values.shape != shape:
            raise InvalidRequest(f"{path}: must be a list of {shape[-1]} states, one for each variable.")
        wrong = (values < 0) | (values >= self._counts) | (values != np.floor(values))
        rule = "must be the position of one of its variable's states (a fit needs complete rows)"
        fields.refuse(wrong, values, path, rule, InvalidRequest)
        return values.astype(np.int32)


class _NamedReader:
    """Each distinct value is looked up once for each distinct list of states' names."""

    def __init__(self, names: Names) -> None:
        self._names = names
        self._labels = [names.variable(variable) for variable in range(len(names.counts))]
        self._take = itemgetter(*self._labels) if len(self._labels) > 1 else lambda row: [row[k] for k in self._labels]
        kinds: dict[Any, int] = {}
        named = names.states or [None] * len(self._labels)
        keys = (count if own is None else tuple(own) for own, count in zip(named, names.counts.tolist(), strict=True))
        self._alike = np.array([kinds.setdefault(key, variable) for variable, key in enumerate(keys)], np.int64)

    def __call__(self, rows: Any, first: int) -> NDArray:
        count, codes = len(self._labels), defaultdict[Any, int](itertools.count().__next__)
        values = list(itertools.chain.from_iterable(self._values(row, first + k) for k, row in enumerate(rows)))
        if not set(map(type, values)) <= {str, int}:  # True and 1.0 would pass for 1
            for at, value in enumerate(values):
                if isinstance(value, bool) or not isinstance(value, str | int | np.integer):
                    raise InvalidRequest(
                        f"data[{first + at // count}].{self._labels[at % count]}: must be a state's name or position, "
                        f"not {fields.shown(value)}. A fit needs complete rows."
                    )
        coded = np.fromiter(map(codes.__getitem__, values), np.int64, len(values))
        keys = (coded.reshape(len(rows), count) * count + self._alike).ravel()
        examples, classes = ragged.distinct_rows(keys, np.arange(len(keys) + 1))
        positions = [
            state_position(
                self._names, at % count, values[at], f"data[{first + at // count}].{self._labels[at % count]}"
            )
            for at in examples.tolist()
        ]
        return np.array(positions, np.int32)[classes].reshape(len(rows), count)

    def _values(self, row: Any, index: int) -> Any:
        if not isinstance(row, Mapping):
            raise InvalidRequest(f"data[{index}]: must be an object that gives each variable's state.")
        if len(row) == len(self._labels):
            with contextlib.suppress(KeyError):
                return self._take(row)
        for name in row:
            self._names.resolve(name, f"data[{index}]")
        missing = next(name for name in self._labels if name not in row)
        raise InvalidRequest(f"data[{index}]: has no state for {fields.shown(missing)}. A fit needs complete rows.")
