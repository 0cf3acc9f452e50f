"""Each limit of docs/limits.md, just past its edge, with a cap on the solver's memory and processor time.

The limits that an operator sets are in test_capacity.py.
"""

import gzip
import io
import json
import resource
import zipfile
from pathlib import Path

import numpy as np
import pytest

from benchmarks.serving import serving
from cumulant import limits
from cumulant.formats.text import MAX_IMPLIED_ENTRIES
from cumulant.operations.batches.cases import MAX_CASES
from tests.service.helpers import chain, problem_of

MB = 2**20
BODY_MB, CAP_MB, CAP_SECONDS = 32, 300, 10


@pytest.fixture(scope="module")
def server():
    with serving(workers=1, max_body_mb=BODY_MB, run_jobs=False, precompile=True) as running:
        yield running


@pytest.fixture(autouse=True)
def capped(server):
    for solver in server.solvers():
        solver.rlimit(resource.RLIMIT_AS, (solver.memory_info().vms + CAP_MB * MB, resource.RLIM_INFINITY))
        solver.rlimit(resource.RLIMIT_CPU, (int(sum(solver.cpu_times()[:2])) + CAP_SECONDS, resource.RLIM_INFINITY))


def graph(*states, factors=()):
    variables = [{"name": str(number), "states": count} for number, count in enumerate(states)]
    return {"kind": "factor_graph", "scale": "log", "variables": variables, "factors": list(factors)}


def uai(states, scopes):
    lines = ["MARKOV", len(states), *states, len(scopes), *(" ".join(map(str, [len(s), *s])) for s in scopes)]
    return "\n".join(map(str, lines)).encode()


def npz(**fields):
    np.savez_compressed(file := io.BytesIO(), **fields)
    return file.getvalue()


def npz_that_unpacks_to(size):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("fields.npy", bytes(size))
    return file.getvalue()


def shared_table(edges, states):
    arrays = {"unary": np.zeros((2, states)), "pairwise": np.zeros((states, states)), "edges": [[0, 1]] * edges}
    return {"kind": "pairwise", "scale": "log"} | json.loads(json.dumps(arrays, default=np.ndarray.tolist))


def past(limit, each):
    """The fewest of `each` that are over the limit."""
    return limit // each + 1


MOST, WIDE = limits.MAX_ANSWER_NUMBERS, list(range(limits.MAX_ARITY + 1))
ALL_STATES = [limits.MAX_STATES] * (limits.MAX_TOTAL_STATES // limits.MAX_STATES) + [1]
UPLOADS = {
    "body": ("json", lambda: b" " * (BODY_MB * MB + 1), BODY_MB * MB),
    "gzip": ("json", lambda: gzip.compress(b" " * (BODY_MB * MB + 1), 1), BODY_MB * MB),
    "gzip, far past": ("json", lambda: gzip.compress(b" " * MB) * 4000, BODY_MB * MB),
    "npz": ("npz", lambda: npz_that_unpacks_to(BODY_MB * MB + 1), BODY_MB * MB),
    "variables, uai": ("uai", lambda: b"MARKOV %d 2 2" % (limits.MAX_VARIABLES + 1), limits.MAX_VARIABLES),
    "variables, npz": (
        "npz",
        lambda: npz(**chain() | {"fields": np.zeros(limits.MAX_VARIABLES + 1, np.int8)}),
        limits.MAX_VARIABLES,
    ),
    "states": ("json", lambda: json.dumps(graph(limits.MAX_STATES + 1)), limits.MAX_STATES),
    "states, uai": ("uai", lambda: uai([limits.MAX_STATES + 1], []), limits.MAX_STATES),
    "all states": ("json", lambda: json.dumps(graph(*ALL_STATES)), limits.MAX_TOTAL_STATES),
    "all states, uai": ("uai", lambda: uai(ALL_STATES, []), limits.MAX_TOTAL_STATES),
    "factors": ("uai", lambda: b"MARKOV 1 2 %d 1 0" % (limits.MAX_FACTORS + 1), limits.MAX_FACTORS),
    "scope": (
        "json",
        lambda: json.dumps(graph(*[1] * len(WIDE), factors=[{"scope": list(map(str, WIDE)), "values": [0]}])),
        limits.MAX_ARITY,
    ),
    "scope, uai": ("uai", lambda: uai([1] * len(WIDE), [WIDE]) + b" 1 1", limits.MAX_ARITY),
    "implied entries": (
        "fg",
        lambda: b"1\n\n2\n0 1\n1000 %d\n0\n" % past(MAX_IMPLIED_ENTRIES, 1000),
        MAX_IMPLIED_ENTRIES,
    ),
}
REQUESTS = {
    "belief bounds": (
        "infer",
        lambda: {"model": graph(*[10**6] * (MOST // 2 // 10**6), 1), "outputs": ["belief_bounds"]},
        MOST,
    ),
    "factor beliefs": (
        "infer",
        lambda: {"model": shared_table(past(MOST, 100**2), 100), "outputs": ["factor_beliefs"]},
        MOST,
    ),
    "covariance": ("infer", lambda: {"model": chain(past(int(MOST**0.5) + 1, 2)), "outputs": ["covariance"]}, MOST),
    "a joint": (
        "infer",
        lambda: {"model": graph(1000, past(MOST, 1000)), "outputs": ["joints"], "joints": [["0", "1"]]},
        MOST,
    ),
    "joints": ("infer", lambda: {"model": chain(), "outputs": ["joints"], "joints": [["0"]] * 10_001}, 10_000),
    "samples": ("sample", lambda: {"model": chain(), "count": past(MOST, 3)}, MOST),
    "cases": ("infer/batch", lambda: {"model": chain(), "cases": [{}] * (MAX_CASES + 1)}, MAX_CASES),
    "rows": (
        "infer/batch",
        lambda: {"model": chain(), "data": {"variables": ["0"], "rows": [[0]] * (MAX_CASES + 1)}},
        MAX_CASES,
    ),
    "a batch's answer": ("infer/batch", lambda: {"model": chain(500), "cases": [{}] * past(MOST, 1000)}, MOST),
}


def assert_refused(response, limit):
    """Running into the cap gives another message, with no limit in it."""
    assert response.status_code in (413, 422), response.text
    assert str(limit) in response.json()["detail"].replace(",", ""), response.text


@pytest.mark.parametrize(("format", "make", "limit"), UPLOADS.values(), ids=UPLOADS)
def test_a_model_past_a_limit_is_refused_before_its_memory_is_taken(client, format, make, limit):
    assert_refused(client.post("/v1/models", params={"format": format}, content=make()), limit)


@pytest.mark.parametrize(("path", "make", "limit"), REQUESTS.values(), ids=REQUESTS)
def test_an_answer_past_a_limit_is_refused_before_its_memory_is_taken(client, path, make, limit):
    assert_refused(client.post(f"/v1/{path}", json=make()), limit)


def test_a_table_past_the_limit_is_refused_on_its_declared_size(client):
    data = uai([1000, past(limits.MAX_TABLE_ENTRIES, 1000)], [[0, 1]]) + b" %d 1 1" % (limits.MAX_TABLE_ENTRIES + 1000)
    problem_of(client.post("/v1/models?format=uai", content=data), 422, "invalid_model")


@pytest.mark.parametrize("depth", [limits.MAX_ARITY + 1, 1025, 1_000_000])
def test_deep_nesting_is_refused(client, depth):
    text = json.dumps(graph(1, factors=[{"scope": ["0"], "values": "here"}]))
    response = client.post("/v1/models", content=text.replace('"here"', "[" * depth + "0" + "]" * depth))
    problem_of(response, 422, "invalid_model")


def test_xml_entities_are_neither_expanded_nor_fetched(client, tmp_path):
    (private := tmp_path / "private").write_text("rain")
    laughs = "".join(f'<!ENTITY e{n} "{f"&e{n + 1};" * 10}">' for n in range(10)) + '<!ENTITY e10 "ha">'
    for entities in (laughs, f'<!ENTITY e0 SYSTEM "{private.as_uri()}">'):
        variable = "<VARIABLE><NAME>&e0;</NAME><OUTCOME>x</OUTCOME></VARIABLE>"
        text = f"<!DOCTYPE BIF [{entities}]><BIF><NETWORK>{variable}</NETWORK></BIF>"
        problem = problem_of(client.post("/v1/models?format=xmlbif", content=text), 422, "invalid_model")
        assert "entit" in problem["detail"].lower()


def test_the_docs_give_every_limit_of_the_library():
    table = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    values = [value for name, value in vars(limits).items() if name.startswith("MAX_") and isinstance(value, int)]
    assert [value for value in [*values, MAX_CASES, MAX_IMPLIED_ENTRIES] if f"| {value:,} |" not in table] == []
