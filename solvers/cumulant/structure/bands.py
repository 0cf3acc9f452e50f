"""Recognise Potts and truncated-linear tables, through which a message passes in O(K) rather than O(K²)."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import FloatRows, Floats, Ints
from cumulant.numerics.rounding import EPSILON

WIDEST_SPREAD = 600.0  # of a table's logarithms, if its weights are to be multiplied with no loss
_FEWEST_STATES = 4
_ALWAYS_BANDED = 32  # from this many states a band is passed in O(K) at any strength, its floor raised to e^-667


@dataclass(frozen=True)
class Bands:
    """For each table of a graph: it is within `error` of centre - slope·|i-j| where |i-j| < reach, and `floor` beyond.

    `reach` is 0 for any other table. A Potts table has reach 1, and its floor may be above its centre.
    Otherwise the floor lies between the line's values at reach - 1 and at reach.
    """

    states: Ints
    reach: Ints
    centre: Floats
    slope: Floats
    floor: Floats
    error: Floats

    def usable_reach(self, tables: NDArray, scales: Floats) -> Ints:
        """The reach of each of these tables times its scale, or 0 where weights would lose too many digits."""
        if not self.reach.any():
            return np.zeros(len(tables), np.int32)
        reach, drop = self.reach[tables], scales * (self.centre[tables] - self.floor[tables])
        mild = (np.abs(drop) <= WIDEST_SPREAD) | (self.states[tables] >= _ALWAYS_BANDED)
        return np.where(((reach == 1) | (drop >= 0)) & mild, reach, 0).astype(np.int32)

    def weights(self, tables: NDArray, scales: Floats) -> tuple[FloatRows, Floats]:
        """The four numbers that `band_message` takes, for each scaled table over its peak, and that log-peak."""
        reach = self.reach[tables]
        drop = scales * (self.centre[tables] - self.floor[tables])
        rise = np.maximum(-drop, 0)
        slope = np.where(reach == 1, np.inf, scales * self.slope[tables])
        peak = scales * np.where(drop < 0, self.floor[tables], self.centre[tables])
        return np.exp(-np.stack([rise, slope, slope * reach, drop + rise])), peak


_known: WeakKeyDictionary[Graph, Bands] = WeakKeyDictionary()


def find_bands(graph: Graph) -> Bands:
    """Each graph is examined once, for all the solvers that ask."""
    if graph not in _known:
        _known[graph] = _examine(graph)
    return _known[graph]


def _examine(graph: Graph) -> Bands:
    count = len(graph.table_start) - 1
    bands = Bands(np.zeros(count, np.int32), np.zeros(count, np.int32), *np.zeros((4, count)))
    if graph.states.max(initial=0) < _FEWEST_STATES:
        return bands
    side = np.zeros(count, np.int64)
    for part in ragged.chunks(graph.factor_count):
        pairs = part.start + np.flatnonzero(graph.arity[part] == 2)
        side[graph.table_of[pairs]] = graph.states[graph.scopes[graph.scope_start[pairs]]]
    side[(side < _FEWEST_STATES) | (side * side != np.diff(graph.table_start))] = 0
    for states in np.unique(side[side > 0]).tolist():
        tables = np.flatnonzero(side == states)
        start = graph.table_start[tables]
        # Two entries rule out most tables before any is read in full.
        tables = tables[np.isclose(graph.tables[start], graph.tables[start + states + 1], 1e-12, 1e-12)]
        for some in np.array_split(tables, 1 + len(tables) * states**2 // 2**18):
            _fit(bands, some, graph.tables[graph.table_start[some, None] + np.arange(states**2)], states)
    return bands


def _fit(bands: Bands, tables: NDArray, entries: FloatRows, states: int) -> None:
    finite = np.isfinite(entries).all(axis=1)
    tables, entries = tables[finite], entries[finite]
    centre, floor = entries[:, 0], entries[:, states - 1]
    allowed = np.minimum(64 * EPSILON * (1 + np.abs(centre) + np.abs(floor)), 1e-9)
    reach = np.maximum((np.abs(entries[:, :states] - floor[:, None]) > allowed[:, None]).sum(axis=1), 1)
    edge = entries[np.arange(len(tables)), reach - 1]
    slope = np.where(reach > 1, (centre - edge) / np.maximum(reach - 1, 1), centre - floor)
    # Where the line meets the floor at a whole distance, rounding must not leave it short.
    slope = np.copysign(np.maximum(np.abs(slope), np.abs(centre - floor) / reach), centre - floor)
    distance = np.abs(np.subtract.outer(np.arange(states), np.arange(states))).ravel()
    ideal = np.where(distance < reach[:, None], centre[:, None] - slope[:, None] * distance, floor[:, None])
    error = np.abs(entries - ideal).max(axis=1)
    fits = (error <= allowed) & (np.abs(centre - edge) <= np.abs(centre - floor))
    error += 8 * EPSILON * (np.abs(centre) + np.abs(floor))
    found = np.full(len(tables), states), reach, centre, slope, floor, error
    for field, values in zip(vars(bands).values(), found, strict=True):
        field[tables[fits]] = values[fits]
