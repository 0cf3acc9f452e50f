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
_LEAST_GAIN = 0.5  # nats for each parameter: less finds rarer modes, and splits one that needs only one start
_LEAST_CLARITY = 0.9  # the mean share of a row that its own mode has. With less, particles would wander between them.
_COLDEST = 3.0  # β in a quench
_FROM_HEAVY = 4  # chains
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


def fit(graph: Graph, rows: NDArray, groups: Longs, random: np.random.Generator) -> Pausing[Mixture]:
    """Adds one mode after another, each from the rows nearest to one that is badly explained, while that pays.

    Rows of one group may be alike by descent, so each group is judged by the modes of the others. `groups` is sorted.
    """
    taken = np.zeros((len(rows), len(graph.unary)), np.float32)
    np.put_along_axis(taken, graph.state_start[:-1] + rows, 1, axis=1)
    mixture, owners, likelihoods = _refit(graph, taken, np.ones((len(rows), 1), np.float32))
    least_gain, failures = _LEAST_GAIN * (len(graph.unary) - graph.variable_count), 0
    score = yield from _held_out(graph, taken, owners, groups)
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
        if trial.max(axis=1).mean() > _LEAST_CLARITY:
            its_score = yield from _held_out(graph, taken, trial, groups)
            if its_score > score + least_gain:
                mixture, owners, likelihoods, score, failures = larger, trial, its_likelihoods, its_score, 0
    return mixture


def _refit(graph: Graph, taken: SingleRows, owners: SingleRows) -> tuple[Mixture, SingleRows, Floats]:
    """One round: the mixture for these shares of the rows, the rows' new shares, and their log-likelihoods."""
    mixture = _mixture(graph, owners.sum(axis=0), owners.T @ taken)
    logs = _joint_logs(mixture, taken)
    likelihoods = np.logaddexp.reduce(logs, axis=1)
    return mixture, np.exp(np.maximum(logs - likelihoods[:, None], -30)).astype(np.float32), likelihoods


def _held_out(graph: Graph, taken: SingleRows, owners: SingleRows, groups: Longs) -> Pausing[float]:
    """The log-likelihood of each group under the mixture of the rest."""
    sizes, sums, total = owners.sum(axis=0), owners.T @ taken, 0.0
    cuts = np.flatnonzero(np.diff(groups)) + 1
    for own, its_owners in zip(np.split(taken, cuts), np.split(owners, cuts), strict=True):
        rest = _mixture(graph, sizes - its_owners.sum(axis=0), sums - its_owners.T @ own)
        total += float(np.logaddexp.reduce(_joint_logs(rest, own), axis=1).sum())
        yield
    return total


def _mixture(graph: Graph, sizes: NDArray, sums: NDArray) -> Mixture:
    """With one more row for each mode, spread over all the states."""
    sizes = sizes.astype(np.float64) + 1
    return Mixture(
        sizes / sizes.sum(), _smoothed(graph, (sums + 1 / np.repeat(graph.states, graph.states)) / sizes[:, None])
    )


def _joint_logs(mixture: Mixture, taken: SingleRows) -> NDArray:
    return taken @ np.log(mixture.marginals, dtype=np.float32).T + np.log(mixture.shares)
