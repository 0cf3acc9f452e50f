"""The Bethe value of locally consistent beliefs, which on an attractive binary model is below log Z (Ruozzi, 2012).

BP's beliefs are only nearly consistent. Here they are counted in whole units, and mended until they agree exactly.
"""

import math

import numpy as np
from numpy.typing import NDArray

from cumulant.numerics.kernels import Longs
from cumulant.numerics.rounding import EPSILON, margin
from cumulant.propagation.engine import Batch, Engine
from cumulant.solving.pausing import Pausing
from cumulant.structure.attraction import PENALTY, Attraction

_WHOLE = 2**52  # units in a probability of 1
_ROUNDINGS = 64  # a product, a logarithm, and NumPy's pairwise sums
_LONGEST_IMPLICATION = 64  # chain that is followed, at a pass over them all for each link


def bethe_bound(engine: Engine, attraction: Attraction) -> Pausing[float]:
    """-inf if the mended beliefs leave mass on an impossible entry."""
    graph = engine.graph
    ones = _obey(np.rint(engine.marginals()[1::2] * _WHOLE).astype(np.int64), attraction)
    yield
    marginals = np.stack([_WHOLE - ones, ones], axis=1) / _WHOLE
    entropies = _entropy_terms(marginals) @ np.ones(2)
    yield

    def share(batch: Batch) -> float:
        scopes = engine.scopes(batch)
        start = graph.table_start[graph.table_of[batch.factors.ravel()]]
        tables = graph.tables[start + np.arange(1 << len(scopes))[:, None]] * graph.weights[batch.factors.ravel()]
        joint = batch.joint(engine.log_beliefs).transpose(1, 0, 2).reshape(tables.shape)
        joint = _mend(joint, ones[scopes].reshape(len(scopes), -1), tables < tables.max(axis=0) - PENALTY) / _WHOLE
        energy = joint * np.where(joint > 0, tables, 0)
        return _sum_down(energy) + _sum_down(_entropy_terms(joint)) + _sum_down(-entropies[scopes])

    shares = yield from engine.batches.apply(share)
    own = _sum_down(marginals.ravel() * graph.unary), _sum_down(entropies), graph.constant, -attraction.slack
    value = _sum_down(np.array([*shares, *own]))
    return value - margin(graph.magnitude, value, 1)  # for multiplying each table by its weight


def _sum_down(terms: NDArray) -> float:
    total = float(terms.sum())
    return total - _ROUNDINGS * EPSILON * float(np.abs(terms).sum()) if math.isfinite(total) else total


def _entropy_terms(probabilities: NDArray) -> NDArray:
    return -probabilities * np.log(np.maximum(probabilities, 1 / _WHOLE))


def _obey(ones: Longs, attraction: Attraction) -> Longs:
    """Raise beliefs until each is at least those of the variables that imply it."""
    if not len(attraction.implications):
        return ones
    from scipy.sparse import coo_array, csgraph

    premise, conclusion = attraction.implications.T
    arcs = coo_array((np.ones(len(premise)), (premise, conclusion)), shape=(len(ones), len(ones)))
    count, tied = csgraph.connected_components(arcs, connection="strong")
    levels = np.zeros(count, np.int64)
    np.maximum.at(levels, tied, np.where(attraction.flipped, _WHOLE - ones, ones))
    premise, conclusion = tied[premise], tied[conclusion]
    for _ in range(_LONGEST_IMPLICATION):
        if (levels[premise] <= levels[conclusion]).all():
            break
        np.maximum.at(levels, conclusion, levels[premise])
    return np.where(attraction.flipped, _WHOLE - levels[tied], levels[tied])


def _mend(joint: NDArray, ones: NDArray, avoided: NDArray) -> NDArray:
    """Units for each [entry, factor] that add up to the marginals `ones`, given as [axis, factor].

    Moving mass along one axis mends its marginal and leaves the others' alone.
    """
    count = joint.shape[1]
    units = (joint * _WHOLE).astype(np.int64)
    units[joint.argmax(axis=0), np.arange(count)] += _WHOLE - units.sum(axis=0)
    for axis, wanted in enumerate(ones):
        halves, bad = units.reshape(1 << axis, 2, -1, count), avoided.reshape(1 << axis, 2, -1, count)
        missing = wanted - halves[:, 1].sum(axis=(0, 1))
        sign, left = np.sign(missing), np.abs(missing)
        # Mass leaves avoided entries first, and enters them last.
        harm = sign * (bad[:, 1].astype(np.int8) - bad[:, 0]) if avoided.any() else 0
        for level in (-1, 0, 1) if avoided.any() else (0,):
            available = (np.where(missing > 0, halves[:, 0], halves[:, 1]) * (harm == level)).reshape(-1, count)
            moved = np.minimum(available, np.maximum(left - (available.cumsum(axis=0) - available), 0))
            left = left - moved.sum(axis=0)
            moved = (sign * moved).reshape(1 << axis, -1, count)
            halves[:, 0] -= moved
            halves[:, 1] += moved
    return units
