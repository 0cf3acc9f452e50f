import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cumulant
from tests.enumeration import seeds
from tests.networks import random_network

WRITTEN = pytest.mark.parametrize("format", ["bif", "xmlbif", "net", "xdsl", "xdsl-pyagrum"])
NAMES = st.text(min_size=1, max_size=5) | st.sampled_from(["table", "<5", "_5", "a b", "a_b", "1.5", "-1", "--", "12+"])


@WRITTEN
@settings(max_examples=30)
@given(seed=seeds, names=st.lists(NAMES, min_size=6, max_size=6, unique=True))
def test_a_network_with_any_names_survives_each_writer(format, seed, names):
    listed = random_network(seed)
    variables = [{"name": names[v], "states": names[::-1][:count]} for v, count in enumerate(listed.counts)]
    factors = [{"scope": [names[v] for v in s], "values": t} for s, t in zip(listed.scopes, listed.tables, strict=True)]
    model = cumulant.bayesian_network(variables=variables, factors=factors)
    again = cumulant.read(cumulant.export(model, format), format.removesuffix("-pyagrum"))
    assert again.kind == "bayesian_network"
    for name in names:
        own, other = model.table(name), again.table(name)
        assert (own.parents, own.states, own.values.tolist()) == (other.parents, other.states, other.values.tolist())


def test_nothing_is_written_that_pgmpy_takes_for_a_keyword_a_comment_or_another_variable():
    names = ["lymph_node", "age", "Age", "defaulted", "old data"]
    model = cumulant.bayesian_network(
        variables=[{"name": name, "states": ["n//a", "/*", "end_data"]} for name in names],
        factors=[{"scope": names[: k + 1], "values": np.full([3] * (k + 1), 1 / 3)} for k in range(len(names))],
    )
    net, bif = (cumulant.export(model, format) for format in ("net", "bif"))
    assert net.count(b"node ") == len(names) and not any(text in net for text in (b"//", b"/*", b"data="))
    written = [line.split()[1] for line in bif.decode().splitlines() if line.startswith("variable")]
    assert written == ["lymph_node", "age", "Age_2", "DEFAULTED", "old_data"]
    for data, format in ((net, "net"), (bif, "bif")):
        assert cumulant.read(data, format).table("old data").states == model.table("old data").states


@WRITTEN
def test_only_a_network_is_written_as_one(format):
    with pytest.raises(cumulant.InvalidRequest, match="holds a bayesian_network"):
        cumulant.export(cumulant.ising(scale="log", domain="spin", fields=[0]), format)


def xdsl(*nodes, app="GeNIe 4"):
    text = f'<smile>\n<nodes>{"".join(nodes)}</nodes><extensions><genie app="{app}"/></extensions></smile>'
    return cumulant.read(text.encode(), "xdsl")


def node(tag, name, states, **children):
    inside = [*(f'<state id="{state}"/>' for state in states), *(f"<{k}>{v}</{k}>" for k, v in children.items())]
    return f'<{tag} id="{name}">{"".join(inside)}</{tag}>'


TIDE = node("cpt", "tide", ["low", "high"], probabilities="0.2 0.8")


@pytest.mark.parametrize(("app", "shut"), [("GeNIe 4", 0.2 * 0.9), ("aGrUM 3.3.1", 0.8 * 0.1)])
def test_xdsl_from_pyagrum_has_the_first_parent_fastest(app, shut):
    wind = node("cpt", "wind", ["calm", "gale"], probabilities="0.1 0.9")
    model = xdsl(TIDE, wind, node("cpt", "shut", "yn", parents="tide wind", probabilities="0 1 1 0 0 1 0 1"), app=app)
    assert cumulant.infer(model).beliefs["shut"]["y"] == pytest.approx(shut)


@pytest.mark.parametrize("largest", [4096, 0])
def test_genie_noisy_max_follows_its_strengths(largest, monkeypatch):
    monkeypatch.setattr("cumulant.formats.xdsl._LARGEST_TABLE", largest)
    wind = node("cpt", "wind", ["calm", "gale", "breeze"], probabilities="0.5 0.1 0.4")
    rows = "0.2 0.3 0.5  0 0 1   0.6 0.3 0.1  0.1 0.2 0.7  0 0 1   0.01 0.09 0.9"
    flood = node("noisymax", "flood", "ABC", parents="tide wind", strengths="1 0 1 2 0", parameters=rows)
    shut = node("deterministic", "shut", ["yes", "no"], parents="flood", resultingstates="yes no no")
    call = node("noisymax", "call", "YN", parents="flood", strengths="0 1 2", parameters="0.9 0.1 0.5 0.5 0 1 0 1")
    cost = node("cpt", "cost", "hl", parents="flood", probabilities="0.7 0.3 0.4 0.6 0 1")
    model = xdsl(TIDE, wind, flood, shut, call, cost)
    assert model.kind == "bayesian_network" and (model.graph.typed is None) == bool(largest)
    beliefs = cumulant.infer(model, evidence={"tide": "high", "wind": "breeze"}).beliefs
    a, c = 1 - 0.8 * 0.9 * 0.99, 0.5 * 0.7 * 0.9
    assert beliefs["flood"] == pytest.approx({"A": a, "B": 1 - a - c, "C": c})
    assert beliefs["shut"]["yes"] == pytest.approx(a)
    assert beliefs["call"]["Y"] == pytest.approx(0.9 * a + 0.5 * (1 - a - c))
    assert beliefs["cost"]["h"] == pytest.approx(0.7 * a + 0.4 * (1 - a - c))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (node("decision", "sail", "ab"), "decision nodes, such as 'sail', are not"),
        (node("utility", "catch", ""), "utility nodes, such as 'catch'"),
        (node("equation", "depth", ""), "equation nodes"),
        (TIDE.replace('id="tide"', 'id="later" dynamic="plate"'), "dynamic nodes, such as 'later'"),
        (node("deterministic", "d", "ab", parents="tide", resultingstates="a c"), "'c' is not a state of 'd'"),
        (node("deterministic", "d", "ab", parents="tide", resultingstates="a"), "expected 2 resulting states"),
        (node("noisymax", "m", "ab", parents="tide", strengths="0 0", parameters="0 1 " * 3), "each state of 'tide'"),
        (node("noisymax", "m", "ab", parents="tide", strengths="0 1", parameters="1 1 " * 3), "must sum to 1"),
    ],
)
def test_what_xdsl_has_beyond_a_network_is_named(other, message):
    with pytest.raises(cumulant.InvalidModel, match=f"line 2: .*{message}"):
        xdsl(TIDE, other)


NETICA = """// ~->[DNET-1]->~
bnet harbour { comment = "a } in \\"text\\"; // too";
visual V1 { nodefont = font {shape= "Arial"; size= 9;}; };
node tide { kind = NATURE; discrete = TRUE; states = (low, high); parents = ();
  probs = // low high
    (0.2, 0.8);
  visual V1 { link 1 { path = ((1, 2)); }; }; };
node TITLE1 { kind = CONSTANT; title = "Harbour"; };
node depth { discrete = FALSE; chance = DETERMIN; levels = (0, 2, INFINITY); parents = (tide); functable = (1.5, 2); };
node open { numstates = 2; parents = (depth); functable = (#1, state0); };
%s};
"""


def test_netica_nodes_may_have_levels_and_functions():
    beliefs = cumulant.infer(cumulant.read((NETICA % "").encode(), "dne")).beliefs
    assert beliefs["depth"] == pytest.approx({"0 to 2": 0.2, "2 to INFINITY": 0.8})
    assert beliefs["open"] == pytest.approx({"state0": 0.8, "state1": 0.2})


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("node sail { kind = DECISION; states = (a, b); };", "line 11: decision nodes, such as 'sail'"),
        ("node catch { kind = UTILITY; };", "line 11: utility nodes"),
        ('node e { states = (a, b); equation = "e () = 1"; };', "line 11: equation nodes"),
        ("node t { states = (a); parents = (t); delays = ((1)); };", "line 11: dynamic nodes"),
        ("node p { states = (a, b); probs = (@imposs, 1); };", "line 11: in the table of 'p'"),
        ("node f { states = (a, b); functable = (c); };", "'c' is none of its states"),
        ("node cut {", "the file ends inside a block"),
    ],
)
def test_what_dne_has_beyond_a_network_is_named(other, message):
    with pytest.raises(cumulant.InvalidModel, match=message):
        cumulant.read((NETICA % other).encode(), "dne")


def test_a_format_that_is_not_read_is_told_so():
    with pytest.raises(cumulant.InvalidRequest, match=r"does not read Netica's binary NETA files.*\.dne"):
        cumulant.load("harbour.neta")
    with pytest.raises(cumulant.InvalidRequest, match=r"does not read or write '\.pmml' files"):
        cumulant.load("harbour.pmml.gz")


def test_pgmpy_tables_have_the_child_first_and_their_own_order_of_states():
    def table(variables, states, values):
        return SimpleNamespace(variable=variables[0], variables=variables, state_names=states, values=np.array(values))

    prior = table(["a"], {"a": [0, 1]}, [0.3, 0.7])
    child = table(["b", "a"], {"b": ["x", "y"], "a": [1, 0]}, [[0.9, 0.2], [0.1, 0.8]])
    model = cumulant.from_pgmpy(SimpleNamespace(get_cpds=lambda: [prior, child], nodes=lambda: ["a", "b"]))
    assert model.kind == "bayesian_network" and model.table("b").values.tolist() == [[0.2, 0.8], [0.9, 0.1]]
    for convert, wrong in itertools.product([cumulant.from_pgmpy, cumulant.from_pyagrum], [{}, None]):
        with pytest.raises(cumulant.InvalidModel, match="must be"):
            convert(wrong)
