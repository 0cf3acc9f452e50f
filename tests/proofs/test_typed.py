"""The trellis, tilts, beam and prices against sums in 60 digits, with extreme weights and at every early stop."""

import itertools

import mpmath
import numpy as np
import pytest

import cumulant
from cumulant.maxima import assignment
from cumulant.methods.decoding.code import Code, bit_logs, roles
from cumulant.methods.decoding.decoder import Decoder
from cumulant.methods.diagnosis import branching, solver
from cumulant.methods.diagnosis.network import Network
from cumulant.model.conditioning import condition
from cumulant.solving.pausing import finish
from cumulant.solving.steps import Allowance, Task, lift
from tests.typed_models import weight

BITS = 7


def drawn(seed, rules):
    """The model of these rules over bits with fields up to ±900, and its log Z."""
    rng = np.random.default_rng(seed)
    fields = (rng.normal(size=BITS) - 1) * rng.choice([1e-9, 1, 5, 300])
    rules, total = rules(rng), mpmath.mpf(0)
    children = sum(rule["type"] == "noisy_or" for rule in rules)
    with mpmath.workdps(60):
        exact = [
            rule | {k: np.vectorize(mpmath.mpf)(rule[k]) for k in rule.keys() & {"strengths", "leak"}} for rule in rules
        ]
        for bits in itertools.product([0, 1], repeat=BITS):
            x = bits + (1,) * children
            terms = [weight(rule, [x[int(v)] for v in rule["scope"]]) for rule in exact]
            total += mpmath.fprod(terms) * mpmath.exp(mpmath.fsum(fields[np.array(bits, bool)]))
        truth = mpmath.log(total)
    tables = [[0, field] for field in fields] + [[-np.inf, 0]] * children
    factors = [{"scope": [str(v)], "values": values} for v, values in enumerate(tables)] + rules
    model = cumulant.factor_graph(scale="log", variables=[{"states": 2}] * len(tables), factors=factors)
    return (condition(model.graph) if total else None), truth


def some_bits(rng):
    return list(map(str, rng.permutation(BITS)[: rng.integers(2, BITS)]))


def findings(rng):
    scopes = [some_bits(rng) for _ in range(5)]
    return [
        {
            "type": "noisy_or", "scope": [*scope, str(BITS + k)], "leak": rng.choice([0, 1e-20, 0.01]),
            "strengths": rng.choice([1e-12, 0.1, 0.6, 1 - 1e-12, 1], len(scope)),
        }
        for k, scope in enumerate(scopes)
    ]  # fmt: skip


@pytest.mark.parametrize("seed", range(20))
def test_every_claim_about_a_diagnosis_holds(seed, monkeypatch):
    monkeypatch.setattr(branching, "_MOST_EXACT", 1 + seed % 2)
    lowered, truth = drawn(seed, findings)
    network, task = Network.of(lowered), Task(lowered.graph)
    steps = itertools.chain(solver.exactly(network, task), itertools.islice(branching.Tree(network).steps(task), 20))
    claims = [(step.lower, step.upper) for step in (lift(each, lowered) for each in steps) if step.upper < np.inf]
    assert claims and all(lower <= truth <= upper for lower, upper in claims)


@pytest.mark.parametrize("seed", range(30))
def test_every_claim_about_a_code_holds(seed):
    lowered, truth = drawn(
        seed, lambda rng: [{"type": "parity", "scope": some_bits(rng), "value": k % 2} for k in range(3)]
    )
    if lowered is not None:
        logs = bit_logs(lowered.visible.graph, lowered.alive)
        decoder = Decoder(finish(Code.of(lowered.source.typed, roles(logs))))
        found = [finish(decoder.exactly(logs, np.zeros(BITS, bool))), *(decoder.roughly(logs, k) for k in (1, 2, 99))]
        for each in filter(None, found):
            constant, margin = lowered.visible.graph.constant, lowered.margin(each.lower)
            assert constant + each.lower - margin <= truth <= constant + each.upper + margin


@pytest.mark.parametrize("seed", range(24))
def test_any_prices_bound_the_heaviest_matching(seed, monkeypatch):
    monkeypatch.setattr(assignment, "_SETTLED", [0.0, np.inf][seed % 2])
    rng = np.random.default_rng(seed)
    logs = (rng.normal(size=(5, 6)) + 3 * rng.normal(size=6)) * rng.choice([1e-9, 1, 1e9]) + rng.choice([0, 1e9])
    factors = [{"scope": [str(v)], "values": row} for v, row in enumerate(logs)]
    factors.append({"type": "all_different", "scope": list("01234")})
    lowered = condition(cumulant.factor_graph(scale="log", variables=[{"states": 6}] * 5, factors=factors).graph)
    with mpmath.workdps(60):
        truth = max(mpmath.fsum(logs[range(5), taken]) for taken in itertools.permutations(range(6), 5))
    last = lift(list(assignment.maximise(lowered, Allowance()))[-1], lowered)
    assert last.lower <= truth <= last.upper
