"""The most probable causes, by branch and bound on the `tilts`, which make the bound a sum over the causes."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cumulant.methods.diagnosis.branching import FREE, given, tilts_of
from cumulant.methods.diagnosis.network import Network
from cumulant.methods.diagnosis.tilts import tighten
from cumulant.numerics.kernels import Bools, Floats, Ints
from cumulant.numerics.rounding import EPSILON
from cumulant.solving.branching import BestFirst, Splitting
from cumulant.solving.pausing import Pausing, as_steps
from cumulant.solving.steps import Allowance, Step, Steps

METHOD = "diagnosis"
_SWEEPS, _SHARPNESS = (
    4,
    3.0,
)  # the tilts are fitted to the weights at this power, where a sum is nearly its largest term
_CLIMB_GROWTH = 1.3  # of the splits between two climbs from a part
_CERTAIN = 40.0  # a drop that leaves an effect less than a rounding short of certain
_IMPOSSIBLE = -1e6  # for comparing two states that both leave an effect without a cause


class _Part(NamedTuple):
    states: NDArray
    best: Bools  # the state that earns its bound
    cause: int


def _log_chances(z: Floats, is_present: Bools) -> Floats:
    """An unobserved effect takes its likelier state."""
    with np.errstate(divide="ignore"):
        on = np.log(-np.expm1(-np.maximum(z, 0)))
    return np.where(is_present, on, np.maximum(on, -z))


class Explanation:
    def __init__(self, network: Network, variable_count: int) -> None:
        self._network, self._count, self._odds = network, variable_count, network.logs[:, 1] - network.logs[:, 0]
        (present, leaks), (unobserved, other_leaks) = network.present, network.unobserved
        self._rows = np.append(present.rows, len(leaks) + unobserved.rows)
        self._columns, self._leaks = np.append(present.columns, unobserved.columns), np.append(leaks, other_leaks)
        self._drops = np.minimum(np.append(network.present.drops, network.unobserved.drops), _CERTAIN)
        self._is_present, self._value = np.arange(len(self._leaks)) < len(leaks), -math.inf

    def steps(self, allowance: Allowance, start: Ints | None = None) -> Steps:
        network, due = self._network, 0.0
        if start is not None:
            yield from self._offer(start[network.causes] == 1)
        upper, whole = self._part(np.full(len(self._odds), FREE, np.int8))
        search = BestFirst("maximum", upper, whole, allowance.memory / 2 / (2 * len(self._odds) + 500))

        def split(bound: float, part: _Part) -> Splitting[_Part]:
            nonlocal due
            if search.nodes >= due or part.cause < 0:
                due = _CLIMB_GROWTH * search.nodes + 1
                yield from self._offer((yield from as_steps(self._climb(part.best.copy()), METHOD)))
            if part.cause < 0 or bound <= self._value:
                return None
            parts = [
                self._part(np.where(np.arange(len(self._odds)) == part.cause, np.int8(x), part.states)) for x in (0, 1)
            ]
            return [(min(upper, bound), child) for upper, child in parts if upper > -math.inf]

        for step in search.run(METHOD, split):
            upper = network.constant + step.upper
            yield replace(step, upper=upper + network.margin(upper))
        if search.upper() - self._value < 1e-9 * (1 + abs(self._value)):
            value = network.constant + self._value
            yield Step(
                METHOD, value - network.margin(value), upper + network.margin(upper), value, exact=True, converged=True
            )

    def _sums(self, on: Bools) -> Floats:
        return self._leaks + np.bincount(self._rows, self._drops * on[self._columns], len(self._leaks))

    def _climb(self, on: Bools) -> Pausing[Bools]:
        """Flip the cause that gains most, for as long as any does."""
        before, flipped = -math.inf, 0
        while len(on):
            z, signs = self._sums(on), np.where(on, -1.0, 1.0)
            chances = np.maximum(_log_chances(z, self._is_present), _IMPOSSIBLE)
            if not (value := self._odds @ on + chances.sum()) > before:
                on[flipped] ^= True
                break
            after = _log_chances(z[self._rows] + signs[self._columns] * self._drops, self._is_present[self._rows])
            changes = np.maximum(after, _IMPOSSIBLE) - chances[self._rows]
            before, flipped = value, int((signs * self._odds + np.bincount(self._columns, changes, len(on))).argmax())
            on[flipped] ^= True
            yield
        return on

    def _offer(self, on: Bools) -> Steps:
        network, z = self._network, self._sums(on)
        value = float(network.logs[np.arange(len(on)), 1 * on].sum() + _log_chances(z, self._is_present).sum())
        if value > self._value:
            self._value, state, value = value, np.zeros(self._count, np.int32), network.constant + value
            state[network.causes], state[network.leaves] = on, z[~self._is_present] > math.log(2)
            yield Step(METHOD, value - network.margin(value), estimate=value, extras={"assignment": state})

    def _part(self, states: NDArray) -> tuple[float, _Part]:
        (effects, decided), is_free = given(self._network, states), states == FREE
        if effects.is_impossible:
            return -math.inf, _Part(states, is_free, -1)
        tilts = tilts_of(effects)
        tighten(tilts, self._odds.copy(), _SWEEPS, _SHARPNESS)
        added, logs = np.bincount(tilts.columns, tilts.slopes, len(states)), self._network.logs
        terms = np.append(np.maximum(logs[is_free, 0], logs[is_free, 1] + added[is_free]), tilts.intercepts)
        upper = decided + terms.sum() + EPSILON * tilts.rounded(terms, added)
        scores = np.where(added > 0, self._odds + added, -np.inf)
        best = np.where(is_free, self._odds + added > 0, states == 1)
        return float(upper), _Part(states, best, int(scores.argmax()) if scores.max() > -np.inf else -1)
