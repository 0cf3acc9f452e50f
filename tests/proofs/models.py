"""Seeded small models and evidence, as a user would post them, chosen to strain floating point.

A margin matters only where a bound is tight, so many of them are forests, products or nearly so.
"""

import itertools
import math

import numpy as np

from tests.proofs.oracle import state_counts

KINDS = ["ising", "pairwise", "factor_graph", "factor_graph", "exponential_family"]
_STRENGTHS = [1e-17, 1e-8, 0.1, 0.5, 1, 1, 1, 3, 3, 10, 40, 300, 690, 690, 1e5, 1e12, 1e17, 1e100]
_PATTERNS = ["any"] * 5 + ["whole", "product", "attractive", "attractive", "band", "conditional", "function"]


def pick(rng, options):
    return options[rng.integers(len(options))]


class Numbers:
    """Draws the log-tables of one model."""

    def __init__(self, rng, scale, tame, may_forbid):
        self.rng, self.scale = rng, scale
        strengths = [s for s in _STRENGTHS if s <= (3 if tame else 690 if scale == "potential" else math.inf)]
        self.strengths = strengths if rng.random() < 0.2 else [pick(rng, strengths)]
        self.patterns = _PATTERNS if rng.random() < 0.25 else [pick(rng, _PATTERNS)]
        self.noise = pick(rng, [0, 0, 1e-15, 1e-12, 1e-7, 1e-4])
        self.offset = 0 if tame else pick(rng, [0] * 8 + ([600] if scale == "potential" else [1e3, 1e9, 1e15]))
        self.penalty = pick(rng, [0] * 8 + ([740] if scale == "potential" else [800, 1e9, 1e13, 1e30, 1e140])) * (
            not tame
        )
        self.zeros = pick(rng, [0, 0, 0, 0, 0.1, 0.25, 0.5]) * may_forbid

    def scalars(self, count):
        rng = self.rng
        values = rng.uniform(-1, 1, count) * [pick(rng, self.strengths) for _ in range(count)]
        values[rng.random(count) < pick(rng, [0, 0, 0.3, 1])] = 0
        return np.abs(values) if self.patterns == ["attractive"] else values

    def table(self, shape, spared=None):
        """The entry `spared` stays possible."""
        rng, shape = self.rng, tuple(shape)
        table = self._pattern(shape) + self.noise * rng.uniform(-1, 1, shape) + self.offset * pick(rng, [-1, 1])
        table = np.array(table)
        if self.penalty:
            table[rng.random(shape) < 0.2] = -self.penalty
        forbidden = np.array(rng.random(shape) < self.zeros)
        if self.zeros and self.patterns == ["function"] and shape:
            forbidden = np.indices(shape)[-1] != rng.integers(shape[-1], size=(*shape[:-1], 1))
        if spared is not None:
            forbidden[tuple(spared)] = False
        table[forbidden] = -np.inf
        return table

    def _pattern(self, shape):
        rng, strength, pattern = self.rng, pick(self.rng, self.strengths), pick(self.rng, self.patterns)
        axes = np.indices(shape)
        if pattern == "whole":
            return strength * rng.integers(-1, 2, shape)
        if pattern == "product":
            return sum(strength * rng.uniform(-1, 1, size)[axis] for size, axis in zip(shape, axes, strict=True))
        if pattern == "attractive" and shape:
            return strength * rng.random() * (axes == axes[0]).all(axis=0)
        if pattern == "band" and len(shape) == 2:
            return -strength * np.minimum(np.abs(axes[0] - axes[1]) ** pick(rng, [1, 2]), pick(rng, [1, 2, 4, 99]))
        table = strength * rng.uniform(-1, 1, shape)
        return (
            table - np.logaddexp.reduce(table, axis=-1, keepdims=True) if pattern == "conditional" and shape else table
        )

    def posted(self, logs):
        logs = np.asarray(logs, float)
        if self.scale == "potential":
            return np.exp(np.minimum(logs, 709)).tolist()
        return (-logs if self.scale == "energy" else logs).tolist()


def _scopes(rng, count, arities):
    """Forests, cycles, cliques or anything, some with scopes that come twice."""
    shape, order = pick(rng, ["any", "any", "forest", "network", "cycle", "clique"]), rng.permutation(count).tolist()
    if count > 12:  # too many to list, and meant to be wide
        scopes = [rng.permutation(count)[: pick(rng, arities)].tolist() for _ in range(pick(rng, [2, 4]) * count)]
    elif shape == "forest":
        scopes = [[order[rng.integers(k)], order[k]] for k in range(1, count) if rng.random() < 0.9]
    elif shape == "network" and arities != [2]:
        scopes = [[*rng.permutation(order[:k])[: rng.integers(4)].tolist(), order[k]] for k in range(count)]
    elif shape == "cycle" and count > 1:
        scopes = [[order[k - 1], order[k]] for k in range(count)]
    elif shape == "clique":
        scopes = [list(pair) for pair in itertools.combinations(order[:6], 2)]
    else:
        scopes = [rng.permutation(count)[: pick(rng, arities)].tolist() for _ in range(rng.integers(2 * count + 1))]
    return [scope for scope in scopes if len(scope) in arities]


def random_document(rng, *, kind=None, tame=False, counts=None, binary=False):
    """`tame` keeps log-weights within a few units."""
    kind = kind or pick(rng, KINDS)
    tabled = kind in ("pairwise", "factor_graph")
    scale = pick(rng, ["log", "energy", "potential"] if tabled else ["log", "energy"])
    counts = counts or _counts(rng, kind, binary, 64 if tame else 256)
    numbers, count = Numbers(rng, scale, tame, tabled), len(counts)
    planted = rng.integers(counts) if rng.random() < 0.7 else None
    only_edges = kind in ("ising", "pairwise")
    scopes = _scopes(rng, count, [2] if only_edges else [1, 2] if binary else [0, 1, 2, 2, 2, 3, 3, 4])
    if not only_edges:
        scopes += [[v] for v in range(count) if rng.random() < 0.3]
    twins = rng.permutation(len(scopes))[: pick(rng, [0, 0, 0, 1, len(scopes)])]  # each nearly cancels its original
    left = pick(rng, [0, 1e-9, 1])

    def table(scope):
        return numbers.table([counts[v] for v in scope], None if planted is None else planted[scope])

    def with_twins(values):
        opposite = [np.where(values[k] > -np.inf, -values[k], 0) for k in twins]
        limit = 700 if scale == "potential" else np.inf
        return [*values, *(np.minimum(each, limit) + left * rng.normal(size=each.shape) for each in opposite)]

    document, edges = {"kind": kind, "scale": scale}, scopes + [scopes[k] for k in twins]
    variables = [{"name": str(v), "states": states} for v, states in enumerate(counts)]
    if kind == "ising":
        return document | {
            "domain": pick(rng, ["spin", "binary"]), "fields": numbers.posted(numbers.scalars(count)), "edges": edges,
            "couplings": numbers.posted(with_twins(numbers.scalars(len(scopes)))),
        }  # fmt: skip
    if kind == "pairwise":
        shared = not edges or rng.random() < 0.5
        tables = numbers.table(counts[:1] * 2) if shared else with_twins([table(scope) for scope in scopes])
        document |= {"unary": numbers.posted([table([v]) for v in range(count)]), "edges": edges}
        document["pairwise"] = numbers.posted(tables)
        if rng.random() < 0.6:
            choices = [0, 0.5, 1, 1, 2] + [0.1, 1 / 3, 1e-9, 1e3] * (not tame) + [-1, -0.75] * (not numbers.zeros)
            lost = scale == "potential" and not np.all(document["pairwise"])
            document["weights"] = [(abs if lost else float)(pick(rng, choices)) for _ in edges]
        return document
    if kind == "factor_graph":
        tables = zip(edges, with_twins([table(scope) for scope in scopes]), strict=True)
        factors = [{"scope": [*map(str, scope)], "values": numbers.posted(np.ravel(logs))} for scope, logs in tables]
        return document | {"variables": variables, "factors": factors}
    statistics = [{"terms": []} for _ in range(rng.integers(1, 5))]
    for scope in edges:
        size = math.prod(counts[v] for v in scope)
        values = rng.integers(-2, 3, size) / 2 if tame or rng.random() < 0.5 else rng.normal(size=size)
        pick(rng, statistics)["terms"].append({"scope": [*map(str, scope)], "values": values.tolist()})
    theta = numbers.posted(numbers.scalars(len(statistics)))
    return document | {"variables": variables, "statistics": statistics, "theta": theta}


def random_network(rng):
    """A Bayesian network whose rows miss 1 as a file's do, some with zeros or with a parent that hardly matters."""
    counts, factors = _counts(rng, "factor_graph", False, 256), []
    noise = pick(rng, [0, 1e-14, 1e-9, 1e-7, 3e-7, 1e-4])
    for child in range(len(counts)):
        scope = [*rng.permutation(child)[: rng.integers(4)].tolist(), child]
        shape = [counts[v] for v in scope]
        drawn = [size if v == child or rng.random() < 0.8 else 1 for v, size in zip(scope, shape, strict=True)]
        table = rng.random(drawn) ** pick(rng, [1, 1, 10, 300]) + 1e-300
        table *= table >= pick(rng, [0, 0, 0.3, 1]) * table.max(axis=-1, keepdims=True)
        table = table / table.sum(axis=-1, keepdims=True) * (1 + noise * rng.uniform(-1, 1, shape))
        factors.append({"scope": [*map(str, scope)], "values": table.ravel().tolist()})
    variables = [{"name": str(v), "states": states} for v, states in enumerate(counts)]
    return {"kind": "factor_graph", "scale": "potential", "variables": variables, "factors": factors}


def _counts(rng, kind, binary, most):
    count = pick(rng, [1, 2, 3, 3, 4, 4, 5, 5, 6, 7, 8])
    if kind == "ising" or binary or rng.random() < 0.3:
        counts = [2] * count
    elif kind == "pairwise":
        counts = [pick(rng, [1, 2, 3, 3, 3, 4, 4, 4, 5, 6, 6, 33 if most > 64 else 3])] * count
        most = 1100 if counts[0] == 33 else most
    else:
        counts = [pick(rng, [1, 2, 2, 2, 3, 3, 4, 5]) for _ in range(count)]
    while math.prod(counts) > most:
        counts.pop()
    return counts


def random_evidence(rng, document):
    """States, sets of states and likelihoods."""
    evidence, likelihoods, rate = {}, {}, pick(rng, [0, 0, 0.15, 0.3, 1])
    sizes = pick(rng, [[1], [1, 1, 1, 0, 50], [1, 1e-300, 1e300, 1e-320, 1e-150, 0]])
    for variable, count in enumerate(state_counts(document)):
        states = ["-1", "1"] if document.get("domain") == "spin" else [pick(rng, [int, str])(k) for k in range(count)]
        if rng.random() < rate / 2:
            some = [states[k] for k in rng.permutation(count)[: rng.integers(1, count + 1)]]
            evidence[str(variable)] = some if rng.random() < 0.5 else some[0]
        if rng.random() < rate / 2:
            likelihoods[str(variable)] = [rng.random() * pick(rng, sizes) for _ in range(count)]
    return {"evidence": evidence, "likelihoods": likelihoods}
