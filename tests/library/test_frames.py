import io

import narwhals
import numpy as np
import orjson
import pandas
import pytest

import cumulant
from cumulant_service.client.encoding import encoded
from cumulant_service.client.results import result_of
from cumulant_service.operations import OPERATIONS

MODEL = cumulant.bayesian_network(
    variables=[
        {"name": "smoker", "states": ["TRUE", "FALSE"]},
        {"name": "stage", "states": ["2", "1", "0.5"]},
        {"name": "<b>", "states": ["mild", "None"]},
    ],
    factors=[
        {"scope": ["smoker"], "values": [0.3, 0.7]},
        {"scope": ["smoker", "stage"], "values": [[0.5, 0.3, 0.2], [0, 0.4, 0.6]]},
        {"scope": ["stage", "<b>"], "values": [[0.9, 0.1], [0.5, 0.5], [0.2, 0.8]]},
    ],
)
TEXT = "id,smoker,stage,<b>\na,TRUE,2,mild\nb,,1,None\nc,FALSE,,\nd,TRUE,0.5,None\n"
NAMED = [
    {"smoker": "TRUE", "stage": "2", "<b>": "mild"},
    {"stage": "1", "<b>": "None"},
    {"smoker": "FALSE"},
    {"smoker": "TRUE", "stage": "0.5", "<b>": "None"},
]


def frame(text=TEXT, **options):
    return pandas.read_csv(io.StringIO(text), **{"keep_default_na": False, "na_values": [""]} | options)


def through_the_wire(name, **fields):
    operation = OPERATIONS[name]
    answer = operation.execute(
        MODEL, operation.parse(orjson.loads(encoded(fields | {"model": {}}))), cumulant.Control()
    )
    return result_of(name, orjson.loads(orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY)))


@pytest.mark.parametrize(
    "data",
    [frame(), frame(dtype=str), frame(dtype="category"), frame().convert_dtypes(), pandas.concat([frame()] * 100)],
    ids=["guessed", "text", "categories", "nullable", "long"],
)
def test_a_frame_reads_as_its_rows_by_name(data):
    expected = cumulant.fit(MODEL, data=NAMED)
    for answer in (cumulant.fit(MODEL, data=data), through_the_wire("fit", data=data)):
        assert answer.log_likelihood.estimate == pytest.approx(expected.log_likelihood.estimate, abs=1e-7)
    for row, evidence in enumerate(NAMED):
        beliefs = cumulant.infer(MODEL, evidence=evidence).beliefs["smoker"]
        for given in (data.iloc[row, 1:], data.iloc[row : row + 1, 1:]):
            assert cumulant.infer(MODEL, evidence=given).beliefs["smoker"] == pytest.approx(beliefs)
            assert through_the_wire("infer", evidence=given).beliefs["smoker"] == pytest.approx(beliefs)


def test_a_frame_of_another_library_is_read_through_narwhals(monkeypatch):
    expected = cumulant.infer_batch(MODEL, data=frame(dtype=str)).to_frame()
    monkeypatch.setattr(narwhals.Series, "implementation", narwhals.Implementation.POLARS)
    assert cumulant.infer_batch(MODEL, data=frame(dtype=str)).to_frame().equals(expected)


@pytest.mark.parametrize("also", [[], ["entropy"]], ids=["circuit", "general"])
def test_a_batch_gives_a_frame_and_arrays(also):
    data = frame(TEXT + "e,FALSE,2,\nf,TRUE,3,\n").set_axis(range(10, 16))
    fields = {"data": data, "outputs": ["beliefs", "belief_bounds", "information", *also], "target": "smoker"}
    for batch in (cumulant.infer_batch(MODEL, **fields), through_the_wire("infer_batch", **fields).like(data)):
        table, arrays = batch.to_frame(), batch.to_arrays()
        assert table.index.equals(data.index) and table["id"].tolist() == list("abcdef")
        assert table["status"].tolist() == ["exact"] * 4 + ["zero_probability", "invalid_request"]
        assert batch.results[5].problem["detail"].startswith("data.rows[5], column 'stage': must be a state's name")
        assert table.iloc[4:, 2:].isna().all(axis=None)
        for row, result in enumerate(batch.results[:4]):
            assert table["P(stage=1)"].iloc[row] == arrays["beliefs"]["stage"][row, 1] == result.beliefs["stage"]["1"]
            assert table["I(<b>)"].iloc[row] == arrays["information"]["<b>"][row] == result.information["<b>"]
            assert table["log_z_upper"].iloc[row] == arrays["log_z"]["upper"][row] == result.log_z.upper
            assert arrays["belief_bounds"]["<b>"][row, 1].tolist() == list(result.belief_bounds["<b>"]["None"])


def test_a_state_that_pandas_may_have_dropped_is_told_of():
    warnings = cumulant.infer_batch(MODEL, data=frame(keep_default_na=True)).diagnostics.warnings
    assert (
        "never its state 'None'" in warnings[0] and not cumulant.infer_batch(MODEL, data=frame()).diagnostics.warnings
    )


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (frame("smoker,age\nTRUE,3\n"), "no variable 'age'"),
        (frame("smoker\nTRUE\nmaybe\n"), r"data.rows\[1\], column 'smoker': there is no state 'maybe'"),
        (frame("<b>\n0\n"), "column '<b>': must be a state's name"),
        (pandas.DataFrame({"smoker": [["TRUE"]]}), "must have one state in a cell"),
        (frame()[["smoker", "smoker"]], "cannot be read as a DataFrame"),
        ({"variables": ["smoker"], "states": [], "rows": [[0]]}, "data.states: must have a list"),
        ({"variables": ["smoker"], "states": [["TRUE"]], "rows": [[1]]}, r"data.rows\[0\]\[0\]"),
    ],
)
def test_a_wrong_frame_names_its_place(data, message):
    with pytest.raises(cumulant.InvalidRequest, match=message):
        cumulant.fit(MODEL, data=data)


def test_a_table_has_its_labels_and_names_stay_text_in_a_notebook():
    table = MODEL.table("<b>")
    assert MODEL.parents("<b>") == table.parents == ["stage"] and table.to_frame().loc["0.5", "None"] == 0.8
    assert repr(table).splitlines()[1].split() == ["2", "0.9", "0.1"]
    results = [cumulant.infer(MODEL), cumulant.map(MODEL), cumulant.fit(MODEL, data=NAMED)]
    for shown in (MODEL, table, cumulant.infer_batch(MODEL, data=frame()), *results):
        assert "&lt;b&gt;" in shown._repr_html_() and "<b>" not in shown._repr_html_()
    assert np.shares_memory(table.values, MODEL.table_potentials) is False


def test_records_and_a_frames_own_labels_are_data():
    expected = cumulant.fit(MODEL, data=NAMED).log_likelihood.estimate
    table = {"variables": frame().columns[1:], "rows": [[0, 0, 0], [-1, 1, 1], [1, -1, -1], [0, 2, 1]]}
    for data in (frame().drop(columns="id").to_dict("records"), table):
        for answer in (cumulant.fit(MODEL, data=data), through_the_wire("fit", data=data)):
            assert answer.log_likelihood.estimate == pytest.approx(expected, abs=1e-7)


def test_single_precision_and_empty_text_read_alike_in_a_frame_and_in_its_row():
    model = cumulant.factor_graph(
        scale="potential",
        variables=[{"name": "dose", "states": ["0.1", "0.7"]}, {"name": "note", "states": ["a", "b"]}],
        factors=[{"scope": ["dose", "note"], "values": [[1, 2], [3, 4]]}],
    )
    data = pandas.DataFrame({"dose": np.array([0.7, np.nan], np.float32), "note": ["", "a"]})
    assert np.exp(cumulant.infer_batch(model, data=data).to_arrays()["log_z"]["estimate"]) == pytest.approx([7, 4])
    for row in (data[:1], data.iloc[0]):
        assert cumulant.infer(model, evidence=row).log_z.estimate == pytest.approx(np.log(7))
    with pytest.raises(cumulant.InvalidRequest, match=r"none reads as 1\.0.*never positions"):
        cumulant.fit(model, data=pandas.DataFrame({"note": [1]}))
