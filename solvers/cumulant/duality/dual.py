"""f(z) = Σᵢ ρᵢ Φᵢ(base + Bz) − z·target + (l2/2)|θ|², whose least value is an entropy.

With one piece, z is θ and this is H(μ) = inf Φ(θ) − θ·μ. With several, z also holds the shifts between them, and the
least value is the entropy of their relaxation. Each statistic is rescaled to about unit length, so that one
tolerance serves all.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import sparse

from cumulant.duality import statistics
from cumulant.methods.decomposition.solver import Total
from cumulant.model import slots
from cumulant.model.conditioning import Conditioned
from cumulant.model.graph import Graph
from cumulant.model.model import Model
from cumulant.numerics import ragged, rounding
from cumulant.numerics.kernels import FloatRows, Floats, Longs
from cumulant.solving.lbfgs import Point, Work

TOLERANCE = 1e-9  # means this near to the realizable set count as on it
_STEP = 2.0  # the most that one coordinate's step changes a log-weight
_COLD = 2.0**50  # at this inverse temperature, log Z is the largest log-weight
_SUM_ROUNDINGS = 64  # NumPy's pairwise sum of up to 2**40 numbers, and a few more steps


class Relaxation(Protocol):
    """Tractable pieces. Their slots, one piece after another, form tables that start at `table_start`."""

    share: Floats  # for each slot, its piece's weight ρ
    table_start: Longs
    lanes: int  # the directions that a covariance takes at once; 0 if it costs too much
    seconds_per_direction: float

    def lift(self, logs: Floats) -> Floats:
        """The pieces' log-weights that add up to these of the graph."""

    def matrix(self, family: sparse.csr_array) -> sparse.csr_array:
        """The pieces' log-weights for each statistic, and then for each shift that leaves their sum alone."""

    def evaluate(self, logs: Floats) -> Work[Total]: ...

    def covariance(self, logs: Floats) -> Callable[[FloatRows], FloatRows]:
        """Multiplies by each piece's covariance of its slots."""


@dataclass(frozen=True, eq=False)
class Family:
    """A model's statistics, on its graph with impossible states pruned: T(x) = offset + the rows of x's slots."""

    conditioned: Conditioned
    matrix: sparse.csr_array
    offset: Floats
    support: Floats  # for each slot, 0 if it is possible and otherwise -inf

    @classmethod
    def of(cls, model: Model, conditioned: Conditioned) -> "Family":
        matrix, offset = statistics.conditioned_matrix(model, conditioned)
        possible = slots.logs(conditioned.graph) > -np.inf
        matrix = sparse.csr_array(sparse.diags_array(possible.astype(float)) @ matrix)
        return cls(conditioned, matrix, offset, np.where(possible, 0.0, -np.inf))

    @cached_property
    def reach(self) -> Floats:
        """How far each parameter may move in one step of a search."""
        columns = self.matrix.tocsc()
        largest = ragged.reduce_rows(np.maximum, np.abs(columns.data), columns.indptr)
        return _STEP / np.where(largest > 1e-100, largest, 1)

    def graph_at(self, theta: Floats) -> Graph:
        graph = slots.graph_with(self.conditioned.graph, self.support + self.matrix @ theta)
        return replace(graph, constant=float((self.offset * theta).sum()))

    def margin(self, theta: Floats) -> float:
        """How far rounding in `graph_at` can move log Z."""
        roundings = _SUM_ROUNDINGS + int(np.diff(self.matrix.indptr).max(initial=0))
        return roundings * rounding.EPSILON * float((abs(self.matrix).sum(axis=0) + abs(self.offset)) @ abs(theta))


@dataclass(frozen=True, eq=False)
class DualPoint(Point):
    """The true f is within `noise` of `value`."""

    beliefs: Floats
    variance: Floats  # of each coordinate, if the tables were independent

    @cached_property
    def residual(self) -> float:
        """How far the means are from the target, and the pieces from each other."""
        return float(np.abs(self.gradient).max(initial=0))


class Dual:
    def __init__(self, family: Family, relaxation: Relaxation, means: Floats, l2: float = 0.0) -> None:
        self.relaxation, self.count = relaxation, len(means)
        self.support = self.base = relaxation.lift(family.support)
        matrix = relaxation.matrix(family.matrix)
        self.size = matrix.shape[1]
        lengths = np.sqrt(family.matrix.power(2).sum(axis=0) + l2)
        self.scale = np.exp2(np.round(np.log2(np.where(lengths > 1e-100, lengths, 1))))  # powers of two are exact
        self.matrix = sparse.csr_array(matrix @ sparse.diags_array(self.padded(1 / self.scale, 1.0)))
        self.target = self.padded((means - family.offset) / self.scale)
        self.penalty = self.padded(l2 / self.scale**2)

        self.reach = self.padded(self.scale * family.reach, _STEP)

        # A unit of each coordinate moves the numbers that are summed by at most this much.
        self._sizes = relaxation.share @ abs(self.matrix) + self.padded(
            (abs(means) + abs(family.offset)) / self.scale, 1
        )
        self._roundings = _SUM_ROUNDINGS + int(np.diff(self.matrix.indptr).max(initial=0))
        self._columns = sparse.csr_array(self.matrix.T)
        self._squares = self._columns.power(2)
        self._terms, self._term_column, table = statistics.terms(self._columns, relaxation.table_start)
        self._term_share = relaxation.share[relaxation.table_start[table]]

    def padded(self, values: Floats, fill: float = 0.0) -> Floats:
        """A number for each statistic, and `fill` for each shift."""
        return np.concatenate([values, np.full(self.size - self.count, fill)])

    def theta(self, position: Floats) -> Floats:
        return position[: self.count] / self.scale

    def position(self, theta: Floats) -> Floats:
        return self.padded(theta * self.scale)

    def evaluate(self, position: Floats) -> Work[DualPoint]:
        total = yield from self.relaxation.evaluate(self.base + self.matrix @ position)
        weighted, pull = self.relaxation.share * total.beliefs, self.penalty * position
        value = total.value + float((position * (pull / 2 - self.target)).sum())
        gradient = self._columns @ weighted - self.target + pull
        squared_means = np.bincount(self._term_column, (self._terms @ total.beliefs) ** 2 * self._term_share, self.size)
        variance = np.maximum(self._squares @ weighted - squared_means, 0) + self.penalty
        # With the gradient added, a coordinate that has no variance left moves by about 1 at a time.
        curvature = variance + np.abs(gradient) + TOLERANCE
        noise = total.margin + self._margin(position, abs(value) + float(pull @ position))
        return DualPoint(position, value, noise, gradient, curvature, total.beliefs, variance)

    def separates(self, direction: Floats) -> Work[bool]:
        """Whether it is proved that d·μ > max d·T(x), by more than the tolerance, for the θ part d of `direction`."""
        if not direction[: self.count].any():
            return False
        direction = direction / np.abs(direction).max()
        cold = yield from self.relaxation.evaluate(self.support + self.matrix @ (_COLD * direction))
        highest = (cold.value + cold.margin) / _COLD + self._margin(direction, 0.0)
        return bool((direction * self.target).sum() - highest > TOLERANCE / 2 * np.linalg.norm(direction))

    def hessian_product(self, logs: Floats) -> Callable[[FloatRows], FloatRows]:
        """Multiplies by the Hessian of the pieces' part of f, where they have these log-weights."""
        covariance, share = self.relaxation.covariance(logs), self.relaxation.share[:, None]
        return lambda directions: self._columns @ (share * covariance(self.matrix @ directions))

    def _margin(self, position: Floats, more: float) -> float:
        return self._roundings * rounding.EPSILON * (float(self._sizes @ np.abs(position)) + more)
