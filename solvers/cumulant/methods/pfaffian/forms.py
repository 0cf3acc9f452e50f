"""Spins and dimers as weighted perfect matchings.

A state of spins with no field is, up to a flip, its set of cut edges, which meets every face evenly. Give each edge a
node on either side, and join all the nodes within a face. An edge that is not cut matches its own two nodes, and the
nodes left in a face have a Pfaffian of 1 whenever their number is even. A few fields are edges to one more spin.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cumulant.methods.pfaffian.kasteleyn import Matchings, orientations
from cumulant.model.graph import Beliefs, Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, Ints, Longs, Out, kernel
from cumulant.numerics.rounding import EPSILON
from cumulant.solving.pausing import Pausing
from cumulant.structure.embedding import embed, orbits, spanning_forest, two_colouring
from cumulant.structure.matching_form import MatchingForm
from cumulant.structure.spin_form import spin_terms

_NO_FIELD = 1e-12  # a field that is only rounding, and is paid for in the bracket
_STRONGEST = 150.0  # coupling whose weights stay well clear of underflow
_BYTES_AN_ENTRY = 100  # within a face
_BALANCING_PASSES = 30


class Form(NamedTuple):
    """log Z is within `slack` of `constant` plus the log of the sum over the matchings."""

    matchings: Matchings
    constant: float
    slack: float
    edges: Callable[[Floats], Floats]  # the probabilities of the model's edges, from those of the matchings' edges
    beliefs: Callable[[Floats], Beliefs] | None  # from those of the model's edges


@dataclass(frozen=True, eq=False)
class Spins:
    """An edge's probability is that its spins agree."""

    graph: Graph
    ends: NDArray
    edge_of: NDArray  # by factor, and then by field
    couplings: Floats
    constant: float
    slack: float
    face: Ints  # by dart
    darts: Longs  # face by face, in order

    def form(self, guess: Floats | None, strongest: float) -> Form:
        # Rounding is least when few edges are cut, so the spins are flipped towards a likely state.
        guide, (one, other) = self.couplings if guess is None else guess - 0.5, self.ends.T
        tree = spanning_forest(one, other, self.graph.variable_count + 1, np.argsort(-np.abs(guide)))
        flips = two_colouring(one[tree], other[tree], guide[tree] < 0, self.graph.variable_count + 1)
        assert flips is not None
        is_flipped, count = flips[one] != flips[other], len(one)
        couplings = np.clip(np.where(is_flipped, -self.couplings, self.couplings), -strongest, strongest)
        powers = np.rint(np.maximum(couplings, 0) / math.log(2))  # scaling a node by a power of 2 rounds nothing
        scales, whole = np.repeat(0.5**powers, 2), np.exp(2 * (couplings - powers * math.log(2)))

        start, places, own = ragged.starts(np.bincount(self.face)), np.arange(2 * count), 2 * np.arange(count)
        later = start[self.face[self.darts] + 1] - places - 1
        first, second = np.repeat(self.darts, later), self.darts[ragged.spans(places + 1, later)]
        # The faces of the matchings' graph lie around the spins. A step in a face runs forward, except to its first.
        spins, around = np.unique(self.ends.ravel(), return_inverse=True)
        forward = np.bincount(around) - np.bincount(around[self.darts[start[:-1]]], minlength=len(spins))
        matchings = Matchings(
            np.append(own, first), np.append(own + 1, second), np.append(whole, scales[first] * scales[second]),
            orientations(self.face, around, forward), first_class_only=True,
        )  # fmt: skip
        trees = self.graph.variable_count + 1 - len(tree)
        constant = self.constant - math.fsum(couplings) + (2 * powers.sum() + trees - 1) * math.log(2)
        beliefs = self._beliefs if len(self.edge_of) == self.graph.factor_count else None
        return Form(matchings, constant, self.slack, lambda p: np.where(is_flipped, 1 - p[:count], p[:count]), beliefs)

    def _beliefs(self, edges: Floats) -> Beliefs:
        agree = np.clip(edges, 0, 1)[self.edge_of]
        return Beliefs(np.full(len(self.graph.unary), 0.5), np.ravel([agree, 1 - agree, 1 - agree, agree], "F") / 2)


def planar_spins(graph: Graph, seconds: float, memory: float) -> Pausing[Spins | None]:
    """For a binary graph with no zeros."""
    if not graph.is_pairwise:
        return None
    count, (couplings, fields, constant, magnitude) = graph.variable_count, spin_terms(graph)
    held = np.flatnonzero(np.abs(fields) > _NO_FIELD)
    if 2 * len(held) > count:
        return None
    ends = np.concatenate([np.sort(graph.scopes.reshape(-1, 2)), np.column_stack([held, np.full(len(held), count)])])
    pairs, edge_of = np.unique(ends.astype(np.int64) @ (count + 1, 1), return_inverse=True)
    ends = np.column_stack(np.divmod(pairs, count + 1))
    couplings = np.bincount(edge_of, np.append(couplings, fields[held])).astype(float)
    yield
    if np.abs(couplings).max() > _STRONGEST or (following := (yield from embed(ends, count + 1, seconds))) is None:
        return None
    _, face = orbits(following)
    sizes, darts = np.bincount(face), np.empty(len(face), np.int64)
    if _BYTES_AN_ENTRY * (sizes**2).sum() / 2 > memory:
        return None
    _list_orbits(following, face, ragged.starts(sizes), darts)
    slack = float(np.abs(np.delete(fields, held)).sum()) + _rounding(graph, magnitude + len(face) + count)
    return Spins(graph, ends, edge_of, couplings, constant, slack, face, darts)


def of_dimers(graph: Graph, form: MatchingForm, following: Longs, perfect: Longs) -> Form:
    """`perfect` holds the edges of one matching, which become the pivots."""
    count, ends = len(form.required), form.ends
    node = np.empty(count, np.int64)
    node[ends[perfect].ravel()] = np.arange(count)
    # Every matching pays each vertex's scale once, so the scales are free to bring the weights near 1.
    start, darts = ragged.group_by(ends.ravel().astype(np.int32), count)
    scales, logs = np.zeros(count), form.logs
    for _ in range(_BALANCING_PASSES):
        scales += ragged.softmax(logs[darts >> 1], start)[1] / 2
        logs = form.logs - scales[ends[:, 0]] - scales[ends[:, 1]]
    faces, face = orbits(following)
    signs = orientations(ends.ravel(), face, np.zeros(faces, np.int64))
    matchings = Matchings(node[ends[:, 0]], node[ends[:, 1]], np.exp(logs), signs, first_class_only=False)
    slack = _rounding(graph, form.magnitude + 3 * float(np.abs(scales).sum()) + count)
    return Form(matchings, form.constant + math.fsum(scales), slack, np.asarray, partial(form.beliefs, graph))


def _rounding(graph: Graph, magnitude: float) -> float:
    """A term is added into its variable's field or edge, and NumPy adds the constant's in pairs."""
    return (int(np.bincount(graph.scopes).max()) + 64) * EPSILON * magnitude


@kernel
def _list_orbits(following: Longs, orbit: Ints, free: Out[Longs], listed: Out[Longs]) -> None:
    """Each orbit in its own order, from its place in `free`."""
    for first in range(len(following)):
        item, place = first, free[orbit[first]]
        while free[orbit[first]] >= 0:
            listed[place], item, place = item, following[item], place + 1
            if item == first:
                free[orbit[first]] = -1
