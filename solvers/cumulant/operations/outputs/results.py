"""Results as they are on the wire."""

import math
from collections.abc import Mapping
from dataclasses import field, fields, is_dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from cumulant.errors import BoundsCrossed
from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import FloatRows, Floats, Ints, Longs

Tables = NDArray[np.float64] | list[NDArray[np.float64]]
_ROUNDING = 1e-15  # nats: what independent variables seem to share


def optional() -> Any:
    """A result's field that is left out of the answer while it is None."""
    return field(default=None, metadata={"omit_none": True})


def rows_of(values: Floats, start: Longs, rows: Ints | None = None) -> Tables:
    """The chosen rows, or all: one array if they are equally long, and otherwise a list."""
    if rows is None and ragged.common_length(start):
        return values.reshape(len(start) - 1, -1)
    lengths = np.diff(start)
    if rows is not None:
        values, lengths = values[ragged.positions(start, rows)], lengths[rows]
    if not len(lengths):
        return []
    if (lengths == lengths[0]).all():
        return values.reshape(len(lengths), -1)
    ends = ragged.starts(lengths).tolist()
    return [values[begin:end] for begin, end in pairwise(ends)]


def factor_tables(graph: Graph, entries: Floats) -> Tables:
    """A table for each factor, with an axis for each variable: one array if they all have one shape."""
    tables: list[Any] = [None] * graph.factor_count
    for shape, factors, _ in graph.shape_groups():
        if len(factors) == graph.factor_count:
            return entries.reshape(len(factors), *shape)
        block = entries[ragged.positions(graph.entry_start, factors)].reshape(len(factors), *shape)
        for factor, table in zip(factors.tolist(), block, strict=True):
            tables[factor] = table
    return tables


def mutual_information(chances: FloatRows, marginals: NDArray, start: Longs) -> FloatRows:
    """I(X; T) by case and X, from p(t) by case and t, and p(x | t) by case, t and state. X's states are at `start`."""
    joint = chances[:, :, None] * marginals
    ratios = np.divide(marginals, joint.sum(axis=1, keepdims=True), out=np.ones(joint.shape), where=joint > 0)
    values = np.add.reduceat((joint * np.log(ratios)).sum(axis=1), start[:-1], axis=1)
    return np.where(values > _ROUNDING, values, 0.0)


def as_dict(value: Any) -> Any:
    """Ready for orjson with its NumPy option. An infinite number becomes None, and a NaN is an error.

    A dataclass field whose metadata has "write" is written by that function.
    """
    if isinstance(value, float):
        if math.isnan(value):
            raise BoundsCrossed("A number in the answer is NaN. Please report this.")
        return float(value) if math.isfinite(value) else None
    if isinstance(value, np.ndarray):
        if value.dtype.kind == "f" and np.isnan(value).any():
            return as_dict(math.nan)
        return np.ascontiguousarray(value) if value.ndim else as_dict(value.item())
    if isinstance(value, list | tuple):
        return [as_dict(item) for item in value]
    if hasattr(value, "json"):
        return orjson.Fragment(value.json())
    if isinstance(value, Mapping):
        return {key: as_dict(item) for key, item in value.items()}
    if is_dataclass(value):
        written = {}
        for entry in fields(value):
            if (item := getattr(value, entry.name)) is not None:
                written[entry.name] = entry.metadata.get("write", as_dict)(item)
            elif "omit_none" not in entry.metadata:
                written[entry.name] = None
        return written
    return value
