"""What eliminating a graph's variables in a given order involves, known before any table is made."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from cumulant.exact.contraction.schedule import Schedule, Wants, make_schedule
from cumulant.exact.contraction.tree import Tree, make_tree
from cumulant.exact.planning import annealing
from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, Floats, IntRows, Ints, Longs, Out, kernel
from cumulant.solving.pausing import finish

_SWEEPS = 30  # enough to gather small factors into matrices


@dataclass(frozen=True, eq=False)
class Plan:
    """A clique tree. It serves any graph with the states and scopes of `graph`.

    Clique i holds the variable `order[i]` and its separator, `separators[separator_start[i]:separator_start[i + 1]]`,
    whose variables are listed in the order of their elimination. It multiplies the factors whose `home` is i, that
    variable's unary term and its children's messages, sums the variable out, and sends the result to `parent[i]`.
    """

    graph: Graph
    order: Ints
    parent: Ints  # later than the clique itself, or -1 at a root
    home: Ints  # -1 for a factor with no variables
    separator_start: Longs
    separators: Ints
    _schedules: dict[tuple[Wants, float], Schedule] = field(default_factory=dict)

    @cached_property
    def width(self) -> int:
        """The most variables in a separator: 1 for a forest."""
        return int(np.diff(self.separator_start).max(initial=0))

    @cached_property
    def bits(self) -> Floats:
        """log₂ of the number of entries of each clique."""
        bits = np.log2(self.graph.states)
        return bits[self.order] + ragged.reduce_rows(np.add, bits[self.separators], self.separator_start)

    @cached_property
    def total_bits(self) -> float:
        """log₂ of the number of entries of all cliques together."""
        largest = self.bits.max(initial=0.0)
        return float(largest + np.log2(max(np.exp2(self.bits - largest).sum(), 1.0)))

    @cached_property
    def tree(self) -> Tree:
        """The same work as products of two tables at a time."""
        tree = make_tree(self.graph, *self.pairs())
        if self.width > 40 or tree.costs.sum() < annealing.effort(tree, _SWEEPS) / 2:
            return tree
        return min(tree, finish(annealing.anneal(self.graph, tree, _SWEEPS, 10.0)), key=lambda each: each.costs.sum())

    def schedule(self, wants: Wants = "beliefs", memory: float = 2.0**28) -> Schedule:
        """Past `memory` bytes, tables are computed twice rather than kept."""
        if (wants, memory) not in self._schedules:
            self._schedules[wants, memory] = make_schedule(self.tree, wants, memory)
        return self._schedules[wants, memory]

    def pairs(self, held: Bools | None = None) -> tuple[Ints, Ints]:
        """The two operands of each product, numbered as in `Tree`. A clique multiplies its smallest tables first.

        A variable that is `held` is summed in its own clique and no sooner.
        """
        graph = self.graph
        count, factor_count = graph.variable_count, graph.factor_count
        bits = np.log2(graph.states)
        factor_bits = ragged.reduce_rows(np.add, bits[graph.scopes], graph.scope_start)
        # An input is a factor, a unary term or a clique's message.
        input_bits = np.concatenate([factor_bits, bits, self.bits - bits[self.order]])
        rank = np.empty(count, np.int32)
        rank[self.order] = np.arange(count)
        clique = np.concatenate([self.home, rank, self.parent])
        clique[clique < 0] = count
        by_size = np.argsort(np.minimum(4 * input_bits, 255).astype(np.uint8), kind="stable").astype(np.int32)
        start, members = ragged.group_by(clique[by_size], count + 1)
        operands = np.empty((2, factor_count + 2 * count), np.int32)
        clique_bits = self.bits[rank] if held is None else np.where(held, 0.0, self.bits[rank])
        made = _pair(
            graph.scope_start, graph.scopes, input_bits, clique_bits, start, by_size[members], by_size,
            np.arange(len(clique), dtype=np.int32), operands,
        )  # fmt: skip
        return operands[0, :made], operands[1, :made]


def make_plan(graph: Graph, order: Ints) -> Plan:
    count = graph.variable_count
    order = np.asarray(order, np.int32)
    rank = np.empty(count, np.int32)
    rank[order] = np.arange(count)
    ranks = rank[graph.scopes]
    home = ragged.reduce_rows(np.minimum, ranks, graph.scope_start, -1)
    start, factors = ragged.group_by(home + 1, count + 1)
    parent, separator_start = np.empty(count, np.int32), np.zeros(count + 1, np.int64)
    links = np.full((3, count), -1, np.int32)
    separators, done = np.empty(0, np.int32), 0
    while done < count:
        separators = np.concatenate([separators, np.empty(2 * len(separators) + 8 * count, np.int32)])
        done = _separate(graph.scope_start, ranks, start[1:], factors, done, links, parent, separator_start, separators)
    return Plan(graph, order, parent, home, separator_start, order[separators[: separator_start[-1]]])


@kernel
def _separate(
    scope_start: Longs, ranks: Ints, start: Longs, factors: Ints, done: int, links: Out[IntRows],
    parent: Out[Ints], separator_start: Out[Longs], separators: Out[Ints],
) -> int:  # fmt: skip
    """Fill in the cliques from `done` on, while there is room. Returns how many are then done."""
    count, child, sibling, seen = len(parent), links[0], links[1], links[2]
    for clique in range(done, count):
        begin = end = separator_start[clique]
        if begin + count > len(separators):
            return clique
        seen[clique] = clique
        below, position = child[clique], start[clique]
        while below >= 0 or position < start[clique + 1]:
            is_message = below >= 0
            if is_message:
                first, last = separator_start[below], separator_start[below + 1]
                below = sibling[below]
            else:
                first, last = scope_start[factors[position]], scope_start[factors[position] + 1]
                position += 1
            for slot in range(first, last):
                rank = separators[slot] if is_message else ranks[slot]
                if seen[rank] != clique:
                    seen[rank] = clique
                    place = end
                    while place > begin and separators[place - 1] > rank:
                        separators[place] = separators[place - 1]
                        place -= 1
                    separators[place] = rank
                    end += 1
        separator_start[clique + 1] = end
        parent[clique] = separators[begin] if end > begin else -1
        if end > begin:
            sibling[clique] = child[parent[clique]]
            child[parent[clique]] = clique
    return count


@kernel
def _pair(
    scope_start: Longs, scopes: Ints, input_bits: Floats, clique_bits: Floats, start: Longs, inputs: Ints,
    by_size: Ints, node: Out[Ints], operands: Out[IntRows],
) -> int:  # fmt: skip
    """`node` is the table that stands for each input, or -1 once the input is used."""
    factor_count, count = len(scope_start) - 1, len(clique_bits)
    one, made, left, right = factor_count + count, 0, operands[0], operands[1]
    # A unary term joins a small factor, so that its variable is not carried along only to meet it.
    for factor in by_size:
        if factor < factor_count:
            for slot in range(scope_start[factor], scope_start[factor + 1]):
                unary = factor_count + scopes[slot]
                if node[unary] >= 0 and clique_bits[scopes[slot]] > input_bits[factor] + 0.5:
                    left[made], right[made] = node[factor], unary
                    made += 1
                    node[factor], node[unary] = one + made, -1
    for clique in range(count + 1):
        product = -1
        for position in range(start[clique], start[clique + 1]):
            table = node[inputs[position]]
            if clique == count:  # the roots: one that is a leaf is multiplied by 1, which sums it
                product = one if table < one else -1
            if product >= 0 and table >= 0:
                left[made], right[made] = table, product
                made += 1
                table = one + made
            product = table if table >= 0 else product
        if clique < count:
            node[one + clique] = product
    return made
