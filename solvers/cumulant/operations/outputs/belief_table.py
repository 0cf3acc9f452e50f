"""Numbers for each state of some variables, kept as one array: a mapping to read, and JSON written in one pass."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import orjson
from numpy.typing import NDArray

from cumulant.errors import BoundsCrossed
from cumulant.model.names import Names
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bytes, Out, kernel

# JSON escapes every control character, so these mark the gaps in a template whatever the names are.
GAP, _LATER_GAP = b"\0", b"\1"
_CACHED_VARIABLES = 100_000
_templates: WeakKeyDictionary[Names, dict[bytes, bytes]] = WeakKeyDictionary()


class BeliefTable(Mapping[str, dict[str, Any]]):
    """`{variable: {state: value}}` over `variables` (None for all), which are distinct.

    `array` has their states one variable after another: a number for each, or a row `[lower, upper]`.
    """

    def __init__(self, names: Names, variables: NDArray | None, array: NDArray[np.float64]) -> None:
        self.names = names
        self.variables = variables
        self.array = array

    def __len__(self) -> int:
        return len(self.names.counts if self.variables is None else self.variables)

    def __iter__(self) -> Iterator[str]:
        return map(self.names.variable, _chosen(self.names, self.variables).tolist())

    def __getitem__(self, name: str) -> dict[str, Any]:
        variable = self.names.find_variable(name) if isinstance(name, str) else None
        if variable is None or (start := self._start[variable]) < 0:
            raise KeyError(name)
        values = self.array[start : start + self.names.counts[variable]].tolist()
        return dict(zip(self.names.states_of(variable), values, strict=True))

    def __repr__(self) -> str:
        return repr(dict(self)) if len(self) <= 1000 else f"<BeliefTable of {len(self)} variables>"

    def json(self) -> bytes:
        cell = GAP if self.array.ndim == 1 else b"[%b,%b]" % (GAP, GAP)
        return fill(table_template(self.names, self.variables, cell), self.array)

    @cached_property
    def _start(self) -> NDArray[np.int64]:
        variables = _chosen(self.names, self.variables)
        start = np.full(len(self.names.counts), -1)
        start[variables] = ragged.starts(self.names.counts[variables])[:-1]
        return start


def _chosen(names: Names, variables: NDArray | None) -> NDArray:
    return np.arange(len(names.counts)) if variables is None else variables


def table_template(names: Names, variables: NDArray | None, cell: bytes = GAP) -> bytes:
    """The JSON of a table, with `cell` for each value."""
    if variables is not None or len(names.counts) > _CACHED_VARIABLES:
        return _write_template(names, _chosen(names, variables), cell)
    known = _templates.setdefault(names, {})
    if cell not in known:
        known[cell] = _write_template(names, _chosen(names, None), cell)
    return known[cell]


def _write_template(names: Names, variables: NDArray, cell: bytes) -> bytes:
    def states(variable: int) -> bytes:
        return b"{%b}" % b",".join(orjson.dumps(state) + b":" + cell for state in names.states_of(variable))

    counts = names.counts[variables]
    if names.states is None and names.variables is None and len(counts) and counts.min() == counts.max():
        member = b'"%b":%b,' % (GAP, states(variables[0]).replace(GAP, _LATER_GAP))
        return b"{%b}" % fill(member, variables, len(variables))[:-1].replace(_LATER_GAP, GAP)
    written: dict[Any, bytes] = {}
    members = []
    for variable, count in zip(variables.tolist(), counts.tolist(), strict=True):
        key = count if names.states is None else tuple(names.states[variable] or (count,))
        if key not in written:
            written[key] = states(variable)
        members.append(orjson.dumps(names.variable(variable)) + b":" + written[key])
    return b"{%b}" % b",".join(members)


def fill(template: bytes, numbers: NDArray, copies: int = 1) -> bytes:
    """Copies of a template, with the next of `numbers` in each gap."""
    text = orjson.dumps(numbers.ravel(), option=orjson.OPT_SERIALIZE_NUMPY)
    if b"n" in text:  # orjson writes NaN and the infinities as null
        raise BoundsCrossed("A belief is not a number. Please report this.")
    result = np.empty(copies * len(template) + len(text), np.uint8)
    size = _splice(np.frombuffer(template, np.uint8), copies, np.frombuffer(text, np.uint8), result)
    return result[:size].tobytes()


@kernel
def _splice(template: Bytes, copies: int, numbers: Bytes, result: Out[Bytes]) -> int:
    one, comma = np.uint64(1), 44
    read, written, end = one, np.uint64(0), np.uint64(len(numbers) - 1)  # inside the list's brackets
    for _ in range(copies):
        for byte in template:
            if byte:
                result[written] = byte
                written += one
                continue
            while read < end and numbers[read] != comma:
                result[written] = numbers[read]
                written += one
                read += one
            read += one
    return np.int64(written)  # type: ignore[return-value]
