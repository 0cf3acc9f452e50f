"""The heaviest states, best first.

Of all the variables: branch and bound lists every state that beats the last one kept. Of some: the states other than
the best fall into parts by the first variable at which they leave it, and each part's best is sought (Lawler, 1972).
"""

import bisect
import heapq
import itertools
import math
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cumulant.errors import BudgetTooSmall, ZeroProbability
from cumulant.maxima import marginal_map
from cumulant.maxima.elimination import Round
from cumulant.maxima.local_search import LocalSearch
from cumulant.maxima.proof import METHOD, Proof
from cumulant.model.conditioning import condition
from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, Ints
from cumulant.solving.bracket import Bracket
from cumulant.solving.branching import BestFirst, Splitting
from cumulant.solving.driver import Solution
from cumulant.solving.incumbent import Incumbent
from cumulant.solving.pausing import Pausing, as_steps
from cumulant.solving.steps import Allowance, Solver, Step, Steps, Task, lifted, within
from cumulant.structure.feasible import indicator

_BYTES_A_PART = 400
_MOST_SHARERS = 50  # parts among which the time left is divided: more is fairer, and solves fewer exactly


class Ranked(NamedTuple):
    log_weight: float
    state: Ints


class Ranking:
    """The `count` heaviest states so far that differ in a maximised variable."""

    def __init__(self, graph: Graph, maximised: Bools, count: int) -> None:
        self.graph, self.maximised, self.count = graph, maximised, count
        self.states: list[Ranked] = []
        self.value = -math.inf  # the log-weight to beat
        self.lower = -math.inf  # a proved bound on the first state's
        self.is_proved = False
        self._kept: set[bytes] = set()
        self._scales: Incumbent | None = None

    def start(self, state: Ints, bracket: Bracket) -> None:
        """With the best state so far, whose weight is at least the bracket's lower end."""
        self.is_proved = bracket.exact
        if self.maximised.all():
            self.offer(state)
        else:
            self.add(bracket.lower if bracket.estimate is None else bracket.estimate, bracket.lower, state)

    def add(self, log_weight: float, lower: float, state: Ints) -> None:
        if log_weight > self.value and (key := state[self.maximised].tobytes()) not in self._kept:
            self._kept.add(key)
            self.lower = lower if not self.states or log_weight > self.states[0].log_weight else self.lower
            bisect.insort(self.states, Ranked(log_weight, state), key=lambda each: -each.log_weight)
            if len(self.states) > self.count:
                self._kept.remove(self.states.pop().state[self.maximised].tobytes())
            self.value = self.states[-1].log_weight if len(self.states) == self.count else -math.inf

    def offer(self, other: Ints) -> None:
        """A state of every variable."""
        self._scales = self._scales or Incumbent(self.graph, other)
        _, value, margin = self._scales.weigh(other)
        self.add(value, value - margin, other)


def rank(ranking: Ranking, solver: Solver, allowance: Allowance) -> Steps:
    """Fills a ranking that has one state, which if `is_proved` is the best. Leaves that set only if all are."""
    is_best, ranking.is_proved = ranking.is_proved, ranking.is_proved and ranking.count == 1
    with suppress(BudgetTooSmall):
        if not ranking.is_proved and ranking.maximised.all():
            yield from _nearby(ranking)
            proof = _Listing(ranking, allowance)
            yield from proof.run()
            ranking.is_proved = proof.is_done
        elif not ranking.is_proved:
            yield from _Parts(ranking, solver, allowance).run(is_best)
    yield Step(METHOD, exact=ranking.is_proved, converged=True)


def _nearby(ranking: Ranking) -> Steps:
    """Change one variable of each kept state in turn. That gives the search a weight to beat."""
    graph, seen = ranking.graph, set[bytes]()
    local, owner = LocalSearch(Incumbent(graph, ranking.states[0].state)), ragged.row_of(graph.state_start)
    while len(seen) < ranking.count and (
        fresh := [each for each in ranking.states if each.state.tobytes() not in seen]
    ):
        log_weight, state = fresh[0]
        seen.add(state.tobytes())
        field = yield from as_steps(local.field(state), METHOD)
        gains = field - field[graph.state_start[:-1] + state][owner]
        for position in np.argsort(-gains)[: ranking.count + graph.variable_count]:
            if log_weight + gains[position] <= ranking.value:
                break
            variable, other = owner[position], state.copy()
            other[variable] = position - graph.state_start[variable]
            if other[variable] != state[variable]:
                ranking.offer(other)
                yield Step(METHOD)


class _Listing(Proof):
    def __init__(self, ranking: Ranking, allowance: Allowance) -> None:
        super().__init__(ranking, allowance)
        self._count = ranking.count

    def _candidates(self) -> Pausing[Bools]:
        """A dominated label may be in the second-best state."""
        yield
        return np.ones(len(self._best.graph.unary), np.bool_)

    def _take(self, state: Ints, cost: int, rounds: Sequence[Round]) -> Steps:
        """The cheapest ways back through the rounds. Each leaves one before it at one more variable, later than the
        last, and takes the cheapest labels from there on. So its cost is known before it is made."""
        ties = itertools.count()
        waiting: list[tuple[int, int, tuple[tuple[int, int], ...]]] = [(cost, 0, ())]
        for _ in range(self._count):
            if not waiting or waiting[0][0] >= self._ceiling:
                return
            cost, _, changes = heapq.heappop(waiting)
            forced, whole = np.full(len(state), -1, np.int32), state
            forced[[variable for variable, _ in changes]] = [label for _, label in changes]
            options, is_later = [np.empty((0, 3), np.int64)], not changes
            for back in reversed(rounds):
                whole, costs = back.lift(whole, forced)
                variables = back.variables
                if not is_later:
                    last = np.flatnonzero(variables == changes[-1][0])
                    variables, is_later = variables[last[0] + 1 if len(last) else len(variables) :], bool(len(last))
                options.append(_regrets(back, costs, variables, whole))
            self._best.offer(whole)
            found = np.concatenate(options)
            for regret, variable, label in found[np.argsort(found[:, 0])[: self._count]].tolist():
                heapq.heappush(waiting, (cost + regret, next(ties), (*changes, (variable, label))))
            yield Step(METHOD)


def _regrets(back: Round, costs: np.ndarray, variables: Ints, state: Ints) -> np.ndarray:
    """For each label that these variables did not take: how much more it costs, the variable and the label."""
    places, sizes = ragged.positions(back.start, variables), np.diff(back.start)[variables]
    owner, least = np.repeat(variables, sizes), ragged.reduce_rows(np.minimum, costs, back.start)
    rows = np.stack([costs[places] - least[owner], owner, places - back.start[owner]], axis=1)
    return rows[back.labels[places] != state[owner]]


class _Part(NamedTuple):
    """The states that agree with `like` on the first `agreed` maximised variables, and have none of `excluded` next."""

    like: Ints
    agreed: int = 0
    excluded: tuple[int, ...] = ()
    is_solved: bool = False  # `like` is then its best


class _Parts:
    def __init__(self, ranking: Ranking, solver: Solver, allowance: Allowance) -> None:
        self._ranking, self._solver, self._allowance = ranking, solver, allowance
        self._variables, self._listed, self._is_exact = np.flatnonzero(ranking.maximised), 0, True

    def run(self, is_best: bool) -> Steps:
        ranking, (log_weight, state) = self._ranking, self._ranking.states[0]
        room = (
            self._allowance.memory / 4 / (_BYTES_A_PART + 4 * len(state) * ranking.count / max(len(self._variables), 1))
        )
        parts = BestFirst("maximum", log_weight, _Part(state, is_solved=True), room)
        try:
            yield from parts.run(METHOD, self._split)
            is_complete = parts.best[0] <= ranking.value
        except ZeroProbability:  # every possible state is listed
            is_complete = True
        ranking.is_proved = is_best and is_complete and self._is_exact

    def _split(self, bound: float, part: _Part) -> Splitting[_Part]:
        if bound <= self._ranking.value:
            return None
        if not part.is_solved:
            try:
                return (yield from self._solve(part))
            except ZeroProbability:
                return []
        self._listed += 1
        return [
            (bound, _Part(part.like, agreed, (*part.excluded * (agreed == part.agreed), int(part.like[variable]))))
            for agreed, variable in enumerate(self._variables[part.agreed :], part.agreed)
        ]

    def _solve(self, part: _Part) -> Splitting[_Part]:
        ranking, graph, allowance = self._ranking, self._ranking.graph, self._allowance
        is_held = np.zeros(graph.variable_count, np.bool_)
        is_held[self._variables[: part.agreed]] = True
        evidence = np.where(np.repeat(is_held, graph.states) & (indicator(graph, part.like) == 0), -np.inf, 0.0)
        evidence[graph.state_start[self._variables[part.agreed]] + np.array(part.excluded)] = -np.inf
        yield Step(METHOD)
        rest, solution = condition(graph, evidence, memory=allowance.memory), Solution()
        sharers = min(len(self._variables) * max(ranking.count - self._listed, 1), _MOST_SHARERS)

        def maximise(task: Task) -> Steps:
            return marginal_map.maximise(task.graph, ranking.maximised[rest.variables], self._solver, task.allowance)

        task = Task(rest.graph, allowance=replace(allowance, memory=0.75 * allowance.memory))
        with closing(lifted(within(allowance.seconds_left() / sharers, maximise, task), rest)) as steps:
            for step in steps:
                solution.absorb(step)
                yield Step(METHOD)
        self._is_exact &= solution.bracket.exact
        if solution.bracket.estimate is None or "assignment" not in solution.extras:
            return []
        state = rest.lift_rows(solution.extras["assignment"][None])[0]
        ranking.add(solution.bracket.estimate, solution.bracket.lower, state)
        return [(solution.bracket.estimate, part._replace(like=state, is_solved=True))]
