"""A graph as weighted clauses over propositions (Chavira and Darwiche, 2008).

    log w(x) = Σ peaks + Σ weights of the true literals + Σ penalties of the clauses that x breaks

Proposition p has the literals 2p and, for its negation, 2p + 1. Proposition 0 is true. A binary variable is one
proposition. Any other has one for each state: a clause says that one is true, and propagation that no more are.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import FloatRows, Floats, IntRows, Ints, Longs, Out, kernel
from cumulant.solving.pausing import Pausing

TRUE, FALSE = 0, 1  # literals
BYTES_A_LITERAL, BYTES_A_STATE = 70, 150  # of a formula while it is made, and of a solver for it
_NUMBERS_A_STEP = 200_000
_Clauses = tuple[NDArray, NDArray, Floats]  # lengths, literals and penalties


@dataclass(frozen=True, eq=False)
class Formula:
    """Every clause has at least two literals, which may be `FALSE`. A hard one has the penalty -inf."""

    literal_of: Ints  # for each state of the graph
    owner: Ints  # the variable of each proposition, or -1
    start: Longs
    literals: Ints
    penalties: Floats

    @property
    def proposition_count(self) -> int:
        return len(self.owner)


def encode(graph: Graph, soft: bool) -> Pausing[Formula]:
    """Only the hard clauses, unless `soft`."""
    counts = np.where(graph.states == 2, 1, graph.states)
    owner = np.concatenate([[-1], np.repeat(np.arange(graph.variable_count), counts)]).astype(np.int32)
    literal_of = (2 * ragged.spans(1 + ragged.starts(counts)[:-1], graph.states)).astype(np.int32)
    first = graph.state_start[:-1][graph.states == 2]
    literal_of[first + 1] = literal_of[first]
    literal_of[first] += 1
    yield
    lengths = graph.states[graph.states != 2]
    domains = lengths, literal_of[np.repeat(graph.states != 2, graph.states)], np.full(len(lengths), -np.inf)
    ruled_out = literal_of[graph.unary == -np.inf] ^ 1
    units = np.ones(len(ruled_out), np.int64), ruled_out, np.full(len(ruled_out), -np.inf)
    parts = [_padded(*domains), _padded(*units)]
    for clauses in _of_tables(graph, literal_of, soft):
        parts.append(_padded(*clauses))
        yield
    lengths, literals, penalties = (np.concatenate(column) for column in zip(*parts, strict=True))
    return Formula(literal_of, owner, ragged.starts(lengths), literals, penalties)


def _padded(lengths: NDArray, literals: NDArray, penalties: Floats) -> _Clauses:
    missing = np.maximum(2 - lengths, 0)
    return lengths + missing, np.insert(literals, np.repeat(np.cumsum(lengths), missing), FALSE), penalties


def _of_tables(graph: Graph, literal_of: Ints, soft: bool) -> Iterator[_Clauses]:
    """A clause against each cube of each factor. Factors that share a table share the search for its cubes."""
    for shape, all_factors, all_scopes in graph.shape_groups():
        size, axes = math.prod(shape), np.arange(len(shape))
        strides = size // np.cumprod(shape, dtype=np.int64)
        kinds, kind_of = np.unique(2 * graph.table_of[all_factors] + (graph.weights[all_factors] < 0), False, True)
        kind_start, by_kind = ragged.group_by(kind_of.astype(np.int32), len(kinds))
        batch = max(_NUMBERS_A_STEP // size, 1)
        for low in range(0, len(kinds), batch):
            some = kinds[low : low + batch]
            tables = graph.tables[graph.table_start[some >> 1, None] + np.arange(size)] * (1 - 2 * (some & 1))[:, None]
            ceilings = tables.max(axis=1) if soft else np.full(len(some), -np.inf)
            kept = np.zeros(tables.shape, np.int32)
            _find_cubes(tables, ceilings, np.array(shape, np.int64), strides, np.empty(size, np.int64), kept)
            row, entry = np.nonzero(kept > 0)
            cube_start = np.searchsorted(row, np.arange(len(some) + 1))
            members = by_kind[kind_start[low] : kind_start[low + len(some)]]
            numbers = np.cumsum(np.diff(cube_start)[kind_of[members] - low]) * len(shape)
            for part in np.split(members, np.flatnonzero(np.diff(numbers // _NUMBERS_A_STEP)) + 1):
                cubes = ragged.positions(cube_start, kind_of[part] - low)
                member = np.repeat(part, np.diff(cube_start)[kind_of[part] - low])
                rows, entries, factors = row[cubes], entry[cubes], all_factors[member]
                is_kept = (kept[rows, entries, None] >> axes & 1).astype(np.bool_)
                states = graph.state_start[all_scopes[member]] + entries[:, None] // strides % np.array(shape, np.int64)
                peaks = np.where(ceilings > -np.inf, ceilings, 0.0)
                penalties = (tables[rows, entries] - peaks[rows]) * np.abs(graph.weights[factors])
                yield is_kept.sum(axis=1), literal_of[states[is_kept]] ^ 1, penalties


@kernel
def _find_cubes(
    tables: FloatRows, ceilings: Floats, shape: Longs, strides: Longs, members: Out[Longs], kept: Out[IntRows]
) -> None:
    """Cover the entries that are impossible or below the ceiling by cubes of equal value, each as large as it can be.

    A cube fixes some axes and leaves the rest free. Cubes overlap only in impossible entries. At a cube's first entry
    `kept` gets a bit for each fixed axis and one above them all, and at its other entries -1.
    """
    for row in range(len(tables)):
        for entry in range(tables.shape[1]):
            value = tables[row, entry]
            if kept[row, entry] or not (value == -np.inf or value < ceilings[row]):
                continue
            members[0], count, fixed = entry, 1, 1 << len(shape)
            for axis in range(len(shape)):
                own, grown, is_free = entry // strides[axis] % shape[axis], count, True
                for state in range(shape[axis]):
                    for member in range(count if is_free and state != own else 0):
                        other = members[grown] = members[member] + (state - own) * strides[axis]
                        grown += 1
                        if tables[row, other] > -np.inf and (tables[row, other] != value or kept[row, other]):
                            is_free = False
                            break
                count, fixed = (grown, fixed) if is_free else (count, fixed | 1 << axis)
            for member in range(1, count):
                if tables[row, members[member]] == value and not kept[row, members[member]]:
                    kept[row, members[member]] = -1
            kept[row, entry] = fixed
