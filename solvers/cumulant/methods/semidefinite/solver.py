"""The doubly nonnegative relaxation, with an entropy term.

Let x mark each variable's state and end in a 1, so that log w = xᵀCx. Every x lies in one subspace, and |x|² = n + 1.
Take any Λ that is at least C between two variables, and let λ be its largest eigenvalue in that subspace. Then

    log Z ≤ (n + 1) λ + Σ over the variables of log Σ exp(what C − Λ has on a state's diagonal and in its last column).

The best Λ is the multiplier of X = Y, where X ⪰ 0 lies in the subspace and Y ≥ 0 has the marginals on its diagonal and
in its last column. ADMM finds it (Oliveira, Wolkowicz and Xu, 2018), in single precision and with X of low rank.
"""

import itertools
import math

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse
from scipy.special import wrightomega

from cumulant.model.graph import Graph
from cumulant.numerics import ragged, rounding
from cumulant.solving import costs
from cumulant.solving.pausing import as_steps, aside
from cumulant.solving.steps import Step, Steps, Task
from cumulant.structure.pair_matrix import PairMatrix, centred, has_pair_matrix, pair_matrix

METHOD = "semidefinite"
_LEAST_DEGREE = 16  # below it mini-buckets do better
_PRODUCTS = 100  # of the whole matrix that the time must allow
_PENALTY, _LEAST_PENALTY = 11.0, 0.3  # over the mean coupling: a larger one settles Λ first, and a smaller one X
_DUAL_STEP = 1.3
_FIRST_RANK, _SPARE_RANK, _MOST_RANK = 48, 16, 240  # vectors that are followed: too few leave λ too large
_CHECK_EVERY = 16  # iterations: a bound costs about three
_PADDINGS = np.array([2e-7, 1e-5, 2.0])  # of λ, for its rounding: shares of the size of Λ, tried in turn
_SETTLED = 1e-6  # the gain for each variable between two checks


def applies(task: Task) -> bool:
    graph = task.graph
    return (
        len(graph.scopes) >= _LEAST_DEGREE * graph.variable_count
        and not graph.is_binary
        and _PRODUCTS * costs.BLAS_PRODUCT * len(graph.unary) ** 3 < task.allowance.seconds_left()
        and has_pair_matrix(graph, task.allowance.memory / 2)
    )


def solve(task: Task) -> Steps:
    graph = task.graph
    form = yield from as_steps(centred((yield from as_steps(pair_matrix(graph), METHOD)), graph), METHOD)
    splitting, earlier = _Splitting(form, graph, task.options.random()), math.inf
    for iteration in itertools.count(1):
        splitting.match_marginals()
        if iteration % _CHECK_EVERY == 0:
            upper = yield from as_steps(aside(splitting.bound), METHOD)
            yield Step(METHOD, upper=upper, iterations=iteration)
            if abs(upper - earlier) < _SETTLED * graph.variable_count:
                return
            earlier = upper
        yield Step(METHOD)
        splitting.project()
        yield Step(METHOD)


def _basis(graph: Graph) -> sparse.csr_array:
    """Orthonormal columns that span every x: Helmert's contrasts within each variable, and the mean of x."""
    contrasts = sparse.block_diag([*(linalg.helmert(count).T for count in graph.states.tolist()), np.zeros((1, 0))])
    mean = np.append(np.repeat(1 / graph.states, graph.states), 1.0)
    return sparse.csr_array(sparse.hstack([contrasts, mean[:, None] / np.linalg.norm(mean)]))


class _Splitting:
    """Its single-precision matrices are divided by the penalty."""

    def __init__(self, form: PairMatrix, graph: Graph, random: np.random.Generator) -> None:
        self._form, self._graph, self._random, self._basis = form, graph, random, _basis(graph)
        self._penalty = max(_PENALTY * float(np.abs(form.couplings).mean()) / 2, _LEAST_PENALTY)
        self._whole = np.block([[form.couplings, form.fields[:, None]], [form.fields, 0.0]]) / 2
        self._scaled = (self._whole / self._penalty).astype(np.float32)
        self._dual, self._gap = np.zeros_like(self._scaled), np.zeros_like(self._scaled)  # Λ, and Y − X
        variable = ragged.row_of(graph.state_start)
        self._within = np.nonzero(variable[:, None] == variable)
        self._lift = self._basis.astype(np.float32)
        self._vectors = np.eye(self._basis.shape[1], 1, 1 - self._basis.shape[1], np.float32)
        root = self._lift @ self._vectors
        self._primal, self._rank = root @ root.T, _FIRST_RANK  # X

    def match_marginals(self) -> None:
        """The step in Y, entry by entry. A marginal fills three entries, and has the entropy's term."""
        gap, primal, states, weight = self._gap, self._primal, np.arange(len(self._gap) - 1), 3 * self._penalty
        np.subtract(self._scaled, self._dual, out=gap)
        pull = (gap[states, states] + primal[states, states] + 2 * (gap[-1, :-1] + primal[-1, :-1])).astype(float)
        marginals = wrightomega(self._penalty * pull - 1 + math.log(weight)) / weight
        np.maximum(gap, -primal, out=gap)
        gap[self._within] = -primal[self._within]
        gap[states, states] += marginals
        gap[-1] = gap[:, -1] = np.append(marginals, 1.0) - primal[-1]

    def project(self) -> None:
        """The steps in Λ and X. X is the positive part of Y + Λ, shifted so that its trace is n + 1."""
        self._dual += _DUAL_STEP * self._gap
        values, vectors = self._leading(self._primal + self._gap + self._dual)
        shifts = (np.cumsum(values) - self._graph.variable_count - 1) / np.arange(1, len(values) + 1)
        count = max(int((values > shifts).sum()), 1)
        root = self._lift @ (vectors[:, :count] * np.sqrt(np.maximum(values[:count] - shifts[count - 1], 0), dtype="f"))
        self._rank = min(count + _SPARE_RANK, self._rank + 2, _MOST_RANK)
        self._primal, self._vectors = root @ root.T, np.ascontiguousarray(vectors[:, : self._rank])

    def _leading(self, matrix: NDArray) -> tuple[NDArray, NDArray]:
        """The largest eigenpairs in the subspace, by one Rayleigh–Ritz step on the last ones and their residuals."""
        vectors, size = self._vectors, len(self._vectors)

        def times(columns: NDArray) -> NDArray:
            return self._lift.T @ (matrix @ (self._lift @ columns))

        if 3 * self._rank > size:
            values, vectors = np.linalg.eigh(times(np.eye(size, dtype=np.float32)))
            return values[::-1], vectors[:, ::-1]
        image, fresh = times(vectors), self._random.standard_normal((size, self._rank - vectors.shape[1]), np.float32)
        extra = np.hstack([image, fresh])
        for _ in range(2):  # once leaves too much rounding
            extra -= vectors @ (vectors.T @ extra)
            extra /= np.linalg.norm(extra, axis=0) + 1e-30
        extra = extra @ np.linalg.inv(
            np.linalg.cholesky((extra.T @ extra).astype(float) + 1e-4 * np.eye(self._rank))
        ).T.astype("f")
        span = np.hstack([vectors, extra])
        values, turn = np.linalg.eigh(span.T @ np.hstack([image, times(extra)]))
        vectors = span @ turn[:, : -self._rank - 1 : -1]
        return values[: -self._rank - 1 : -1], vectors @ (1.5 * np.eye(self._rank, dtype="f") - vectors.T @ vectors / 2)

    def bound(self) -> float:
        """In double precision. A Cholesky factorisation of λI − Λ proves λ."""
        graph, dual = self._graph, self._penalty * (self._dual + self._gap).astype(float)
        own = dual[self._within]
        np.maximum(dual[:-1, :-1], self._whole[:-1, :-1], out=dual[:-1, :-1])
        dual[self._within] = own
        fields = self._form.fields - dual.diagonal()[:-1] - dual[-1, :-1] - dual[:-1, -1]
        reduced = self._basis.T @ (self._basis.T @ dual).T
        reduced, size = (reduced + reduced.T) / 2, float(np.linalg.norm(dual))
        guess = float(np.linalg.eigvalsh(reduced.astype(np.float32))[-1])
        for largest in guess + size * _PADDINGS + 1e-30:
            if not linalg.lapack.dpotrf(largest * np.eye(len(reduced)) - reduced)[1]:
                break
        else:
            return math.inf
        length = graph.variable_count + 1
        value = (
            self._form.constant + length * largest - dual[-1, -1] + ragged.softmax(fields, graph.state_start)[1].sum()
        )
        terms = length * (
            (graph.states.max() + 4) * size + len(reduced) * abs(largest) + np.abs(reduced.diagonal()).sum()
        )
        roundings = 2 * len(dual) + int(np.bincount(graph.scopes).max()) + 16
        return float(value + rounding.margin(self._form.magnitude + terms + len(dual), value, roundings))
