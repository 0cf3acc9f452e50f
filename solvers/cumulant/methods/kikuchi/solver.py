"""Generalised belief propagation (Yedidia, Freeman and Weiss, 2005): Kikuchi's estimate of log Z.

Plain updates often oscillate, as the free energy is not convex. This is the double loop of Heskes, Albers and Kappen
(2003): a share of each concave term is replaced by its tangent at an anchor, and what is left is solved by coordinate
ascent until its error is below the distance from the anchor. One iteration is one move of the anchor. The whole share
is safe but slow, so the regions' shape chooses a smaller one, which grows if the residual stops falling.
"""

from typing import NamedTuple

import numpy as np

from cumulant.errors import ZeroProbability
from cumulant.methods.kikuchi.kernels import RegionGraph, agree, spread
from cumulant.methods.kikuchi.regions import Regions, afford, by_size, close, padded, short_cycles
from cumulant.model.graph import Beliefs, Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, IntRows, Ints, Longs
from cumulant.propagation.iteration import Iteration
from cumulant.propagation.schedule import plan
from cumulant.solving import costs
from cumulant.solving.pausing import Pausing, as_steps, finish
from cumulant.solving.steps import Allowance, Step, Steps, Task

_METHOD = "kikuchi"
_CHUNK_ENTRIES = 2e6
_MOST_INNER_SWEEPS = 100  # for one move of the anchor
_PLANAR_SHARE = 0.65  # at 0.5 what is left is barely convex


def solve(task: Task) -> Steps:
    graph = task.graph
    if task.options.regions is None:
        chosen = yield from as_steps(short_cycles(graph, task.allowance), _METHOD)
    else:
        chosen = by_size(task.options.regions)
    regions = yield from as_steps(close(graph, chosen, task.allowance), _METHOD)
    clusters = _Clusters(graph, regions, task.allowance, task.options.damping or 0.0)
    yield from as_steps(clusters.build(), _METHOD)
    iteration = Iteration(clusters, task, convex=False)
    while not iteration.finished:
        yield from as_steps(iteration.advance(), _METHOD)
        yield Step(
            _METHOD,
            estimate=(yield from as_steps(clusters.free_energy(), _METHOD)),
            beliefs=lambda: clusters.beliefs(task.wants == "factor_beliefs"),
            iterations=iteration.sweeps,
            residual=iteration.residual,
            converged=iteration.converged,
        )


def _least_share(regions: Regions) -> float:
    """None where regions meet only in single variables, which is loopy BP. Some where they meet as faces in a plane."""
    holders = np.diff(regions.link_start)[(regions.inner >= 0).sum(axis=1) > 1]
    return 0.0 if not len(holders) else _PLANAR_SHARE if np.mean(holders > 2) < 0.05 else 1.0


class _Embedding(NamedTuple):
    """Small tables within outer ones: entry e of `homes[k]`'s table agrees with entry `maps[map_start[k] + e]` of k."""

    homes: Ints
    map_start: Longs
    maps: Ints


class _Clusters:
    """`messages` holds the log-messages from inner regions to outer ones, and then the anchors."""

    def __init__(self, graph: Graph, regions: Regions, allowance: Allowance, damping: float) -> None:
        self._damping = damping
        self.graph, self.regions, self._threads = graph, regions, allowance.threads
        self._states = np.append(graph.states, np.int32(1))  # for the padding
        sizes = self._states[regions.outer].prod(axis=1, dtype=float)
        visited = sizes[regions.links].sum() + sizes[regions.factor_home].sum() + sizes[regions.variable_home].sum()
        self.size = int(48 * sizes.sum() + 200 * (len(regions.links) + graph.factor_count))
        afford(allowance, self.size + 40 * min(visited, 64 * sizes.max(initial=0)), 1.5 * costs.SWEPT_ENTRY * visited)
        self._allowance = allowance
        self._outer_start = ragged.starts(sizes.astype(np.int64))
        self._inner_start = ragged.starts(self._states[regions.inner].prod(axis=1))
        self._chunk = max(int(_CHUNK_ENTRIES / sizes.max(initial=1)), 1)

    def _embed(self, sets: IntRows, homes: Ints) -> _Embedding:
        outer, states = self.regions.outer[homes], self._states[sets]
        own_strides = np.cumprod(states[:, ::-1], axis=1, dtype=np.int32)[:, ::-1] // states
        layout = np.zeros((len(sets), 2, outer.shape[1]), np.int32)  # the outer shape, and the strides along it
        layout[:, 0] = self._states[outer]
        for axis in range(sets.shape[1]):
            layout[:, 1] += (outer == sets[:, axis, None]) * own_strides[:, axis, None]
        examples, kinds = ragged.distinct_rows(layout.ravel(), np.arange(len(sets) + 1) * 2 * outer.shape[1])
        shapes, strides = layout[examples, 0], layout[examples, 1]
        sizes = shapes.prod(axis=1)
        afford(self._allowance, self.size + 32 * int(sizes.sum()), costs.GATHERED_ENTRY * outer.shape[1] * sizes.sum())
        rest, maps = (
            ragged.spans(np.zeros(len(sizes), np.int64), sizes).astype(np.int32),
            np.zeros(sizes.sum(), np.int32),
        )
        for axis in reversed(range(outer.shape[1])):
            rest, digit = np.divmod(rest, np.repeat(shapes[:, axis], sizes))
            maps += digit * np.repeat(strides[:, axis], sizes)
        self.size += maps.nbytes
        return _Embedding(homes, ragged.starts(sizes)[kinds], maps)

    def _spread(self, items: _Embedding, start: Longs, scales: Floats, tables: Floats, outer: Floats) -> Pausing[None]:
        for begin in range(0, len(items.homes), self._chunk):
            part = slice(begin, begin + self._chunk)
            homes, map_start = items.homes[part], items.map_start[part]
            spread(homes, self._outer_start, map_start, items.maps, start[part], scales[part], tables, outer)
            yield

    def build(self) -> Pausing[None]:
        graph, regions = self.graph, self.regions
        self._potentials = np.zeros(self._outer_start[-1])
        self._variables = self._embed(np.arange(graph.variable_count, dtype=np.int32)[:, None], regions.variable_home)
        yield
        ones = np.ones(graph.variable_count)
        yield from self._spread(self._variables, graph.state_start, ones, graph.unary, self._potentials)
        self._factors = self._embed(padded(graph.scopes, graph.scope_start), regions.factor_home)
        yield
        table_start = graph.table_start[graph.table_of]
        yield from self._spread(self._factors, table_start, graph.weights, graph.tables, self._potentials)
        if (ragged.reduce_rows(np.maximum, self._potentials, self._outer_start) == -np.inf).any():
            raise ZeroProbability

        self._owner = ragged.row_of(regions.link_start)
        self._links = self._embed(regions.inner[self._owner], regions.links)
        yield
        sizes, degrees = np.diff(self._inner_start), np.diff(regions.link_start)
        self._link_message = ragged.starts(sizes[self._owner])
        self._message_start = self._link_message[regions.link_start]
        self.messages = np.concatenate([np.zeros(self._link_message[-1]), np.repeat(-np.log(sizes), sizes)])
        self._anchors = self.messages[self._link_message[-1] :]
        self._inner = self._anchors.copy()
        self._least_share = _least_share(regions)
        self._work_size = int((2 * sizes * (degrees + 1)).max(initial=0))
        self.size += 8 * (3 * len(self.messages) + self._threads * self._work_size)
        afford(self._allowance, self.size, 0)

        work = 30 * degrees + 3 * np.bincount(self._owner, np.diff(self._outer_start)[regions.links], len(sizes))
        kinds = np.log2(work).astype(np.int32) // 3
        works = np.bincount(kinds, work) / np.maximum(np.bincount(kinds), 1) + 1
        lanes = np.ones(len(works), np.int32)
        self._batches = plan(regions.link_start, regions.links, len(regions.outer), kinds, works, lanes, self._threads)
        yield from self.refresh()

    def refresh(self) -> Pausing[None]:
        """The outer beliefs from their logarithms, which brings back any entry that had underflowed."""
        logs, start = self._potentials.copy(), self._outer_start
        yield from self._spread(self._links, self._link_message, np.ones(len(self._owner)), self.messages, logs)
        self._outer, self._log_sums = ragged.softmax(logs, start)
        self._is_fresh = True

    def sweep(self, step: float, backward: bool) -> Pausing[float]:
        regions = self.regions
        if not backward and not self._is_fresh:
            yield from self.refresh()
        self._is_fresh = False
        share = 1 - (1 - self._least_share) * max(2 * step - 1, 0)
        holds = np.maximum(-share * regions.counting, np.maximum(1 - np.diff(regions.link_start) - regions.counting, 0))

        shape = RegionGraph(
            self._inner_start, regions.link_start, regions.links, self._message_start, self._outer_start,
            self._links.map_start, self._links.maps, regions.counting,
        )  # fmt: skip

        def run(batch: IntRows) -> float:
            order, work = batch.ravel()[:: -1 if backward else 1].copy(), np.empty(self._work_size)
            return agree(order, shape, holds, self._anchors, self.messages, self._inner, self._outer, work)

        old = np.exp(np.minimum(self._anchors, 0))
        for _ in range(_MOST_INNER_SWEEPS):
            disagreement = max((yield from self._batches.apply(run, backward)), default=0.0)
            change = float(np.abs(np.exp(self._inner) - old).max(initial=0))
            if disagreement <= (1.5 if share < 1 else 1) * change:
                break
        self._anchors += (1 - self._damping) * (self._inner - self._anchors)
        return max(disagreement, change)

    def free_energy(self) -> Pausing[float]:
        """The Lagrangian, whose error is of second order near a fixed point."""
        yield from self.refresh()
        beliefs, _ = ragged.softmax(self._anchors, self._inner_start)
        counted = np.repeat(self.regions.counting, np.diff(self._inner_start)) * np.log(beliefs + 1e-300)
        received = np.bincount(
            ragged.positions(self._inner_start, self._owner), self.messages[: self._link_message[-1]], len(beliefs)
        )
        return float(self.graph.constant + self._log_sums.sum() - beliefs @ (counted + received))

    def beliefs(self, with_factors: bool) -> Beliefs:
        if not self._is_fresh:
            finish(self.refresh())
        factors = self._marginals(self._factors, self.graph.entry_start) if with_factors else None
        return Beliefs(self._marginals(self._variables, self.graph.state_start), factors)

    def _marginals(self, items: _Embedding, start: Longs) -> Floats:
        result = np.empty(start[-1])
        for begin in range(0, len(items.homes), self._chunk):
            part = slice(begin, min(begin + self._chunk, len(items.homes)))
            sizes = np.diff(self._outer_start)[items.homes[part]]
            where = items.maps[ragged.spans(items.map_start[part], sizes)] + np.repeat(
                start[part] - start[begin], sizes
            )
            weights = self._outer[ragged.positions(self._outer_start, items.homes[part])]
            result[start[begin] : start[part.stop]] = np.bincount(where, weights)
        return result
