"""Random typed factors, and their tables written straight from the docs' definitions."""

import itertools
import math

import numpy as np

import cumulant
from cumulant.model.typed import TYPES


def random_factor(rng, kind, states, zeros=0.2):
    usable = np.flatnonzero(states == 2) if kind in ("noisy_or", "parity", "count") else np.arange(len(states))
    count = len(usable) if rng.random() < 0.5 else rng.integers(1, len(usable) + 1)
    scope = rng.permutation(usable)[: min(count, rng.integers(2, 6)) if kind == "all_different" else count]
    sizes = states[scope]

    def weights(*shape):
        return rng.uniform(0.05, 1, shape) * (rng.random(shape) > zeros)

    def rows(count):
        drawn = weights(count, sizes[-1])
        drawn[:, 0] += 1e-3 + rng.integers(4)
        return (drawn / drawn.sum(axis=1, keepdims=True)).tolist()

    if kind == "noisy_or":
        own = {"strengths": np.minimum(1.1 * weights(len(scope) - 1), 1).tolist(), "leak": float(weights()) / 4}
    elif kind == "noisy_max":
        own = {"effects": [rows(size) for size in sizes[:-1]], "leak": rows(1)[0]}
    elif kind == "count":
        values = 3 * weights(len(scope) + 1)
        cut = rng.integers(len(values))
        values[rng.choice([slice(0), slice(cut, None), slice(cut)])] = values[cut]
        own = {"values": values.tolist()}
    elif kind == "sparse":
        entries = np.unique(rng.integers(sizes, size=(rng.choice([0, 1, 3, 40]), len(scope))), axis=0)
        own = {"default": float(weights()), "entries": entries.tolist(), "values": (5 * weights(len(entries))).tolist()}
    else:
        own = {"parity": {"value": int(rng.integers(2))}, "clause": {"states": rng.integers(sizes).tolist()}}.get(
            kind, {}
        )
    return {"type": kind, "scope": [str(v) for v in scope], **own}


def weight(factor, x):
    kind = factor["type"]
    if kind == "noisy_or":
        off = (1 - factor["leak"]) * math.prod(1 - q for q, on in zip(factor["strengths"], x, strict=False) if on)
        return 1 - off if x[-1] else off
    if kind == "noisy_max":
        rows = [factor["leak"], *(effects[state] for effects, state in zip(factor["effects"], x, strict=False))]
        return math.prod(sum(row[: x[-1] + 1]) for row in rows) - math.prod(sum(row[: x[-1]]) for row in rows)
    if kind == "sparse":
        return dict(zip(map(tuple, factor["entries"]), factor["values"], strict=True)).get(x, factor["default"])
    if kind == "clause":
        return float(any(a == b for a, b in zip(x, factor["states"], strict=True)))
    if kind == "count":
        return factor["values"][sum(x)]
    return float(sum(x) % 2 == factor["value"] if kind == "parity" else len(set(x)) == len(x))


def as_table(factor, states):
    if "type" not in factor:
        return factor
    cells = itertools.product(*(range(states[int(v)]) for v in factor["scope"]))
    return {"scope": factor["scope"], "values": [weight(factor, x) for x in cells]}


def both(states, factors):
    """The model, and the same one in tables."""
    variables = [{"states": int(size)} for size in states]
    lists = factors, [as_table(factor, states) for factor in factors]
    return [cumulant.factor_graph(scale="potential", variables=variables, factors=each) for each in lists]


def random_case(seed, kinds=TYPES, tables=True):
    """The two models, and a question's evidence and likelihoods."""
    rng = np.random.default_rng(seed)
    states = np.array([2, 2, 2, 2, *rng.choice([1, 2, 2, 3, 4], rng.integers(0, 4))])
    factors = [random_factor(rng, rng.choice(kinds).item(), states) for _ in range(rng.integers(1, 4))]
    for _ in range(rng.integers(6)):
        scope = rng.permutation(len(states))[: rng.integers(1, 2 + tables)]
        factors.append({"scope": list(map(str, scope)), "values": rng.uniform(0.1, 2, states[scope].prod()).tolist()})
    evidence = {
        str(v): rng.permutation(states[v])[: rng.integers(1, 3)].tolist() for v in rng.integers(len(states), size=2)
    }
    question = {"evidence": dict(list(evidence.items())[: rng.integers(3)])}
    if rng.random() < 0.5:
        question["likelihoods"] = {"1": rng.uniform(0.1, 3, 2).tolist()}
    return *both(states, [factors[k] for k in rng.permutation(len(factors))]), question
