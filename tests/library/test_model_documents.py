import io
import mmap
import re
import zipfile

import numpy as np
import orjson
import pytest

import cumulant
from cumulant import formats
from cumulant.errors import InvalidModel, InvalidRequest, TooLarge
from cumulant.formats import npz, packed
from tests.library.test_formats import joint

VARIABLES = [{"name": "a", "states": ["x", "y"]}, {"name": "b", "states": 3}]
TABLE = [[0.1, 2, 3], [4, 0.3, 0]]
ISING = {
    "kind": "ising",
    "scale": "energy",
    "domain": "binary",
    "fields": [0.1, -2],
    "edges": [[1, 0]],
    "couplings": [3],
}
PAIRWISE = {"kind": "pairwise", "unary": [[0.1, 1], [0, 3]], "edges": [[0, 1], [1, 0]]}
GRAPH = {"kind": "factor_graph", "variables": VARIABLES}
TERM = {"scope": ["a", "b"], "values": TABLE}
DOCUMENTS = [
    ISING,
    {**ISING, "scale": "log", "domain": "spin", "edges": [], "couplings": []},
    {**PAIRWISE, "scale": "potential", "pairwise": [[0.1, 0], [0.3, 2]], "weights": [0, 0.5]},
    {**PAIRWISE, "scale": "energy", "pairwise": [[[1, "inf"], [0, 2]], [[1, 2], [3, 4]]], "weights": [0, 2]},
    {**PAIRWISE, "scale": "log", "pairwise": [[0, "-inf"], [1, 0]]},
    {**GRAPH, "scale": "potential", "factors": [TERM, {"scope": [], "values": [0.7]}, TERM]},
    {**GRAPH, "scale": "energy", "factors": [{"scope": ["b"], "values": [1, "inf", -2]}, TERM]},
    {**GRAPH, "scale": "log", "factors": []},
    {"kind": "exponential_family", "scale": "energy", "variables": VARIABLES, "theta": [0.5, 1, -2],
     "statistics": [{"name": "s", "terms": [TERM, TERM]}, {"name": "t", "terms": []}, {"name": "u", "terms": [TERM]}]},
]  # fmt: skip


def saved(**arrays):
    file = io.BytesIO()
    np.savez_compressed(file, **arrays)
    return file.getvalue()


@pytest.mark.parametrize("document", DOCUMENTS)
def test_a_stored_model_comes_back_as_it_was_sent(document):
    model = packed.loads(packed.dumps(cumulant.from_dict(document)))
    assert orjson.loads(formats.export(model, "json")) == document
    np.testing.assert_allclose(joint(formats.read(formats.export(model, "uai"), "uai")), joint(model), rtol=1e-13)
    if model.kind in ("ising", "pairwise"):
        assert packed.dumps(formats.read(formats.export(model, "npz"), "npz")) == packed.dumps(model)


def test_uai_cannot_hold_what_overflows():
    with pytest.raises(InvalidRequest, match="does not fit a double"):
        formats.export(cumulant.from_dict({**ISING, "couplings": [1000]}), "uai")


VERSION_1 = b"".join(
    [
        b"CUMULANT\x01\x00\x00\x00{\x01\x00\x00",
        b'{"kind":"factor_graph","scale":"energy","domain":null,"shared_table":false,"constant":0.0,"warnings"'
        b':[],"variables":["a","b"],"state_lists":[["x","y"],null],"common_states":null,"statistics":null,"arr'
        b'ays":[["states","<i4",2],["scope_start","<i8",2],["scopes","<i4",1],["table_of","<i4",1],["weights",'
        b'"<f8",1],["table_start","<i8",2],["tables","<f8",3],["state_list_of","<i4",2]]}',
        bytes(53),
        bytes.fromhex("02000000 03000000").ljust(64, b"\0"),
        bytes.fromhex("0000000000000000 0100000000000000").ljust(64, b"\0"),
        bytes.fromhex("01000000").ljust(64, b"\0"),
        bytes.fromhex("00000000").ljust(64, b"\0"),
        bytes.fromhex("000000000000f03f").ljust(64, b"\0"),
        bytes.fromhex("0000000000000000 0300000000000000").ljust(64, b"\0"),
        bytes.fromhex("000000000000f0bf 000000000000f0ff 0000000000000040").ljust(64, b"\0"),
        bytes.fromhex("00000000 01000000"),
    ]
)


def test_the_stored_form_never_changes():
    document = {**GRAPH, "scale": "energy", "factors": [{"scope": ["b"], "values": [1, "inf", -2]}]}
    assert packed.dumps(cumulant.from_dict(document)) == VERSION_1
    assert orjson.loads(formats.export(packed.loads(VERSION_1), "json")) == document


def test_a_stored_model_loads_without_a_copy(tmp_path):
    (tmp_path / "model").write_bytes(packed.dumps(cumulant.from_dict(ISING)))
    with open(tmp_path / "model", "rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    weights = packed.loads(mapped).graph.weights
    assert np.shares_memory(weights, np.frombuffer(mapped, np.uint8)) and weights.ctypes.data % 64 == 0


@pytest.mark.parametrize("data", [b"", VERSION_1[:-1], VERSION_1.replace(b"T\1", b"T\3", 1)])
def test_a_damaged_or_later_stored_model_is_refused(data):
    with pytest.raises(InvalidModel):
        packed.loads(data)


def test_npz_takes_any_layout_of_numbers():
    edges = np.asfortranarray(np.array([[0, 1], [2, 1]], ">u2"))
    data = saved(kind=b"ising", scale="log", domain="spin", fields=np.float32([1, 2, 3]), edges=edges, couplings=[4, 5])
    assert orjson.loads(formats.export(formats.read(data, "npz"), "json")) == {
        "kind": "ising",
        "scale": "log",
        "domain": "spin",
        "fields": [1, 2, 3],
        "edges": [[0, 1], [2, 1]],
        "couplings": [4, 5],
    }


def test_npz_refuses_pickles_and_false_sizes():
    with pytest.raises(InvalidModel, match=r"^fields: holds pickled objects"):
        formats.read(saved(**{**ISING, "fields": np.array([1, None])}), "npz")
    with pytest.raises(TooLarge, match="unpacks to 8,000,128 bytes"):
        npz.read(saved(fields=np.zeros(10**6)), max_unpacked=10**6)
    header, file = io.BytesIO(), io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("fields.npy", header.getvalue())
    with pytest.raises(InvalidModel, match="do not fill its shape"):
        formats.read(file.getvalue(), "npz")


def test_an_answer_as_npz():
    tables = [np.arange(6.0).reshape(2, 3), np.array([0.5]), np.ones(())]
    data = npz.write_arrays({"log_z": {"lower": None}, "belief_arrays": np.eye(2), "factor_beliefs": tables})
    assert np.load(io.BytesIO(data))["belief_arrays"].tolist() == [[1, 0], [0, 1]]
    answer = npz.read_answer(data)
    assert answer.keys() == {"log_z", "belief_arrays", "factor_beliefs"} and answer["log_z"] == {"lower": None}
    assert [table.tolist() for table in answer["factor_beliefs"]] == [table.tolist() for table in tables]


def test_a_summary_lists_only_so_much():
    small = formats.summary(cumulant.from_dict(ISING))
    assert small["factors"] == [{"scope": ["1", "0"]}] and not small["truncated"]
    large = formats.summary(cumulant.factor_graph(scale="log", variables=[{"states": 150_000}] * 3))
    assert (large["variable_count"], len(large["variables"]), large["truncated"]) == (3, 1, True)


def many_factors(count=3000):
    random = np.random.default_rng(0)
    scopes = [[["a", "b"], ["b", "a"], ["b"]][choice] for choice in random.integers(3, size=count)]
    shapes = [[2 if name == "a" else 3 for name in scope] for scope in scopes]
    factors = [{"scope": s, "values": random.random(shape).tolist()} for s, shape in zip(scopes, shapes, strict=True)]
    return {**GRAPH, "scale": "log", "factors": factors}


def test_many_factors_keep_their_order_in_any_form():
    document = many_factors()
    expected = np.concatenate([np.ravel(factor["values"]) for factor in document["factors"]]).tolist()
    for factor in document["factors"][1000:1700]:
        factor["values"] = np.ravel(factor["values"]).tolist()
    assert formats.read(orjson.dumps(document), "json").graph.entries().tolist() == expected
    for factor in document["factors"]:
        factor["values"] = np.array(factor["values"])
    assert cumulant.from_dict(document).graph.entries().tolist() == expected


@pytest.mark.parametrize(
    ("factor", "message"),
    [
        ({"scope": ["b"], "values": [1, None, 2]}, ".values[1]: must be a number, not null"),
        ({"scope": ["b"], "values": [1, True, 2]}, ".values[1]: must be a number"),
        ({"scope": ["b"], "values": [1, "inf", 2]}, ".values[1]: a log-weight must"),
        ({"scope": ["b", "a"], "values": TABLE}, ".values: its scope needs a table of shape [3, 2]"),
        ({"scope": "b", "values": [1, 2, 3]}, ".scope: must be a list"),
        ({"scope": ["c"], "values": [1, 2, 3]}, ".scope[0]: the model has no variable 'c'"),
        ({"scope": ["a", "a"], "values": [1, 2, 3, 4]}, ": the variable 'a' is in its scope twice"),
        ({"scope": ["b"], "values": [1, 2, 3], "name": "f"}, ": unknown field 'name'"),
    ],
)
def test_a_fault_among_many_factors_is_named(factor, message):
    document = many_factors()
    document["factors"][2500] = factor
    with pytest.raises(InvalidModel, match="^" + re.escape(f"factors[2500]{message}")):
        formats.read(orjson.dumps(document), "json")


def test_a_fault_in_a_statistic_is_named():
    document = {**DOCUMENTS[-1], "statistics": [{"terms": [TERM]}, {"terms": []}, {"terms": [TERM, {"scope": []}]}]}
    with pytest.raises(InvalidModel, match=re.escape("statistics[2].terms[1].values: is required")):
        cumulant.from_dict(document)
