"""The parameters of a network with noisy-OR and noisy-MAX factors, which stay so (Díez, 1993).

Each cause i draws a level from its row e_i, whose running sums are F_i, and the child takes the highest. So

    C(y) = Π_i F_i(y),    P(y) = C(y) − C(y − 1) = C(y) (1 − Π_i (1 − e_i(y) / F_i(y)))

and, from the counts n of a table's entries, cause i is expected to have drawn the level k this often:

    e_i(k) Σ_{y ≥ k} Σ (n(y) / P(y) − n(y + 1) / P(y + 1)) C(y) / F_i(y),    over the rows in which it acts.

A factor with many parents becomes a chain of small tables, joined by hidden variables that hold the highest so far.
"""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy import sparse

from cumulant.learning.parameters import Parameters
from cumulant.model import networks, slots
from cumulant.model.builders import packed_factor_graph
from cumulant.model.fields import shown
from cumulant.model.graph import Graph
from cumulant.model.model import Model
from cumulant.model.typed import NOISY_OR, TypedFactors
from cumulant.model.typed_graph import with_typed
from cumulant.numerics import ragged
from cumulant.numerics.kernels import FloatRows, Floats

_LARGEST_TABLE = 128  # entries of one link: larger ones need fewer hidden variables, and cost more for a row with gaps
_LEAST = 1e-12  # of a parameter: a smaller one would lose its expected count in the difference above
_LOG_ROUNDINGS = 3000  # four times the largest size of the log of a double
_NEUTRAL = -1  # stands for a parent's state that has no effect


class NoisyParameters(Parameters):
    """The plain tables' entries, and then each noisy factor's rows but for each parent's first that has no effect."""

    is_direct = False

    def __init__(self, model: Model) -> None:
        typed, plain = model.graph.typed, model.graph.plain
        assert typed is not None
        self.model, self._typed, self._plain_count = model, typed, int(plain.entry_start[-1])
        plain_factors = np.delete(np.arange(model.graph.factor_count), typed.positions)
        rows = [_rows(typed, k) for k in range(len(typed))]
        self._is_free = [_is_free(typed, k, own) for k, own in enumerate(rows)]
        free = [own[is_free] for own, is_free in zip(rows, self._is_free, strict=True)]
        plain_start = networks.row_start(plain)
        self.start = ragged.starts(np.concatenate([np.diff(plain_start), *([own.shape[1]] * len(own) for own in free)]))
        self.given = ragged.normalise(np.concatenate([np.exp(plain.entries()), *map(np.ravel, free)]), self.start)
        plain_rows = plain_factors[ragged.row_of(plain.entry_start)[plain_start[:-1]]]
        self.factor_of_row = np.concatenate([plain_rows, np.repeat(typed.positions, list(map(len, free)))])
        self._firsts = self._plain_count + ragged.starts([own.size for own in free])
        is_or = np.isin(self.factor_of_row, typed.positions[typed.types == NOISY_OR])
        self._complements, links = self.start[:-1][is_or], self._chain()
        self._plain_slots = len(self.graph.unary) + ragged.positions(self.graph.entry_start, plain_factors)
        self._noisy_slots = len(self.graph.unary) + ragged.positions(self.graph.entry_start, links)
        start = self.start[len(plain_rows) :] - self._plain_count
        counts = np.arange(start[-1]) - np.repeat(start[:-1], np.diff(start)) + 1
        earlier = ragged.spans(np.repeat(start[:-1], np.diff(start)), counts)
        self._running = sparse.csr_array((np.ones(len(earlier)), earlier, ragged.starts(counts)))
        support = np.where(self.logs(self.maximised(np.ones(len(self.given)))) > -np.inf, 0.0, -np.inf)
        self.graph = slots.graph_with(self.graph, support)

    def _chain(self) -> np.ndarray:
        """Makes `graph`, and lists what each entry of a noisy table reads. Returns those tables' factors."""
        typed, source = self._typed, self.model.graph
        states, scopes = source.states.tolist(), [source.scope(f).tolist() for f in range(source.factor_count)]
        links, reads, levels, floors, count = [], [], [], [], 0
        for k, position in enumerate(typed.positions.tolist()):
            *parents, child = scopes[position]
            width, is_free = states[child], self._is_free[k]
            first_of_row = np.where(
                is_free, self._firsts[k] - self._plain_count + width * (is_free.cumsum() - 1), _NEUTRAL
            )
            leak, *effects = np.split(first_of_row, np.cumsum([1, *source.states[parents]]))[:-1]
            groups, below = _groups([states[parent] for parent in parents], width), list[int]()
            for group in groups:
                is_last = group is groups[-1]
                scope = [*below, *(parents[i] for i in group), child if is_last else len(states)]
                states += [width] * (not is_last)
                cells = np.indices([states[v] for v in scope]).reshape(len(scope), -1)
                causes = [effects[i][own] for i, own in zip(group, cells[len(below) : -1], strict=True)]
                for first in causes if below else [leak.repeat(cells.shape[1]), *causes]:
                    acts = np.flatnonzero(first != _NEUTRAL)
                    reads.append((count + acts, first[acts] + cells[-1, acts]))
                levels.append(cells[-1])
                floors.append(cells[0] if below else 0 * cells[-1])
                links.append(position if is_last else len(scopes))
                scopes[links[-1] : links[-1] + 1], below, count = [scope], scope[-1:], count + cells.shape[1]
        self._level, self._floor = np.concatenate(levels), np.concatenate(floors)
        places = tuple(np.concatenate(side) for side in zip(*reads, strict=True))
        self._reads = sparse.csr_array((np.ones(len(places[0])), places), (count, self._firsts[-1] - self._plain_count))
        self.graph = Graph.from_factors(states, [(s, np.zeros([states[v] for v in s])) for s in scopes])
        return np.array(links)

    def _distributions(self, draws: Floats) -> tuple[Floats, Floats, Floats]:
        """F by parameter, and C and P by entry."""
        running = self._running @ draws
        with np.errstate(divide="ignore", invalid="ignore"):
            at_most = np.exp(self._reads @ np.log(running)) * (self._level >= self._floor)
            below = self._reads @ np.log1p(-np.where(running > 0, draws / running, 0.0))
        return running, at_most, at_most * np.where(self._level > self._floor, np.abs(np.expm1(below)), 1.0)

    def logs(self, values: Floats) -> Floats:
        result = np.zeros(slots.count(self.graph))
        with np.errstate(divide="ignore"):
            result[self._plain_slots] = np.log(values[: self._plain_count])
            result[self._noisy_slots] = np.log(self._distributions(values[self._plain_count :])[2])
        return result

    def expected(self, values: Floats, counts: Floats) -> Floats:
        draws = np.maximum(values[self._plain_count :], _LEAST)
        running, at_most, chances = self._distributions(draws)
        ratios = np.divide(counts[self._noisy_slots], chances, out=np.zeros(len(chances)), where=chances > 0)
        ratios[:-1] -= ratios[1:] * (self._level[1:] > 0)
        drawn = draws * (((ratios * at_most) @ self._reads / running) @ self._running)
        return np.concatenate([counts[self._plain_slots], np.maximum(drawn, 0.0)])

    def as_written(self, values: Floats) -> Floats:
        """A noisy-OR keeps only the p of a row (1 − p, p)."""
        values[self._complements] = 1 - values[self._complements + 1]
        return values

    def roundings(self) -> int:
        """An entry is the exponential of a sum of logs, each of which is rounded in proportion to its size."""
        return super().roundings() + _LOG_ROUNDINGS * (len(self._typed.scopes) + len(self._typed))

    def fitted(self, values: Floats) -> tuple[Floats, Model]:
        typed, plain, numbers = self._typed, self.model.graph.plain, []
        for k, is_free in enumerate(self._is_free):
            rows = _rows(typed, k)
            rows[is_free] = values[self._firsts[k] : self._firsts[k + 1]].reshape(-1, rows.shape[1])
            numbers.append(rows[::2, 1] if typed.types[k] == NOISY_OR else rows.ravel())
        entries = values[: self._plain_count].copy()
        tables = packed_factor_graph(self.model.names, plain.scope_start, plain.scopes, entries, "potential")
        graph = with_typed(tables.graph, typed.with_posted(np.concatenate(numbers)))
        places = np.repeat(plain.entry_start[typed.positions - np.arange(len(typed))], list(map(len, numbers)))
        return np.insert(entries, places, np.concatenate(numbers)), replace(
            tables, kind="bayesian_network", graph=graph
        )

    def described(self, row: int) -> str:
        factor, typed, names = int(self.factor_of_row[row]), self._typed, self.model.names
        if factor not in typed.positions:
            return super().described(row)
        k = int(np.searchsorted(typed.positions, factor))
        *parents, child = typed.scope(k).tolist()
        causes = ["the leak", *(f"{names.variable(v)} = {state}" for v in parents for state in names.states_of(v))]
        own = np.flatnonzero(self._is_free[k])[row - (self.factor_of_row == factor).argmax()]
        return f"the effect of {causes[own]} on {shown(names.variable(child))}"


def _rows(typed: TypedFactors, k: int) -> FloatRows:
    """The leak's, and then one for each state of each parent."""
    numbers = typed.posted_numbers(k)
    if typed.types[k] != NOISY_OR:
        return numbers.reshape(-1, typed.states[typed.scope(k)[-1]]).copy()
    chances = np.zeros(2 * len(numbers) - 1)
    chances[::2] = numbers
    return np.stack([1 - chances, chances], axis=1)


def _is_free(typed: TypedFactors, k: int, rows: FloatRows) -> np.ndarray:
    is_free = np.ones(len(rows), np.bool_)
    start = 1 + ragged.starts(typed.states[typed.scope(k)[:-1]])
    for begin, end in pairwise(start):
        is_free[begin + np.flatnonzero(~rows[begin:end, 1:].any(axis=1))[:1]] = False
    return is_free


def _groups(sizes: list[int], width: int) -> list[list[int]]:
    """The parents of each link. Every link but the first also has the hidden variable below it."""
    groups: list[list[int]] = [[]]
    for parent, size in enumerate(sizes):
        entries = size * math.prod(sizes[i] for i in groups[-1]) * width ** min(len(groups), 2)
        if groups[-1] and entries > _LARGEST_TABLE:
            groups.append([])
        groups[-1].append(parent)
    return groups
