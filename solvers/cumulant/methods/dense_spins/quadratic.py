"""A bound for dense binary models, where mini-buckets would have to split every variable many times.

Summing out a spin leaves log 2cosh t, with t linear in the later spins, and log cosh t ≤ log cosh ξ + λ(t² − ξ²)/2 for
λ = tanh(ξ)/ξ and any ξ (Jaakkola and Jordan, 1996). The right side is pairwise again, so the whole bound is one pass
like a Cholesky factorisation. Only the variance of t² is lost, which is of fourth order in the couplings. The best ξ²
is E[t²] under the correlations that `mixing` finds. Fixing spins, best first, narrows it from there.
"""

import math
from collections.abc import Generator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cumulant.methods.dense_spins import summing
from cumulant.methods.dense_spins.mixing import Mixing
from cumulant.model.graph import Graph
from cumulant.numerics import rounding
from cumulant.numerics.kernels import FloatRows, Longs, SingleRows
from cumulant.solving import costs
from cumulant.solving.branching import NEEDS_MEMORY, BestFirst, Splitting
from cumulant.solving.pausing import Pausing, as_steps
from cumulant.solving.steps import Allowance, Step, Steps
from cumulant.structure.spin_form import independent_set, spin_form

METHOD = "quadratic"
_LEAST_LAYER = 0.3  # of the spins
_FIRST_SWEEPS, _MOST_SWEEPS = 4, 64  # of V: more are tighter, and leave less time to branch
_SWEEP_SHARE, _LEAST_RANK = 1 / 60, 32  # of the time left for one sweep, which caps the columns of V
_INFLATION = 0.01  # of D at first. It makes up for an unfinished V, and costs about that share of the energy.
_BACKING_OFF, _TRIES = 4, 4  # where it was too little
_FLOOR = 0.8  # of V's ξ, where the pivot would give less
_SETTLED = 5e-4  # of D's trace: the distance from V's value at which sweeps stop


class _Part(NamedTuple):
    fixed: NDArray[np.int8]  # ±1, or 0 for a free spin
    next_spin: int  # to fix, or -1
    start: SingleRows  # V for its halves


class Quadratic:
    """For a graph that `is_dense`."""

    def __init__(self, graph: Graph, allowance: Allowance) -> None:
        self.graph, self.allowance, self.best, self.iterations = graph, allowance, math.inf, 0

    def tighten(self) -> Steps:
        yield from as_steps(self._read(), METHOD)
        count, core = self.graph.variable_count, self.graph.variable_count + 1 - self._layer
        width = _SWEEP_SHARE * self.allowance.seconds_left() / costs.BLAS_PRODUCT / (count * core)
        free, start = np.zeros(count, np.int8), np.eye(core, int(min(max(width, _LEAST_RANK), core)), dtype=np.float32)
        _, self._whole = yield from self._mix(free, start, _MOST_SWEEPS)

    def branch(self) -> Steps:
        """After `tighten`: split the part with the largest bound in two by the value of one spin, again and again."""
        room = self.allowance.memory / 2 / (700 + self._whole.fixed.nbytes + self._whole.start.nbytes)
        parts = BestFirst("sum", self.best, self._whole, room)
        for step in parts.run(METHOD, self._split):
            yield self._step(step.upper) if step.has_news else step
        if parts.is_full:
            yield Step(METHOD, warnings=(NEEDS_MEMORY,))

    def _split(self, whole: float, part: _Part) -> Splitting[_Part]:
        halves = []
        for value in (-1, 1) if part.next_spin >= 0 else ():
            fixed = part.fixed.copy()
            fixed[part.next_spin] = value
            bound, half = yield from self._mix(fixed, part.start, _FIRST_SWEEPS)
            halves.append((min(bound, whole), half))
        self.iterations += len(halves)
        return halves or None

    def _step(self, bound: float) -> Step:
        self.best, self.iterations = min(self.best, bound), self.iterations + 1
        return Step(METHOD, upper=self.best, iterations=self.iterations)

    def _read(self) -> Pausing[None]:
        """The weakest spin goes first, since the loss is of fourth order. Before that goes any large layer."""
        couplings, self._constant, self._magnitude = yield from spin_form(self.graph)
        count, layer = self.graph.variable_count, independent_set(couplings[:-1, :-1] != 0)
        layer &= layer.mean() > _LEAST_LAYER
        load, order = np.where(layer, math.inf, couplings[:-1, :-1] ** 2 @ ~layer), np.full(count + 1, count)
        self._layer = int(layer.sum())
        order[: self._layer] = np.flatnonzero(layer)
        for position in range(self._layer, count):
            order[position] = spin = load.argmin()
            load -= couplings[spin, :count] ** 2
            load[spin] = math.inf
        yield
        self._couplings = couplings[order][:, order]

    def _given(self, fixed: NDArray[np.int8]) -> tuple[FloatRows, Longs, float]:
        """The free spins' couplings with those outside the layer, those spins, and the constant."""
        spins, first = np.append(fixed, 1.0), self._layer
        free, held = np.flatnonzero(spins == 0), np.flatnonzero(spins)
        fields, kept = spins[held] @ self._couplings[held], np.append(free, len(fixed))
        rows = self._couplings[kept, first:].take(kept[first:] - first, 1)
        rows[:-1, -1], rows[-1, :-1] = fields[free], fields[free[first:]]
        return rows, free, self._constant + float(fields @ spins) / 2

    def _proved(self, value: float, size: float) -> float:
        """Each coefficient is a sum of factors and products, and the magnitude adds up the sizes of their terms."""
        roundings = self.graph.factor_count + 4 * self.graph.variable_count + 32
        return value + rounding.margin(self._magnitude + size, value, roundings)

    def _mix(self, fixed: NDArray[np.int8], start: SingleRows, most: int) -> Generator[Step, None, tuple[float, _Part]]:
        """The bound where some spins are fixed. It is taken each time that the sweeps of V have doubled."""
        (rows, free, constant), layer = self._given(fixed), self._layer
        mixing, inflation, best, due = Mixing(rows, start), _INFLATION, math.inf, _FIRST_SWEEPS
        while due <= most:
            while mixing.sweeps < due:
                yield from as_steps(mixing.sweep(), METHOD)
            points, diagonal, lowest = mixing.points, mixing.multipliers, constant + mixing.value
            outer, outer_size, gained = summing.layer(rows[:layer], points[:layer])
            for _ in range(_TRIES):
                core = rows[layer:] + gained - np.diag(np.append((1 + inflation) * diagonal[layer:], 0))
                value, size = yield from as_steps(summing.in_turn(core, _FLOOR * points[layer:]), METHOD)
                best = min(best, self._proved(constant + outer + value, outer_size + size))
                yield Step(METHOD) if fixed.any() else self._step(best)
                if constant + outer + value - lowest < inflation * diagonal.sum():
                    break
                inflation *= _BACKING_OFF
            if best - lowest < _SETTLED * diagonal.sum():
                break
            inflation, due = inflation / _BACKING_OFF, 2 * due
        spin, start = mixing.branching() or (0, start)
        return best, _Part(fixed, int(free[-spin]) if spin else -1, start)
