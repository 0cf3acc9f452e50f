"""Seeded small models with a special form, as a user would post them."""

import itertools

import numpy as np

from tests.proofs.models import Numbers, pick

_SAME = np.array([1, -1, -1, 1])


def document(counts, factors):
    return {
        "kind": "factor_graph", "scale": "log",
        "variables": [{"name": str(v), "states": int(states)} for v, states in enumerate(counts)],
        "factors": [{"scope": [*map(str, scope)], "values": np.ravel(logs).tolist()} for scope, logs in factors],
    }  # fmt: skip


def lattice(rows, columns, diagonals=False, wraps=False):
    index = np.arange(rows * columns).reshape(rows, columns)
    moves = [(0, 1), (1, 0), (1, 1)][: 2 + diagonals]
    return [
        (int(index[r, c]), int(index[(r + down) % rows, (c + across) % columns]))
        for r, c, (down, across) in itertools.product(range(rows), range(columns), moves)
        if wraps or (r + down < rows and c + across < columns)
    ]


def planar_spins(rng):
    """Part of a triangular lattice, with perhaps a field or an edge that spoils it."""
    rows, columns = pick(rng, [(2, 2), (2, 3), (2, 4), (3, 3)])
    order, kept = rng.permutation(rows * columns), pick(rng, [1, 1, 0.8, 0.5])
    edges = [order[list(edge)] for edge in lattice(rows, columns, rng.random() < 0.5) if rng.random() < kept]
    edges += [rng.permutation(order)[:2] for _ in range(pick(rng, [0, 0, 1, 4]))]
    strength, offset = pick(rng, [1e-9, 0.3, 1, 3, 8, 20, 100]), pick(rng, [0, 0, 1e6])
    factors = [(edge, strength * pick(rng, [1, -1, rng.normal()]) * _SAME) for edge in edges] + [([], [offset])]
    fields = [([v], pick(rng, [4e-13, 1]) * np.array([1, -1])) for v in order[: pick(rng, [0, 0, 1, 2])]]
    return document([2] * len(order), factors + fields)


def matchings_of(edges, logs, optional=()):
    """A variable for each edge, and a factor for each vertex."""
    factors = [([edge], [0, value]) for edge, value in enumerate(logs)]
    for vertex in np.unique(edges):
        scope = np.flatnonzero((np.array(edges) == vertex).any(axis=1))
        on = np.indices([2] * len(scope)).sum(axis=0)
        factors.append((scope, np.where(on == 1, 0.25, np.where((on == 0) & (vertex in optional), -0.5, -np.inf))))
    return document([2] * len(edges), factors)


def matchings(rng):
    edges = pick(rng, [lattice(2, 2), lattice(2, 3), lattice(2, 3, True), lattice(2, 4), lattice(3, 2)[1:]])
    optional = pick(rng, [(), (), (), range(8), rng.permutation(8)[:3], (0, 2, 4)])
    return matchings_of(
        edges, pick(rng, [0, 1, 1, 5, 60]) * rng.normal(size=len(edges)) + pick(rng, [0, 1e4]), optional
    )


def assignment_of(logs):
    """A variable for each row of the matrix, whose states are the columns."""
    rows, columns = logs.shape
    differ = np.where(np.eye(columns), -np.inf, 0.0)
    pairs = [(pair, differ) for pair in itertools.combinations(range(rows), 2)]
    return document([columns] * rows, [([row], values) for row, values in enumerate(logs)] + pairs)


def assignment(rng):
    shape = pick(rng, [(2, 2), (3, 3), (4, 4), (2, 5), (3, 4), (3, 5)])
    logs = pick(rng, [0, 0, 1, 1, 5, 400]) * rng.normal(size=shape) + pick(rng, [0, 0, 1e5]) * rng.random()
    posted = assignment_of(np.where(rng.random(shape) < pick(rng, [0, 0.3]), -np.inf, logs))
    del posted["factors"][len(posted["factors"]) - (rng.random() < 0.15) :]  # then some column is not a clique
    posted["factors"].append({"scope": [], "values": [pick(rng, [0, 1e15 * rng.random()])]})
    return posted


def low_rank_of(loadings, fields):
    factors = [([v], values) for v, values in enumerate(fields)]
    factors += [((a, b), loadings[a] @ loadings[b].T) for a, b in itertools.combinations(range(len(fields)), 2)]
    return document([len(values) for values in fields], factors)


def low_rank(rng):
    """Couplings of rank one, or nearly."""
    counts, strength = pick(rng, [[2] * 8, [2] * 7, [3, 2, 2, 3, 2, 2, 2]]), pick(rng, [0.01, 0.3, 1, 4])
    loadings = [strength * rng.choice([-1, 1]) * np.linspace(-1, 1, count)[:, None] for count in counts]
    posted = low_rank_of(loadings, [pick(rng, [0, 1, 30]) * rng.normal(size=count) for count in counts])
    posted["factors"][-1]["values"][0] += pick(rng, [0, 0, 1e-6, 0.1]) * strength**2
    posted["factors"].append({"scope": [], "values": [pick(rng, [0, 1e9 * rng.random()])]})
    return posted


def code(rng):
    """Parity checks that some word passes, and fields."""
    numbers, word = Numbers(rng, "log", False, False), rng.integers(2, size=rng.integers(3, 9))
    factors = [([v], field * np.array([1, -1])) for v, field in enumerate(numbers.scalars(len(word)))]
    for _ in range(rng.integers(1, len(word) + 2)):
        scope = rng.permutation(len(word))[: rng.integers(3, 5)]
        fails = (np.indices([2] * len(scope)).sum(axis=0) + word[scope].sum()) % 2 == 1
        table = pick(rng, [numbers.table(fails.shape), *numbers.scalars(3)])
        factors.append((scope, np.where(fails, -np.inf, table)))
    return document([2] * len(word), factors)


def dense_spins(rng):
    """A clique or two layers, often so weakly coupled that rounding is all that a bound loses."""
    count, cut, strength = rng.integers(3, 9), pick(rng, [0, 1, 2]), pick(rng, [1e-17, 1e-9, 1e-3, 0.1, 0.3, 1, 30])
    pairs = [(a, b) for a, b in itertools.combinations(range(count), 2) if not cut or a < cut <= b]
    offset, field = pick(rng, [0, 1, 1e5]), pick(rng, [0, 0, 1, 30])
    factors = [(pair, strength * rng.normal() * _SAME + offset * rng.normal()) for pair in pairs]
    return document([2] * count, factors + [([v], field * rng.normal(size=2)) for v in range(count)])


def dense_states(rng):
    counts, strength = rng.integers(2, 5, size=4), pick(rng, [1e-9, 0.3, 3, 100])
    pairs = [(pair, strength * rng.normal(size=counts[list(pair)])) for pair in itertools.combinations(range(4), 2)]
    fields = [([v], pick(rng, [0, 1, 300]) * rng.normal(size=count)) for v, count in enumerate(counts)]
    return document(counts, [*pairs, *fields, ([], [pick(rng, [0, 1e17 * rng.random()])])])
