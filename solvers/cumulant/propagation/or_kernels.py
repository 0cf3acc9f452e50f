"""Messages through noisy-ORs and clauses of bits, in log-odds: one number for each variable, in vector loops.

With R_i the chance that nothing but parent i turns the child on, and (λ₀, λ₁) the child's cavity, parent i is sent

    log (λ₀ R_i (1 - q_i) + λ₁ (1 - R_i + R_i q_i)) - log (λ₀ R_i + λ₁ (1 - R_i))

R and 1 - R are each built up from both ends of the scope, so nothing cancels.
"""

import math
from typing import NamedTuple

from cumulant.numerics.elementary import exp, log
from cumulant.numerics.kernels import Bools, FloatRows, Floats, Ints, Longs, Out, bare_kernel, inner, u

_DEEPEST, _LEAST = 330.0, 1e-150  # of a cavity's log-odds and of R, so that their products are never subnormal
_CAVITY, _OFF, _ON, _QUIET, _FIRED, ROWS = range(6)  # of `work`


class Ors(NamedTuple):
    """A factor's slots are its undecided parents, and then its child unless that is decided to be on."""

    start: Longs
    places: Ints  # in the beliefs, of each slot's state that is on
    others: Ints  # and of the one that is off
    strengths: Floats
    has_child: Bools
    leaks: FloatRows  # the chances that the leak and the decided parents leave the child off, and turn it on
    messages: Floats


@inner
def _chances(cavities: Floats, strengths: Floats, quiet: Floats, fired: Floats) -> None:
    """That each variable leaves the child off, and turns it on. A child's strength is 1."""
    for i in range(len(strengths)):
        size = abs(cavities[i])
        lesser = exp(-(size if size < _DEEPEST else _DEEPEST))
        share = 1 / (1 + lesser)
        off, on = (lesser * share, share) if cavities[i] > 0 else (share, lesser * share)
        quiet[i], fired[i] = off + on * (1 - strengths[i]), on * strengths[i]


@inner
def _leave_one_out(parents: int, off: float, on: float, work: FloatRows) -> tuple[float, float]:
    """Fill in R_i and 1 - R_i. Returns the same with no parent left out."""
    offs, ons, quiet, fired, later_off, later_on = work[_OFF], work[_ON], work[_QUIET], work[_FIRED], 1.0, 0.0
    for i in range(parents):
        offs[i], ons[i] = off, on
        off, on = off * quiet[i] + _LEAST, on + off * fired[i]
    for i in range(parents - 1, -1, -1):
        offs[u(i)], ons[u(i)] = offs[u(i)] * later_off, ons[u(i)] + offs[u(i)] * later_on
        later_off, later_on = later_off * quiet[u(i)] + _LEAST, later_on + later_off * fired[u(i)]
    return off, on


@bare_kernel
def sweep_ors(ors: Ors, factors: Longs, beliefs: Out[Floats], work: Out[FloatRows], step: float) -> float:
    """Returns the residual, or with a `step` of 0 the sum of the log-normalisers."""
    cavities, offs, ons, result = work[_CAVITY], work[_OFF], work[_ON], 0.0
    for factor in factors:
        own = slice(ors.start[factor], ors.start[factor + 1])
        places, others, strengths, messages = ors.places[own], ors.others[own], ors.strengths[own], ors.messages[own]
        parents = len(places) - ors.has_child[factor]
        for i in range(len(places)):
            cavities[i] = beliefs[u(places[i])] - beliefs[u(others[i])] - messages[i]
        _chances(cavities, strengths, work[_QUIET], work[_FIRED])
        off, on = _leave_one_out(parents, ors.leaks[factor, 0], ors.leaks[factor, 1], work)
        child_off, child_on = (work[_QUIET, parents], work[_FIRED, parents]) if ors.has_child[factor] else (0.0, 1.0)
        if not step:
            result += math.log(child_off * off + child_on * on)
            for i in range(len(places)):
                result += beliefs[u(others[i])] + (cavities[i] + abs(cavities[i])) / 2 + log(1 + exp(-abs(cavities[i])))
            continue
        for i in range(parents):
            without = child_off * offs[i] + child_on * (ons[i] + _LEAST)
            with_it = child_off * offs[i] * (1 - strengths[i]) + child_on * (ons[i] + offs[i] * strengths[i] + _LEAST)
            cavities[i] = log(with_it / without) - messages[i]
        if ors.has_child[factor]:
            cavities[parents] = math.log((on + _LEAST) / (off + _LEAST)) - messages[parents]
        for i in range(len(places)):
            messages[i] += step * cavities[i]
            beliefs[u(places[i])] += step * cavities[i]
            result = abs(cavities[i]) if abs(cavities[i]) > result else result
    return result


@bare_kernel
def add_at(places: Ints, messages: Floats, beliefs: Out[Floats]) -> None:
    for i in range(len(places)):
        beliefs[u(places[i])] += messages[i]
