"""Loops over particles for binary pairwise graphs, whose score is Σ_v fields_v x_v + Σ_{u<v} couplings_uv x_u x_v.

Each x is 0 or 1, and the particles are laid out as in `table_kernels`.
"""

from typing import Any, NamedTuple

from cumulant.numerics import wide
from cumulant.numerics.kernels import FloatRows, Floats, Ints, Longs, Out, Singles, inner, strict_bare_kernel, u
from cumulant.numerics.wide import WIDTH, load, minus, plus, same, store, times, times_plus
from cumulant.sampling.table_kernels import add_lanes

# A flip with odds r has the chance r / (max(1, r) + this · min(1, r)). At 1 that is the heat bath. At 0 it is
# Metropolis's rule, which flips most often, but in a weak field so surely that the state only alternates.
_CAUTION = 0.25


class Spins(NamedTuple):
    """Row r's neighbours are `neighbours[start[r]:start[r + 1]]`.

    A row is one variable. In a dense graph it is a pair, with two couplings for each neighbour, which share its load as
    in a matrix product. `within` then holds each pair's own coupling.
    """

    fields: Singles
    start: Longs
    neighbours: Ints
    couplings: Singles
    within: Singles


@inner
def _field(spins: Spins, v: int, x: Singles, origin: int, tile: Singles) -> Any:
    """In a dense graph the variables must come in turn. `tile` keeps their row's sums."""
    couplings, one = spins.couplings, same(0)
    if not len(spins.within):
        for k in range(spins.start[u(v)], spins.start[u(v + 1)]):
            one = times_plus(couplings[u(k)], load(x, origin + spins.neighbours[u(k)]), one)
        return plus(one, spins.fields[u(v)])
    if v % 2 == 0:
        two = same(0)
        for k in range(spins.start[u(v // 2)], spins.start[u(v // 2 + 1)]):
            state = load(x, origin + spins.neighbours[u(k)])
            one, two = times_plus(couplings[u(2 * k)], state, one), times_plus(couplings[u(2 * k + 1)], state, two)
        store(tile, 0, one)
        store(tile, 1, two)
    return plus(load(tile, v % 2), spins.fields[u(v)])


@inner
def _threshold(counter: int, caution: float) -> Any:
    """A random number that the log-odds of a flip pass with the flip's chance."""
    chance = wide.uniform(counter)
    rest = wide.lesser(times_plus(chance, -caution, 1), times_plus(chance, -1 / caution, 1 / caution))
    return wide.log(wide.over(chance, rest))


@strict_bare_kernel
def sweep(
    spins: Spins, base: Singles, betas: Floats, counter: int, x: Out[Singles], changes: Out[FloatRows],
    tally: Out[Floats], scratch: Out[Singles],
) -> None:  # fmt: skip
    """For each β, offer each variable in turn a flip that keeps p(x) ∝ exp(base · x + β · score).

    Sweep t's change in the score is added to `changes[t]`, and p(x_v = 1 | the rest) to `tally` unless that is empty.
    """
    size = len(spins.fields)
    for block in range(len(x) // (size * WIDTH)):
        for t in range(len(betas)):
            beta, change, origin = same(betas[t]), same(0), block * size
            caution = _CAUTION if betas[t] else 1.0  # so that a sweep at 0 is an exact draw
            for v in range(size):
                counter += 1
                threshold, field, old = (
                    _threshold(counter, caution),
                    _field(spins, v, x, origin, scratch),
                    load(x, origin + v),
                )
                odds, direction = times_plus(beta, field, base[u(v)]), times_plus(old, -2, 1)
                step = wide.if_less(threshold, times(direction, odds), direction, 0)
                store(x, origin + v, plus(old, step))
                change = times_plus(step, field, change)
                if len(spins.within) and v % 2 == 0:
                    store(scratch, 1, times_plus(spins.within[u(v // 2)], step, load(scratch, 1)))
                if len(tally):
                    tally[u(v)] += wide.total(wide.over(1, plus(1, wide.exp(wide.lesser(minus(0, odds), 80)))))
            add_lanes(changes[t], block * WIDTH, change, scratch)


@strict_bare_kernel
def evaluate(spins: Spins, x: Singles, totals: Out[Floats], scratch: Out[Singles]) -> None:
    """Add its score to each particle's total."""
    size = len(spins.fields)
    for block in range(len(totals) // WIDTH):
        for first in range(0, size, WIDTH):
            twice = same(0)
            for v in range(first, min(first + WIDTH, size)):
                field = plus(_field(spins, v, x, block * size, scratch), spins.fields[u(v)])
                twice = times_plus(load(x, block * size + v), field, twice)
            add_lanes(totals, block * WIDTH, times(twice, 0.5), scratch)
