"""The modes of a distribution, as a mixture of products fitted to joint states."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cumulant.model.graph import Graph
from cumulant.numerics.kernels import FloatRows, Floats, Ints, Longs, SingleBlocks, SingleRows
from cumulant.sampling.moves import Moves
from cumulant.sampling.particles import Pen
from cumulant.solving.pausing import Pausing

_MOST_MODES = 12
_SMOOTHING = 0.01  # the uniform distribution's share in each marginal, so that no state is ruled out
_ROUNDS = 4  # of expectation maximisation for each new mode
_TRIES = 2  # in a row that find no new mode
_SEED_SHARE = 1 / 16  # of the rows, at most, that start a new mode
_LEAST_GAIN = 1.5  # nats for each parameter. Chance alone gives a half.
_LEAST_CLARITY = 0.9  # the mean share of a row that its own mode has. With less, particles would wander between them.
_COLDEST = 3.0  # β in a quench
_FROM_HEAVY = 3  # chains
_SNAPSHOTS = 6  # of each chain, so that a mode that one chain finds can be told from noise
FEWEST_QUENCH_SWEEPS, MOST_QUENCH_SWEEPS = 32, 256


class Mixture(NamedTuple):
    shares: Floats
    marginals: FloatRows  # for each mode, laid out as the unary terms

    def logs(self, moves: Moves, x: SingleBlocks, modes: Longs) -> Pausing[FloatRows]:
        """log q_k(x), as [mode, particle]."""
        yield
        return np.array([moves.unary_scores(np.log(self.marginals[mode]), x) for mode in modes])


def single(graph: Graph, marginals: Floats) -> Mixture:
    return Mixture(np.ones(1), _smoothed(graph, marginals[None]))


def _smoothed(graph: Graph, marginals: NDArray) -> FloatRows:
    return (1 - _SMOOTHING) * marginals + _SMOOTHING / np.repeat(graph.states, graph.states)


def quenched(
    moves: Moves, sweeps: int, keeps_all: bool, heavy: Ints | None, random: np.random.Generator
) -> Pausing[SingleBlocks]:
    """Snapshots of chains that were cooled well past β = 1 and warmed again.

    Beyond a first-order transition they are in ordered modes, which chains that only cool to 1 never reach. A few start
    from a `heavy` state that a search has found.
    """
    snapshots, soft = Pen(moves.graph.variable_count, 0).blocks(_SNAPSHOTS if keeps_all else 1), moves.softened()
    x, betas = snapshots[-1:], np.interp(np.linspace(0, 1, 3 * sweeps // 4), [0, 0.1, 0.6, 0.9], [0, 1, _COLDEST, 1])
    x.fill(0)
    yield from soft.sweep(x, betas, random)
    if heavy is not None:
        x[0, :, :_FROM_HEAVY] = heavy[:, None]
    for index in range(_SNAPSHOTS):
        yield from soft.sweep(x, np.ones(sweeps // (4 * _SNAPSHOTS)), random)
        snapshots[index % len(snapshots)] = x[0]
    return snapshots


def fit(graph: Graph, rows: NDArray, random: np.random.Generator) -> Pausing[Mixture]:
    """Adds one mode after another, each from the rows nearest to one that is badly explained, while that pays."""
    taken = np.zeros((len(rows), len(graph.unary)), np.float32)
    np.put_along_axis(taken, graph.state_start[:-1] + rows, 1, axis=1)
    mixture, owners, likelihoods = _refit(graph, taken, np.ones((len(rows), 1), np.float32))
    least_gain, failures = _LEAST_GAIN * (len(graph.unary) - graph.variable_count), 0
    while failures < _TRIES and len(mixture.shares) < _MOST_MODES:
        seed = likelihoods.argmin() if not failures else random.integers(len(rows))
        overlaps = taken @ taken[seed]
        near = max(np.quantile(overlaps, 1 - _SEED_SHARE), (np.median(overlaps) + np.sort(overlaps)[-2]) / 2)
        is_near = (overlaps >= near)[:, None]
        trial = np.hstack([owners * ~is_near, is_near], dtype=np.float32)
        for _ in range(_ROUNDS):
            larger, trial, its_likelihoods = _refit(graph, taken, trial)
            yield
        failures += 1
        if (its_likelihoods - likelihoods).sum() > least_gain and trial.max(axis=1).mean() > _LEAST_CLARITY:
            mixture, owners, likelihoods, failures = larger, trial, its_likelihoods, 0
    return mixture


def _refit(graph: Graph, taken: SingleRows, owners: SingleRows) -> tuple[Mixture, SingleRows, Floats]:
    """One round: the mixture for these shares of the rows, the rows' new shares, and their log-likelihoods."""
    counts = owners.sum(axis=0, dtype=np.float64) + 1
    marginals = (owners.T @ taken + 1 / np.repeat(graph.states, graph.states)) / counts[:, None]
    mixture = Mixture(counts / counts.sum(), _smoothed(graph, marginals))
    logs = taken @ np.log(mixture.marginals, dtype=np.float32).T + np.log(mixture.shares)
    likelihoods = np.logaddexp.reduce(logs, axis=1)
    return mixture, np.exp(np.maximum(logs - likelihoods[:, None], -30)).astype(np.float32), likelihoods
