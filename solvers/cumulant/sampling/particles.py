"""A population of joint states, and resampling it."""

import math
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from cumulant.numerics import wide
from cumulant.numerics.kernels import Floats, Ints, Longs, Out, SingleBlocks, Singles, strict_bare_kernel, u
from cumulant.numerics.wide import WIDTH
from cumulant.solving.pausing import Pausing

STEP_SECONDS = 0.01  # of work between pauses
_RESAMPLE_BELOW = 0.6  # of the particles still effective: more often copies more, less often wastes work on light ones
_SURVIVORS_A_FAMILY = 8  # that are worth measuring: more are mostly copies
_COPIES_A_STEP = 2_000_000
MOST_BYTES = 2**28  # for one run's particles
_MOST_SHUFFLED = 32  # blocks. With more, neighbours stay together, which copies several times faster.
_MOST_AUDITED = 8  # blocks
_DEAD = -1e20


class Spread(NamedTuple):
    """What a run's own weights say of its estimate of Z. The variances are of the estimate over Z."""

    concentration: float = 1.0  # Σ share² over the first particles' families: one over their effective number
    variance: float = 1.0  # from the families. It cannot show much more than 1.
    least_variance: float = 1.0  # the sum of the stages' own, which has no such limit but ignores their correlation


class Population(NamedTuple):
    """Equally weighted states, as [block, variable, lane], and an unbiased estimate of Z."""

    x: SingleBlocks
    log_z: float
    spread: Spread
    work: float  # nominal seconds
    calls: float  # the same, for the calls around the stages, which a larger run would not add to
    are_chains: bool = False  # the weights were useless, so these are independent chains that ignore them


class Pen:
    """One worker's memory for particles. It is used again, as fresh pages cost as much as drawing into them."""

    def __init__(self, size: int, memory: float) -> None:
        self._size, self._buffers = size, [wide.empty(0), wide.empty(0)]
        self.most_blocks = max(int(memory / (WIDTH * (10 * size + 400))), 1)

    def blocks(self, count: int, which: int = 0) -> SingleBlocks:
        if len(self._buffers[which]) < count * self._size * WIDTH:
            self._buffers[which] = wide.empty(max(min(4 * count, self.most_blocks), count) * self._size)
        return self._buffers[which][: count * self._size * WIDTH].reshape(count, self._size, WIDTH)


class Path(Protocol):
    """A sequence of distributions from one that is easy to draw to the graph's."""

    name: str

    @property
    def least_work(self) -> float:
        """Of a run, in nominal seconds."""

    def unseen(self, families: float) -> float:
        """The share of the weight that runs with this many families may have missed, as far as the path can tell."""

    def run(self, work: float, random: np.random.Generator, pen: Pen) -> Pausing[Population]: ...

    def learn(self) -> None:
        """From the runs since the last call, none of which is still going."""

    def surprise(self, x: SingleBlocks) -> Pausing[Floats]:
        """log w(x) − log q(x) up to a constant, where q is the first distribution."""


class Weights:
    """The bookkeeping of sequential Monte Carlo (Del Moral, Doucet and Jasra, 2006).

    The spread of the families, each descended from one first particle, shows the run's own variance (Chan and Lai,
    2013).
    """

    def __init__(self, count: int, log_z: float) -> None:
        self.logs, self._log_z, self._family = np.zeros(count), log_z, np.arange(count)
        self.least_variance = 0.0

    @property
    def is_extinct(self) -> bool:
        return not self.logs.max() > _DEAD

    def resample(self, random: np.random.Generator) -> Longs | None:
        """Each particle's parent, if the weights have grown uneven. A survivor keeps its place."""
        if self.is_extinct:
            return None
        (shares, log_z), count = self.shares(), len(self.logs)
        if _RESAMPLE_BELOW * count * (concentration := float(shares @ shares)) < 1:
            return None
        children, parents = _children(shares, count, random), np.arange(count)
        parents[children == 0] = np.repeat(parents, np.maximum(children - 1, 0))
        self.logs, self._log_z, self._family = np.zeros(count), log_z, self._family[parents]
        self.least_variance += concentration - 1 / count
        return parents

    def shares(self) -> tuple[Floats, float]:
        """Of each particle, and the estimate of log Z."""
        if self.is_extinct:
            return np.zeros(len(self.logs)), -math.inf
        top = float(self.logs.max())
        weights = np.exp(self.logs - top)
        total = float(weights.sum())
        return weights / total, self._log_z + top + math.log(total / len(weights))

    def even_shares(self) -> Floats:
        """Of the particles that are possible states."""
        return (is_living := self.logs > _DEAD) / is_living.sum()

    def spread(self, shares: Floats) -> Spread:
        families = np.bincount(self._family, shares)
        concentration = float(families @ families) or 1.0
        variance = max(concentration - 1 / len(shares), 0) / max(1 - concentration, 0.5)
        return Spread(concentration, variance, self.least_variance)


def survivors(shares: Floats, concentration: float, random: np.random.Generator) -> Longs:
    """Whole blocks of particles drawn by their shares, of which any first few are a fair sample."""
    if not shares.any():
        return np.empty(0, np.int64)
    blocks = min(len(shares) // WIDTH, math.ceil(_SURVIVORS_A_FAMILY / concentration / WIDTH))
    chosen = np.repeat(np.arange(len(shares)), _children(shares, blocks * WIDTH, random))
    return random.permutation(chosen.reshape(-1, 1 if blocks <= _MOST_SHUFFLED else WIDTH)).ravel()


def _children(shares: Floats, count: int, random: np.random.Generator) -> Longs:
    """Systematic resampling."""
    running = np.cumsum(shares)
    children = np.minimum(running * (count / running[-1]) + random.uniform(1e-9, 1), count).astype(np.int64)
    children[1:] -= children[:-1].copy()
    return children


def copy(x: SingleBlocks, variables: Ints, parents: Longs, into: SingleBlocks) -> Pausing[None]:
    """Give each particle of `into` its parent's states of these variables."""
    children = np.flatnonzero(parents != np.arange(len(parents))) if into is x else np.arange(len(parents))
    sources, targets = (own // WIDTH * (x.shape[1] * WIDTH) + own % WIDTH for own in (parents[children], children))
    reach = max(_COPIES_A_STEP // max(len(children), 1), WIDTH)
    for first in range(0, len(variables), reach):
        if first:
            yield
        _copy(x.ravel(), variables[first : first + reach], sources, targets, into.ravel())


@strict_bare_kernel
def _copy(x: Singles, variables: Ints, sources: Longs, targets: Longs, into: Out[Singles]) -> None:
    for first in range(0, len(variables), 8):  # few enough that a block's rows stay in the cache
        for k in range(len(sources)):
            for position in range(first, min(first + 8, len(variables))):
                row = variables[u(position)] * WIDTH
                into[u(targets[k] + row)] = x[u(sources[k] + row)]


def audited(blocks: int) -> int:
    """How many of a population's blocks are shown to the other paths."""
    return min(1 + blocks // 8, _MOST_AUDITED)


def as_rows(x: SingleBlocks, kind: np.dtype) -> NDArray:
    return x.astype(kind).transpose(0, 2, 1).reshape(len(x) * WIDTH, x.shape[1])


def counter(random: np.random.Generator) -> int:
    """Where a kernel's random numbers start."""
    return int(random.integers(2**62))
