import gzip
import itertools
import re
from pathlib import Path

import numpy as np
import pytest

from cumulant import formats
from cumulant.errors import InvalidModel, InvalidRequest, TooLarge
from cumulant.formats import uai, uai_writing

MODELS = Path(__file__).parents[2] / "examples" / "models"
TEXT_FORMATS = ["uai", "bif", "xmlbif", "net", "fg", "json"]

SEASON = np.array([0.3, 0.45, 0.25])
RAIN = np.array([[0.6, 0.4], [0.85, 0.15], [0.45, 0.55]])
SPRINKLER = np.array([[0.8, 0.2], [0.35, 0.65], [0.95, 0.05]])
GRASS = np.array([[[0.9, 0.1, 0.0], [0.1, 0.5, 0.4]], [[0.05, 0.25, 0.7], [0.0, 0.08, 0.92]]])
GARDEN = np.einsum("a,ab,ac,bcd->abcd", SEASON, RAIN, SPRINKLER, GRASS)

TWO_VARIABLES = "variable a { type discrete [2] { x, y }; }\nvariable b { type discrete [3] { u, v, w }; }\n"
PRIOR = "probability (a) { table 0.25, 0.75; }\n"


def joint(model):
    shape = model.graph.states.tolist()
    rows = np.array(list(itertools.product(*map(range, shape))), int)
    return np.exp(model.graph.log_weights(rows)).reshape(shape)


def garden(format):
    return (MODELS / f"garden.{format}").read_bytes()


def read(text, format):
    return formats.read(text.encode(), format)


@pytest.mark.parametrize("format", TEXT_FORMATS)
@pytest.mark.parametrize(
    "resave",
    [
        lambda data: data,
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\r"),
        lambda data: data.replace(b" ", b"\t").rstrip(),
    ],
)
def test_one_network_in_every_format(format, resave):
    model = formats.read(resave(garden(format)), format)
    np.testing.assert_allclose(joint(model), GARDEN, rtol=1e-14)
    assert model.warnings == ()
    if format not in ("uai", "fg"):
        assert formats.summary(model)["variables"][3] == {"name": "grass", "states": ["dry", "damp", "wet"]}


@pytest.mark.parametrize("format", TEXT_FORMATS)
def test_a_cut_file_is_refused(format):
    lines = garden(format).splitlines(keepends=True)
    for count in range(len(lines)):
        with pytest.raises(InvalidModel, match=r"^line \d+"):
            formats.read(b"".join(lines[:count]), format)


@pytest.mark.parametrize("format", ["uai", "bif", "net", "fg", "json"])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_another_encoding_is_named(format, encoding):
    with pytest.raises(InvalidModel, match="UTF-8"):
        formats.read(garden(format).decode().encode(encoding), format)


def test_names_give_formats_and_gzip_is_unpacked(tmp_path):
    assert [formats.format_of(name) for name in ("a.b.UAI.GZ", "dir.bif/x.xml", "x.bifxml")] == ["uai", *["xmlbif"] * 2]
    packed = gzip.compress(garden("net"))
    (tmp_path / "m.net.gz").write_bytes(packed)
    np.testing.assert_allclose(joint(formats.load(tmp_path / "m.net.gz")), GARDEN)
    (tmp_path / "m.net.gz").write_bytes(packed[:-9])
    with pytest.raises(InvalidModel, match="gzip"):
        formats.load(tmp_path / "m.net.gz")
    with pytest.raises(InvalidRequest, match="does not tell the format"):
        formats.format_of("model.txt")


def test_uai_as_real_files_are():
    text = "# note\nmarkov 4\n2 1 3 2\n4\n0\n2 2 0 # unsorted\n1 1\n2 2 0\n1 2.5\n6 1 2 3 4 5 6\n1 1E+1\n6 1 1 1 1 1 0"
    expected = 25 * np.array([[1, 3, 5], [2, 4, 0]])
    np.testing.assert_allclose(joint(read(text, "uai")), np.broadcast_to(expected[:, None, :, None], (2, 1, 3, 2)))


@pytest.mark.parametrize(
    "table",
    [
        "probability (b | a) { (y) 0.5, 0.25, 0.25; (x) 0.1, 0.2, 0.7; }",
        "probability (b | a) { property see http://a.b/c;\n ( y ) .5 .25 .25; default 0.1, 0.2, 0.7; }",
        'probability ( "b" "a" ) { table 0.1 0.5 0.2 0.25 0.7 0.25 ; property "a; }" ; }',
        'probability (b|a) { /* (y) 1, 0, 0; */ ("x") .1 .2 7e-1; // note\n default 0.5 0.25 0.25; }',
    ],
)
def test_bif_tables(table):
    expected = np.array([[0.25], [0.75]]) * [[0.1, 0.2, 0.7], [0.5, 0.25, 0.25]]
    np.testing.assert_allclose(joint(read(table + TWO_VARIABLES + PRIOR, "bif")), expected)


def test_bif_names():
    text = """variable "a b" { type discrete[4] { <5, 12+, A/P, "x, (y)" }; property position = (1, 2); }
        variable größe { type discrete[2] { very low, high }; }
        variable c { type discrete[1] { only }; }
        probability ("a b") { table 1 0 0 0; }
        probability (größe | "a b") { default 0.5 0.5; ("x, (y)") 1 0; }
        probability (c | größe) { (high) 1; ( very low ) 1; }"""
    model = read(text, "bif")
    assert list(model.names.variables) == ["a b", "größe", "c"]
    assert model.names.states[:2] == [["<5", "12+", "A/P", "x, (y)"], ["very low", "high"]]
    assert np.exp(model.graph.table(1))[3].tolist() == [1, 0]


def test_hugin_states_without_labels():
    text = """node a { states = ("" ""); } discrete node b { label = "50% }"; states = ("" ""); subtype = interval;
        state_values = (0 1 inf); } potential (a |) { data = (.5 .5); } potential (b | a) { }"""
    model = read(text, "net")
    assert model.names.states == [["0", "1"], ["0 - 1", "1 - inf"]]
    np.testing.assert_allclose(joint(model), 0.5)


def test_fg_labels_with_gaps():
    model = read("1\n\n2\n7 3\n2 3\n2\n1 5\n4 6\n", "fg")
    assert model.names.variables == ["3", "7"]
    np.testing.assert_allclose(joint(model), [[0, 5], [0, 0], [6, 0]])


@pytest.mark.parametrize(
    ("row", "warns"),
    [("0.333 0.333 0.333", False), ("0.3333333 0.3333333 0.3333333", False), ("0.5 0.4 0", True),
     ("0.33301 0.33301 0.33301", True), ("10 80 10", True), ("1e308 1e308 0", True)],
)  # fmt: skip
def test_rows_that_miss_one_are_kept_with_a_warning(row, warns):
    for model in (
        read(f"BAYES 1 3 1 1 0 3 {row}", "uai"),
        read(f"variable a {{ type discrete [3] {{ u v w }}; }} probability (a) {{ table {row}; }}", "bif"),
    ):
        assert model.table_potentials.tolist() == list(map(float, row.split()))
        assert len(formats.summary(model, brief=True)["warnings"]) == warns
    assert not read(f"MARKOV 1 3 1 1 0 3 {row}", "uai").warnings


def test_a_cycle_is_warned_of():
    text = TWO_VARIABLES + "probability (a | b) { default 1 0; } probability (b | a) { default 1 0 0; }"
    others = "".join(f"variable {name} {{ type discrete [1] {{ x }}; }}" for name in ("root", "leaf"))
    others += "probability (root) { table 1; } probability (leaf | a, root) { default 1; }"
    warning = read(others + text.replace("a | b", "a | b, root"), "bif").warnings[0]
    assert re.match("Variable '[ab]' is its own ancestor", warning)


def bif(table):
    return TWO_VARIABLES + PRIOR + "probability (b | a) {\n" + table + "\n}"


@pytest.mark.parametrize(
    ("format", "text", "message"),
    [
        ("uai", "\nFACTORS 1", "line 2: a UAI file starts with MARKOV or BAYES"),
        ("uai", "MARKOV\n1\n2.5\n0", "line 3: a variable's number of states must be a whole number"),
        ("uai", "MARKOV\n1\n2\n2\n1 0\n1 1", "line 6: factor 1 names variable 1"),
        ("uai", "MARKOV\n1\n2\n1\n2 0 0\n4 1 1 1 1", "line 5: factor 0: the variable '0' is in its scope twice"),
        ("uai", "MARKOV\n1\n2\n1\n1 0\n3 1 1 1", "line 6: the scope of factor 0 gives 2 entries, but its table"),
        ("uai", "MARKOV\n1\n2\n1\n1 0\n2\n1\n-1", "line 8: factor 0 has the negative entry -1"),
        ("uai", "MARKOV\n1\n2\n1\n1 0\n2\n0,5 0,5", "line 7: expected a number such as 0.25, but found '0,5'"),
        ("uai", "MARKOV\n1\n2\n1\n1 0\n2\nnan 1", "line 7: expected a number"),
        ("uai", "MARKOV\n1\n2\n1\n1 0\n2\n1e-400 1", "line 7: '1e-400' is outside the range of a double"),
        ("uai", "MARKOV\n1\n2\n1\n1 0\n2 1 1\n2 1 1", "line 7: numbers follow the last table"),
        ("uai", "MARKOV\n1\n2\n99999999\n1 0", "line 5: the file ends"),
        ("bif", bif("(x) 1, 0, 0;\n(z) 1, 0, 0;"), "line 6: 'z' is not a state of 'a'"),
        ("bif", bif("(x) 1, 0, 0;\n(x) 1, 0, 0;"), "line 6: the row 'x' is given twice"),
        ("bif", bif("(x) 1, 0;\n(y) 0, 1, 0, 0;"), "line 5: expected 3 numbers for 'b', but found 2"),
        ("bif", bif("(x) 1, 0, 0;"), "line 4: 'b' needs 2 rows"),
        ("bif", bif("property function sum;"), "line 5: tables of function 'sum' are not supported"),
        ("bif", bif("property function max;"), "line 4: the noisy-MAX of 'b' needs 2 rows"),
        ("bif", bif("property function max; (x) 1,0,0; (y) 1,1,0;"), "line 4: in the noisy_max of 'b', effects"),
        ("bif", TWO_VARIABLES + PRIOR, "line 2: variable 'b' has no table"),
        ("bif", TWO_VARIABLES + PRIOR + PRIOR, "line 4: variable 'a' has a second table"),
        ("bif", TWO_VARIABLES + "probability (a | c) { table 1 0; }", "line 3: variable 'c' is not declared"),
        ("bif", "variable a { type continuous; }", "line 1: continuous variables are not supported"),
        ("net", "net {}\ncontinuous node a {}", "line 2: continuous nodes are not supported"),
        ("net", 'discrete decision a { states = ("x"); }', "line 1: decision nodes are not supported"),
        ("net", 'class c { node a { states = ("x"); } }', "line 1: object-oriented networks"),
        ("net", 'node a { states = ("x"); }\npotential (a) { model_data = (1); }', "line 2: expressions"),
        ("xmlbif", '<BIF><NETWORK>\n<VARIABLE TYPE="utility"/></NETWORK></BIF>', "line 2: variables of type 'utility'"),
        ("xmlbif", '<!DOCTYPE BIF [\n<!ENTITY a "b">]><BIF>&a;</BIF>', "line 2: XML entities are not supported"),
        ("fg", "2\n1 0 2 0\n1 0\n3 0", "line 4: variable 0 has 3 states here, but had 2 before"),
        ("fg", "1\n1 0 2 1\n2 0.5", "line 3: the factor has no entry 2"),
        ("json", "MARKOV 1", "line 1, column 1: the JSON cannot be read: unexpected character"),
        ("json", '{\n"kind": NaN}', "line 2, column 9: the JSON cannot be read: NaN is not allowed"),
    ],
)  # fmt: skip
def test_errors_name_the_line_and_the_cause(format, text, message):
    with pytest.raises(InvalidModel, match="^" + re.escape(message)):
        read(text, format)


def test_declared_sizes_are_refused_before_memory_is_taken():
    parents = [f"p{index}" for index in range(29)]
    declared = "".join(f"variable {name} {{ type discrete [3] {{ a b c }}; }}" for name in [*parents, "c"])
    for format, text in [
        ("bif", f"{declared} probability (c | {','.join(parents)}) {{ default 1 0 0; }}"),
        ("fg", "1 3 0 1 2 1000000 1000000 1000000 0"),
        ("uai", "MARKOV 300 " + "1000000 " * 300 + "0"),
    ]:
        with pytest.raises(TooLarge):
            read(text, format)


@pytest.mark.parametrize(
    ("text", "evidence"),
    [("2 3 0 1 1", {"3": 0, "1": 1}), ("1\n2 3 0 1 1\n", {"3": 0, "1": 1}), ("1 6 0", {"6": 0}), ("1 1 6 0", {"6": 0}),
     ("0", {}), ("1\n0", {}), ("", {})],
)  # fmt: skip
def test_uai_evidence_in_both_layouts(text, evidence):
    assert uai.read_evidence(text.encode()) == evidence


@pytest.mark.parametrize(
    "text", ["2 3 0", "2\n1 0 0\n1 0 1", "3\n1 0 0\n1 0 1\n1 1 1", "1 0 0.5", "2 0 0 0 1", "1 a 0"]
)
def test_bad_uai_evidence(text):
    with pytest.raises(InvalidRequest, match=r"^line 1"):
        uai.read_evidence(text.encode())


def test_uai_results():
    assert uai_writing.pr_result(2 * np.log(10).item()) == b"PR\n2.0\n"
    assert uai_writing.mar_result([np.array([0.25, 0.75]), np.array([1.0])]) == b"MAR\n2 2 0.25 0.75 1 1\n"
    assert uai_writing.map_result([0, 2]) == b"MPE\n2 0 2\n"
    assert uai_writing.map_result([0, 2], [5, 3]) == b"MMAP\n2 5 0 3 2\n"
