"""Beliefs where the trellis is too wide: annealed importance sampling (Neal, 2001) over the causes alone.

At a quiet q, an effect is present with probability 1 - q Π (1 - strength), as if its leak were larger. Each replica
starts from the prior at q = 0, and takes a Gibbs sweep at each q on the way to 1.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import logsumexp

from cumulant.methods.diagnosis.network import Network
from cumulant.model.graph import Beliefs
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, FloatRows, Floats, Ints, Longs, Out, inner, kernel
from cumulant.solving import costs, uncertainty
from cumulant.solving.steps import Step, Steps, Task

METHOD = "diagnosis"
_GROUPS = 16  # of replicas, whose spread is the error
_SWEEPS, _KEPT = 400, 100  # of a replica on the way, and at the end. Longer ones have more even weights.
_SNAPSHOTS = 10  # of those kept, from which the unobserved effects are read
_STUDENT = 2.13  # standard errors in a 95% interval, from that many groups
_LONGEST_REPLICA = 0.3  # seconds, as one cannot be paused


class _Causes(NamedTuple):
    start: Longs
    effects: Ints
    drops: Floats  # -log(1 - strength), kept finite
    passes: Floats  # 1 - strength
    odds: Floats
    leaks: Floats


@inner
def _sweep(causes: _Causes, quiet: float, state: Bools, z: Floats, absent: Floats, chances: Floats, seed: int) -> int:
    """`z` is each effect's leak and drops summed, and `absent` is exp(-z). Returns the random stream's next state."""
    for cause in range(len(state)):
        without = with_it = 1.0
        for edge in range(causes.start[cause], causes.start[cause + 1]):
            effect = causes.effects[edge]
            own = quiet * (math.exp(min(causes.drops[edge] - z[effect], 0.0)) if state[cause] else absent[effect])
            without, with_it = without * (1 - own), with_it * (1 - own * causes.passes[edge])
            if with_it < 1e-100:
                without, with_it = without / (with_it + 1e-300), 1.0
        chance = chances[cause] = causes.odds[cause] * with_it / (causes.odds[cause] * with_it + without)
        seed = seed * 6364136223846793005 + 1442695040888963407
        if ((seed >> 11 & (1 << 53) - 1) * 2.0**-53 < chance) != state[cause]:
            state[cause] = not state[cause]
            for edge in range(causes.start[cause], causes.start[cause + 1]):
                z[causes.effects[edge]] += causes.drops[edge] if state[cause] else -causes.drops[edge]
                absent[causes.effects[edge]] = math.exp(-max(z[causes.effects[edge]], 0.0))
    return seed


@kernel
def _anneal(causes: _Causes, quiets: Floats, seed: int, on: Out[Floats], snapshots: Out[FloatRows]) -> float:
    """One replica. Returns its log-weight, and adds each cause's mean conditional at the end to `on`."""
    state, chances, z, log_weight = np.zeros(len(on), np.bool_), np.empty(len(on)), causes.leaks.copy(), 0.0
    absent = np.empty(len(z))
    for effect in range(len(z)):
        absent[effect] = math.exp(-z[effect])
    for k in range(len(quiets) + _KEPT):
        for effect in range(len(z) * (0 < k < len(quiets))):
            log_weight += math.log((1 - quiets[k] * absent[effect]) / (1 - quiets[k - 1] * absent[effect]))
        seed = _sweep(causes, quiets[min(k, len(quiets) - 1)], state, z, absent, chances, seed)
        for cause in range(len(on) * (k >= len(quiets))):
            on[cause] += chances[cause] / _KEPT
            snapshots[k % len(snapshots), cause] = state[cause]
    return log_weight


def steps(network: Network, task: Task) -> Steps:
    (rows, columns, strengths), leaks = network.present
    start, edges = ragged.group_by(columns, count := len(network.causes))
    odds = np.exp(np.clip(network.logs[:, 1] - network.logs[:, 0], -200, 200))
    causes = _Causes(start, rows[edges], _drops(strengths[edges]), 1 - strengths[edges], odds, np.minimum(leaks, 700))
    least = max(float(-np.expm1(-leaks.min(initial=1))) / 10, 1e-5)
    quiets = np.append(1 - np.geomspace(1, least, _SWEEPS), 1.0)
    others, other_leaks = network.unobserved
    matrix = sparse.csr_array((_drops(others.strengths), others[:2]), (len(other_leaks), count))
    random, log_weights = task.options.random(), np.full(_GROUPS, -np.inf)
    means, snapshots = np.zeros((_GROUPS, count + len(other_leaks))), np.empty((_SNAPSHOTS, count))
    seconds = costs.GATHERED_ENTRY * ((_SWEEPS + _KEPT) * (count + len(rows)) / 2 + len(others.rows))
    for replica in range(10**9 if seconds < _LONGEST_REPLICA else 0):
        on, group = np.zeros(count), replica % _GROUPS
        log_weight = _anneal(causes, quiets, int(random.integers(2**62)), on, snapshots)
        if log_weight > -np.inf:
            log_weights[group] = np.logaddexp(log_weights[group], log_weight)
            absent = np.exp(-(matrix @ snapshots.T) - other_leaks[:, None]).mean(axis=1)
            means[group] += math.exp(log_weight - log_weights[group]) * (np.append(on, absent) - means[group])
        is_due = group == _GROUPS - 1 and log_weights.max() > -np.inf
        yield _report(network, log_weights.copy(), means.copy(), replica + 1) if is_due else Step(METHOD)


def _drops(strengths: Floats) -> Floats:
    return -np.log1p(-np.minimum(strengths, 1 - 1e-15))


def _report(network: Network, log_weights: Floats, means: FloatRows, replicas: int) -> Step:
    total, count = float(logsumexp(log_weights)), len(network.causes)
    shares = np.exp(log_weights - total)
    mean, scale = shares @ means, _GROUPS / math.sqrt(_GROUPS - 1)
    copies = mean + scale * shares[:, None] * (means - mean)  # each group's pull on a ratio of sums

    def beliefs(values: Floats) -> Beliefs:
        return network.beliefs(np.stack([1 - values[:count], values[:count]], axis=1).clip(0, 1), values[count:])

    def perturbed() -> Iterator[Beliefs]:
        return map(beliefs, copies)

    is_even = 1 / float(shares @ shares) > _GROUPS / 3  # or else a few replicas hold the weight, and tell no error
    return Step(
        METHOD, estimate=network.constant + total - math.log(replicas), beliefs=lambda: beliefs(mean),
        error=_STUDENT * float(np.std(shares, ddof=1)) * math.sqrt(_GROUPS) if is_even else None,
        belief_error=uncertainty.largest_error(mean, copies) if is_even else None, perturbed=perturbed,
        iterations=replicas,
    )  # fmt: skip
