"""Loopy BP on a model's own variables, with messages that pass through typed factors whole.

Chains of hidden variables have the same fixed points, but take many more sweeps to reach them.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from cumulant.model import lowering
from cumulant.model.conditioning import Lowered, condition
from cumulant.numerics import ragged
from cumulant.numerics.kernels import FloatRows, IntRows, Longs
from cumulant.propagation import count_kernels, or_kernels, rule_layouts
from cumulant.propagation.or_kernels import add_at, sweep_ors
from cumulant.propagation.rule_kernels import Scratch, sweep_rules
from cumulant.propagation.schedule import Schedule
from cumulant.propagation.tables import TableEngine, spreads
from cumulant.solving.pausing import Pausing
from cumulant.solving.steps import Allowance

_WIDEST_SPREAD = 150.0  # of a table's logarithms: a rule's messages stand for a zero by e^-330 or less
_STEP_NUMBERS = 500_000  # of the rules' data, between pauses


def suits(lowered: Lowered) -> bool:
    graph = lowered.graph
    tables = spreads(graph.tables, graph.table_start)[graph.table_of] * np.abs(graph.weights)
    unary = spreads(lowered.visible.graph.unary, lowered.visible.graph.state_start)
    is_mild = max(tables.max(initial=0), unary.max(initial=0)) <= _WIDEST_SPREAD
    return bool(lowered.omitted.any() or (lowered.has_hidden and is_mild))


class RuleEngine(TableEngine):
    """The typed factors that leave hidden variables when lowered are rules, and the others are tables."""

    def __init__(self, lowered: Lowered, allowance: Allowance) -> None:
        typed, visible, graph = lowered.source.typed, lowered.visible, lowered.graph
        assert typed is not None
        has_hidden = ragged.reduce_rows(np.maximum, graph.scopes, graph.scope_start) >= visible.graph.variable_count
        is_rule = np.isin(typed.positions, lowered.factors[has_hidden]) | lowered.omitted
        tables = lowering.lower(typed.only(np.flatnonzero(~is_rule)), visible, allowance.memory)
        super().__init__(condition(tables.graph, memory=allowance.memory).graph, allowance)
        is_or = is_rule & rule_layouts.are_ors(typed, visible)
        self._ors = ors = rule_layouts.as_ors(typed.only(np.flatnonzero(is_or)), visible)
        self._rules = rules = rule_layouts.as_rules(typed.only(np.flatnonzero(is_rule & ~is_or)), visible)
        firsts = rules.places[rules.cell_start[:-1][np.diff(rules.cell_start) > 1]]
        variables = ragged.row_of(self.graph.state_start)[np.append(firsts, ors.places)]
        self._degrees = np.bincount(variables, minlength=self.graph.variable_count)
        slots, cells, data, longest = (
            int(np.diff(start).max(initial=1))
            for start in (rules.slot_start, rules.cell_start[rules.slot_start], rules.data_start, ors.start)
        )
        work, nodes = count_kernels.room_for(slots)
        work = max(work + 4 * slots, 4 * data) + cells
        logs, cavities, out = np.empty((3, cells))
        self._scratch = Scratch(logs, cavities, out, np.empty(work), np.empty(nodes, np.int64))
        self._work = np.empty((or_kernels.ROWS, longest))
        self._parts = [(True, part) for part in _parts(ors.start)] + [
            (False, part) for part in _parts(rules.data_start)
        ]

    def _lay_out(self, plan: Schedule[IntRows], size: Callable[[IntRows], int], spare: int = 0) -> dict[int, FloatRows]:
        slots, cells = len(self._ors.places), len(self._rules.places)
        views = super()._lay_out(plan, size, slots + cells)
        own = self.messages[len(self.messages) - slots - cells :]
        self._ors, self._rules = self._ors._replace(messages=own[:slots]), self._rules._replace(messages=own[slots:])
        return views

    def _pass(self, step: float, direction: int = 1) -> Pausing[list[float]]:
        results = []
        for are_ors, part in self._parts[::direction]:
            factors, beliefs = part[::direction].copy(), self.log_beliefs
            if are_ors:
                results.append(sweep_ors(self._ors, factors, beliefs, self._work, step))
            else:
                results.append(sweep_rules(self._rules, factors, beliefs, self._scratch, step))
            yield
        return results

    def sweep(self, step: float, backward: bool = False) -> Pausing[float]:
        residual = yield from super().sweep(step, backward)
        return max([residual, *(yield from self._pass(step, -1 if backward else 1))])

    def refresh(self) -> Pausing[None]:
        yield from super().refresh()
        for each in (self._ors, self._rules):
            add_at(each.places, each.messages, self.log_beliefs)

    def free_energy(self) -> Pausing[float]:
        total = (yield from super().free_energy()) - self._degrees @ self.log_normalisers(slice(0, len(self._degrees)))
        return float(total + sum((yield from self._pass(0.0))))


def _parts(start: Longs) -> list[Longs]:
    cuts = np.flatnonzero(np.diff(start[:-1] // _STEP_NUMBERS)) + 1
    return [np.arange(begin, end) for begin, end in pairwise([0, *cuts, len(start) - 1]) if end > begin]
