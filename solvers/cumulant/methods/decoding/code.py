"""Parity factors as a code: checks on the weighted bits, whose right sides follow from the decided ones.

A bit with equal weights is solved for. It is then an observable, the parity of some weighted and decided bits, or else
it is a fair coin. One `Code` serves every question in which the same bits are decided and the same ones fair.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cumulant.exact.trellis.passes import XOR
from cumulant.exact.trellis.trellis import Edges, Trellis, narrow_order
from cumulant.methods.decoding import equations
from cumulant.model.graph import Graph
from cumulant.model.typed import PARITY, TypedFactors
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, FloatRows, Longs
from cumulant.solving.pausing import Pausing

DECIDED, WEIGHTED, FAIR = range(3)
_MOST_CELLS = 2e8  # checks times bits: elimination on more would take seconds


def is_code(graph: Graph) -> bool:
    """Apart from its tables."""
    typed = graph.typed
    is_small = typed is not None and len(typed) * graph.variable_count <= _MOST_CELLS
    return typed is not None and is_small and graph.is_binary and bool((typed.types == PARITY).all())


def bit_logs(graph: Graph, alive: Bools) -> FloatRows:
    """Every bit's log-weights, from a conditioned graph with no factors, less its constant."""
    logs = np.where(alive, 0.0, -np.inf).reshape(-1, 2)
    logs[alive.reshape(-1, 2).all(axis=1)] = graph.unary.reshape(-1, 2)
    return logs


def roles(logs: FloatRows) -> NDArray:
    off, on = logs[..., 0], logs[..., 1]
    return np.where(np.minimum(off, on) == -np.inf, DECIDED, np.where(off == on, FAIR, WEIGHTED)).astype(np.int8)


class Parities(NamedTuple):
    """Each row is the parity of some weighted bits, plus that of some decided ones and a constant."""

    size: int
    edges: Edges
    known_rows: NDArray
    known: NDArray  # 0 for the constant, or 1 + a place among the decided bits

    @classmethod
    def of(cls, rows: list[int], known: int, columns: NDArray) -> "Parities":
        """Terms from place `known` on are these columns."""
        row, place = equations.unpacked(rows, known + len(columns))
        own = place >= known
        edges = Edges(row[own], columns[place[own] - known].astype(np.int32), np.ones(own.sum()))
        return cls(len(rows), edges, row[~own], place[~own])

    def sides(self, decided: Bools) -> Longs:
        return np.bincount(self.known_rows[np.append(True, decided)[self.known]], minlength=self.size) % 2


@dataclass(frozen=True, eq=False)
class Code:
    roles: NDArray
    checks: Parities  # as they were posted, which is sparsest
    order: Longs
    shortest: Parities  # the same with the narrowest trellis, and then those that have no weighted bit
    trellis: Trellis
    observed: NDArray  # the bits that are observables
    observables: Parities
    log_coins: float

    @classmethod
    def of(cls, typed: TypedFactors, role: NDArray, uses: float = 1) -> Pausing["Code"]:
        by_role, count = np.argsort(role, kind="stable"), len(typed)
        known, fair = 1 + int((role == DECIDED).sum()), 1 + int((role != FAIR).sum())
        owners = np.append(ragged.row_of(typed.scope_start), np.flatnonzero(typed.numbers))
        places = np.append(1 + np.argsort(by_role)[typed.scopes], np.zeros(len(owners) - len(typed.scopes), np.int64))
        solved, rows = yield from equations.eliminated(equations.packed(owners, places, count), fair)
        yield from equations.substituted(solved)
        defined = {top: rest for top, row in solved.items() if not (rest := row ^ 1 << top) >> fair}
        columns = np.arange(fair - known)
        checks = Parities.of(rows, known, columns)
        order = narrow_order(checks.edges, checks.size, len(columns), uses)
        owners, places = (
            np.append(checks.known_rows, checks.edges.rows),
            known + np.argsort(order)[checks.edges.columns],
        )
        pivots, bare = yield from equations.eliminated(
            equations.packed(owners, np.append(checks.known, places), len(rows)), known
        )
        shortest = Parities.of([*(yield from equations.shortest_spans(pivots, known)), *bare], known, order)
        return cls(
            role, checks, order, shortest, Trellis(XOR, shortest.edges, shortest.size, order),
            by_role[np.array(list(defined), np.int64) - 1], Parities.of(list(defined.values()), known, columns),
            math.log(2) * (len(role) + 1 - fair - len(solved)),
        )  # fmt: skip
