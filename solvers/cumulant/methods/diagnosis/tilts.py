"""Product-form upper bounds on effects that are present (after Jaakkola and Jordan, 1999).

With θ = -log(1 - strength), an effect's log-probability is f(a + Σ_j θ_j x_j), where f(z) = log(1 - e^-z) is concave.
Let g be f's tangent at z₀ up to z₀, and f beyond. It is concave, and so

    f(a + Σ_j θ_j x_j) ≤ g(a) + Σ_j x_j (g(a + θ_j) - g(a))     for every z₀ ≥ a.

The best z₀ = a + δ has Σ_j P(x_j) min(θ_j / δ, 1) = 1 under the bound's own distribution, or δ = 0 if that cannot be.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cumulant.numerics.elementary import exp
from cumulant.numerics.kernels import Bools, Floats, Ints, Longs, Out, inner, kernel

_LEAST_POINT, _LAST_POINT = 1e-9, 30.0  # for z₀: the tangent is steeper below, and flat beyond
_BISECTIONS = 7  # of log δ: more tighten the bound by very little
_SHORTEST = 1e-2  # δ, apart from 0


class Tilts(NamedTuple):
    start: Longs  # of each effect's edges
    columns: Ints
    drops: Floats  # θ
    bases: Floats  # a
    is_bounded: Bools  # the effects whose tilts are in the fields
    intercepts: Floats  # g(a)
    slopes: Floats  # g(a + θ_j) - g(a), for each edge
    losses: Floats  # about how much each effect's bound adds to log Z

    def rounded(self, terms: Floats, added: NDArray) -> float:
        """In roundings, the error of a bound made of these `terms`, from causes with these slopes `added`."""
        sizes = np.abs(terms).sum() + added.sum() + np.abs(self.intercepts) @ np.diff(self.start) + len(self.drops)
        return (64 + len(self.bases)) * float(sizes)


@inner
def _log_present(z: float) -> float:
    return math.log(-math.expm1(-z))


@inner
def _set(tilts: Tilts, effect: int, reach: float, alone: Floats, fields: Floats, power: float) -> float:
    """Take z₀ = a + `reach`. Returns the left side of the condition for the best."""
    base = tilts.bases[effect]
    point = max(base + reach, _LEAST_POINT)
    reach, slope, demand = point - base, 1 / math.expm1(min(point, 700.0)), 0.0
    intercept = tilts.intercepts[effect] = _log_present(point) - (slope * reach if reach > 0 else 0.0)
    for edge in range(tilts.start[effect], tilts.start[effect + 1]):
        is_short = tilts.drops[edge] < reach
        tilts.slopes[edge] = slope * tilts.drops[edge] if is_short else alone[edge] - intercept
        chance = 1 / (1 + exp(min(-power * (fields[tilts.columns[edge]] + tilts.slopes[edge]), 700.0)))
        demand += chance * (tilts.drops[edge] / reach if is_short else 1.0)
    return demand


@kernel
def tighten(tilts: Tilts, fields: Out[Floats], sweeps: int, power: float) -> None:
    """Choose each effect's z₀ in turn, as if the causes were independent with the log-odds `power` · `fields`.

    An effect that is not bounded is fitted too, for its loss, and leaves the fields as they are.
    """
    alone = np.empty(len(tilts.drops))
    for effect in range(len(tilts.bases)):
        for edge in range(tilts.start[effect], tilts.start[effect + 1]):
            alone[edge] = _log_present(tilts.bases[effect] + tilts.drops[edge])
    for turn in range(sweeps * len(tilts.bases)):
        effect = turn % len(tilts.bases)
        begin, end, share = tilts.start[effect], tilts.start[effect + 1], 1.0 * tilts.is_bounded[effect]
        for edge in range(begin, end):
            fields[tilts.columns[edge]] -= share * tilts.slopes[edge]
        low, high = _SHORTEST, _LAST_POINT
        for _ in range(_BISECTIONS * (_set(tilts, effect, 0.0, alone, fields, power) > 1)):
            reach = math.sqrt(low * high)
            low, high = (reach, high) if _set(tilts, effect, reach, alone, fields, power) > 1 else (low, reach)
        bound, absent = tilts.intercepts[effect], math.exp(-tilts.bases[effect])
        for edge in range(begin, end * (turn >= (sweeps - 1) * len(tilts.bases))):
            chance = 1 / (1 + exp(min(-fields[tilts.columns[edge]], 700.0)))
            bound += math.log(1 + chance * (exp(min(tilts.slopes[edge], 700.0)) - 1))
            absent *= 1 - chance * (1 - exp(-tilts.drops[edge]))
        tilts.losses[effect] = bound - math.log(max(1 - absent, 1e-300))
        for edge in range(begin, end):
            fields[tilts.columns[edge]] += share * tilts.slopes[edge]
