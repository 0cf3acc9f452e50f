"""Small Bayesian networks, with every joint state listed."""

from dataclasses import dataclass

import numpy as np

import cumulant


@dataclass
class Enumerated:
    counts: list
    scopes: list
    tables: list

    @property
    def document(self):
        return {
            "kind": "bayesian_network",
            "variables": [{"name": f"v{v}", "states": [f"s{s}" for s in range(n)]} for v, n in enumerate(self.counts)],
            "factors": [
                {"scope": [f"v{v}" for v in scope], "values": table}
                for scope, table in zip(self.scopes, self.tables, strict=True)
            ],
        }

    @property
    def model(self):
        return cumulant.from_dict(self.document)

    @property
    def rows(self):
        return np.indices(self.counts).reshape(len(self.counts), -1).T

    def weights(self, seen=None):
        rows = self.rows
        terms = [table[tuple(rows[:, scope].T)] for scope, table in zip(self.scopes, self.tables, strict=True)]
        return np.prod(terms + [rows[:, v] == state for v, state in (seen or {}).items()], axis=0)

    def marginal(self, scope, seen):
        joint = self.weights(seen).reshape(self.counts)
        return np.einsum(joint, range(joint.ndim), scope) / joint.sum()

    def cut(self, do):
        tables = [
            np.broadcast_to(np.eye(table.shape[-1])[do[scope[-1]]], table.shape) if scope[-1] in do else table
            for scope, table in zip(self.scopes, self.tables, strict=True)
        ]
        return Enumerated(self.counts, self.scopes, tables)

    def draw(self, count, rng):
        return self.rows[rng.choice(len(self.rows), count, p=self.weights() / self.weights().sum())]


def random_network(seed, variables=6, zeros=0.2):
    """Neither its variables nor its factors are listed parents first."""
    rng = np.random.default_rng(seed)
    counts, order = rng.choice([1, 2, 2, 2, 3, 3], variables).tolist(), rng.permutation(variables).tolist()
    scopes = [[*rng.permutation(order[:k])[: rng.integers(4)].astype(int).tolist(), order[k]] for k in range(variables)]
    scopes, tables = [scopes[k] for k in rng.permutation(variables)], []
    for scope in scopes:
        table = rng.random([counts[v] for v in scope]) + 0.05
        table *= (rng.random(table.shape) >= zeros) | (table == table.max(axis=-1, keepdims=True))
        tables.append(table / table.sum(axis=-1, keepdims=True))
    return Enumerated(counts, scopes, tables)
