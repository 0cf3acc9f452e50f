"""The most probable joint state, with a bracket on its log-weight."""

import math
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

import numpy as np

from cumulant.errors import BudgetTooSmall
from cumulant.exact import decode
from cumulant.maxima.dual import Dual
from cumulant.methods.bethe import solver as bethe
from cumulant.methods.mini_bucket import solver as mini_bucket
from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import clock
from cumulant.numerics.rounding import EPSILON
from cumulant.sampling.annealing import Annealer
from cumulant.solving import costs
from cumulant.solving.incumbent import FORBIDDING, Incumbent
from cumulant.solving.options import Options
from cumulant.solving.pausing import as_steps
from cumulant.solving.steps import Allowance, Step, Steps, Task, within
from cumulant.structure import feasible

_BYTES_PER_SLOT = 80
_MINI_BUCKET_MARGIN = 2e-11  # of the graph's magnitude
_CLOSING = 1e-10  # likewise
_PENALTY_RATIO = 1e3  # to the median entry, past which an entry is a penalty and sets no temperature
_PROPAGATION_SWEEPS = 200
_ANNEALING_WORK = 20_000_000  # of a run, past which runs grow only slowly


def maximise(graph: Graph, allowance: Allowance) -> Steps:
    """A step's `extras["assignment"]` is a state whose log-weight is at least the step's `lower`."""
    search = _Search(graph, allowance)
    with closing(search.run()) as steps:
        for step in steps:
            if search.is_closed():
                yield search.closed_step(step.method)
                return
            yield step


class _Search:
    def __init__(self, graph: Graph, allowance: Allowance) -> None:
        held = _BYTES_PER_SLOT * (len(graph.scopes) + graph.variable_count) + 24 * len(graph.unary)
        allowance.require(held, "the search for the most probable state")
        self._graph, self._allowance = graph, replace(allowance, memory=allowance.memory - held)
        self._spare = self._allowance  # what the dual leaves
        self._random = np.random.default_rng(0)
        self._best = Incumbent(graph, feasible.likeliest(graph, graph.unary))
        peaks = ragged.reduce_rows(np.maximum, graph.unary, graph.state_start).sum() + graph.peaks.sum()
        self._margin = 70 * EPSILON * graph.magnitude  # the part of the upper bound that is there for rounding
        self._upper = float(peaks + graph.constant) + self._margin

        self._temperature, self._largest_spread = _scales(graph)
        self._annealer = Annealer(self._best, 4 * self._temperature)

    def run(self) -> Steps:
        yield self._found("local_search")
        yield Step("dual", upper=self._upper)
        with closing(self._tighten()) as bounding:
            for step in bounding:
                yield step
                if step.iterations or step.warnings:
                    break
            # The dual's first rounds often settle an image, and cost little beside the search for an order.
            with suppress(BudgetTooSmall):
                yield from decode.maximise(self._graph, self._spare, share=0.2)
                return
            yield from _taking_turns({bounding: 2, self._anneal(): 1, self._find_possible(): 2})

    def is_closed(self) -> bool:
        return self._upper - self._best.value <= 2 * self._margin + self._best.margin

    def closed_step(self, method: str) -> Step:
        return replace(self._found(method), upper=self._upper, exact=True, converged=True)

    def _found(self, method: str) -> Step:
        best = self._best
        if best.value == -math.inf:
            return Step(method)
        return Step(method, best.value - best.margin, estimate=best.value, extras={"assignment": best.state})

    def _bounded(self, method: str, upper: float, margin: float, iterations: int) -> Step:
        if upper < self._upper:
            # Huge penalties make the dual's margin huge, and a bound that coarse must not end the search.
            self._upper, self._margin = upper, min(margin, _CLOSING * (self._graph.magnitude + abs(upper)))
        return Step(method, upper=upper, iterations=iterations)

    def _settle(self, state: np.ndarray, temperatures: np.ndarray) -> Steps:
        """Anneal a state, take it to a local maximum, and keep its better parts."""
        yield from as_steps(self._annealer.run(state, np.append(temperatures, [0, 0]), self._random), "local_search")
        self._best.offer(state)
        yield self._found("local_search")

    def _tighten(self) -> Steps:
        try:
            yield from self._ascend()
        except BudgetTooSmall as error:
            yield Step("dual", warnings=(f"The upper bound is loose. {error.detail}",))
        self._spare = allowance = self._allowance
        with suppress(BudgetTooSmall):
            yield from self._round_beliefs()
        task = Task(self._graph, allowance=replace(allowance, seconds_left=lambda: allowance.seconds_left() * 0.6))
        margin = _MINI_BUCKET_MARGIN * self._graph.magnitude
        with suppress(BudgetTooSmall):
            for step in mini_bucket.maximise(task, np.ones(self._graph.variable_count, np.bool_)):
                if "row" in step.extras:
                    yield from self._settle(step.extras["row"], np.empty(0))
                yield self._bounded(step.method, step.upper, margin, step.iterations)

    def _ascend(self) -> Steps:
        dual = Dual(self._graph, 1000 * self._largest_spread, self._allowance)
        self._spare = replace(self._allowance, memory=self._allowance.memory - dual.memory)
        rounds, before = 0, math.inf
        while True:
            for _ in range(max(2, rounds // 2)):
                yield from as_steps(dual.improve(), "dual")
                rounds += 1
            value, margin = yield from as_steps(dual.evaluate(), "dual")
            yield from self._settle(dual.state.copy(), np.empty(0))
            yield self._bounded("dual", value + margin, margin, rounds)
            if before - value <= max(margin, 1e-3 * min(value - self._best.value, self._largest_spread * 1e3)):
                return
            before = value

    def _round_beliefs(self) -> Steps:
        """Belief propagation decodes what neither the dual nor single moves can, such as a parity-check code."""
        task = Task(self._graph, Options(max_iterations=_PROPAGATION_SWEEPS), self._allowance)
        beliefs = None
        for step in within(0.05 * self._allowance.seconds_left(), bethe.solve, task):
            beliefs = step.beliefs or beliefs
            yield Step("local_search")
        if beliefs is not None:
            yield from self._settle(feasible.likeliest(self._graph, beliefs().variables), np.empty(0))

    def _anneal(self) -> Steps:
        """Reheat the best state to a random temperature and cool it again, ever more slowly."""
        sweeps = 8.0
        while True:
            hottest = self._temperature * self._random.uniform(0.3, 1.1)
            affordable = self._allowance.seconds_left() / (costs.SWEPT_ENTRY * self._annealer.work)
            temperatures = np.geomspace(hottest, self._temperature / 10, int(max(min(sweeps, affordable), 1)))
            yield from self._settle(self._best.state.copy(), temperatures)
            sweeps = min(sweeps * (1.5 if sweeps * self._annealer.work < _ANNEALING_WORK else 1.05), 1e6)

    def _find_possible(self) -> Steps:
        if self._best.value == -math.inf:
            prefer = feasible.indicator(self._graph, self._best.state)
            self._best.offer((yield from feasible.search(self._graph, self._spare, prefer, "local_search")))
            yield self._found("local_search")


def _scales(graph: Graph) -> tuple[float, float]:
    """The temperature at which a variable's neighbours start to hold it still, and the widest range of any term."""
    sizes = np.abs(graph.tables[(graph.tables != 0) & (graph.tables > -FORBIDDING)])
    deepest = min(_PENALTY_RATIO * max(float(np.median(sizes)), 1.0), FORBIDDING) if len(sizes) else FORBIDDING
    finite = np.where(graph.tables > -deepest, graph.tables, np.nan)
    high, low = (ragged.reduce_rows(end, finite, graph.table_start) for end in (np.fmax, np.fmin))
    spreads = np.abs(graph.weights) * np.nan_to_num(high - low)[graph.table_of]
    unary = float(np.abs(graph.unary).max(initial=0, where=graph.unary > -FORBIDDING))
    temperature = math.sqrt(float(spreads**2 @ graph.arity) / max(graph.variable_count, 1)) / 2
    return temperature or unary or 1.0, max(float(spreads.max(initial=0)), unary) or 1.0


def _taking_turns(shares: dict[Steps, float]) -> Steps:
    """Each worker gets its share of the time until it ends."""
    spent = dict.fromkeys(shares, 0.0)
    with ExitStack() as stack:
        for worker in shares:
            stack.enter_context(closing(worker))
        while spent:
            worker, began = min(spent, key=spent.__getitem__), clock()
            step = next(worker, None)
            spent[worker] += (clock() - began) / shares[worker]
            if step is None:
                del spent[worker]
            else:
                yield step
