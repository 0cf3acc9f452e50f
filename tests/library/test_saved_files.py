"""Files as other programs save them."""

from pathlib import Path

import numpy as np
import pytest

import cumulant
from cumulant import InvalidModel, InvalidRequest
from cumulant.formats import uai
from tests.library.test_formats import GARDEN, GRASS, RAIN, SEASON, SPRINKLER, garden, joint, read

FILES = Path(__file__).parent / "files"
TABLES = {(0,): SEASON, (0, 1): RAIN, (0, 2): SPRINKLER, (1, 2, 3): GRASS}


def words(values):
    return " ".join(map(str, np.ravel(values).tolist()))


def bayes_file(scope_line, table_order):
    scopes = "".join(f"{len(scope)} {scope_line(scope)}\n" for scope in TABLES)
    tables = "".join(f"{table.size}\n{words(table_order(table))}\n" for table in TABLES.values())
    return f"BAYES\n4\n3 2 2 3\n4\n{scopes}\n{tables}"


def first_parent_fastest(table):
    return table.transpose(*reversed(range(table.ndim - 1)), -1)


PYAGRUM = bayes_file(lambda scope: f"{words(scope)}   # v{scope[-1]}", first_parent_fastest)
PGMPY = bayes_file(lambda scope: words([*scope[-2::-1], scope[-1]]), lambda table: np.moveaxis(table, -1, 0))


@pytest.mark.parametrize(("text", "writer"), [(PYAGRUM, "pyAgrum"), (PGMPY, "pgmpy")])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_uai_file_is_read_in_its_writers_order(text, writer, newline):
    guessed, told = (read(text.replace("\n", newline), format) for format in ("uai", f"uai-{writer.lower()}"))
    np.testing.assert_allclose([joint(guessed), joint(told)], [GARDEN, GARDEN])
    assert f"{writer}'s order" in "".join(guessed.warnings) and not told.warnings
    assert not np.allclose(joint(read(text, "uai-standard")), GARDEN)


@pytest.mark.parametrize(("name", "variable", "belief"), [("pyagrum", "2", 0.2682), ("pgmpy", "1", 0.75)])
def test_the_marginals_that_the_writer_meant(name, variable, belief):
    assert cumulant.infer(cumulant.load(FILES / f"{name}_order.uai")).beliefs[variable]["0"] == pytest.approx(belief)


def test_comments_that_anyone_could_have_written_are_refused_where_the_order_matters():
    text = bayes_file(lambda scope: f"{words(scope)} # a scope", lambda table: table)
    with pytest.raises(InvalidModel, match=r"^line 5: .*pyAgrum.*`format` as uai-pyagrum, or as uai-standard"):
        read(text, "uai")
    np.testing.assert_allclose(joint(read(text, "uai-standard")), GARDEN)
    assert not read("BAYES 2 2 2 2\n1 0 # a\n2 0 1 # b\n2 .5 .5 4 1 0 .5 .5", "uai").warnings


def test_pyagrums_markov_tables_follow_their_comments():
    text = "MARKOV\n3 # nbr Nodes\n2 3 4\n1 # nbr Factors\n3 1 2 0\n\n24 # {2, 0, 1}\n" + words(np.arange(24))
    np.testing.assert_allclose(joint(read(text, "uai")), np.arange(24).reshape(3, 2, 4).transpose(1, 0, 2))
    with pytest.raises(InvalidModel, match=r"^line 7: the comment"):
        read(text.replace("{2, 0", "{2, 2"), "uai")


@pytest.mark.parametrize(
    ("head", "order"),
    [
        ('<?XML VERSION="1.0"?>\n<BIF>', lambda table: np.moveaxis(table, -1, 0)),
        ('<BIF VERSION="0.2">', lambda table: np.moveaxis(table, -1, 0)),
        ("<BIF>", lambda table: table),
        ('\ufeff\n <?xml version="1.0"?><BIF VERSION="0.3">', lambda table: table),
    ],
)
def test_xmlbif_in_both_versions(head, order):
    text = head + "<NETWORK>"
    for scope, table in TABLES.items():
        states = "".join(f"<VALUE>s{state}</VALUE>" for state in range(table.shape[-1]))
        given = "".join(f"<GIVEN>v{parent}</GIVEN>" for parent in scope[:-1])
        text += f"<VARIABLE><NAME>v{scope[-1]}</NAME><TYPE>discrete</TYPE>{states}</VARIABLE>"
        text += f"<PROBABILITY><FOR>v{scope[-1]}</FOR>{given}<TABLE>{words(order(table))}</TABLE></PROBABILITY>"
    model = read(text + "</NETWORK></BIF>", "xmlbif")
    np.testing.assert_allclose(joint(model), GARDEN)
    assert not model.warnings


@pytest.mark.parametrize("name", ["network_wraps_all.bif", "interval_states.bif", "leading_space.bifxml"])
def test_ordinary_files_are_read(name):
    np.testing.assert_allclose(joint(cumulant.load(FILES / name)), [0.2, 0.8])


@pytest.mark.parametrize(("low", "high"), [("(0, 2]", "(2, 9]"), ("[-Inf,2)", "[2,Inf)"), ("x(1)", "x(2)")])
def test_bracketed_states_label_rows(low, high):
    text = f"""network "n" {{ property by me;
        variable a {{ type discrete [2] {{ {low}, {high} }}; }} variable b {{ type discrete [2] {{ {low} {high} }}; }}
        variable c {{ type discrete [1] {{ only }}; }} probability (a) {{ table 0.2 0.8; }}
        probability (b | a) {{ ({high}) 0.5, 0.5; ({low}) 1, 0; }}
        probability (c | a, b) {{ default 1; ({high}, {low}) 0; }} }}"""
    model = read(text, "bif")
    assert model.names.states[:2] == [[low, high]] * 2
    np.testing.assert_allclose(joint(model)[..., 0], [[0.2, 0], [0, 0.4]])


@pytest.mark.parametrize("format", ["bif", "net"])
def test_no_break_spaces_separate_numbers(format):
    np.testing.assert_allclose(joint(read(garden(format).decode().replace(" 0.", "\xa00."), format)), GARDEN)


def test_an_entry_rounded_to_zero_counts_as_rounded():
    assert not cumulant.load(FILES / "rounded_row.bif").warnings
    assert read("BAYES 1 3 1 1 0 3 0.612 0.386 0.000", "uai").warnings


@pytest.mark.parametrize("format", ["uai", "bif", "xmlbif", "net", "fg", "json"])
def test_any_text_is_read_in_the_encoding_that_is_given(format):
    np.testing.assert_allclose(joint(cumulant.read(garden(format).decode().encode("utf-16"), format, "utf-16")), GARDEN)


def test_another_encoding_is_refused_with_the_option():
    path = FILES / "latin1_comment.net"
    np.testing.assert_allclose(joint(cumulant.load(path, encoding="latin-1")), [0.2, 0.8])
    for format, data in {"net": path.read_bytes(), "json": b'{"\xe9": 1}', "xmlbif": b"<BIF>\xe9</BIF>"}.items():
        with pytest.raises(InvalidModel, match=r"^line 1.*`encoding`"):
            cumulant.read(data, format)
    with pytest.raises(InvalidModel, match="not in the `encoding` 'ascii'"):
        cumulant.load(path, encoding="ascii")
    with pytest.raises(InvalidRequest, match=r"^encoding: 'zip' is not known"):
        cumulant.load(path, encoding="zip")


@pytest.mark.parametrize(("text", "warns"), [("0\n3 1 7 0\n", True), ("0 5", True), ("0 0", False)])
def test_evidence_with_the_count_zero(text, warns):
    warnings = []
    assert uai.read_evidence(text.encode(), warnings.append) == {} and len(warnings) == warns
