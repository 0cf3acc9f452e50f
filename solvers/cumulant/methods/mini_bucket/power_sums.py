"""One region's table θ(x, u), with its variable x slowest and its parents u after. At a weight w,

    message(u) = w log Σₓ exp(θ(x, u) / w)        q(x | u) = exp((θ(x, u) − message(u)) / w).

Two states have loops of their own, with one exponential. Only `eliminate` reaches the bound.
"""

import numpy as np

from cumulant.numerics.elementary import exp, log
from cumulant.numerics.kernels import Floats, Singles, inner

_RARE = 1e-40  # matching takes no conditional probability to be smaller


@inner
def _peaks(table: Floats, peak: Floats, total: Floats) -> None:
    """The largest entry over the first variable. `total` is cleared."""
    for k in range(len(peak)):
        peak[k], total[k] = -np.inf, 0.0
    for begin in range(0, len(table), len(peak)):
        row = table[begin:]
        for k in range(len(peak)):
            peak[k] = max(peak[k], row[k])


@inner
def eliminate(table: Floats, weight: float, conditional: Singles, message: Floats, total: Floats) -> None:
    """message = weight · log Σ exp(table / weight) over the first variable, and that variable's conditional."""
    size, cold = len(message), 1 / weight
    if len(table) == 2 * size:
        other, other_conditional = table[size:], conditional[size:]
        for k in range(size):
            message[k] = max(table[k], other[k])
            total[k] = exp((min(table[k], other[k]) - max(message[k], -1e300)) * cold)
        for k in range(size):
            likely = np.float32(message[k] > -np.inf) / np.float32(1 + total[k])
            conditional[k] = likely if table[k] > other[k] else total[k] * likely
            other_conditional[k] = total[k] * likely if table[k] > other[k] else likely
            total[k] += 1
    else:
        _peaks(table, message, total)
        for begin in range(0, len(table), size):
            row, shares = table[begin:], conditional[begin:]
            for k in range(size):
                share = exp((row[k] - max(message[k], -1e300)) * cold)
                shares[k] = share
                total[k] += share
        for begin in range(0, len(table), size):
            shares = conditional[begin:]
            for k in range(size):
                shares[k] /= np.float32(max(total[k], 1.0))
    for k in range(size):
        message[k] += weight * log(max(total[k], 1.0))


@inner
def _rough_exp(x: float) -> float:
    """exp(x) for x <= 0, to five digits: for the search alone."""
    scaled = max(x, -100.0) * 1.4426950408889634
    power = np.floor(scaled)
    r = scaled - power
    scale = np.int64((np.int64(np.int32(power)) + 1023) << 52).view(np.float64)
    return ((1 + 0.693045 * r) + r * r * (0.241280 + r * (0.052242 + r * 0.013427))) * scale


@inner
def belief(table: Floats, weight: float, parents: Floats, joint: Floats, peak: Floats, total: Floats) -> float:
    """A region's joint belief as its table stands. Returns the entropy of its variable given its parents."""
    size, cold, entropy = len(parents), 1 / weight, 0.0
    if len(table) == 2 * size:
        other, other_joint = table[size:], joint[size:]
        for k in range(size):
            high = max(table[k], other[k])
            gap = max((min(table[k], other[k]) - max(high, -1e300)) * cold, -100.0)
            odds = _rough_exp(gap)
            mass = parents[k] if high > -np.inf else 0.0
            likely = mass / (1 + odds)
            joint[k] = likely if table[k] > other[k] else odds * likely
            other_joint[k] = odds * likely if table[k] > other[k] else likely
            log1p = odds * (0.999494 + odds * (-0.491909 + odds * (0.289475 + odds * (-0.136063 + odds * 0.032158))))
            entropy += mass * log1p - odds * likely * gap
        return entropy
    _peaks(table, peak[:size], total)
    for begin in range(0, len(table), size):
        row, shares = table[begin:], joint[begin:]
        for k in range(size):
            shares[k] = _rough_exp((row[k] - max(peak[k], -1e300)) * cold)
            total[k] += shares[k]
    for k in range(size):
        mass = parents[k] if peak[k] > -np.inf else 0.0
        entropy += mass * log(total[k])
        total[k] = mass / total[k]
    for begin in range(0, len(table), size):
        row, shares = table[begin:], joint[begin:]
        for k in range(size):
            shares[k] *= total[k]
            entropy -= shares[k] * max((row[k] - max(peak[k], -1e300)) * cold, -100.0)
    return entropy


@inner
def log_conditional(belief: Floats, states: int, total: Floats) -> float:
    """Turn a joint belief into the log-conditional of its first variable, and return that conditional's entropy."""
    size, entropy = len(belief) // states, 0.0
    for k in range(size):
        total[k] = 1e-300
    for begin in range(0, len(belief), size):
        row = belief[begin:]
        for k in range(size):
            total[k] += row[k]
    for begin in range(0, len(belief), size):
        row = belief[begin:]
        for k in range(size):
            logarithm = log(row[k] / total[k] + _RARE)
            entropy -= row[k] * logarithm
            row[k] = logarithm
    return entropy
