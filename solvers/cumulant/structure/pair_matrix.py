"""A dense pairwise model as one matrix over its variables' states."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import FloatRows, Floats
from cumulant.solving.pausing import Pausing

_ENTRIES_A_STEP = 1 << 18


class PairMatrix(NamedTuple):
    """log w(x) = constant + fields · x + xᵀ couplings x / 2, where x marks each variable's state."""

    couplings: FloatRows  # 0 within a variable
    fields: Floats
    constant: float
    magnitude: float  # the sizes of all the terms that these were summed from


def has_pair_matrix(graph: Graph, memory: float) -> bool:
    """Whether the form exists, and a few such matrices fit."""
    return (
        graph.is_pairwise
        and graph.factor_count > 0
        and not graph.has_zeros
        and 48 * len(graph.unary) ** 2 < memory
        and float(np.abs(graph.tables).max()) * float(np.abs(graph.weights).max()) + np.abs(graph.unary).max() < 1e6
    )


def pair_places(graph: Graph, factors: NDArray) -> tuple[NDArray, NDArray]:
    """The two states of each entry of these factors."""
    sizes = np.diff(graph.entry_start)[factors]
    one, other = np.repeat(graph.scopes.reshape(-1, 2)[factors], sizes, axis=0).T
    row, column = np.divmod(ragged.spans(np.zeros(len(sizes), np.int64), sizes), graph.states[other])
    return graph.state_start[one] + row, graph.state_start[other] + column


def pair_matrix(graph: Graph) -> Pausing[PairMatrix]:
    count, magnitude = len(graph.unary), abs(graph.constant) + float(np.abs(graph.unary).sum())
    couplings = np.zeros((count, count))
    for factors in np.array_split(np.arange(graph.factor_count), graph.entry_start[-1] // _ENTRIES_A_STEP + 1):
        entries, (rows, columns) = graph.with_factors(factors).entries(), pair_places(graph, factors)
        np.add.at(couplings.ravel(), rows * count + columns, entries)
        np.add.at(couplings.ravel(), columns * count + rows, entries)
        magnitude += float(np.abs(entries).sum())
        yield
    return PairMatrix(couplings, graph.unary, graph.constant, magnitude)


def centred(form: PairMatrix, graph: Graph) -> Pausing[PairMatrix]:
    """The same model, with all that one variable explains in the fields, which peak at 0. It takes over the matrix."""
    couplings, start, variable = form.couplings, graph.state_start[:-1], ragged.row_of(graph.state_start)
    means = np.add.reduceat(couplings, start) / graph.states[:, None]
    overall = np.add.reduceat(means, start, axis=1) / graph.states
    halves = means - overall[:, variable] / 2
    for rows in np.array_split(np.arange(len(variable)), couplings.size // _ENTRIES_A_STEP + 1):
        couplings[rows] -= halves[variable[rows]] + halves[:, rows].T[:, variable]
        yield
    fields = form.fields + halves.sum(axis=0)
    peaks = np.maximum.reduceat(fields, start)
    return PairMatrix(couplings, fields - peaks[variable], form.constant + float(peaks.sum()), 8 * form.magnitude)
