"""A contraction tree: log Z as products of two tables at a time, each variable summed as soon as it can be."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cumulant.exact.contraction.products import Wiring
from cumulant.exact.contraction.tiles import LEFT, LENGTH, RESULT, RIGHT
from cumulant.model.graph import Graph
from cumulant.numerics.kernels import Floats, IntRows, Ints, Longs, Out, kernel
from cumulant.solving import costs

_BYTES_PER_NODE = 260  # the tree, its layout, its instructions and their scales


@dataclass(frozen=True, eq=False)
class Tree:
    """The leaves are the factors, then the variables' unary terms, then the number 1 (node `one`).

    Product i is node `one + 1 + i`: it multiplies the nodes `left[i]` and `right[i]`, which come before it. The
    products are in depth-first order. Each connected component has one root, with no variables.
    """

    states: Ints
    factor_count: int
    leaf_entries: float
    left: Ints
    right: Ints
    parent: Ints  # for each node; -1 at a root and at `one`
    component: Ints  # for each node
    scope_start: Longs  # for each node
    scopes: Ints  # a product's are in no particular order: `layout` has its table's
    sizes: Floats  # the entries of each node's table
    work: Floats  # the multiplications of each product

    @property
    def one(self) -> int:
        return self.factor_count + len(self.states)

    @cached_property
    def roots(self) -> Ints:
        return (np.flatnonzero(self.parent[self.one + 1 :] < 0) + self.one + 1).astype(np.int32)

    @cached_property
    def costs(self) -> Floats:
        return costs.product_cost(
            self.work, self.sizes[self.one + 1 :] + self.sizes[self.left] + self.sizes[self.right]
        )

    @property
    def overhead_bytes(self) -> float:
        """A run's memory apart from the products' tables. Leaves count twice: as weights, and as beliefs."""
        return _BYTES_PER_NODE * len(self.sizes) + 30.0 * len(self.scopes) + 16 * self.leaf_entries

    @cached_property
    def movable(self) -> Longs:
        """The products worth rearranging: not those that only fold one leaf into another, nor, if many, the small."""
        fixed = np.arange(len(self.sizes)) <= self.one
        small = self.sizes[self.one + 1 :] <= np.maximum(self.sizes[self.left], self.sizes[self.right])
        for _ in range(4):
            fixed[self.one + 1 :] = small & fixed[self.left] & fixed[self.right]
        movable = ~fixed[self.one + 1 :]
        return np.flatnonzero(movable if movable.sum() < 6000 else movable & (self.work > 200))

    @cached_property
    def growth(self) -> Floats:
        """log₂ of the number of terms in each of a product's sums."""
        return np.log2(self.work / self.sizes[self.one + 1 :])

    @cached_property
    def log_states(self) -> float:
        return float(np.log(self.states).sum())

    @cached_property
    def layout(self) -> tuple[Longs, Ints, IntRows]:
        """Where each product's axes start, their variables and their strides. The summed axes come first.

        A variable with one state has no axis. A table keeps its axes in its parent's order, so the variables that
        are summed last are the fastest.
        """
        widths = np.diff(self.scope_start)
        room = int((widths[self.left] + widths[self.right]).sum())
        start, variables = np.empty(len(self.left) + 1, np.int64), np.empty(room, np.int32)
        axes = np.zeros((room, 4), np.int32)
        place = np.full(len(self.states), room, np.int64)
        _lay_out(
            self.states, self.left, self.right, self.scope_start, self.scopes.copy(), place, start, variables, axes
        )
        return start - start[0], variables[start[0] :], axes[start[0] :]

    @cached_property
    def wiring(self) -> Wiring:
        start, _, axes = self.layout
        return Wiring(self.left, self.right, self.parent, self.sizes, self.work, self.growth, start, axes)


def leaf_start(graph: Graph) -> Longs:
    """Factors keep sharing their tables if they all have one weight. Otherwise each gets its own."""
    return graph.table_start if (graph.weights == graph.weights[:1]).all() else graph.entry_start


def leaf_entries(graph: Graph) -> int:
    return int(leaf_start(graph)[-1]) + len(graph.unary)


def least_overhead_bytes(graph: Graph) -> float:
    """What the tree of a graph takes, however narrow."""
    return _BYTES_PER_NODE * 2.0 * (graph.factor_count + graph.variable_count) + 16 * leaf_entries(graph)


def make_tree(graph: Graph, left: Ints, right: Ints) -> Tree:
    """The tree with these products, in any order."""
    states = graph.states
    count, leaves = graph.variable_count, graph.factor_count + graph.variable_count + 1
    nodes = leaves + len(left)
    parent, component = np.full(nodes, -1, np.int32), np.zeros(nodes, np.int32)
    new_left, new_right = np.empty_like(left), np.empty_like(right)
    below, renamed, downward = np.zeros((3, nodes), np.int32)
    _depth_first(left, right, below, renamed, downward, new_left, new_right, parent, component)

    scope_start = np.empty(nodes + 1, np.int64)
    scope_start[: graph.factor_count] = graph.scope_start[:-1]
    scope_start[graph.factor_count : leaves] = len(graph.scopes) + np.arange(count + 1)
    scope_start[leaves] = scope_start[leaves - 1]
    scopes = np.concatenate([graph.scopes, np.arange(count, dtype=np.int32)])
    uses, covered = np.bincount(scopes, minlength=count), np.ones(len(scopes), np.int32)
    sizes, work = np.empty(nodes), np.empty(len(left))
    tally, done = np.zeros(count, np.int32), 0
    while done < nodes:
        more = np.empty(4 * len(scopes) + 1, np.int32)
        scopes, covered = np.concatenate([scopes, more]), np.concatenate([covered, more])
        done = _find_scopes(
            states, uses, new_left, new_right, done, tally, _Found(covered, scope_start, scopes, sizes, work)
        )
    scopes = scopes[: scope_start[-1]].copy()
    links = new_left, new_right, parent, component
    return Tree(states, graph.factor_count, leaf_entries(graph), *links, scope_start, scopes, sizes, work)


@kernel
def _depth_first(
    left: Ints, right: Ints, below: Out[Ints], renamed: Out[Ints], downward: Out[Ints], new_left: Out[Ints],
    new_right: Out[Ints], parent: Out[Ints], component: Out[Ints],
) -> None:  # fmt: skip
    """Renumber the products. The larger branch goes first, so that few tables wait at a time."""
    leaves = len(below) - len(left)
    for product in range(len(left)):
        renamed[left[product]] = renamed[right[product]] = 1
    listed = 0
    for root in range(len(left)):
        if not renamed[leaves + root]:
            downward[listed], visited, listed = root, listed, listed + 1
            while visited < listed:
                for side in range(2):
                    downward[listed] = (left if side else right)[downward[visited]] - leaves
                    listed += downward[listed] >= 0
                visited += 1
    for position in range(len(left) - 1, -1, -1):
        product = downward[position]
        below[leaves + product] = below[left[product]] + below[right[product]] + 1
    end, components = leaves, 0
    for position in range(len(left)):
        product = downward[position]
        if not renamed[leaves + product]:
            end += below[leaves + product]
            renamed[leaves + product] = end - 1
            component[end - 1] = components
            components += 1
        node, first, second = renamed[leaves + product], left[product], right[product]
        if below[first] < below[second]:
            first, second = second, first
        renamed[first] = first if first < leaves else node - 1 - below[second]
        renamed[second] = second if second < leaves else node - 1
        first, second = renamed[first], renamed[second]
        new_left[node - leaves], new_right[node - leaves] = first, second
        parent[first] = parent[second] = node
        component[first] = component[second] = component[node]
    parent[leaves - 1] = -1


class _Found(NamedTuple):
    covered: Ints
    scope_start: Longs
    scopes: Ints
    sizes: Floats
    work: Floats


@kernel
def _find_scopes(states: Ints, uses: Longs, left: Ints, right: Ints, done: int, tally: Out[Ints], found: _Found) -> int:
    """A variable stays in a node's scope until the leaves below have `covered` all of its `uses`."""
    covered, scope_start, scopes, sizes, work = found
    leaves = len(sizes) - len(left)
    for node in range(done, len(sizes)):
        if node >= leaves:
            end, multiplications = scope_start[node], 1.0
            if end + len(states) > len(scopes):
                return node
            for turn in range(4):
                child = left[node - leaves] if turn % 2 == 0 else right[node - leaves]
                for slot in range(scope_start[child], scope_start[child + 1]):
                    variable = scopes[slot]
                    if turn < 2:
                        tally[variable] += covered[slot]
                    elif tally[variable]:
                        multiplications *= states[variable]
                        if tally[variable] < uses[variable] and states[variable] > 1:
                            scopes[end], covered[end] = variable, tally[variable]
                            end += 1
                        tally[variable] = 0
            scope_start[node + 1], work[node - leaves] = end, min(multiplications, 1e280)
        size = 1.0
        for slot in range(scope_start[node], scope_start[node + 1]):
            size *= states[scopes[slot]]
        sizes[node] = min(size, 1e280)
    return len(sizes)


@kernel
def _lay_out(
    states: Ints, left: Ints, right: Ints, scope_start: Longs, scopes: Out[Ints], place: Out[Longs],
    start: Out[Longs], variables: Out[Ints], axes: Out[IntRows],
) -> None:  # fmt: skip
    """From the roots down, filling `axes` from its end."""
    leaves = len(scope_start) - 1 - len(left)
    begin = start[len(left)] = len(variables)
    for product in range(len(left) - 1, -1, -1):
        end = begin
        for column in range(RESULT, RIGHT + 1):
            node = leaves + product if column == RESULT else left[product] if column == LEFT else right[product]
            for slot in range(scope_start[node + 1] - 1, scope_start[node] - 1, -1):
                variable = scopes[slot]
                if states[variable] == 1:
                    continue
                if place[variable] >= end:
                    begin -= 1
                    place[variable], variables[begin], axes[begin, LENGTH] = begin, variable, states[variable]
                axes[place[variable], column] = 1
            if column != RESULT and node >= leaves:
                slot = scope_start[node]
                for axis in range(begin, end):
                    if axes[axis, column]:
                        scopes[slot] = variables[axis]
                        slot += 1
            stride = 1
            for slot in range(scope_start[node + 1] - 1, scope_start[node] - 1, -1):
                if states[scopes[slot]] > 1:
                    axes[place[scopes[slot]], column] = stride
                    stride *= states[scopes[slot]]
        start[product] = begin
