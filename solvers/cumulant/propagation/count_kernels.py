"""Messages through a factor of the number of bits that are on, by a tree of convolutions (Tarlow et al., 2012).

A sum of m bits has all but a trace of its probability within O(√m) of its mean, so the trimmed tree costs O(n log n).
Counts outside the root's window are reached by tilting every bit by e^t. The count's distribution is log-concave, so
each window also bounds the counts beyond it, and most factors need one or two.
"""

import math

import numpy as np

from cumulant.numerics.kernels import Floats, Longs, inner, u

_TRACE = 1e-24  # of a partial sum's probabilities, under which they are trimmed
_TRUSTED = 1e-13  # of the root's, from which the trimming has cost them few digits
_NEGLIGIBLE = 20.0  # below the log of the weight found, for a count that is left out
_START, _LOWEST, _SIZE, _NODE = 0, 1, 2, 3  # of a node in `nodes`. Node n + k joins the nodes 2k and 2k + 1.


def room_for(count: int) -> tuple[int, int]:
    """The lengths of `work` and of `nodes`."""
    return (count + 1) * (4 * count.bit_length() + 24), 2 * _NODE * count + _NODE


@inner
def _tilt_for(pairs: Floats, mean: float) -> float:
    """The t at which this many are on, on average, to within a fraction of their spread. By Newton's method."""
    tilt, low, high = 0.0, -690.0, 690.0
    for _ in range(60):
        factor, excess, variance = math.exp(tilt), -mean, 1e-300
        for i in range(0, len(pairs), 2):
            chance = pairs[i + 1] * factor / (pairs[i] + pairs[i + 1] * factor)
            excess, variance = excess + chance, variance + chance * (1 - chance)
        if abs(excess) < 0.2 + math.sqrt(variance):
            break
        low, high = (low, tilt) if excess > 0 else (tilt, high)
        tilt -= excess / variance
        tilt = tilt if low < tilt < high else (low + high) / 2
    return tilt


@inner
def _convolve(pairs: Floats, factor: float, tree: Floats, nodes: Longs) -> float:
    """Each node's distribution, with the bits tilted by `factor`. Returns the log of the tilt's normaliser."""
    count, end, log_sum, product = len(pairs) // 2, len(pairs), 0.0, 1.0
    for i in range(count):
        mass = pairs[2 * i] + pairs[2 * i + 1] * factor
        tree[2 * i], tree[2 * i + 1] = pairs[2 * i] / mass, pairs[2 * i + 1] * factor / mass
        nodes[_NODE * i + _START], nodes[_NODE * i + _LOWEST], nodes[_NODE * i + _SIZE] = 2 * i, 0, 2
        if 1e-100 < product * mass < 1e100:
            product *= mass
        else:
            log_sum, product = log_sum + math.log(product) + math.log(mass), 1.0
    for k in range(count - 1):
        left, right, node = _NODE * 2 * k, _NODE * (2 * k + 1), _NODE * (count + k)
        first, size = 0, nodes[left + _SIZE] + nodes[right + _SIZE] - 1
        own, other = tree[end : end + size], tree[nodes[right] : nodes[right] + nodes[right + _SIZE]]
        for a in range(size):
            own[a] = 0.0
        for a in range(nodes[left + _SIZE]):
            chance = tree[nodes[left] + a]
            for b in range(len(other)):
                own[u(a + b)] += chance * other[b]
        while size - first > 2 and own[first + 1] < _TRACE:  # one is kept past the trace, for any one bit's flip
            first += 1
        while size - first > 2 and own[size - 2] < _TRACE:
            size -= 1
        nodes[node + _LOWEST] = nodes[left + _LOWEST] + nodes[right + _LOWEST] + first
        nodes[node + _START], nodes[node + _SIZE], end = end + first, size - first, end + len(own)
    return log_sum + math.log(product)


@inner
def _distribute(count: int, tree: Floats, weights: Floats, nodes: Longs) -> None:
    """From the weight of each count at the root, that of each count at every node."""
    for k in range(count - 2, -1, -1):
        node = _NODE * (count + k)
        for side in range(2):
            own, other = _NODE * (2 * k + side), _NODE * (2 * k + 1 - side)
            for a in range(nodes[own + _SIZE]):
                shift, total = nodes[own + _LOWEST] + a + nodes[other + _LOWEST] - nodes[node + _LOWEST], 0.0
                theirs, above = nodes[other], nodes[node] + shift
                for b in range(max(-shift, 0), min(nodes[other + _SIZE], nodes[node + _SIZE] - shift)):
                    total += tree[u(theirs + b)] * weights[u(above + b)]
                weights[nodes[own] + a] = total


@inner
def _bound_beyond(bounds: Floats, edge: int, direction: int, log_chance: float, slope: float) -> None:
    for k in range(edge + direction, len(bounds) if direction > 0 else -1, direction):
        bounds[k] = min(bounds[k], log_chance + slope * abs(k - edge))


@inner
def count_messages(values: Floats, pairs: Floats, out: Floats, work: Floats, nodes: Longs) -> float:
    """`values` are log-weights by count. `pairs` and `out` have each bit's off and on. Returns the log-normaliser."""
    count, half = len(values) - 1, (len(work) - len(values)) // 2
    bounds, tree, weights = work[: count + 1], work[count + 1 :][:half], work[count + 1 + half :]
    fewest, most, root, scale, mass = 0, count, _NODE * (2 * count - 2), -np.inf, 0.0
    for i in range(count):
        out[2 * i], out[2 * i + 1], fewest, most = (
            0.0,
            0.0,
            fewest + (pairs[2 * i] == 0),
            most - (pairs[2 * i + 1] == 0),
        )
    for k in range(count + 1):  # on the log of its probability, or -inf once it is counted
        bounds[k] = 0.0 if fewest <= k <= most else -np.inf
    for window in range(count + 2):
        best = 0
        for k in range(count + 1):
            best = k if values[k] + bounds[k] > values[best] + bounds[best] else best
        if not values[best] + bounds[best] > scale + math.log(mass) - _NEGLIGIBLE:
            break
        tilt = _tilt_for(pairs, float(best)) if window else 0.0
        factor = math.exp(tilt)
        log_sum = _convolve(pairs, factor, tree, nodes)
        origin, low, high = (
            nodes[root] - nodes[root + _LOWEST],
            nodes[root + _LOWEST],
            nodes[root + _LOWEST] + nodes[root + _SIZE] - 1,
        )
        for k in range(low, high + 1):
            weights[origin + k] = 0.0
        first, last = low, high
        while tree[origin + first] < _TRUSTED:
            first += 1
        while tree[origin + last] < _TRUSTED:
            last -= 1
        peak = scale
        for k in range(max(first - 1, low), min(last + 1, high) + 1):
            peak = max(peak, values[k] + log_sum - tilt * k if bounds[k] > -np.inf else -np.inf)
        shrink = math.exp(scale - peak) if peak > scale else 1.0
        scale, mass = peak, mass * shrink
        for k in range(max(first - 1, low), min(last + 1, high) + 1):
            if bounds[k] + values[k] > -np.inf:
                weights[origin + k] = math.exp(values[k] + log_sum - tilt * k - scale)
            mass, bounds[k] = mass + weights[origin + k] * tree[origin + k], -np.inf
        for edge, direction in ((first, -1), (last, 1)):
            chance = tree[origin + edge]
            ratio = chance / tree[origin + edge - direction] if first < last else _TRUSTED
            _bound_beyond(
                bounds, edge, direction, math.log(chance) + log_sum - tilt * edge, math.log(ratio) - tilt * direction
            )
        bounds[best] = -np.inf if window else bounds[best]
        _distribute(count, tree, weights, nodes)
        for i in range(0, 2 * count, 2):
            share = 1 / (pairs[i] + pairs[i + 1] * factor)
            out[i], out[i + 1] = (
                shrink * out[i] + weights[i] * share,
                shrink * out[i + 1] + weights[i + 1] * (factor * share),
            )
    return max(scale + math.log(mass), -1e300)
