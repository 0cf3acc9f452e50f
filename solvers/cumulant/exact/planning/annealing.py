"""Simulated annealing of a contraction tree by rotations (Kalachev, Panteleev and Yung, 2021).

A rotation turns (a · b) · c into (a · c) · b. It changes only one table, so its effect on the cost is local. Since the
cost counts memory traffic, annealing also gathers small factors into matrices before they meet a large table.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from cumulant.exact.contraction.tree import Tree, make_tree
from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.bits import count_bits
from cumulant.numerics.kernels import FloatRows, Floats, LongRows, Out, inner, kernel, u
from cumulant.solving import costs
from cumulant.solving.costs import CALL, DIRECT, MATRIX, PACKING, TRAFFIC
from cumulant.solving.pausing import Pausing

_WINDOW = 3000  # products annealed together: more allows longer moves, and lengthens every scope's row of bits
_LAST_BETA, _QUENCH = 20.0, 100.0  # where cooling ends, and where the last few sweeps only go downhill


def effort(tree: Tree, sweeps: int) -> float:
    """What `anneal` costs."""
    rebuilding = costs.TREE_NODE * len(tree.sizes)
    return costs.ANNEALING * (1 + len(tree.movable) / 1000) + rebuilding + sweeps * len(tree.movable) * costs.ROTATION


def anneal(
    graph: Graph, tree: Tree, sweeps: int, first_beta: float, seed: int = 0, largest: float = math.inf,
    matrices: bool = True, patient: Callable[[], bool] = lambda: True,
) -> Pausing[Tree]:  # fmt: skip
    """Cool from the inverse temperature `first_beta`: at 2 a tree melts, and at 8 it keeps its outline.

    Tables of over `largest` entries count for more than they cost.
    """
    left, right = tree.left.copy(), tree.right.copy()
    betas = np.append(np.geomspace(first_beta, _LAST_BETA, sweeps), np.full(sweeps // 16 + 3, _QUENCH))
    work = 0.0
    for begin in range(0, len(tree.movable), _WINDOW):
        window = _Window(tree, tree.movable[begin : begin + _WINDOW])
        step = int(costs.STEP / (costs.ROTATION * len(window.products)))
        for first in range(0, len(betas), step):
            _anneal(
                window.children, window.bits, window.powers, window.sizes, window.work, betas[first : first + step],
                MATRIX if matrices else DIRECT, largest, (seed << 32) + first,
            )  # fmt: skip
            work += costs.ANNEALING + len(betas[first : first + step]) / step * costs.STEP
            if work >= costs.STEP:
                work = 0.0
                yield
                if not patient():
                    return tree
        left[window.products], right[window.products] = window.nodes[window.children.T]
    return make_tree(graph, left, right)


class _Window:
    """Some `products` of a tree. The tables that they read from the rest of it are its fixed leaves.

    A scope is a row of bits, and the variables of one 64-bit word have one number of states.
    """

    def __init__(self, tree: Tree, products: NDArray) -> None:
        self.products = products
        own = products + (tree.one + 1)
        children = np.concatenate([tree.left[products], tree.right[products]])
        self.nodes = np.concatenate([own, children[~np.isin(children, own)]]).astype(np.int32)
        by_node = np.argsort(self.nodes, kind="stable")
        local = by_node[np.searchsorted(self.nodes, children, sorter=by_node)]
        self.children = np.ascontiguousarray(local.reshape(2, -1).T, np.int64)

        scopes = tree.scopes[ragged.positions(tree.scope_start, self.nodes)]
        variables, variable_of = np.unique(scopes, return_inverse=True)
        lengths, kind, counts = np.unique(tree.states[variables], return_inverse=True, return_counts=True)
        words = (counts + 63) // 64
        bit = np.empty(len(variables), np.int64)
        bit[np.argsort(kind, kind="stable")] = ragged.spans(64 * ragged.starts(words)[:-1], counts)
        self.bits = np.zeros((len(self.nodes), words.sum()), np.int64)
        rows = np.repeat(np.arange(len(self.nodes)), tree.scope_start[self.nodes + 1] - tree.scope_start[self.nodes])
        np.bitwise_or.at(self.bits, (rows, bit[variable_of] >> 6), np.int64(1) << (bit[variable_of] & 63))
        self.powers = np.exp2(np.minimum(np.log2(np.repeat(lengths, words))[:, None] * np.arange(65), 200))
        self.sizes, self.work = tree.sizes[self.nodes], tree.work[products]


@inner
def _pair_cost(work: float, traffic: float, matrix_cost: float) -> float:
    """`costs.product_cost`, with most of the fixed part left out so that small products keep a good shape."""
    return 0.06 * CALL + TRAFFIC * traffic + min(DIRECT * work, PACKING * traffic + matrix_cost * work)


@kernel
def _anneal(
    children: Out[LongRows], bits: Out[LongRows], powers: FloatRows, sizes: Out[Floats], work: Out[Floats],
    betas: Floats, matrix_cost: float, largest: float, seed: int,
) -> None:  # fmt: skip
    state = u(seed) * u(0x9E3779B97F4A7C15) + u(1)
    for beta in betas:
        for top in range(len(work)):
            state = state * u(6364136223846793005) + u(1442695040888963407)
            side, branch = state >> u(63), (state >> u(62)) & u(1)
            if children[top, side] >= len(work):
                side ^= u(1)
            middle = u(children[top, side])
            if middle >= len(work):
                continue
            a, b, c = u(children[middle, branch]), u(children[middle, branch ^ u(1)]), u(children[top, side ^ u(1)])
            size = lower_work = upper_work = 1.0
            for word in range(bits.shape[1]):
                joined = bits[a, word] | bits[c, word]
                kept = joined & (bits[b, word] | bits[top, word])
                size *= powers[word, u(count_bits(kept))]
                lower_work *= powers[word, u(count_bits(joined))]
                upper_work *= powers[word, u(count_bits(kept | bits[b, word]))]
            old = _pair_cost(work[middle], sizes[a] + sizes[b] + sizes[middle], matrix_cost)
            old += _pair_cost(work[top], sizes[middle] + sizes[c] + sizes[top], matrix_cost)
            new = _pair_cost(lower_work, sizes[a] + sizes[c] + size, matrix_cost)
            new += _pair_cost(upper_work, size + sizes[b] + sizes[top], matrix_cost)
            ratio = new / old
            if max(size, sizes[middle]) > largest:
                ratio *= np.sqrt(max(size, largest) / max(sizes[middle], largest))
            # Accepts with probability ratio^-beta. The log₂ of a double is nearly its bits read as an integer.
            chance = np.float64((state >> u(20)) & u(0xFFFFFF)) + 1.0
            rise = np.float64(ratio).view(np.int64) - (1023 << 52)
            if beta * rise < ((1023 + 24) << 52) - np.float64(chance).view(np.int64):
                for word in range(bits.shape[1]):
                    bits[middle, word] = (bits[a, word] | bits[c, word]) & (bits[b, word] | bits[top, word])
                children[middle, branch ^ u(1)], children[top, side ^ u(1)] = c, b
                sizes[middle], work[middle], work[top] = size, lower_work, upper_work
