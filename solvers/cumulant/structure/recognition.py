"""Clauses, parities and noisy-ORs that were posted as tables. A model's graph is examined once."""

from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from cumulant.model.graph import Graph
from cumulant.model.typed import CLAUSE, NOISY_OR, PARITY, TypedFactors
from cumulant.model.typed_graph import with_typed
from cumulant.numerics import ragged
from cumulant.numerics.kernels import FloatRows, Floats
from cumulant.numerics.rounding import EPSILON

_TOLERANCE = 1e-11  # of a log-weight. A table that was rounded to a few digits stays a table.
_LARGE_ARITY = 11  # from which one table widens an elimination enough to be worth a chain
_MOST_ENTRIES = 4_000_000  # in all tables: examining more would delay the first step
_FEW_VARIABLES = 24  # any graph of bits with no more is quick to sum


class Recognised(NamedTuple):
    graph: Graph
    slack: float  # how far its log-weights may be from the posted ones


class _Fit(NamedTuple):
    """For each of some tables of one arity."""

    numbers: FloatRows
    levels: Floats  # the constant that is left over
    errors: Floats


_known: WeakKeyDictionary[Graph, Recognised | None] = WeakKeyDictionary()


def recognise(graph: Graph) -> Recognised | None:
    """Its tables of several variables typed if they are all parities or all noisy-ORs, or else the large ones."""
    if graph.typed is not None or graph.variable_count <= _FEW_VARIABLES or graph.is_pairwise:
        return None
    if graph not in _known:
        _known[graph] = _examine(graph) if graph.entry_start[-1] <= _MOST_ENTRIES else None
    return _known[graph]


def _examine(graph: Graph) -> Recognised | None:
    is_binary = ragged.reduce_rows(np.logical_and, graph.states[graph.scopes] == 2, graph.scope_start)
    is_wide, is_large = graph.arity > 1, is_binary & (graph.arity >= _LARGE_ARITY)
    kinds = [[PARITY], [NOISY_OR]] * bool(is_binary[is_wide].all() and graph.arity.max() > 2)
    for tried, chosen in [*((kind, is_wide) for kind in kinds), ([CLAUSE, PARITY, NOISY_OR], is_large)]:
        types, levels, errors = np.full(graph.factor_count, -1, np.int32), *np.zeros((2, graph.factor_count))
        numbers: dict[int, NDArray] = {}
        for arity in np.unique(graph.arity[chosen]).tolist():
            factors = np.flatnonzero(chosen & (graph.arity == arity))
            logs = graph.with_factors(factors).entries().reshape(len(factors), -1)
            for kind in tried:
                with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
                    fit = _FITS[kind](logs, arity)
                fits = (fit.errors <= _TOLERANCE) & (types[factors] < 0)
                own = factors[fits]
                types[own], levels[own], errors[own] = kind, fit.levels[fits], fit.errors[fits]
                numbers.update(zip(own.tolist(), fit.numbers[fits], strict=True))
            if chosen is is_wide and (types[factors] < 0).any():
                break
        else:
            if numbers:
                return _typed(graph, types, [numbers[factor] for factor in sorted(numbers)], levels, errors)
    return None


def _typed(graph: Graph, types: NDArray, numbers: list[NDArray], levels: Floats, errors: Floats) -> Recognised:
    positions = np.flatnonzero(types >= 0).astype(np.int32)
    scopes, scope_start = ragged.take_rows(graph.scopes, graph.scope_start, positions)
    number_start, posted = ragged.starts(list(map(len, numbers))), np.concatenate(numbers).astype(np.float64)
    typed = TypedFactors(graph.states, types[positions], positions, scope_start, scopes, number_start, posted, "log")
    plain = replace(graph.with_factors(np.flatnonzero(types < 0)), constant=graph.constant + float(levels.sum()))
    return Recognised(with_typed(plain, typed), float(errors.sum() + 64 * EPSILON * np.abs(levels).sum()))


def _distance(logs: FloatRows, ideal: FloatRows) -> Floats:
    return np.where(logs == ideal, 0.0, np.abs(logs - ideal)).max(axis=1)


def _parity(logs: FloatRows, arity: int) -> _Fit:
    value, level = logs[:, :1] == -np.inf, logs[:, :2].max(axis=1)
    ideal = np.where(np.bitwise_count(np.arange(2**arity)) % 2 == value, level[:, None], -np.inf)
    return _Fit(value * 1.0, level, _distance(logs, ideal) + (level == -np.inf))


def _clause(logs: FloatRows, arity: int) -> _Fit:
    broken, level = logs.argmin(axis=1)[:, None], logs.max(axis=1)
    ideal = np.where(np.arange(2**arity) == broken, -np.inf, level[:, None])
    return _Fit(1.0 - (broken >> np.arange(arity)[::-1] & 1), level, _distance(logs, ideal) + (level == -np.inf))


def _noisy_or(logs: FloatRows, arity: int) -> _Fit:
    """The child is last, and each variable's second state is on."""
    alone = logs[:, 2 << np.arange(arity - 1)[::-1]] - logs[:, :1]
    chances = np.nan_to_num(-np.expm1(np.minimum(np.hstack([logs[:, :1], alone]), 0.0)))
    chances[:, 0] = np.exp(np.minimum(logs[:, 1], 0.0))
    off = np.log1p(-chances[:, :1])
    for parent in range(arity - 1, 0, -1):
        off = np.hstack([off, off + np.log1p(-chances[:, parent, None])])
    ideal = np.stack([off, np.log(-np.expm1(off))], axis=2).reshape(logs.shape)
    sizes = 1 + np.abs(np.nan_to_num(logs, neginf=0.0)).max(axis=1)
    return _Fit(chances, np.zeros(len(logs)), _distance(logs, ideal) + 4 * arity * EPSILON * sizes)


_FITS = {PARITY: _parity, CLAUSE: _clause, NOISY_OR: _noisy_or}
