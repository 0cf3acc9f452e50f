"""A bound for dense binary models, where mini-buckets would have to split every variable many times.

Summing out a spin leaves log 2cosh t, with t linear in the later spins, and log cosh t ≤ log cosh ξ + λ(t² − ξ²)/2 for
λ = tanh(ξ)/ξ and any ξ (Jaakkola and Jordan, 1996). The right side is pairwise again, so the whole bound is one pass
like a Cholesky factorisation. Only the variance of t² is lost, which is of fourth order in the couplings. The best ξ²
is E[t²] under the correlations that a pass backward gives. Fixing spins, best first, narrows it from there.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cumulant.model.graph import Graph
from cumulant.numerics import rounding
from cumulant.numerics.kernels import FloatRows, Floats, Out, bare_kernel
from cumulant.solving.branching import BestFirst, Splitting
from cumulant.solving.pausing import Pausing, as_steps
from cumulant.solving.steps import Allowance, Step, Steps
from cumulant.structure.spin_form import spin_form

METHOD = "quadratic"
_BLOCK = 64  # rows between matrix products
_SMALL = 200  # spins that are one block
_PASSES = 10  # before branching, which goes on tuning each part
_FIRST_STRETCH = 1.5  # correlations make E[t²] larger than the sum of its coefficients' squares
_STEP = 0.55  # of the way to the best ξ², in logarithms; a full one oscillates


class _Part(NamedTuple):
    fixed: NDArray[np.int8]  # ±1, or 0 for a free spin
    stretch: Floats
    next_spin: int  # to fix, or -1


class Quadratic:
    """For a graph that `is_dense`."""

    def __init__(self, graph: Graph, allowance: Allowance) -> None:
        self.graph, self.allowance, self.best, self.iterations = graph, allowance, math.inf, 0

    def tighten(self) -> Steps:
        yield from as_steps(self._read(), METHOD)
        free, stretch = np.zeros(self.graph.variable_count, np.int8), np.full(self.graph.variable_count, _FIRST_STRETCH)
        for _ in range(_PASSES):
            bound, spin = yield from as_steps(self._evaluate(free, stretch), METHOD)
            self._whole = _Part(free, stretch, spin)
            yield self._step(bound)

    def branch(self) -> Steps:
        """After `tighten`: split the part with the largest bound in two by the value of one spin, again and again."""
        room = self.allowance.memory / 2 / (700 + 9 * self.graph.variable_count)
        for step in BestFirst("sum", self.best, self._whole, room).run(METHOD, self._split):
            yield self._step(step.upper) if step.has_news else step

    def _split(self, _: float, part: _Part) -> Splitting[_Part]:
        halves = []
        for value in (-1, 1) if part.next_spin >= 0 else ():
            fixed, stretch = part.fixed.copy(), part.stretch.copy()
            fixed[part.next_spin] = value
            bound, spin = yield from as_steps(self._evaluate(fixed, stretch), METHOD)
            halves.append((bound, _Part(fixed, stretch, spin)))
        self.iterations += len(halves)
        return halves or None

    def _step(self, bound: float) -> Step:
        self.best, self.iterations = min(self.best, bound), self.iterations + 1
        return Step(METHOD, upper=self.best, iterations=self.iterations)

    def _read(self) -> Pausing[None]:
        couplings, self._constant, self._magnitude = yield from spin_form(self.graph)
        count = self.graph.variable_count
        # The weakest spin goes first, since the loss is of fourth order.
        load, order = (couplings[:count, :count] ** 2).sum(axis=1), np.full(count + 1, count)
        for position in range(count):
            order[position] = spin = load.argmin()
            load -= couplings[spin, :count] ** 2
            load[spin] = math.inf
        yield
        self._couplings = couplings[order][:, order]

    def _evaluate(self, fixed: NDArray[np.int8], stretch: Floats) -> Pausing[tuple[float, int]]:
        """The bound where some spins are fixed, and the spin to fix next, or -1.

        Each ξ² is `stretch` times the squared length of t's coefficients, and `stretch` moves towards its best value.
        """
        kept, spins = np.append(np.flatnonzero(fixed == 0), len(fixed)), np.append(fixed, 1.0)
        fields, count = self._couplings @ spins, len(kept) - 1
        rows, own = self._couplings.take(kept, 0).take(kept, 1), stretch[kept[:-1]]
        rows[:, count] = fields[kept]
        value, magnitude, slope = self._constant + float(fields @ spins) / 2, self._magnitude, np.empty(count)
        length = _BLOCK if count > _SMALL else _SMALL
        blocks = [(begin, min(begin + length, count)) for begin in range(0, count, length)]
        for begin, end in blocks:
            part, size = _forward(rows, own, slope, begin, end)
            value, magnitude = value + part, magnitude + size
            if not magnitude < 1e100:
                return math.inf, -1
            if end < count:
                rows[end:, end:] += (rows[begin:end, end:].T * slope[begin:end]) @ rows[begin:end, end:]
                yield
        moments = np.ones_like(rows)
        for begin, end in reversed(blocks):
            moments[begin:end, end:] = rows[begin:end, end:] @ moments[end:, end:]
            _backward(rows, moments, own, begin, end)
            moments[end:, begin:end] = moments[begin:end, end:].T
            if begin > 0:
                yield
        stretch[kept[:-1]] = own
        covariance = moments[:count, :count] - np.outer(moments[count, :count], moments[count, :count])
        spin = int(kept[(covariance * covariance).sum(axis=1).argmax()]) if count > 1 else -1
        # Each coefficient is a sum, of factors and of products, and `magnitude` adds up the sizes of all their terms.
        return value + rounding.margin(magnitude, value, self.graph.factor_count + 4 * len(fixed) + 32), spin


@bare_kernel
def _forward(rows: Out[FloatRows], stretch: Floats, slope: Out[Floats], begin: int, end: int) -> tuple[float, float]:
    """Sum out the spins of a block, in the upper triangle. Returns their part of the bound, and its terms' sizes."""
    value, size = 0.0, 0.0
    for spin in range(begin, end):
        row, squares, length = rows[spin, spin + 1 :], 0.0, 0.0
        for k in range(len(row)):
            squares, length = squares + row[k] * row[k], length + abs(row[k])
        point = np.sqrt(stretch[spin] * squares) + 1e-9
        slope[spin] = np.tanh(point) / point
        value += point + np.log1p(np.exp(-2 * point)) + slope[spin] * (squares - point * point) / 2
        size += 2 * point + 1 + slope[spin] * length * length
        for later in range(spin + 1, end):
            target, source, scale = rows[later, later + 1 :], rows[spin, later + 1 :], slope[spin] * rows[spin, later]
            for k in range(len(source) * (scale != 0)):
                target[k] += scale * source[k]
    return value, size


@bare_kernel
def _backward(rows: FloatRows, moments: Out[FloatRows], stretch: Out[Floats], begin: int, end: int) -> None:
    """E[sᵢsⱼ] = λᵢ E[tᵢsⱼ] for the spins of a block, whose rows already hold the part of E[tᵢsⱼ] from after it."""
    for spin in range(end - 1, begin - 1, -1):
        row, result, beyond = rows[spin, spin + 1 :], moments[spin, spin + 1 :], rows[spin, end:]
        for later in range(spin + 1, end):
            source, total = moments[later, end:], 0.0
            for k in range(len(source)):
                total += beyond[k] * source[k]
            moments[spin, later] = total
        for later in range(spin + 1, end):
            source, scale = moments[later, spin + 1 :], rows[spin, later]
            for k in range(len(source) * (scale != 0)):
                result[k] += scale * source[k]
        squares, expected = 1e-18, 1e-18
        for k in range(len(row)):
            squares, expected = squares + row[k] * row[k], expected + row[k] * result[k]
        point = np.sqrt(max(expected, 1e-3 * squares))
        stretch[spin] *= (point * point / squares / stretch[spin]) ** _STEP
        slope = np.tanh(point) / point
        for k in range(len(row)):
            result[k] *= slope
        for later in range(spin + 1, end):
            moments[later, spin] = moments[spin, later]
        moments[spin, spin] = 1.0
