"""A sparse factor as small tables, by the trie of its entries: whichever is smaller of two forms."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cumulant.model.assembly import Assembly, hard
from cumulant.model.typed import TypedFactors
from cumulant.numerics.kernels import Floats, Ints, Longs


class _Trie(NamedTuple):
    owner: Ints
    variables: Ints  # in the graph, in the order of the levels
    states: list[int]
    entries: NDArray  # the possible ones, by their living states
    values: Floats
    default: float
    nodes: list[Longs]  # for each level, the node that each entry passes through
    widths: list[int]


def lower(parts: Assembly, typed: TypedFactors, rank: Longs) -> None:
    visible = parts.visible
    for k in range(len(typed)):
        (default, values, entries), order = typed.sparse(k), np.argsort(rank[typed.scope(k)], kind="stable")
        scope, own = typed.scope(k)[order], typed.only(np.array([k]))
        entries = visible.position(scope, entries[:, order])
        values, entries = values[(entries >= 0).all(axis=1)], entries[(entries >= 0).all(axis=1)]
        states, nodes = visible.counts[scope].tolist(), [np.zeros(len(values), np.int64)]
        for column, size in zip(entries.T, states, strict=True):
            nodes.append(np.unique(nodes[-1] * size + column, return_inverse=True)[1])
        widths = [int(level.max(initial=0)) + 1 for level in nodes]
        trie = _Trie(own.positions, visible.number[scope], states, entries, values, default, nodes, widths)
        is_chain = len(values) < len(scope) and (default > -np.inf or not len(values))
        ways = len(values) + sum(widths[:-1]) * (default > -np.inf)
        parts.require(sum(states) * float((len(values) + 2) ** 2 if is_chain else ways), own)
        (_as_chain if is_chain else _as_choice)(parts, trie)


def _as_chain(parts: Assembly, trie: _Trie) -> None:
    """A hidden variable for each level, whose last state says that x has left the trie."""
    owner, variables, states, entries, values, default, nodes, widths = trie
    hidden, tables = parts.add_variables(np.array(widths) + 1), []
    for i, size in enumerate(states):
        after = np.full((size, widths[i] + 1), widths[i + 1])
        after[entries[:, i], nodes[i]] = nodes[i + 1]
        tables.append(hard(after[..., None] == np.arange(widths[i + 1] + 1)))
    ends = np.full(widths[-1] + 1, default)
    ends[nodes[-1]] = values
    parts.add(owner.repeat(len(states)), np.stack([variables, hidden[:-1], hidden[1:]], 1), tables)
    parts.add_unary(owner.repeat(2), hidden[[0, -1]], np.append([0.0, -np.inf], ends))


def _as_choice(parts: Assembly, trie: _Trie) -> None:
    """One hidden variable, which says which entry x is, or at which node it leaves the trie."""
    owner, variables, states, entries, values, default, nodes, widths = trie
    exits = [np.unique(level, return_index=True)[1] for level in nodes[:-1]] * bool(default > -np.inf)
    example = np.concatenate([np.arange(len(values)), *exits])
    depth = np.repeat([len(states), *range(len(exits))], [len(values), *map(len, exits)])
    hidden, tables = parts.add_variables(np.array([len(example)])), []
    for i, size in enumerate(states):
        is_child = np.zeros((size, widths[i]), np.bool_)
        is_child[entries[:, i], nodes[i]] = True
        follows, leaves = np.arange(size)[:, None] == entries[example, i], ~is_child[:, nodes[i][example]]
        tables.append(hard(np.where(depth > i, follows, (depth < i) | leaves)))
    parts.add(owner.repeat(len(states)), np.stack([variables, hidden.repeat(len(states))], 1), tables)
    parts.add_unary(owner, hidden, np.append(values, np.full(len(example) - len(values), default)))
