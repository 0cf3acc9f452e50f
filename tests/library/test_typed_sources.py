"""The files and arrays that give typed factors."""

import itertools
import math

import numpy as np
import pytest
from scipy import sparse

import cumulant


def z_of(model, **question):
    return math.exp(cumulant.infer(model, outputs=[], **question).log_z.estimate)


@pytest.mark.parametrize("seed", range(15))
def test_a_formula_has_its_weighted_count(seed):
    rng = np.random.default_rng(seed)
    lines = [(rng.random() < 0.3, (rng.integers(1, 10, size) * rng.choice([-1, 1], size))) for size in (2, 3, 5, 14, 9)]
    weights = {1: 0.3, -1: 2.0, 4: 0.25, -4: 0.75}
    total = 0.0
    for x in itertools.product([False, True], repeat=9):
        met = [[x[abs(literal) - 1] == (literal > 0) for literal in literals] for _, literals in lines]
        if all(sum(own) % 2 if is_xor else any(own) for (is_xor, _), own in zip(lines, met, strict=True)):
            total += math.prod(weights.get(v if on else -v, 1) for v, on in enumerate(x, 1))
    text = "\ufeffc t wmc\np cnf 9 5\nc p weight 1 3/10 0\nc p weight -1 2e0 0\nc p weight 4 .25 0\n"
    text += "".join(f"{'x' * is_xor}{' '.join(map(str, literals))}\n 0\n" for is_xor, literals in lines) + "%\n0\n"
    model = cumulant.read(text.replace("\n", ["\n", "\r\n", "\r"][seed % 3]).encode(), "cnf")
    assert list(model.names.variables) == list("123456789") and len(model.warnings) == 1
    if total:
        assert z_of(model) == pytest.approx(total)
    else:
        with pytest.raises(cumulant.ZeroProbability):
            z_of(model)


def test_a_repeat_reads_as_if_written_out():
    folded = b"""error(0.1) D0 L0  # first
    REPEAT 2 {
        error[tag](0.2) D0 D1 ^ D1 D2
        repeat 2 {
            error(0.3) D1
            shift_detectors(0, 1) 1
        }
    }
    detector(1, 2) D1
    logical_observable L1"""
    flat = b"""error(0.1) D0 L0\nerror(0.2) D0 D2\nerror(0.3) D1\nerror(0.3) D2\nerror(0.2) D2 D4\nerror(0.3) D3
    error(0.3) D4\ndetector D5\nlogical_observable L1"""
    model = cumulant.read(folded, "dem")
    assert cumulant.export(model, "json") == cumulant.export(cumulant.read(flat, "dem"), "json")
    found = cumulant.infer(model, evidence={"D0": 1})
    assert found.beliefs["L0"]["1"] == pytest.approx(0.1 * 0.8 / (0.1 * 0.8 + 0.9 * 0.2))
    assert found.beliefs["D5"]["1"] == found.beliefs["L1"]["1"] == 0


def test_noisy_max_in_bif():
    text = b"""variable a { type discrete [2] {no, yes}; } variable b { type discrete [2] {no, yes}; }
    variable c { type discrete [3] {none, mild, bad}; }
    variable loose { type discrete [2] {no, yes}; }
    probability (a) { table 0.5, 0.5; }
    probability (c | a, b) { property function max; (no, no) 0.9, 0.1, 0;
    (yes, no) 0.5, 0.2, 0.3; (no, yes) 0.6, 0.4, 0; }
    probability (b) { table 0.5, 0.5; }"""
    model = cumulant.read(text, "bif")
    found = cumulant.infer(model, evidence={"a": "yes", "b": "yes"}).beliefs["c"]
    assert "'loose' is in no table" in model.warnings[0]
    assert model.kind == "bayesian_network" and list(found.values()) == pytest.approx([0.27, 0.43, 0.3])


@pytest.mark.parametrize(
    ("format", "text", "message"),
    [
        ("cnf", "1 2 0", "line 1: the file has no `p cnf"),
        ("cnf", "p cnf 3 1\nc p show 1 2 0\n1 2 0", "line 2: projected counts are not supported"),
        ("cnf", "p cnf 3 1\n\n1 4 0", "line 3: a literal must be a whole number from -3 to 3"),
        ("cnf", "p cnf 3 1\n0.5 1 2 0", "line 2: a literal must be a whole number"),
        ("cnf", "p cnf 3 1\n1 2 0\n0\n", "line 3: this 0 is an empty clause beyond the 1 declared"),
        ("cnf", "p cnf 3 2\n1 2 0", "the file ends after 1 of its 2 clauses"),
        ("cnf", "p cnf 3 2\n1 2\nx 1 3 0", "line 3: the clause before this line does not end in 0"),
        ("cnf", "p cnf 3 0\nc p weight 1 -0.5 0", "line 2: a weight must be 0, or from"),
        ("cnf", "p cnf 3 0\nc p weight 1 2 0", "line 2: the literal -1 needs a weight too"),
        ("cnf", "p wcnf 3 1 9", "line 1: expected one `p cnf"),
        ("cnf", "p cnf 99999999999 0", "declares 99,999,999,999 variables"),
        ("dem", "error(2) D0", "line 1: an error needs one probability"),
        ("dem", "error(0.1) D0\nH 0 1", "line 2: 'h' is no instruction"),
        ("dem", "error(0.1) X0", "line 1: a target must be like D0"),
        ("dem", "\nrepeat 3 {\nerror(0.1) D0", "line 2: this `repeat` has no closing"),
        ("dem", "repeat 999999999999 {\nerror(0.1) D0\n}", "line 1: written out, the model has more than"),
    ],
)
def test_a_wrong_file_names_its_line(format, text, message):
    with pytest.raises((cumulant.InvalidModel, cumulant.TooLarge), match=message):
        cumulant.read(text.encode(), format)


@pytest.mark.parametrize("form", [list, np.array, sparse.coo_array])
def test_builders_take_matrices(form):
    network = cumulant.noisy_or_network(
        priors=[0.1, 0.2], strengths=form([[0.5, 0.0], [0.3, 0.9]]), leaks=0.01, effects=["cough", "fever"]
    )
    assert z_of(network, evidence={"fever": 0}) == pytest.approx(0.99 * (1 - 0.03) * (1 - 0.18))
    code = cumulant.detector_error_model(priors=[0.1, 0.2], detectors=form([[1, 1]]), observables=form([[0, 1]]))
    assert z_of(code, evidence={"D0": 1, "L0": 1}) == pytest.approx(0.9 * 0.2)
    assert z_of(cumulant.matchings(weights=form([[1, 2], [3, 4]]))) == pytest.approx(10)
    with pytest.raises(cumulant.InvalidModel, match=r"strengths\[0\]\[1\]: must lie from 0 to 1"):
        cumulant.noisy_or_network(priors=[0.1, 0.2], strengths=form([[0.5, 2.0]]))
