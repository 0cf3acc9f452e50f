"""The most probable state of some variables with the others summed out, and a bracket on its log-weight."""

import math
from collections.abc import Generator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from cumulant.errors import BudgetTooSmall, ZeroProbability
from cumulant.exact import decode
from cumulant.maxima import most_probable
from cumulant.methods.mini_bucket import solver as mini_bucket
from cumulant.methods.mini_bucket.growth import peak_bound
from cumulant.model.conditioning import condition
from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, Floats, Ints
from cumulant.solving.branching import BestFirst, Splitting
from cumulant.solving.driver import Solution
from cumulant.solving.steps import Allowance, Solver, Step, Steps, Task, Wants, lifted, within
from cumulant.structure.feasible import indicator, likeliest

_METHOD, _BRANCHING = "local_search", "branch_and_bound"
_BYTES_PER_NODE = 500
# Shares of the time that is left when each begins. More for one leaves less for the last search, which can prove.
_JOINT, _ELIMINATION, _FIRST_SUMS, _FIRST_BRANCHING, _MINI_BUCKETS = 0.03, 0.2, 0.1, 0.25, 0.6
_ONE_CLIMB, _SUGGESTED_STATE, _CLIMBED_STATE = 0.02, 0.05, 0.5
_RESTART_PULL = 0.3  # of a new ascent towards the best state, against the marginals
_CLIMBS = 12  # steps of one ascent
_PATIENCE = 50  # ascents in a row that may find nothing better


def maximise(
    graph: Graph, maximised: Bools, solver: Solver, allowance: Allowance, start: tuple[float, Ints] | None = None
) -> Steps:
    """`solver` brackets sums. A step's `extras["assignment"]` has at least the weight of its `lower`.

    `start` is such a bound and state from an earlier run.
    """
    return _Search(graph, maximised, solver, allowance).run(start)


class _Node(NamedTuple):
    fixed: tuple[int, ...] = ()  # positions in `unary`
    is_leaf: bool = False  # every maximised variable is decided


class _Search:
    def __init__(self, graph: Graph, maximised: Bools, solver: Solver, allowance: Allowance) -> None:
        self._graph, self._maximised, self._solver, self._allowance = graph, maximised, solver, allowance
        self._chosen = np.repeat(maximised, graph.states)
        self._lower, self._state = -math.inf, np.zeros(graph.variable_count, np.int32)
        self._sums_are_exact = True

    def _share(self, share: float, solver: Solver, graph: Graph, wants: Wants = "beliefs") -> Steps:
        return within(
            share * self._allowance.seconds_left(), solver, Task(graph, allowance=self._allowance, wants=wants)
        )

    def _keep(self, lower: float, state: Ints | None) -> Step:
        if state is None or lower <= self._lower:
            return Step(_METHOD)
        self._lower, self._state = lower, state
        return Step(_METHOD, lower, estimate=lower, extras={"assignment": state})

    def run(self, start: tuple[float, Ints] | None) -> Steps:
        if start is not None:
            yield self._keep(*start)
        yield Step("whole_sum", upper=peak_bound(self._graph).upper)
        # One joint state is a term of its own sum, so its weight is a first lower bound.
        task = Task(self._graph, allowance=self._allowance)
        seconds = max(min(_JOINT * self._allowance.seconds_left(), 0.3), 0.01)
        for step in within(seconds, lambda task: most_probable.find_heavy(task.graph, task.allowance), task):
            yield self._keep(step.lower, step.extras.get("assignment"))
        try:
            yield from decode.maximise(self._graph, self._allowance, self._maximised, share=_ELIMINATION)
        except BudgetTooSmall:
            yield from self._approximate()

    def _approximate(self) -> Steps:
        graph, random = self._graph, np.random.default_rng(0)
        whole = yield from self._sum(np.zeros(len(graph.unary)), _FIRST_SUMS)
        yield Step("whole_sum", upper=whole.bracket.upper)  # the largest term of a sum is at most the sum
        marginals = graph.unary_beliefs() if whole.beliefs is None else whole.beliefs().variables
        yield from self._weigh(likeliest(graph, marginals), _FIRST_SUMS)
        yield from self._weigh((yield from self._climb(marginals, random, 0.01)), _FIRST_SUMS)
        room = self._allowance.memory / 8 / _BYTES_PER_NODE
        tree = BestFirst("maximum", whole.bracket.upper, _Node(), room) if whole.exact_beliefs else None
        if tree is not None and (yield from self._branch(tree, _FIRST_BRANCHING)):
            return
        yield from self._bound()
        stale = 0
        while self._sums_are_exact and stale < _PATIENCE:
            before = self._lower
            start = (1 - _RESTART_PULL) * marginals + _RESTART_PULL * indicator(graph, self._state)
            yield from self._weigh((yield from self._climb(start, random, 1.0)), _CLIMBED_STATE)
            stale = 0 if self._lower > before + 1e-9 else stale + 1
        if not self._sums_are_exact and self._lower > -math.inf:
            yield from self._weigh(self._state, 1.0)
        if tree is None or not (yield from self._branch(tree, 1.0)):
            yield Step(_METHOD, converged=True)

    def _branch(self, tree: BestFirst[_Node], share: float) -> Generator[Step, None, bool]:
        """Best-first search, where the sum over a set of states bounds its largest term. Whether it reached a proof."""
        allowance = self._allowance
        kept = (1 - share) * allowance.seconds_left() if share < 1 else -math.inf
        yield from tree.run(_BRANCHING, self._split, lambda: allowance.seconds_left() > kept)
        upper, node = tree.best
        if node.is_leaf:
            found = {"assignment": self._state}
            yield Step(_BRANCHING, self._lower, upper, self._lower, exact=True, converged=True, extras=found)
        return node.is_leaf

    def _split(self, upper: float, node: _Node) -> Splitting[_Node]:
        try:
            return None if node.is_leaf else (yield from self._expand(upper, node.fixed))
        except ZeroProbability:
            return []

    def _expand(self, upper: float, fixed: tuple[int, ...]) -> Splitting[_Node]:
        """Split a node on its least certain variable, if it can be summed exactly in the time."""
        graph = self._graph
        variables = np.searchsorted(graph.state_start, fixed, "right") - 1
        evidence = np.zeros(len(graph.unary))
        evidence[ragged.positions(graph.state_start, variables)] = -np.inf
        evidence[list(fixed)] = 0.0
        conditioned, solution = condition(graph, evidence, memory=self._allowance.memory), Solution()
        for step in lifted(self._share(1.0, self._solver, conditioned.graph), conditioned):
            solution.absorb(step)
            yield Step(_BRANCHING)
        if not solution.exact_beliefs or solution.beliefs is None:
            return None
        bracket, marginals = solution.bracket, solution.beliefs().variables
        undecided = conditioned.variables[self._maximised[conditioned.variables]]
        if not len(undecided):
            yield self._keep(bracket.lower, likeliest(graph, marginals))
            return [(min(bracket.upper, upper), _Node(fixed, is_leaf=True))]
        variable = undecided[ragged.reduce_rows(np.maximum, marginals, graph.state_start)[undecided].argmin()]
        states = np.arange(*graph.state_start[variable : variable + 2])
        # A marginal is within twice the width of log Z's bracket. One more width covers the rounding here.
        bounds = np.minimum(
            bracket.upper + np.log(marginals[states] + 2 * solution.rounding) + solution.rounding, upper
        )
        worthwhile = conditioned.alive[states] & (bounds >= self._lower)
        children = zip(bounds[worthwhile].tolist(), states[worthwhile].tolist(), strict=True)
        return [(bound, _Node((*fixed, state))) for bound, state in children]

    def _bound(self) -> Steps:
        """Mini-buckets, each of which also suggests a state."""
        tried = set()
        with suppress(BudgetTooSmall):
            for step in self._share(
                _MINI_BUCKETS, partial(mini_bucket.maximise, maximised=self._maximised), self._graph
            ):
                yield Step(step.method, upper=step.upper, iterations=step.iterations)
                if self._sums_are_exact and "row" in step.extras:
                    if (key := step.extras["row"][self._maximised].tobytes()) not in tried:
                        yield from self._weigh(step.extras["row"], _SUGGESTED_STATE)
                    tried.add(key)

    def _climb(self, marginals: Floats, random: np.random.Generator, noise: float) -> Generator[Step, None, Ints]:
        """Give the maximised variables their own marginals as likelihoods, over and over.

        That is EM on the expected weight under independent distributions, whose maxima are single states.
        """
        graph = self._graph
        for climb in range(_CLIMBS):
            logs = (1 + climb / 6) * np.log(marginals + 1e-12) + noise * random.gumbel(size=len(marginals))
            solution = yield from self._sum(np.where(self._chosen, logs, 0.0), _ONE_CLIMB)
            if solution.beliefs is None:
                break
            marginals, noise = solution.beliefs().variables, noise / 4
            if ragged.reduce_rows(np.maximum, marginals, graph.state_start)[self._maximised].min(initial=1) > 0.99:
                break
        return likeliest(graph, marginals)

    def _sum(self, log_likelihoods: Floats, share: float) -> Generator[Step, None, Solution]:
        solution = Solution()
        graph = replace(self._graph, unary=self._graph.unary + log_likelihoods)
        for step in self._share(share, self._solver, graph):
            solution.absorb(step)
            yield Step(_METHOD)
        return solution

    def _weigh(self, state: Ints, share: float) -> Steps:
        """Sum out the other variables, with the maximised ones in this state."""
        evidence = np.where(self._chosen & (indicator(self._graph, state) == 0), -np.inf, 0.0)
        solution = Solution()
        with suppress(ZeroProbability):
            conditioned = condition(self._graph, evidence, memory=self._allowance.memory)
            for step in self._share(share, self._solver, conditioned.graph, "log_z"):
                solution.absorb(step)
                lower = solution.bracket.lower - conditioned.margin(solution.bracket.lower)
                kept = self._keep(lower, state)
                yield replace(kept, estimate=solution.bracket.estimate) if state is self._state else kept
            self._sums_are_exact &= solution.bracket.exact
