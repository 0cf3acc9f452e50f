"""What each answer claims, held against the oracle. Answers are read as JSON, as a client gets them."""

import math
from fractions import Fraction

import numpy as np

from tests.proofs.oracle import BITS, ERROR, Long, Oracle, parts

_BRACKETS = ("log_z", "log_evidence", "entropy", "log_weight")


def ends(bracket):
    lower, upper = bracket["lower"], bracket["upper"]
    return -math.inf if lower is None else lower, math.inf if upper is None else upper


def holds(name, bracket, truth, error=ERROR):
    """`error` is the oracle's own."""
    lower, upper = ends(bracket)
    assert lower <= truth + error, f"{name}: lower {lower!r} is above {float(truth)!r}"
    assert upper >= truth - error, f"{name}: upper {upper!r} is below {float(truth)!r}"
    assert bracket["estimate"] is None or lower <= bracket["estimate"] <= upper, f"{name}: the estimate is outside"


def inference(answer, request, truth, prior):
    """`prior` makes the oracle with no evidence."""
    log_z, exact = answer["log_z"], answer["diagnostics"]["exact_outputs"]
    holds("log_z", log_z, truth.log_z)
    for run in answer["diagnostics"]["runs"]:
        if run["gives"] in ("lower", "upper"):
            holds("runs", {"lower": None, "upper": None, "estimate": None, run["gives"]: run["value"]}, truth.log_z)
    for point in answer.get("trace", ()):
        holds("trace", point, truth.log_z)
    assert log_z["exact"] == ("log_z" in exact), "exact_outputs: disagrees with log_z"
    if not truth.possible:
        assert not log_z["exact"], "log_z: exact, and no state is possible"
        return
    if log_z["exact"]:  # a file's probabilities may be taken as rounded
        assert np.ptp(ends(log_z)) <= 1e-4 + 1e-10 * truth.size, "log_z: exact, and wide"
    if "log_evidence" in answer:
        holds("log_evidence", answer["log_evidence"], truth.log_z - prior().log_z, 2 * ERROR)
    if "entropy" in answer:
        holds("entropy", answer["entropy"], truth.entropy, 2 * ERROR * (1 + truth.entropy))
    if "belief_bounds" in answer:
        _belief_bounds(answer["belief_bounds"], truth)
    if "certificate" in answer:
        _certificate(answer["certificate"], log_z, truth)
    _tables(answer, request, truth, exact)


def _belief_bounds(bounds, truth):
    for name, states in bounds.items():
        marginal, column = truth.joint([int(name)]), truth.rows[truth.allowed, int(name)]
        for state, (lower, upper) in enumerate(states.values()):
            assert 0 <= lower <= marginal[state] * (1 + Long(2.0**-58)), f"belief_bounds: lower {lower!r} of {name}"
            assert 1 >= upper >= marginal[state] * (1 - Long(2.0**-58)), f"belief_bounds: upper {upper!r} of {name}"
            assert lower < 1 or (column == state).all(), f"belief_bounds: a state of {name} is wrongly certain"


def _tables(answer, request, truth, exact):
    """Every table is a distribution, and those that are called exact are right."""
    tolerance = 1e-9 + 1e-13 * truth.size
    if request.get("query") and answer["log_z"]["exact"]:  # barren variables' rows may be taken as rounded
        tolerance += min(2 * np.ptp(ends(answer["log_z"])), 1e-5)
    variables = [[int(name)] for name in request.get("query") or range(len(truth.counts))]
    own = len(truth.counts) * (truth.document["kind"] in ("ising", "pairwise"))
    scopes = {
        "beliefs": variables, "belief_arrays": variables,
        "factor_beliefs": [scope for scope, _, _ in parts(truth.document)[own:]],
        "joints": [[*map(int, joint)] for joint in request.get("joints", ())],
    }  # fmt: skip
    for output in scopes.keys() & answer.keys():
        tables = [[*each.values()] for each in answer[output].values()] if output == "beliefs" else answer[output]
        for scope, table in zip(scopes[output], map(np.array, tables), strict=True):
            if output == "joints" and table.dtype == object:  # null
                assert output not in exact and "of the joints" in str(answer["diagnostics"]["warnings"])
                continue
            assert table.min() >= 0 and abs(table.sum() - 1) < 1e-5, f"{output}: not a distribution: {table}"
            if output in exact:
                assert np.abs(table - truth.joint(scope)).max() <= tolerance, f"{output}: called exact, and wrong"
    for output in {"means", "covariance"}.intersection(exact):
        p, statistics = truth.p.astype(float), truth.statistics
        centred, scale = statistics - p @ statistics, 1 + np.abs(statistics).max(initial=0)
        right = p @ statistics if output == "means" else centred.T * p @ centred
        error = np.abs(np.reshape(answer[output], right.shape) - right).max(initial=0)
        assert error <= tolerance * scale**2, f"{output}: called exact, and wrong"


def _certificate(certificate, log_z, truth):
    """The pieces give the bound that was reported, or a better one."""
    variables = [{"states": count} for count in truth.counts]
    for side, listed in certificate.items():
        pieces, weights = [], [Fraction(piece["weight"]) for piece in listed]
        for piece in listed:
            scopes = [[], *([v] for v in range(len(variables))), *piece["scopes"]]
            tables = zip(scopes, [piece["constant"], *piece["unary"], *piece["tables"]], strict=True)
            factors = [{"scope": scope, "values": values} for scope, values in tables]
            pieces.append(Oracle({"kind": "factor_graph", "scale": "log", "variables": variables, "factors": factors}))
        assert min(weights) >= 0 and abs(sum(weights) - 1) < 1e-9, f"certificate: the {side} weights"
        tolerance = 1e-6 + 1e-11 * truth.size
        used = [(weight, piece) for weight, piece in zip(weights, pieces, strict=True) if weight]
        if side == "lower":
            assert sum(piece.allowed for _, piece in used).max() == 1, "certificate: components share a state"
            loss = sum(w * (piece.divergence_from(truth) + math.log(w)) for w, piece in used)
            assert truth.log_z - loss >= ends(log_z)[0] - tolerance, "certificate: q gives less than lower"
        else:
            assert all(piece.allowed[truth.allowed].all() for _, piece in used), "certificate: a state is lost"
            split = sum(float(w) * piece.logs[truth.allowed] for w, piece in used)
            logs = truth.logs[truth.allowed]
            missed = (logs - split - 1e-12 * abs(logs)).max() / 2**BITS
            value = sum(w * piece.log_z for w, piece in used)
            assert missed <= tolerance, f"certificate: the split misses {missed}"
            assert value <= ends(log_z)[1] + tolerance, "certificate: the pieces give more than upper"


def maximum(answer, request, truth):
    query = [*map(int, request.get("query", range(len(truth.counts))))]
    entries = truth.entries(query)
    if len(query) == len(truth.counts):
        best = truth.largest
    else:
        best = max(truth.log_sum(entries == entry) for entry in range(entries.max() + 1))
    holds("log_weight", answer["log_weight"], best)
    lower, _ = ends(answer["log_weight"])
    if lower > -math.inf:
        states = [truth.position(answer["assignment"][str(variable)]) for variable in query]
        own = truth.log_sum((truth.rows[:, query] == states).all(axis=1))
        assert own + ERROR >= lower, f"assignment: its log-weight {float(own)!r} is below lower {lower!r}"
        if answer["log_weight"]["exact"]:
            assert best - own <= 1e-9 * truth.size, f"assignment: called exact, and {float(best - own)} from the best"


def agree(answer, other):
    """Two answers to one question: each pair of brackets overlaps."""
    pairs = [(key, ends(answer[key]), ends(other[key])) for key in _BRACKETS if key in answer]
    for name, states in answer.get("belief_bounds", {}).items():
        pairs += [("belief_bounds", bounds, other["belief_bounds"][name][state]) for state, bounds in states.items()]
    for key, one, two in pairs:
        assert one[0] <= two[1] and two[0] <= one[1], f"{key}: {one} misses {two}"


def separates(direction, means, truth):
    direction = np.array([*map(Fraction, direction)])
    points = np.vectorize(Fraction, otypes=[object])(np.unique(truth.statistics[truth.allowed], axis=0))
    assert direction @ [*map(Fraction, means)] > (points @ direction).max(), "separating_direction: does not separate"


def entropy_of(shares):
    shares = shares[shares > 0].astype(Long)
    return Fraction(*(-(shares * np.log(shares)).sum()).as_integer_ratio())
