"""Why Z = 0: a table of zeros, the model's zeros together, or a smallest set of observations that conflict.

Halving finds a conflict from which no observation can go (QuickXplain; Junker 2004). Every conflict holds one of the
observations that any possible state breaks, so the smallest set that hits all such "corrections" is no larger than any
conflict. Corrections are collected until that set is itself a conflict, or no smaller than the first (Reiter 1987).
"""

import contextlib
from collections.abc import Callable, Generator
from typing import Any

import numpy as np

from cumulant.errors import BudgetTooSmall, ZeroProbability
from cumulant.model.conditioning import condition
from cumulant.model.fields import shown
from cumulant.model.graph import Graph
from cumulant.model.model import Model
from cumulant.model.names import Names
from cumulant.model.typed_graph import TypedGraph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, Floats, Ints
from cumulant.operations.request.side_questions import has_time
from cumulant.solving.driver import Driver
from cumulant.solving.pausing import finish, while_patient
from cumulant.structure import feasible

SECONDS = 2.0  # the most that an explanation takes: a smaller conflict, against a quick error
_RELUCTANCE = -1000.0  # the log-likelihood of breaking an observation that need not hold, so that few are broken
_NAMED = 12  # observations in the sentence. `conflict` has them all.


class _OutOfTime(Exception):
    pass


def explained(model: Model, graph: Graph, evidence: Floats | None, driver: Driver) -> ZeroProbability:
    """The error for a `graph` of the model that is proved to have Z = 0 under the evidence."""
    if error := _empty_table(model, graph):
        return error
    ruled_out = np.zeros(len(graph.unary), np.bool_) if evidence is None else evidence == -np.inf
    search = _Search(graph, ruled_out, driver)
    is_smallest = not search.conflict
    with contextlib.suppress(_OutOfTime, BudgetTooSmall):
        is_smallest = is_smallest or search.run()
    names = [model.names.variable(variable) for variable in search.conflict]
    if not names:
        detail = "The model's zeros rule out every joint state, with no evidence at all. Check its tables."
        return ZeroProbability(detail, conflict=[], conflict_is_smallest=True)
    listed = ", ".join(_observation(model.names, graph, ruled_out, v) for v in search.conflict[:_NAMED])
    listed += f" and {len(names) - _NAMED:,} more" * (len(names) > _NAMED)
    what = "this observation" if len(names) == 1 else "these observations together"
    detail = f"evidence: the model rules out {what}: {listed}."
    detail += " Fewer of them may conflict too." * (not is_smallest)
    return ZeroProbability(detail, conflict=names, conflict_is_smallest=is_smallest)


def _empty_table(model: Model, graph: Graph) -> ZeroProbability | None:
    facts = {"conflict": [], "conflict_is_smallest": True}
    for variable in np.flatnonzero(ragged.reduce_rows(np.maximum, graph.unary, graph.state_start) == -np.inf)[:1]:
        return ZeroProbability(f"unary[{variable}]: every state is impossible, so Z = 0. Check this row.", **facts)
    empty = np.flatnonzero(graph.plain.peaks == -np.inf)
    for factor in (graph.table_positions[empty] if isinstance(graph, TypedGraph) else empty)[:1].tolist():
        scope = ", ".join(shown(model.names.variable(variable)) for variable in graph.scope(factor))
        place = f"{'edges' if model.kind == 'pairwise' else 'factors'}[{factor}]"
        detail = f"{place}: the table of {scope or 'no variables'} gives every entry the weight 0, so Z = 0. Check it."
        return ZeroProbability(detail, factor=factor, **facts)
    return None


def _observation(names: Names, graph: Graph, ruled_out: Bools, variable: int) -> str:
    allowed = np.flatnonzero(~ruled_out[graph.state_start[variable] : graph.state_start[variable + 1]])
    labels = names.states_of(variable)
    states = " or ".join(shown(labels[state]) for state in allowed[:_NAMED]) + " or ..." * (len(allowed) > _NAMED)
    return f"{shown(names.variable(variable))} = {states or 'none of its states'}"


class _Search:
    """An observation is a variable with some states ruled out. `conflict` is the smallest proved so far."""

    def __init__(self, graph: Graph, ruled_out: Bools, driver: Driver) -> None:
        self._graph, self._driver = graph, driver
        self._states = np.flatnonzero(ruled_out)
        self._variables = np.searchsorted(graph.state_start, self._states, "right") - 1
        self._corrections: list[frozenset[int]] = []
        self.conflict: list[int] = np.unique(self._variables).tolist()

    def run(self) -> bool:
        if self._is_possible([]):
            self._needed([], self.conflict)
        size = 0
        while size < len(self.conflict):
            if (hitting := _hitting_set(self._corrections, size, self._check_time)) is None:
                size += 1
            else:
                self._is_possible(hitting)
        return True

    def _needed(self, kept: list[int], candidates: list[int]) -> list[int]:
        """The `candidates` that `kept`, which is possible, needs to be impossible. With all of them it is."""
        if len(candidates) == 1:
            self._record(kept + candidates)
            return candidates
        first, second = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
        of_second = self._needed(kept + first, second) if self._is_possible(kept + first) else []
        if of_second and not self._is_possible(kept + of_second):
            return of_second
        return self._needed(kept + of_second, first) + of_second

    def _is_possible(self, observed: list[int]) -> bool:
        """If so, what the state that shows it breaks of the other observations is a correction."""
        self._check_time()
        evidence, allowance = np.zeros(len(self._graph.unary)), self._driver.allowance()
        evidence[self._states] = np.where(np.isin(self._variables, observed), -np.inf, _RELUCTANCE)
        try:
            conditioned = condition(self._graph, evidence, memory=allowance.memory)
            state = self._finish(feasible.search(conditioned.graph, allowance))
        except ZeroProbability:
            self._record(observed)
            return False
        taken = self._graph.state_start[:-1] + conditioned.lift_rows(state[None])[0]
        self._corrections.append(frozenset(np.flatnonzero(evidence[taken] < 0).tolist()))
        return True

    def _finish(self, search: Generator[Any, None, Ints]) -> Ints:
        state = finish(while_patient(search, lambda: not self._driver.interruption()))
        if state is None:
            raise _OutOfTime
        return state

    def _record(self, conflict: list[int]) -> None:
        self.conflict = min(self.conflict, sorted(conflict), key=len)

    def _check_time(self) -> None:
        if not has_time(self._driver, self._graph):
            raise _OutOfTime


def _hitting_set(sets: list[frozenset[int]], size: int, check_time: Callable[[], None]) -> list[int] | None:
    """At most `size` items that include one of each set, if there are any."""
    if not sets or not size:
        return None if sets else []
    if size == 1:
        return sorted(frozenset.intersection(*sets))[:1] or None
    shortest = min(sets, key=len)
    for item in sorted(shortest):
        check_time()
        if (rest := _hitting_set([each for each in sets if item not in each], size - 1, check_time)) is not None:
            return [item, *rest]
    return None
