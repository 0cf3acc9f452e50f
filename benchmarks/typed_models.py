"""Seeded models with typed factors."""

import numpy as np
from scipy import sparse

import cumulant

STRENGTHS = (0.025, 0.2, 0.5, 0.8, 0.985)  # the five grades of QMR-DT


def diagnosis(seed, diseases=600, findings=4000, parents=(5, 150), spread="uniform"):
    """The network, and its arrays. The number of parents is `spread` evenly, or evenly in its logarithm."""
    rng = np.random.default_rng(seed)
    priors, leaks = 10 ** rng.uniform(-3.5, -1.7, diseases), 10 ** rng.uniform(-3, -2, findings)
    counts = rng.uniform(*parents, findings) if spread == "uniform" else np.exp(rng.uniform(*np.log(parents), findings))
    strengths = np.zeros((findings, diseases))
    for row, count in zip(strengths, counts.round().astype(int), strict=True):
        row[rng.choice(diseases, count, replace=False)] = rng.choice(STRENGTHS, count)
    names = {"causes": [f"d{k}" for k in range(diseases)], "effects": [f"f{k}" for k in range(findings)]}
    arrays = {"priors": priors, "strengths": sparse.csr_array(strengths), "leaks": leaks}
    return cumulant.noisy_or_network(**arrays, **names), arrays


def patient(arrays, seed, present, absent, diseases=3):
    """Some of the findings of a patient with this many diseases. With none, the findings are picked blindly."""
    rng, priors = np.random.default_rng(seed), arrays["priors"]
    ill = rng.choice(len(priors), diseases, replace=False, p=priors / priors.sum())
    quiet = (1 - arrays["leaks"]) * (1 - arrays["strengths"][:, ill].toarray()).prod(axis=1)
    shows = rng.random(len(quiet)) > (quiet if diseases else 0.5)
    chosen = (
        (1, rng.permutation(np.flatnonzero(shows))[:present]),
        (0, rng.permutation(np.flatnonzero(~shows))[:absent]),
    )
    return {f"f{finding}": state for state, findings in chosen for finding in findings}


def zero_one_matrix(seed, size, density=0.5):
    rng = np.random.default_rng(seed)
    return np.maximum(rng.random((size, size)) < density, np.eye(size)[rng.permutation(size)])


def permanent_by_counts(matrix):
    """A bit for each 1, and exactly one on in each row and column."""
    rows, columns = np.nonzero(matrix)
    lines = [np.flatnonzero(each == k) for each in (rows, columns) for k in range(len(matrix))]
    factors = [{"type": "count", "scope": list(map(str, s)), "values": [0, 1] + [0] * (len(s) - 1)} for s in lines]
    return cumulant.factor_graph(scale="potential", variables=[{"states": 2}] * len(rows), factors=factors)


def wide_factors(kind, scope, count, seed=0):
    """`count` factors of one type, each over `scope` of 4 × `scope` bits with random fields. A noisy child is new."""
    rng, bits = np.random.default_rng(seed), 4 * scope
    is_noisy = kind.startswith("noisy")
    odds = rng.normal(-np.log(scope) if is_noisy or kind == "clause" else 0.0, 1, bits + count * is_noisy)
    odds[bits:] += np.log(scope)
    factors = [{"scope": [str(v)], "values": [0.0, field]} for v, field in enumerate(odds.tolist())]
    for k in range(count):
        members, chances = rng.choice(bits, scope, replace=False).tolist(), rng.uniform(0.1, 0.9, scope)
        own = {
            "noisy_or": {"strengths": chances, "leak": 0.01},
            "noisy_max": {"effects": [[[1, 0], [1 - q, q]] for q in chances], "leak": [0.99, 0.01]},
            "parity": {"value": k % 2},
            "clause": {"states": [1] * scope},
            "count": {"values": rng.normal(size=scope + 1)},
            "sparse": {"default": 0, "entries": rng.integers(2, size=(4, scope)), "values": scope * chances[:4]},
        }[kind]
        factors.append({"type": kind, "scope": list(map(str, members + [bits + k] * is_noisy)), **own})
    return cumulant.factor_graph(scale="log", variables=[{"states": 2}] * len(odds), factors=factors)
