"""log Z and marginals of the wide models that have a formula. None of this uses Cumulant."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy import sparse, special
from scipy.sparse.linalg import splu


class Truth(NamedTuple):
    """`beliefs` is flat, a variable after another."""

    log_z: float
    beliefs: np.ndarray | None = None


def torus(side: int, coupling: float) -> Truth:
    """The Ising magnet on a square torus (Kaufman, 1949)."""
    angles = np.pi * np.arange(2 * side) / side
    gamma = np.arccosh(math.cosh(2 * coupling) / math.tanh(2 * coupling) - np.cos(angles) + 1e-15)
    gamma[0] = 2 * coupling + math.log(math.tanh(coupling))
    logs, signs = [], []
    for half in (side * gamma[1::2] / 2, side * gamma[::2] / 2):
        logs += [np.logaddexp(half, -half).sum(), (np.abs(half) + np.log(-np.expm1(-2 * np.abs(half)))).sum()]
        signs += [1, np.sign(half).prod()]
    log_z = side**2 / 2 * math.log(2 * math.sinh(2 * coupling)) - math.log(2) + special.logsumexp(logs, b=signs)
    return Truth(float(log_z), np.full(2 * side**2, 0.5))


def planar(places: np.ndarray, edges: np.ndarray, couplings: np.ndarray) -> Truth:
    """Spins without fields, drawn in the complex plane with straight edges that do not cross (Kac and Ward, 1952)."""
    tails, heads = np.concatenate([edges, edges[:, ::-1]]).T
    arcs, ones = np.arange(len(tails)), np.ones(len(tails))
    one, other = (sparse.csr_array((ones, (arcs, heads))) @ sparse.csr_array((ones, (tails, arcs)))).nonzero()
    one, other = one[tails[one] != heads[other]], other[tails[one] != heads[other]]
    direction = places[heads] - places[tails]
    turns = np.exp(0.5j * np.angle(direction[other] / direction[one])) * np.tanh(np.tile(couplings, 2))[other]
    matrix = sparse.eye_array(len(arcs)) - sparse.csc_array((turns, (one, other)), (len(arcs),) * 2)
    loops = np.log(np.abs(splu(sparse.csc_array(matrix)).U.diagonal())).sum() / 2
    return Truth(len(places) * math.log(2) + np.log(np.cosh(couplings)).sum() + loops, np.full(2 * len(places), 0.5))


def dimers(side: int, edges: np.ndarray, weights: np.ndarray) -> Truth:
    """Perfect matchings of a square grid, with a variable for each edge (Kasteleyn, 1961)."""
    is_black = np.sum(np.divmod(edges[:, 0], side), axis=0) % 2 == 0
    black, white = np.where(is_black[:, None], edges, edges[:, ::-1]).T // 2
    matrix = np.zeros((side**2 // 2,) * 2, complex)
    matrix[black, white] = weights * np.where(np.abs(edges[:, 0] - edges[:, 1]) == 1, 1, 1j)
    taken = (matrix[black, white] * np.linalg.inv(matrix)[white, black]).real
    return Truth(np.linalg.slogdet(matrix)[1], np.stack([1 - taken, taken], axis=1).ravel())


def permanent(matrix: np.ndarray) -> Truth:
    """A sum over the subsets of columns that the first rows take."""
    size = len(matrix)
    subsets = np.arange(1 << size)
    levels = [np.flatnonzero(np.bitwise_count(subsets) == row) for row in range(size)]
    before, after, beliefs = np.zeros(1 << size), np.zeros(1 << size), np.zeros((size, size))
    before[0] = after[-1] = 1
    for row, column in itertools.product(range(size), repeat=2):
        free = levels[row][levels[row] >> column & 1 == 0]
        before[free | 1 << column] += before[free] * matrix[row, column]
    for row, column in itertools.product(reversed(range(size)), range(size)):
        free = levels[row][levels[row] >> column & 1 == 0]
        onward = matrix[row, column] * after[free | 1 << column]
        after[free] += onward
        beliefs[row, column] = before[free] @ onward / before[-1]
    return Truth(math.log(before[-1]), beliefs.ravel())


def mixture(log_weights: np.ndarray, offsets: np.ndarray, loadings: np.ndarray, hidden: np.ndarray) -> Truth:
    """Spins that are independent given a row of `hidden`, in the fields `offsets + hidden @ loadings`."""
    parts = np.array_split(hidden, 1 + len(hidden) // 4096)
    logs = log_weights + np.concatenate([np.logaddexp(h := offsets + part @ loadings, -h).sum(1) for part in parts])
    shares = np.array_split(special.softmax(logs), len(parts))
    means = sum(share @ np.tanh(offsets + part @ loadings) for share, part in zip(shares, parts, strict=True))
    return Truth(special.logsumexp(logs), np.stack([1 - means, 1 + means], axis=1).ravel() / 2)


def hopfield(patterns: np.ndarray, beta: float, fields: np.ndarray) -> Truth:
    """Quadrature over the overlaps, which make the spins independent (Hubbard and Stratonovich)."""
    count, size = patterns.shape
    step = 1 / math.sqrt(beta * size)
    reach = math.ceil(1 / step) + 6
    overlaps = step * (np.indices((2 * reach + 1,) * count).reshape(count, -1).T - reach)
    log_weights = -((overlaps / step) ** 2).sum(axis=1) / 2 - count * (math.log(2 * math.pi) + beta) / 2
    return mixture(log_weights, fields, beta * patterns, overlaps)


def complete_potts(size: int, coupling: float, field: np.ndarray) -> Truth:
    """A sum over how many variables take each state."""
    counts = np.arange(size + 1)
    terms = [coupling * counts * (counts - 1) / 2 + own * counts - special.gammaln(counts + 1) for own in field]

    def total(rows: list[np.ndarray]) -> float:
        sums = rows[0]
        for row in rows[1:]:
            sums = np.array([special.logsumexp(sums[: n + 1] + row[n::-1]) for n in counts])
        return float(sums[-1] + special.gammaln(size + 1))

    shares = np.log(counts / size + 1e-300)
    logs = np.array(
        [total([row + shares * (k == state) for k, row in enumerate(terms)]) for state in range(len(field))]
    )
    return Truth(total(terms), np.tile(special.softmax(logs), size))
