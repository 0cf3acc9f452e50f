import numpy as np
import orjson
import pytest

import cumulant
from cumulant.formats import packed

VARIABLES = [{"name": "flu", "states": ["no", "yes"]}, {"name": "fever", "states": ["no", "yes"]}]
PRIOR = {"scope": ["flu"], "values": [0.9, 0.1]}
FEVER = {"scope": ["flu", "fever"], "values": [[0.95, 0.05], [0.2, 0.8]]}
FLU = cumulant.bayesian_network(variables=VARIABLES, factors=[PRIOR, FEVER])


def test_a_network_keeps_its_kind_as_json_and_when_stored():
    document = orjson.loads(cumulant.export(FLU, "json"))
    assert document == {"kind": "bayesian_network", "variables": VARIABLES, "factors": [PRIOR, FEVER]}
    assert cumulant.from_dict(document).kind == packed.loads(packed.dumps(FLU)).kind == "bayesian_network"
    means = cumulant.infer(FLU, outputs=["means"]).means
    assert cumulant.conjugate(FLU, means=means).theta is not None
    assert cumulant.project(FLU, family=FLU).model.kind == "factor_graph"


@pytest.mark.parametrize(
    ("factors", "message"),
    [
        (
            [PRIOR, FEVER | {"values": np.transpose(FEVER["values"])}],
            r"factors\[1\].*'fever' given flu = no sum to 1.15",
        ),
        ([PRIOR | {"values": [0.33, 0.66]}, FEVER], r"factors\[0\].values: .* 'flu' sum to 0.99"),
        ([FEVER], "'flu' is the last of 0 scopes"),
        ([PRIOR, FEVER, FEVER], "'fever' is the last of 2 scopes"),
        ([FEVER, FEVER | {"scope": ["fever", "flu"]}], "is its own ancestor"),
        ([PRIOR, FEVER, {"scope": [], "values": [1]}], "factor 2 has no variable"),
    ],
)
def test_what_is_no_network_is_refused(factors, message):
    with pytest.raises(cumulant.InvalidModel, match=message):
        cumulant.bayesian_network(variables=VARIABLES, factors=factors)


@pytest.mark.parametrize(("row", "is_network"), [("0.612, 0.387, 0.000", True), ("0.612, 0.386, 0.000", False)])
def test_a_file_is_a_network_if_its_rows_are_rounded_from_one(row, is_network):
    text = f"variable a {{ type discrete [3] {{ x, y, z }}; }} probability (a) {{ table {row}; }}"
    model = cumulant.read(text.encode(), "bif")
    assert (model.kind, len(model.warnings)) == (("bayesian_network", 0) if is_network else ("factor_graph", 1))
